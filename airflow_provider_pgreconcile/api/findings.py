"""A run's findings as Python objects. They are those of the exports."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from datetime import datetime, timezone
from typing import Any

from ..engine.diff.workbench import Workbench
from ..engine.errors import AuditError
from ..engine.findings.stored import CARRIES_OVER, read_findings
from ..engine.model import AuditResult, ChangedOn, RowOutcome, Severity, Side, Status
from ..engine.sample import MASK
from ..engine.scratch import scratch_folder
from ..engine.store import Store

_AT_A_TIME = 200
_COLUMNS = "key, status, severity, cells, first_seen, state, changed_on, accepted"


@dataclass(frozen=True)
class Cell:
    """A column in which the two copies differ. Values are in their canonical text, and None is NULL."""

    column: str
    status: Status
    source: str | None
    target: str | None
    masked: bool


@dataclass(frozen=True)
class Finding:
    """A key that is not the same on both sides."""

    target: str
    table: str  # the source's, with its schema
    key: dict[str, str | None]  # for a table without a key, the whole row
    status: Status
    severity: Severity
    cells: list[Cell]
    first_seen: datetime | None
    state: str | None
    changed_on: ChangedOn | None
    accepted: bool
    aggregate: str | None  # the check whose drill-down found it


def stream_findings(result: AuditResult, store: Store) -> Iterator[Finding]:
    import duckdb

    with scratch_folder() as scratch, closing(Workbench()) as bench, bench.desk((), large=True) as desk:
        file = scratch / "findings"
        found = f"SELECT {_COLUMNS} FROM {read_findings([file])} WHERE left_out IS NULL AND status <> '{Status.SAME}'"
        for rows in result.row_outcomes:
            query = found + (f" AND {CARRIES_OVER}" if rows.kept_from else "")
            for path in rows.findings_files:
                # A sealed file is not opened, so a masked key is never at hand.
                if not store.download(path, file):
                    raise AuditError(f"The findings in {path} are gone. Run the audit again.")
                try:
                    desk.cursor.execute(query)
                    while batch := desk.cursor.fetchmany(_AT_A_TIME):
                        yield from (_finding(rows, *stored) for stored in batch)
                except duckdb.Error:  # its own words may quote a row
                    raise AuditError(f"Cannot read the findings in {path}. Run the audit again.") from None


def _finding(rows: RowOutcome, *stored: Any) -> Finding:
    assert rows.method is not None
    key, status, severity, cells, first_seen, state, changed_on, accepted = stored
    named = zip(rows.method.key or rows.method.columns, key, strict=True)
    if rows.pair.check:  # a drill-down has no history
        first_seen = state = changed_on = None
    return Finding(
        target=rows.pair.target,
        table=rows.pair.source_table,
        key={name: MASK if name in rows.method.masked else value for name, value in named},
        status=Status(status),
        severity=Severity(severity),
        cells=list(map(_cell, cells)),
        first_seen=first_seen and first_seen.replace(tzinfo=timezone.utc),
        state=state,
        changed_on=changed_on and ChangedOn(changed_on),
        accepted=bool(accepted),
        aggregate=rows.pair.check,
    )


def _cell(stored: dict[str, Any]) -> Cell:
    source, target = (MASK if stored["masked"] else stored[side] for side in Side)
    return Cell(stored["column"], Status(stored["status"]), source, target, stored["masked"])
