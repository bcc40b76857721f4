"""What earlier comparisons of a table are good for tonight: open findings, directions, and leaving old rows unread."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from itertools import takewhile

from ..diff.plain import is_plain
from ..diff.queries import ROUTES, Queries, Sieve
from ..model import Baseline, Both, Owner, Pair, Repaired, Scope, Shard, Side, Snapshot
from ..postgres.types import Type
from .reconcile import Table


@dataclass(frozen=True)
class Past:
    queries: Queries
    pair: Pair
    shard: Shard
    owner: Owner
    rivals: Collection[str] = ()  # the `entry` of each of the config's entries
    entries: int = 1  # how many of them compare this source table
    baselines: Sequence[Baseline] = ()  # of that table on this target, the newest first
    repairs: Sequence[Repaired] = ()

    @cached_property
    def scope(self) -> Scope:
        return self.queries.scope(self.shard)

    @cached_property
    def here(self) -> list[Baseline]:
        """Other databases have a past of their own. But where this address is new, the database may only have moved."""
        return [one for one in self.baselines if self._is_here(one)] or list(self.baselines)

    @cached_property
    def predecessors(self) -> list[Baseline]:
        """The baselines that hold this entry's open findings, whatever their filters were."""
        live = [one for one in self.here if one.is_live and self._is_of_this_entry(one)]
        if self.owner.map_index is None:
            own = [one for one in live if not one.owner or one.owner.map_index is None]
        else:
            # A task's index may shift from run to run, and its filter may move. Seldom do both.
            indexes = {one.owner.map_index for one in live if one.owner and one.owner.dag_run != self.owner.dag_run}
            index = next(iter(indexes)) if len(indexes) == len({_index(one) for one in live}) == 1 else None
            own = [one for one in live if one.scope.filters == self.queries.scope(one.shard).filters]
            own = own or [one for one in live if _index(one) in {self.owner.map_index, index} - {None}]
        return [one for one in own if one.shard.of != self.shard.of or one.shard == self.shard]

    def inherited(self, now: Both[Snapshot]) -> list[Baseline]:
        """The predecessors whose findings this comparison takes over. Those of another database are only a guide."""
        lineage = now.target.lineage
        return [one for one in self.predecessors if self._is_here(one) or lineage == one.snapshots.target.lineage]

    @cached_property
    def guides(self) -> list[Baseline]:
        """The baselines that give tonight's findings their ages."""
        return self.predecessors or [one for one in self.here if one.is_live]

    @cached_property
    def last(self) -> Baseline | None:
        """The comparison that edits are counted from."""
        newest = [one for one in self.guides if one.run_id == self.guides[0].run_id or one.scope == self.scope]
        return min(newest, key=lambda one: (one.scope != self.scope, one.pair != self.pair), default=None)

    @cached_property
    def own(self) -> Baseline | None:
        """The last comparison of just these rows and columns, by these rules, unless findings were let go since."""
        if self.last and self.last.scope == self.scope:
            return self.last
        later = takewhile(lambda one: set(self.scope.columns) <= set(one.scope.columns), self.here)
        return next((one for one in later if one.scope == self.scope and not one.is_live), None)

    @cached_property
    def repaired(self) -> list[Repaired]:
        """What has been repaired here since then, or undone."""
        here = (one for one in self.repairs if one.scope.place == self.scope.place)
        return [one for one in here if self.last and one.at > self.last.taken_at]

    @cached_property
    def may_drift(self) -> bool:
        """Whether a row might change, or enter or leave the filter, without being written."""
        comparison = self.queries.comparison
        computed = (sql for both in comparison.computed.values() for sql in both)
        return not self._are_plain([*comparison.filters, *comparison.deleted, *computed])

    def table(self, now: Both[Snapshot], since: Baseline | None, knows_findings: bool) -> Table:
        comparison = self.queries.comparison
        may_lack, is_strict = Both.of(comparison.entry.may_lack_rows), comparison.entry.strict
        if not since:
            return Table(True, tells_direction=Both(False, False), may_lack=may_lack, is_strict=is_strict)
        then, key = since.snapshots, {field.name for field in comparison.key}
        goes_on = Both.of(lambda side: now[side].has_rows_of(then[side]))
        values = (sql for name, both in comparison.computed.items() if name not in key for sql in both)
        is_alike = since.scope.model_copy(update={"filters": self.scope.filters}) == self.scope
        tells = knows_findings and is_alike and self._are_plain(values)
        tells = tells and all(now[side].follows(then[side]) for side in Side)
        # Another table, or a lone target at another address, may be new, or else the old one after a move.
        is_known = self.pair.target != Side.TARGET or now.target.lineage == then.target.lineage
        has_moved = since.scope.place != self.scope.place and not goes_on.target
        return Table(
            goes_on=goes_on,
            tells_direction=Both.of(lambda side: tells and then[side].storage == now[side].storage),
            same_scope=since is self.own,
            knows_findings=knows_findings and since.scope.pairing == self.scope.pairing,
            same_filter=self.scope.has_rows_of(since.scope) and not comparison.moves_with_clock,
            is_plain=not self.may_drift,
            may_be_new_target=has_moved and not (is_known and self.pair.target_table == since.pair.target_table),
            may_lack=may_lack,
            is_strict=is_strict,
        )

    def left_empty(self, rows: Both[int]) -> list[Side]:
        """A side that has no rows, and once had. Two empty sides agree."""
        last = self._last_of_these_rows if any(rows) else None
        return [side for side in Side if last and (last.rows[side] or side in last.emptied) and not rows[side]]

    def still_emptied(self, lacking_since: Mapping[Side, datetime]) -> list[Side]:
        """The sides that had lost all their rows, until the rows that were then missing are back."""
        last, then = self._last_here, self.emptied_at
        return [
            side for side, since in lacking_since.items() if last and side in last.emptied and then and since <= then
        ]

    @property
    def emptied_at(self) -> datetime | None:
        last = self._last_here
        return (last.emptied_at or last.taken_at) if last and last.emptied else None

    def sees_as_tonight(self, baseline: Baseline) -> bool:
        """Whether the same rows would have had the same cells and digests."""
        return (baseline.hashing, baseline.scope.rules) == (self.queries.hashing, self.scope.rules)

    def routes_as_tonight(self, baseline: Baseline) -> bool:
        is_alike = baseline.routing == self.queries.routing or baseline.hashing == self.queries.hashing
        return is_alike and baseline.scope.pairing == self.scope.pairing and not self.queries.comparison.local_key

    def flagged(self, baseline: Baseline) -> Sieve:
        """The routes that hold the baseline's findings; all routes, where that cannot be told."""
        return (
            Sieve.from_bitmap(baseline.routes) if self.routes_as_tonight(baseline) else Sieve(0, ROUTES, range(ROUTES))
        )

    def why_not_incremental(self, now: Both[Snapshot]) -> str | None:
        """An incremental run assumes that a key which agreed, and has not been written since, still does."""
        comparison, own = self.queries.comparison, self.own
        if not all(table.has_xmin for table in comparison.tables):
            return (
                "a side has no xmin to go by: its rows are kept elsewhere, as a view's are, or only columns are granted"
            )
        if comparison.keyless or not all(map(comparison.unique_on, Side)):
            return "the key is normalized, or is not enforced unique and NOT NULL on both sides"
        if self.may_drift:
            return "the filter or a computed column may depend on the time or on other tables"
        if comparison.may_lack:
            return "under allow_missing, keys that one side lacks are too many to tell from deletes"
        if any(
            _names_an_object(pair.columns[side].type.walk()) for pair in comparison.pairing.compared for side in Side
        ):
            return "a column refers to database objects, which can be renamed"
        if own is None:
            return "the compared rows, columns or rules have changed" if self.baselines else "there is no earlier run"
        for side in Side:
            before = own.snapshots[side]
            if not now[side].follows(before):
                return f"the {side} is another database, or its transaction ids have gone back or too far"
            if before.boot != now[side].boot:
                return f"the {side} has restarted, as it would after a restore"
            if before.storage != now[side].storage:
                return f"the {side}'s table has been rewritten, or its columns, types or partitions have changed"
        if own.hashing != self.queries.hashing:
            return "the fingerprint, its key or the table's unique key has changed"
        if self.flagged(own).share > 0.5:
            return "the last run had too many findings for that to be faster"
        return None

    @property
    def _last_of_these_rows(self) -> Baseline | None:
        return next((baseline for baseline in self.baselines if self.scope.has_rows_of(baseline.scope)), None)

    @property
    def _last_here(self) -> Baseline | None:
        here = (baseline for baseline in self.baselines if baseline.scope.place == self.scope.place)
        return self._last_of_these_rows or next(here, None)

    def _is_here(self, baseline: Baseline) -> bool:
        is_fleet = self.pair.target != Side.TARGET
        same = baseline.owner.database == self.owner.database if baseline.owner else False
        return is_fleet or same or baseline.scope.place == self.scope.place

    def _is_of_this_entry(self, baseline: Baseline) -> bool:
        """One whose entry has been edited goes by its place among the table's entries."""
        owner = baseline.owner
        if self.entries > 1 and baseline.pair.target_table != self.pair.target_table and not owner:
            return False
        if owner and owner.entry in self.rivals:
            is_twin = self.entries > 1 and baseline.pair.target_table != self.pair.target_table
            return owner.entry == self.owner.entry and (not is_twin or owner.position == self.owner.position)
        position = owner.position if owner else baseline.pair.repeat
        return min(position, self.entries - 1) == (self.owner.position if owner else self.pair.repeat)

    def _are_plain(self, texts: Iterable[str | None]) -> bool:
        return all(is_plain(sql, self.queries.comparison.pairing.stored) for sql in texts if sql)


def _names_an_object(parts: Iterable[Type]) -> bool:
    return any(part.name.startswith("reg") or part.name == "aclitem" for part in parts)


def _index(baseline: Baseline) -> int | None:
    return baseline.owner.map_index if baseline.owner else None
