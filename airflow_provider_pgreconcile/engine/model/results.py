"""What was found, and what it comes to."""

from __future__ import annotations

from collections import Counter
from datetime import datetime

from pydantic import Field

from ..errors import AuditError
from .aggregates import AggregateOutcome
from .memory import Memory
from .rows import RowOutcome
from .terms import (
    FORMAT_VERSION,
    MISMATCHES,
    MISSING,
    ChangedOn,
    Record,
    Status,
    Verdict,
)
from .work import Drift, Outcome, Pair, Run


class SchemaOutcome(Outcome):
    drift: list[Drift] = []


class Reason(Record):
    """One ground for a verdict."""

    verdict: Verdict
    text: str
    target: str | None = None  # set where the ground concerns one target, but none of its tables


class Judged(Record):
    reasons: list[Reason]

    @property
    def verdict(self) -> Verdict:
        return worst(self.reasons)

    @property
    def error(self) -> str | None:
        return "\n".join(reason.text for reason in self.reasons if reason.verdict is Verdict.ERROR) or None


class TableResult(Judged):
    rows: RowOutcome
    drift: list[Drift]
    hints: list[str]
    overdue: int
    without_grace: list[Status] = []  # however young their findings are

    @property
    def pair(self) -> Pair:
        return self.rows.pair

    @property
    def is_only_kept(self) -> bool:
        """Whether it is listed just for its open findings, and not since this run tried to compare it."""
        return bool(self.rows.kept_from and not self.rows.failure)

    @property
    def history(self) -> dict[str, int]:
        real = [tally for tally in self.rows.tallies if tally.status.is_real]
        new = sum(tally.count for tally in real if tally.is_new)
        still_open = sum(tally.count for tally in real) - new
        closed = {name: getattr(self.rows, name) for name in ("resolved", "vanished", "lost")}
        return {"new": new, "still_open": still_open, "overdue": self.overdue, **closed}

    @property
    def changed_on(self) -> dict[str, int]:
        tallies = self.rows.tallies
        return {str(side): sum(tally.count for tally in tallies if tally.changed_on is side) for side in ChangedOn}


class AggregateResult(Judged):
    outcome: AggregateOutcome

    @property
    def pair(self) -> Pair:
        return self.outcome.pair


class AuditResult(Record):
    format_version: int = FORMAT_VERSION
    run: Run
    is_partial: bool = False
    targets: list[str] = []
    unreachable: list[str] = []  # the databases whose connection is the cause of an error
    is_transient: bool = False  # a retry may mend one of those connections
    offline: list[str] = []  # the targets that did not answer
    last_seen: dict[str, datetime] = {}
    addresses: dict[str, str] = {}
    unassigned: dict[str, int] = {}  # rows in no target's slice, by source table
    notes: list[str] = []
    lone_target: str = ""  # tells apart the databases that share one name's history
    not_rechecked: int = 0  # open findings that are in no table's counts, in the runs of version 0.2
    shards: list[RowOutcome] = Field(default=[], exclude=True)  # those that were compared, for the history
    memory: Memory = Field(default=Memory.model_construct(), exclude=True)  # what this run adds to it
    tables: list[TableResult] = []
    aggregates: list[AggregateResult] = []
    drift: list[Drift] = []  # what belongs to no compared table
    reasons: list[Reason] = []  # likewise

    @property
    def parts(self) -> list[TableResult | AggregateResult]:
        return [*self.tables, *self.aggregates]

    @property
    def missing_tables(self) -> list[Drift]:
        return [item for item in self.drift if item.kind == "missing_table" and not item.accepted]

    @property
    def wanted(self) -> int:
        """How many tables and checks there were to compare."""
        return sum(not table.is_only_kept for table in self.tables) + len(self.aggregates) + len(self.missing_tables)

    @property
    def row_outcomes(self) -> list[RowOutcome]:
        """The drill-downs' too."""
        drill_downs = (check.outcome.drill_down for check in self.aggregates)
        return [*(table.rows for table in self.tables), *filter(None, drill_downs)]

    @property
    def verdict(self) -> Verdict:
        return worst([*self.reasons, *(reason for part in self.parts for reason in part.reasons)])

    def verdict_of(self, target: str) -> Verdict:
        own = [reason for part in self.parts if part.pair.target == target for reason in part.reasons]
        return worst([*own, *(reason for reason in self.reasons if reason.target in (None, target))])

    def total(self, *statuses: Status) -> int:
        return sum(table.rows.count(*statuses) for table in self.tables)

    @property
    def history(self) -> Counter[str]:
        return sum((Counter(table.history) for table in self.tables), Counter())

    def with_error(self, error: AuditError) -> AuditResult:
        reason = Reason(verdict=Verdict.ERROR, text=str(error))
        return self if reason in self.reasons else self.model_copy(update={"reasons": [*self.reasons, reason]})


class RunPoint(Record):
    """A run as the trend chart shows it."""

    started_at: datetime
    verdict: Verdict
    mismatches: int
    missing: int
    not_rechecked: int = 0
    lone_target: str = ""
    number: int = 0

    @staticmethod
    def of(result: AuditResult, number: int) -> RunPoint:
        return RunPoint(
            number=number,
            started_at=result.run.started_at,
            verdict=result.verdict,
            mismatches=result.total(*MISMATCHES),
            missing=result.total(*MISSING),
            not_rechecked=result.not_rechecked,
            lone_target=result.lone_target,
        )


def worst(reasons: list[Reason]) -> Verdict:
    return max((reason.verdict for reason in reasons), key=lambda verdict: verdict.rank, default=Verdict.PASS)
