"""The few findings of a table that reports show. Masked values are gone from them, and long values are cut."""

from datetime import datetime

from .model import Both, ChangedOn, Record, Severity, Side, State, Status

MASK = "(masked)"


class PathChange(Record):
    """A place within two JSON documents. A value is None where its document has nothing."""

    path: str
    values: Both[str | None]


class Cell(Record):
    column: str
    status: Status
    masked: bool
    values: Both[str | None]
    paths: list[PathChange] = []


class Finding(Record):
    id: str = ""  # the same for a key on every target, and of no use without the audit's secret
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
    accepted: str | None = None  # the reason
    acceptance_lapsed: bool = False  # it was accepted with other values
    odd_one_out: Side | None = None
    gone: State | None = None  # vanished or lost; the rest is then as it was last seen


class Sample(Record):
    findings: list[Finding]
