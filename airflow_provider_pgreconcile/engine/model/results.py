"""What was found, and what it comes to."""

from __future__ import annotations

from collections import Counter
from datetime import datetime

from pydantic import Field

from ..errors import AuditError
from .baselines import Baseline
from .memory import Memory, Pin
from .terms import (
    FORMAT_VERSION,
    Both,
    ChangedOn,
    KeyOrigin,
    LeftOut,
    Record,
    Severity,
    Side,
    Status,
    Verdict,
)
from .work import Drift, Outcome, Run


class SchemaOutcome(Outcome):
    drift: list[Drift] = []


class Method(Record):
    """How a pair's rows were compared."""

    key: list[str]
    key_origin: KeyOrigin
    columns: list[str]
    serial_columns: list[str]
    normalizers: dict[str, str]
    filters: Both[str | None]
    gravest: Severity  # of the compared columns
    computed: dict[str, Both[str | None]] = {}
    deleted_when: Both[str | None] = Both(None, None)
    allow_missing: list[Side] = []
    until: str | None = None


class Tally(Record):
    """A number of findings that are alike."""

    status: Status
    severity: Severity
    is_new: bool
    changed_on: ChangedOn | None
    in_grace: bool  # by age alone
    accepted: bool = False
    count: int


class RowOutcome(Outcome):
    method: Method | None = None
    rows: Both[int] = Both(0, 0)
    keys: int = 0  # in the table, also when a recheck counts only some
    same: int = 0
    resolved: int = 0
    emptied: list[Side] = []
    tallies: list[Tally] = []
    mismatches_by_column: dict[str, int] = {}
    findings_files: list[str] = []  # these paths are relative to the audit's folder
    sample_files: list[str] = []
    baselines: list[Baseline] = []
    incremental: bool = False
    full_scan_because: str | None = None  # why a table that is to be incremental was not
    history_loss: str | None = None
    left_out: dict[LeftOut, int] = {}
    settled: int = 0  # keys that differed at first, and count as the same
    odd_one_out: dict[Side, int] = {}  # mismatches in which this side differs from most databases
    accepts_used: list[int] = []  # positions in the config's `accept`
    pins: dict[str, Pin] = {}

    @property
    def accepted(self) -> int:
        return sum(tally.count for tally in self.tallies if tally.accepted)

    def count(self, *statuses: Status) -> int:
        found = sum(tally.count for tally in self.tallies if tally.status in statuses)
        return found + (self.same if Status.SAME in statuses else 0)

    def merge(self, other: RowOutcome) -> RowOutcome:
        """The outcome for the shards of both."""
        return RowOutcome(
            pair=self.pair,
            failure=self.failure or other.failure,
            method=self.method or other.method,
            rows=Both.of(lambda side: self.rows[side] + other.rows[side]),
            keys=self.keys + other.keys,
            same=self.same + other.same,
            resolved=self.resolved + other.resolved,
            emptied=[
                side for side in Side if side in self.emptied + other.emptied and not self.rows[side] + other.rows[side]
            ],
            tallies=self.tallies + other.tallies,
            mismatches_by_column=Counter(self.mismatches_by_column) + Counter(other.mismatches_by_column),
            findings_files=self.findings_files + other.findings_files,
            sample_files=self.sample_files + other.sample_files,
            baselines=self.baselines + other.baselines,
            incremental=self.incremental and other.incremental,
            full_scan_because=self.full_scan_because or other.full_scan_because,
            history_loss=self.history_loss or other.history_loss,
            left_out=Counter(self.left_out) + Counter(other.left_out),
            settled=self.settled + other.settled,
            odd_one_out=Counter(self.odd_one_out) + Counter(other.odd_one_out),
            accepts_used=self.accepts_used + other.accepts_used,
            pins=other.pins | self.pins,
        )


class Reason(Record):
    """One ground for a verdict."""

    verdict: Verdict
    text: str
    target: str | None = None  # set where the ground concerns one target, but none of its tables


class TableResult(Record):
    rows: RowOutcome
    drift: list[Drift]
    reasons: list[Reason]
    hints: list[str]
    overdue: int

    @property
    def history(self) -> dict[str, int]:
        real = [tally for tally in self.rows.tallies if tally.status.is_real]
        new = sum(tally.count for tally in real if tally.is_new)
        still_open = sum(tally.count for tally in real) - new
        return {"new": new, "still_open": still_open, "overdue": self.overdue, "resolved": self.rows.resolved}

    @property
    def changed_on(self) -> dict[str, int]:
        tallies = self.rows.tallies
        return {str(side): sum(tally.count for tally in tallies if tally.changed_on is side) for side in ChangedOn}

    @property
    def verdict(self) -> Verdict:
        return worst(self.reasons)

    @property
    def error(self) -> str | None:
        return "\n".join(reason.text for reason in self.reasons if reason.verdict is Verdict.ERROR) or None


class AuditResult(Record):
    format_version: int = FORMAT_VERSION
    run: Run
    targets: list[str] = []
    unreachable: list[str] = []  # the databases whose connection is the cause of an error
    offline: list[str] = []  # the targets that did not answer
    last_seen: dict[str, datetime] = {}
    unassigned: dict[str, int] = {}  # rows in no target's slice, by source table
    notes: list[str] = []
    memory: Memory = Field(default=Memory.model_construct(), exclude=True)  # what this run adds to it
    tables: list[TableResult] = []
    drift: list[Drift] = []  # what belongs to no compared table
    reasons: list[Reason] = []  # likewise

    @property
    def verdict(self) -> Verdict:
        return worst([*self.reasons, *(reason for table in self.tables for reason in table.reasons)])

    def verdict_of(self, target: str) -> Verdict:
        own = [reason for table in self.tables if table.rows.pair.target == target for reason in table.reasons]
        return worst([*own, *(reason for reason in self.reasons if reason.target in (None, target))])

    def total(self, *statuses: Status) -> int:
        return sum(table.rows.count(*statuses) for table in self.tables)

    @property
    def history(self) -> Counter[str]:
        return sum((Counter(table.history) for table in self.tables), Counter())

    def with_error(self, error: AuditError) -> AuditResult:
        reason = Reason(verdict=Verdict.ERROR, text=str(error))
        return self if reason in self.reasons else self.model_copy(update={"reasons": [*self.reasons, reason]})


def worst(reasons: list[Reason]) -> Verdict:
    return max((reason.verdict for reason in reasons), key=lambda verdict: verdict.rank, default=Verdict.PASS)
