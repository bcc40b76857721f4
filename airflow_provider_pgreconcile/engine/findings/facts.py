"""DuckDB's SQL for the facts that `reconcile` asks about a key, and the way back from its answers to columns.

A query gives each row a struct `facts`. Python is called once for each distinct one, however many rows share it.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ..diff.workbench import Desk
from ..model import MISSING, Baseline, Both, ChangedOn, Edited, Side, Snapshot, State, Status
from ..sqltext import quote_text
from .past import Past
from .reconcile import Copy, Covered, Previous, Seen
from .stored import MISMATCHING_CELLS

_MISSING = tuple(map(str, MISSING))
_OF_PREVIOUS = ("status", "state", "changed_on", "change", "was_shared", "outside", "accepted", "is_dismissed")


@dataclass(frozen=True)
class Facts:
    past: Past
    now: Both[Snapshot]
    repairs: Both[set[int]]  # the transactions in which this pair's repairs wrote to each side
    agreed: str | None  # a table of the `key_hash` and `digest` of each key at the last comparison
    agreed_on: Side | None

    def of_seen(self, fetched: Collection[str], has_previous: bool, with_cells: bool) -> str:
        """For a row of differences that was `fetched` with these facts, and is joined to its previous finding."""
        last = self.past.last
        new = set(self.past.scope.columns).difference(last.scope.columns) if last and with_cells else set()
        never = new.difference(*(baseline.scope.columns for baseline in self.past.here))
        columns = f"""CASE WHEN {_differs_in(new - never)} OR {bool(new - never)} AND status IN {_MISSING}
            THEN {Covered.PERHAPS:d}
            WHEN {_differs_in(never)} THEN {Covered.NONE:d} ELSE {Covered.LAST:d} END"""
        had_agreed = "NULL::BOOL"
        if self.agreed and "key_hash" in fetched:
            had_agreed = f"{self.agreed_on}_key_hash IN (SELECT key_hash FROM {self.agreed})"
        copies = (f"{side} := {self._copy(side, fetched, has_previous)}" for side in Side)
        previous = [
            f"{name} := was.{name}" for name in (*_OF_PREVIOUS, "is_of_this_run", "source_edited", "target_edited")
        ]
        was = (
            f"if(was IS NULL, NULL, struct_pack({', '.join(previous)}, repaired_on := repaired_on))"
            if has_previous
            else "NULL"
        )
        return f"""struct_pack(status := status, {", ".join(copies)}, columns := {columns}, had_agreed := {had_agreed},
            is_first := nth = 1, previous := {was})"""

    def _copy(self, side: Side, fetched: Collection[str], has_previous: bool) -> str:
        xmins = ", ".join(str(transaction % 2**32) for transaction in self.repairs[side])
        is_repaired = f"({side}_xmin IN ({xmins})) IS TRUE" if xmins else "false"
        covered, outside = (f"{side}_{name}" if name in fetched else "0" for name in ("covered", "outside"))
        as_was = (
            f"if(was.same_digests, {side}_digest IS NOT DISTINCT FROM was.{whose}_digest, NULL)"
            if has_previous
            else "NULL"
            for whose in (side, side.other)
        )
        written = self._written(side, is_repaired, self.past.last)
        if self.past.own is not self.past.last and "covered" in fetched:
            written = f"if({covered} = {Covered.OWN:d}, {self._written(side, is_repaired, self.past.own)}, {written})"
        parts = [f"({side}_rows > 0) IS TRUE", written, is_repaired, f"coalesce({covered} % {Covered.OWN:d}, 0)"]
        return f"[{', '.join(f'({part})::TINYINT' for part in (*parts, f'coalesce({outside}, 0)', *as_was))}]"

    def _written(self, side: Side, is_repaired: str, last: Baseline | None) -> str:
        now = self.now[side]
        # A write that changed no compared value is no edit.
        unchanged = f"{side}_digest IN (SELECT digest FROM {self.agreed})" if self.agreed else "false"
        if not (last and self.past.queries.comparison.tables[side].has_xmin and now.has_rows_of(last.snapshots[side])):
            return "NULL::BOOL"
        before = last.snapshots[side]
        # A row keeps only the low 32 bits of its transaction's id. Ids below 3 mean that it is frozen.
        xid = f"({before.xmin} + (({side}_xmin - {before.xmin % 2**32}) & {2**32 - 1}))"
        # A snapshot lists no subtransactions, so an id within its range that it does not list proves nothing.
        return f"""CASE WHEN {is_repaired} OR {side}_xmin < 3 OR {xid} >= {now.xmax} OR {unchanged} THEN false
            WHEN {xid} >= {before.xmax} OR list_contains({before.running}::BIGINT[], {xid}) THEN true END"""


def answered(desk: Desk, query: str, answer: Callable[[Previous | None, Seen], Mapping[str, object]]) -> str | None:
    """Keeps the query's rows in a table, and returns a query for them with the answers. None if there is no row."""
    desk.run(f"CREATE OR REPLACE TEMP TABLE observed AS SELECT *, hash(facts) AS kind FROM ({query})")
    kinds = desk.run("SELECT kind, any_value(facts) FROM observed GROUP BY kind")
    answers = [{"kind": kind, **answer(_previous(facts["previous"]), _seen(facts))} for kind, facts in kinds]
    return f"(FROM observed JOIN {as_table(answers)} USING (kind))" if answers else None


def as_table(rows: Sequence[Mapping[str, object]]) -> str:
    values = ", ".join(f"({', '.join(map(_literal, row.values()))})" for row in rows)
    return f"(VALUES {values}) answers ({', '.join(rows[0])})"


def _literal(value: object) -> str:
    if isinstance(value, int):
        return str(value) if isinstance(value, bool) else f"{value}::UBIGINT"
    return "NULL::VARCHAR" if value is None else quote_text(str(value))


def _seen(facts: dict[str, Any]) -> Seen:
    def copy(side: Side) -> Copy:
        exists, written, is_repaired, covered, is_outside, *as_was = facts[side]
        written, is_as_before, is_as_other_was = (None if one is None else bool(one) for one in (written, *as_was))
        written = written if exists else False
        return Copy(
            bool(exists), written, bool(is_repaired), Covered(covered), bool(is_outside), is_as_before, is_as_other_was
        )

    status = Status(facts["status"]) if facts["status"] else None
    return Seen(status, Both.of(copy), Covered(facts["columns"]), facts["had_agreed"], facts["is_first"])


def _previous(facts: dict[str, Any] | None) -> Previous | None:
    if not facts:
        return None
    return Previous(
        Status(facts["status"]),
        State(facts["state"]) if facts["state"] and not facts["is_dismissed"] else None,
        ChangedOn(facts["changed_on"]),
        facts["change"],
        Both.of(lambda side: Edited(facts[f"{side}_edited"])),
        was_shared=facts["was_shared"],
        was_outside=facts["outside"],
        is_accepted=facts["accepted"],
        is_dismissed=facts["is_dismissed"],
        is_of_this_run=facts["is_of_this_run"],
        repaired_on=Side(facts["repaired_on"]) if facts["repaired_on"] else None,
    )


def _differs_in(columns: Collection[str]) -> str:
    differing = f"list_transform({MISMATCHING_CELLS}, lambda c: c.column)"
    return f"list_has_any([{', '.join(map(quote_text, sorted(columns)))}], {differing})" if columns else "false"
