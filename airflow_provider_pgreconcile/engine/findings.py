"""The few findings of a table that reports show. Masked values are gone from them, and long values are cut."""

from datetime import datetime

from .model import Both, ChangedOn, Record, Severity, Status

MASK = "(masked)"


class Cell(Record):
    column: str
    status: Status
    masked: bool
    values: Both[str | None]


class Finding(Record):
    key: list[str | None]
    status: Status
    severity: Severity
    rows: Both[int]
    cells: list[Cell]
    first_seen: datetime | None  # this and the rest are for real findings
    is_new: bool
    in_grace: bool
    changed_on: ChangedOn | None
    change: str | None


class Sample(Record):
    findings: list[Finding]
