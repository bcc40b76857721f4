"""Holds tonight's findings against the earlier ones, in DuckDB: how old each is, and which side changed."""

from __future__ import annotations

from datetime import datetime
from functools import partial
from pathlib import Path

from ..model import Baseline, Both, ChangedOn, LeftOut, Repaired, Scope, Side, Snapshot, Status
from ..sqltext import quote_text
from ..store import Store
from .edits import earlier_state, edited_sql
from .past import Past
from .stored import REAL, download_findings, read_findings, read_findings_of_any_age, timestamp
from .workbench import Desk

_UNKNOWN, _BOTH = f"'{ChangedOn.UNKNOWN}'", f"'{ChangedOn.BOTH}'"
_EARLIER_COLUMNS = ("id", "seen", "reported", "covered", "still_new", "was", "prior", "repaired_on")
_ONLY_IN = Both(f"'{Status.ONLY_IN_SOURCE}'", f"'{Status.ONLY_IN_TARGET}'")


class Ledger:
    """The real findings that were open before tonight."""

    def __init__(
        self, past: Past, snapshots: Both[Snapshot], repairs: Both[set[int]], run_id: str, now: datetime
    ) -> None:
        """`repairs` are the transactions in which this pair's repairs wrote to each side."""
        self._past = past
        self.snapshots = snapshots
        self._run_id = run_id
        self._repairs = repairs
        self._now = now
        scopes = [one.scope for one in past.ledgers] + [one.scope for one in past.repaired]
        self._pairs_alike = all(scope.pairing == past.scope.pairing for scope in scopes)
        self._earlier: str | None = None
        self._followed_files: list[Path] = []
        self.tonights_id = self._id(past.scope)
        self.latest_files: list[Path] = []  # unless the config has changed what they would hold
        self.loss: str | None = None

    def load(self, desk: Desk, store: Store, scratch: Path) -> None:
        # Filters that change every night leave many baselines, so those that are read alike are read together.
        alike: dict[str, list[Path]] = {}
        for number, baseline in enumerate(self._past.ledgers):
            files = [_copy_in(scratch, baseline.taken_at, f"{number}-{n}") for n in range(len(baseline.files))]
            if all(map(partial(download_findings, store), baseline.files, files)):
                alike.setdefault(self._columns(baseline, number), []).extend(files)
                self._followed_files += files if baseline in self._past.followed else []
                if not number and self._past.sees_as_tonight(baseline):
                    self.latest_files = files
            else:
                self.loss = (
                    f"The findings of run {baseline.run_id} are gone from {store.location()}, so ages now count from "
                    "this run. Leave it to keep_runs to delete old runs."
                )
        for number, repaired in enumerate(sorted(self._past.repaired, key=lambda one: not one.is_undone)):
            file = _copy_in(scratch, repaired.at, f"repaired-{number}")
            # Its folder may have been deleted, which is how a journal is let go.
            if (alike or repaired.is_undone) and download_findings(store, repaired.file, file):
                alike.setdefault(self._columns_of_repaired(repaired), []).append(file)
        if alike:
            ledger = scratch / "ledger.parquet"
            parts = (
                f"SELECT {columns} FROM {read_findings_of_any_age(files)} WHERE {REAL}"
                for columns, files in alike.items()
            )
            # Rows without a key that differ only in a masked column share an id.
            desk.run(f"""COPY (
                SELECT id, min(first_seen) AS seen, bool_or(reported) AS reported,
                       coalesce(count(covered_part) FILTER (reported) // nullif(count(DISTINCT covered_part), 0), 0)
                           AS covered,
                       bool_and(still_new) AS still_new, arg_max_null(was, recency) FILTER (is_predecessor) AS was,
                       arg_max(prior, recency) AS prior, arg_max(repaired_on, recency) AS repaired_on
                FROM ({" UNION ALL BY NAME ".join(parts)}) GROUP BY id) TO {quote_text(str(ledger))}""")
            self._earlier = read_findings([ledger])

    def _columns(self, baseline: Baseline, number: int) -> str:
        """A finding that was left out before any report showed it has no state."""
        is_covered = baseline in self._past.covered
        return f"""
            {self._common_columns(baseline, is_covered)},
            {number if is_covered else "NULL::INTEGER"} AS covered_part,
            state IS NULL OR {baseline.run_id == self._run_id} AND state = 'new' AS still_new"""

    def _columns_of_repaired(self, repaired: Repaired) -> str:
        """An undo opens the findings again, as they were."""
        if repaired.is_undone:
            common = self._common_columns(repaired, self._past.scope.covers(repaired.scope))
            return f"{common}, NULL::INTEGER AS covered_part, false AS still_new"
        return f"{self._id(repaired.scope)} AS id, filename AS recency, '{repaired.side}' AS repaired_on"

    def _common_columns(self, origin: Baseline | Repaired, is_predecessor: bool) -> str:
        same_digests = origin.hashing == self._past.hashing
        return f"""
            {self._id(origin.scope)} AS id, filename AS recency, '' AS repaired_on, first_seen,
            state IS NOT NULL AS reported, {is_predecessor} AS is_predecessor, {earlier_state(same_digests)} AS prior,
            if({same_digests}, struct_pack(status, changed_on, change, source_digest, target_digest), NULL) AS was"""

    def dated(self, findings: str, only_flagged: bool) -> str:
        """Adds the history to a query for findings.

        Each step has a name, since DuckDB takes longer to plan a repeated expression than to run it on most tables.
        """
        joined, seen, is_new = f"({findings}) found", timestamp(self._now), "true"
        changed_on, change = self._first_direction()
        steps = [f"{self._was_repaired(side)} AS {side}_repaired" for side in Side]
        steps += [f"{self._written_since(side)} AS {side}_written" for side in Side]
        names = [f"{side}_{step}" for side in Side for step in ("repaired", "written", "covered")]
        if self._earlier:
            joined += f" {'' if only_flagged else 'LEFT'} JOIN {self._earlier} earlier"
            joined += f" ON earlier.id = {self.tonights_id}{' AND reported' if only_flagged else ''}"
            steps += [f"{_has_caught_up(side)} AS {side}_caught_up" for side in Side]
            names += [f"{side}_caught_up" for side in Side]
            seen = f"if(seen IS NULL OR source_caught_up OR target_caught_up, {seen}, seen)"
            is_new = "coalesce(still_new, true)"
            changed_on = f"if(seen IS NULL, {changed_on}, {_carried_direction()})"
            change = f"if(seen IS NULL, {change}, if(was.status = status, was.change, NULL))"
            names += _EARLIER_COLUMNS
        edited = Both.of(
            lambda side: edited_sql(self._past, self.snapshots, side, bool(self._earlier), bool(self.loss))
        )
        return f"""
            SELECT * EXCLUDE (is_real, direction, change, {", ".join(names)}),
                   if(is_real, {seen}, NULL) AS first_seen,
                   if(is_real, if({is_new}, if(left_out IS NULL, 'new', NULL), 'still_open'), NULL) AS state,
                   if(is_real, direction, NULL) AS changed_on, change,
                   if(is_real, {edited.source}, NULL) AS source_edited,
                   if(is_real, {edited.target}, NULL) AS target_edited
            FROM (SELECT *, {REAL} AS is_real, {changed_on} AS direction, ({change})::VARCHAR AS change
                  FROM (SELECT *, {", ".join(steps)} FROM {joined}))"""

    def resolved(self, desk: Desk, tonight: list[Path]) -> int:
        if not self._earlier:
            return 0
        still_open = f"SELECT {self.tonights_id} AS id FROM {read_findings(tonight)} WHERE {REAL}"
        [(count,)] = desk.run(f"SELECT sum(covered) FROM {self._earlier} ANTI JOIN ({still_open}) USING (id)")
        return int(count or 0)

    def unmet(self, tonight: list[Path]) -> str | None:
        """A query for the findings that tonight's comparison should have met again, unless they agree."""
        if not self._followed_files:
            return None
        met = f"SELECT {self.tonights_id} FROM {read_findings(tonight)}" if tonight else "SELECT 0 LIMIT 0"
        return f"""
            SELECT {self.tonights_id} AS id, key, status FROM {read_findings_of_any_age(self._followed_files)}
            WHERE {REAL} AND (state IS NOT NULL OR left_out = '{LeftOut.TOO_FRESH}') AND id NOT IN ({met})"""

    def _id(self, scope: Scope) -> str:
        """What makes a finding of that scope the same as one of tonight's."""
        in_name_order = sorted(range(1, len(scope.key) + 1), key=lambda position: scope.key[position - 1])
        key = f"list_select(key, {in_name_order})::VARCHAR"
        if self._pairs_alike:
            key = f"coalesce(identity, {key})"
        return f"hash({key} || ' ' || nth)"

    def _was_repaired(self, side: Side) -> str:
        xmins = ", ".join(str(transaction % 2**32) for transaction in self._repairs[side])
        return f"({side}_xmin IN ({xmins})) IS TRUE" if xmins else "false"

    def _written_since(self, side: Side) -> str:
        """By other than a repair: true, false or, where the row's xmin does not tell, NULL."""
        before = self._past.last_snapshot(side, self.snapshots)
        if before is None:
            return "NULL::BOOLEAN"
        # A row keeps only the low 32 bits of its transaction's id. Ids below 3 mean that it is frozen.
        xid = f"({before.xmin} + (({side}_xmin - {before.xmin % 2**32}) & {2**32 - 1}))"
        # A snapshot lists no subtransactions, so an id within its range that it does not list proves nothing.
        return f"""(CASE WHEN {side}_repaired OR {side}_xmin < 3 OR {xid} >= {self.snapshots[side].xmax} THEN false
            WHEN {xid} >= {before.xmax} OR list_contains({before.running}::BIGINT[], {xid}) THEN true END)"""

    def _first_direction(self) -> tuple[str, str]:
        """For a key that agreed at the last comparison: the side that changed, and how a one-sided row came to be."""
        tells = Both.of(lambda side: not self.loss and self._past.tells_direction(side, self.snapshots))
        written = Both.of(lambda side: f"{side}_written" if tells[side] else "NULL::BOOLEAN")
        sides, changes = [f"WHEN status = '{Status.VALUE_MISMATCH}' THEN {_sides_named(written)}"], []
        stays_put = not self._past.may_drift  # else the other copy may only have left the filter
        for side in Side:
            # Without a key, nothing tells which of several equal rows is the odd one.
            alone = f"WHEN status = {_ONLY_IN[side]} AND nth = 1 AND {stays_put} THEN CASE {written[side]}"
            sides.append(f"{alone} WHEN true THEN '{side}' WHEN false THEN '{side.other}' ELSE {_UNKNOWN} END")
            changes.append(f"{alone} WHEN true THEN 'new' WHEN false THEN 'deleted' END")
        return f"CASE {' '.join(sides)} ELSE {_UNKNOWN} END", f"CASE {' '.join(changes)} END"


def _copy_in(scratch: Path, time: datetime, name: str) -> Path:
    """These paths sort by time, which tells the most recent of a key's findings."""
    return scratch / f"earlier-{time.timestamp():020.6f}-{name}.parquet"


def _sides_named(changed: Both[str]) -> str:
    return f"""CASE WHEN {changed.source} AND {changed.target} THEN {_BOTH}
        WHEN {changed.source} AND NOT {changed.target} THEN '{Side.SOURCE}'
        WHEN {changed.target} AND NOT {changed.source} THEN '{Side.TARGET}' ELSE {_UNKNOWN} END"""


def _has_caught_up(side: Side) -> str:
    """It now holds just what the other side did, by a sync or a repair, and the other has moved on."""
    moved_on = f"{side.other}_digest IS DISTINCT FROM was.{side}_digest AND NOT {side.other}_repaired"
    return f"({side}_digest = was.{side.other}_digest AND {moved_on})"


def _carried_direction() -> str:
    """For a key that differed already: the sides that had changed, and those whose digest has changed since."""
    since = Both.of(lambda side: f"was.{side}_digest IS DISTINCT FROM {side}_digest AND NOT {side}_repaired")
    changed = Both.of(lambda side: f"(was.changed_on IN ('{side}', {_BOTH}) OR {since[side]})")
    caught_up = (f"WHEN {side}_caught_up THEN '{side.other}'" for side in Side)
    carried = f"WHEN was.status = status AND was.changed_on <> {_UNKNOWN} THEN {_sides_named(changed)}"
    return f"CASE {' '.join(caught_up)} {carried} ELSE {_UNKNOWN} END"
