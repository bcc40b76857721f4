"""What the steps of an audit hand to each other. Records hold no row values, so they may travel through XCom."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import datetime
from enum import Enum
from functools import cached_property
from typing import Generic, NamedTuple, TypeVar

from pydantic import BaseModel, ConfigDict

from .errors import AuditError, ConnectionFailedError

T = TypeVar("T")
U = TypeVar("U")

FORMAT_VERSION = 1  # of the files that a run stores


class Label(str, Enum):
    """A word that users type or read. Members are declared from the mildest to the gravest."""

    def __str__(self) -> str:
        return str(self.value)

    @cached_property
    def rank(self) -> int:
        return list(type(self)).index(self)


class Side(Label):
    SOURCE = "source"
    TARGET = "target"

    @property
    def other(self) -> Side:
        return Side.TARGET if self is Side.SOURCE else Side.SOURCE


class Status(Label):
    SAME = "same"
    SAME_AFTER_NORMALIZATION = "same_after_normalization"
    ONLY_IN_TARGET = "only_in_target"
    ONLY_IN_SOURCE = "only_in_source"
    VALUE_MISMATCH = "value_mismatch"
    DUPLICATE_KEY = "duplicate_key"

    @property
    def is_real(self) -> bool:
        return self not in (Status.SAME, Status.SAME_AFTER_NORMALIZATION)

    @property
    def absent_from(self) -> Side | None:
        return {Status.ONLY_IN_SOURCE: Side.TARGET, Status.ONLY_IN_TARGET: Side.SOURCE}.get(self)


MISSING = (Status.ONLY_IN_SOURCE, Status.ONLY_IN_TARGET)
MISMATCHES = (Status.VALUE_MISMATCH, Status.DUPLICATE_KEY)


class Severity(Label):
    LOW = "low"
    MEDIUM = "medium"
    HIGH = "high"
    CRITICAL = "critical"


class Verdict(Label):
    PASS = "pass"
    WARN = "warn"
    FAIL = "fail"
    ERROR = "error"


class ChangedOn(Label):
    SOURCE = "source"
    TARGET = "target"
    BOTH = "both"
    UNKNOWN = "unknown"


@dataclass(frozen=True)
class Both(Generic[T]):
    """One value for each side."""

    source: T
    target: T

    @staticmethod
    def of(value_for: Callable[[Side], U]) -> Both[U]:
        return Both(value_for(Side.SOURCE), value_for(Side.TARGET))

    def map(self, function: Callable[[T], U]) -> Both[U]:
        return Both(function(self.source), function(self.target))

    def __getitem__(self, side: Side) -> T:
        return self.source if side is Side.SOURCE else self.target

    def __iter__(self) -> Iterator[T]:
        return iter((self.source, self.target))


class TableName(NamedTuple):
    schema: str
    table: str

    def __str__(self) -> str:
        return ".".join('"{}"'.format(part.replace('"', '""')) if set(part) & set('."*?') else part for part in self)


class Record(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)


class Failure(Record):
    message: str
    unreachable: str | None = None  # the database at fault, if the fault is in the connection

    @staticmethod
    def of(error: AuditError) -> Failure:
        unreachable = error.database if isinstance(error, ConnectionFailedError) else None
        return Failure(message=str(error), unreachable=unreachable)


class Run(Record):
    name: str
    id: str
    started_at: datetime
    is_recheck: bool = False


class Shard(NamedTuple):
    """Part `number` of a table's keys, counted from zero, out of `of` parts."""

    number: int = 0
    of: int = 1


class Pair(Record):
    """A source table and its counterpart on one target."""

    target: str
    source_table: str
    target_table: str
    repeat: int = 0  # tells apart entries of the config that name the same two tables

    def __str__(self) -> str:
        return self.source_table if self.source_table == self.target_table else self.arrow

    @property
    def arrow(self) -> str:
        return f"{self.source_table} -> {self.target_table}"


class Unit(Record):
    """A unit of work: a shard of a slice of a source table, and its counterpart on each target."""

    run: Run
    entry: int  # position in the config's `tables`
    entry_name: str
    source_table: TableName
    slice: dict[str, str]  # the vars that its filters use
    targets: dict[str, TableName]
    shard: Shard = Shard()
    repeat: int = 0

    def pair(self, target: str) -> Pair:
        source_table, target_table = str(self.source_table), str(self.targets[target])
        return Pair(target=target, source_table=source_table, target_table=target_table, repeat=self.repeat)


class Drift(Record):
    target: str
    kind: str
    table: str | None = None
    column: str | None = None
    breaking: bool = False
    detail: str


class Outcome(Record):
    """What one step found about one pair."""

    pair: Pair
    shard: Shard = Shard()
    failure: Failure | None = None


AnyOutcome = TypeVar("AnyOutcome", bound=Outcome)


class Plan(Record):
    run: Run
    targets: list[str] = []
    units: list[Unit] = []
    unresolved: list[Outcome] = []  # entries of the config that lead to no table
    drift: dict[int, list[Drift]] = {}  # what lies outside every unit, by the entry whose pattern covers it
    failure: Failure | None = None


class SchemaOutcome(Outcome):
    drift: list[Drift] = []


class KeyOrigin(Label):
    CONFIGURED = "configured"
    PRIMARY_KEY = "primary_key"
    UNIQUE = "unique"
    SERIAL = "serial"
    NONE = "none"


class Method(Record):
    """How a pair's rows were compared."""

    key: list[str]
    key_origin: KeyOrigin
    columns: list[str]
    serial_columns: list[str]
    normalizers: dict[str, str]
    filters: Both[str | None]
    gravest: Severity  # of the compared columns


class Tally(Record):
    """A number of findings that are alike."""

    status: Status
    severity: Severity
    is_new: bool
    changed_on: ChangedOn | None
    in_grace: bool  # by age alone
    count: int


class Snapshot(Record):
    """Postgres' snapshot, with digests of what must stay the same for its transaction ids to keep their meaning."""

    xmin: int
    xmax: int
    running: list[int]
    database: str
    boot: str
    storage: str


class Scope(Record):
    """What a comparison looked at."""

    place: str  # a digest of the two databases' addresses and the target table
    filters: str  # a digest of the filters and the shard
    key: list[str]
    pairing: str  # a digest of the key with its normalizers
    columns: list[str]
    rules: str  # a digest of all normalizers and tolerances

    def has_rows_of(self, other: Scope) -> bool:
        return (self.place, self.filters) == (other.place, other.filters)

    def covers(self, other: Scope) -> bool:
        return self.has_rows_of(other) and self.pairing == other.pairing and set(self.columns) >= set(other.columns)


class Baseline(Record):
    """What a complete comparison leaves for the next."""

    pair: Pair
    run_id: str
    taken_at: datetime
    scope: Scope
    hashing: str
    snapshots: Both[Snapshot]
    rows: Both[int]
    keys: int
    emptied: list[Side]
    open: int  # real findings
    files: list[str]  # those that hold them
    routes: str  # a bitmap of where all findings lie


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

    def count(self, *statuses: Status) -> int:
        found = sum(tally.count for tally in self.tallies if tally.status in statuses)
        return found + (self.same if Status.SAME in statuses else 0)

    def merge(self, other: RowOutcome) -> RowOutcome:
        """The outcome for the shards of both."""
        mine, theirs = self.mismatches_by_column, other.mismatches_by_column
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
            mismatches_by_column={name: mine.get(name, 0) + theirs.get(name, 0) for name in mine | theirs},
            findings_files=self.findings_files + other.findings_files,
            sample_files=self.sample_files + other.sample_files,
            baselines=self.baselines + other.baselines,
            incremental=self.incremental and other.incremental,
            full_scan_because=self.full_scan_because or other.full_scan_because,
            history_loss=self.history_loss or other.history_loss,
        )


class Reason(Record):
    """One ground for a verdict."""

    verdict: Verdict
    text: str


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
    unreachable: list[str] = []
    tables: list[TableResult] = []
    drift: list[Drift] = []  # what belongs to no compared table
    reasons: list[Reason] = []  # likewise

    @property
    def verdict(self) -> Verdict:
        return worst([*self.reasons, *(reason for table in self.tables for reason in table.reasons)])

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
