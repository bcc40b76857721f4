"""The few findings of a table that reports show. Masked values are gone from them, and long values are cut."""

from .model import Both, Record, Severity, Status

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


class Sample(Record):
    findings: list[Finding]
