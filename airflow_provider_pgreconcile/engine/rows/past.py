"""What earlier comparisons of a pair are good for tonight: ages, directions, and leaving old rows unread."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property

from ..model import Baseline, Both, Pair, Repaired, Scope, Side, Snapshot
from ..postgres.types import Type
from .comparison import Comparison
from .plain import is_plain
from .queries import ROUTES, Sieve


@dataclass(frozen=True)
class Past:
    """`hashing` identifies how rows are routed and digested. Both mean the same only where it is the same."""

    comparison: Comparison
    pair: Pair
    scope: Scope
    hashing: str
    baselines: list[Baseline]  # the newest first
    repairs: Sequence[Repaired] = ()

    @property
    def own(self) -> Baseline | None:
        """The last comparison of just these rows and columns, by just these rules."""
        return next((baseline for baseline in self.baselines if baseline.scope == self.scope), None)

    @cached_property
    def here(self) -> list[Baseline]:
        """Other databases have a past of their own. But where this address is new, the database may only have moved."""
        return [baseline for baseline in self.baselines if baseline.scope.place == self.scope.place] or self.baselines

    @cached_property
    def last(self) -> Baseline | None:
        """The comparison that edits are counted from."""
        namesakes = (one for one in self.here if one.pair.target_table == self.pair.target_table)
        return self.own or self._last_of_these_rows or next(namesakes, None) or next(iter(self.here), None)

    @cached_property
    def repaired(self) -> list[Repaired]:
        """What has been repaired here since then, or undone."""
        here = (one for one in self.repairs if one.scope.place == self.scope.place)
        return [one for one in here if self.last and one.at > self.last.taken_at]

    @cached_property
    def covered(self) -> list[Baseline]:
        """The comparisons whose findings are all checked again tonight, so that they can be resolved."""
        return [baseline for baseline in self.baselines if self.scope.covers(baseline.scope)]

    @cached_property
    def ledgers(self) -> list[Baseline]:
        """The comparisons whose findings keep their age. What came before a covered one has passed its ages on."""
        covered = self.covered
        others = [one for one in self.here if one.files and one not in covered]
        others = [one for one in others if not covered or one.taken_at > covered[0].taken_at]
        return [baseline for baseline in covered if baseline.files] + others

    @cached_property
    def followed(self) -> list[Baseline]:
        """The comparisons whose findings are not lost sight of when the clock takes them out of the filter."""
        alike = (one for one in self.ledgers if one.moves_with_clock and one.scope.pairing == self.scope.pairing)
        return self.covered + [one for one in alike if one not in self.covered]  # as after an edit to the config

    @cached_property
    def may_drift(self) -> bool:
        """Whether a row might change, or enter or leave the filter, without being written."""
        comparison = self.comparison
        computed = (sql for both in comparison.computed.values() for sql in both)
        return not self._are_plain([*comparison.filters, *comparison.deleted, *computed])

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
        return (baseline.hashing, baseline.scope.rules) == (self.hashing, self.scope.rules)

    def last_snapshot(self, side: Side, now: Both[Snapshot]) -> Snapshot | None:
        """That of the last comparison, if a side's `xmin` can be held against it."""
        if self.last and self.comparison.tables[side].has_xmin and self.goes_on(side, now):
            return self.last.snapshots[side]
        return None

    def goes_on(self, side: Side, now: Both[Snapshot]) -> bool:
        """Whether a side is what the last comparison saw, and has not been replaced, restored or reloaded."""
        return bool(self.last and now[side].has_rows_of(self.last.snapshots[side]))

    def may_be_new_target(self, now: Both[Snapshot]) -> bool:
        """Another table, or a lone target at another address, may be new, or else the old one after a move."""
        if not self.last or self.last.scope.place == self.scope.place or self.goes_on(Side.TARGET, now):
            return False
        is_known = self.pair.target != Side.TARGET or now.target.lineage == self.last.snapshots.target.lineage
        return not is_known or self.pair.target_table != self.last.pair.target_table

    def tells_direction(self, side: Side, now: Both[Snapshot]) -> bool:
        """Whether a side's compared values have changed since the last comparison only where a row was written."""
        own, comparison = self.own, self.comparison
        key = {field.name for field in comparison.key}
        values = (sql for name, both in comparison.computed.items() if name not in key for sql in both)
        if not (own and self._are_plain(values)):
            return False
        same_databases = all(now[either].follows(own.snapshots[either]) for either in Side)
        return same_databases and own.snapshots[side].storage == now[side].storage

    def flagged(self, baseline: Baseline) -> Sieve:
        """The routes that hold the baseline's findings; all routes, where that cannot be told."""
        told = baseline.hashing == self.hashing and not self.comparison.local_key
        return Sieve.from_bitmap(baseline.routes) if told else Sieve(0, ROUTES, range(ROUTES))

    def why_not_incremental(self, now: Both[Snapshot]) -> str | None:
        """An incremental run assumes that a key which agreed, and has not been written since, still does."""
        comparison, own = self.comparison, self.own
        if not all(table.has_xmin for table in comparison.tables):
            return "a side has no xmin to go by: it is a view or a foreign table, or only its columns are granted"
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
        if own.hashing != self.hashing:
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

    def _are_plain(self, texts: Iterable[str | None]) -> bool:
        return all(is_plain(sql, self.comparison.pairing.stored) for sql in texts if sql)


def _names_an_object(parts: Iterable[Type]) -> bool:
    return any(part.name.startswith("reg") or part.name == "aclitem" for part in parts)
