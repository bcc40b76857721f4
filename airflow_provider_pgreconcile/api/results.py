"""What the API returns."""

from __future__ import annotations

from collections.abc import Iterator

from ..engine import model
from ..engine.errors import AuditError
from ..engine.model import Action, Status, Verdict
from ..engine.store import Store
from ..reports.report import Report
from .findings import Finding, stream_findings


class VerdictError(AuditError):
    """The verdict is `fail` or `error`. The message gives the reasons, and no row's values."""

    def __init__(self, message: str, verdict: Verdict = Verdict.ERROR) -> None:
        super().__init__(message)
        self.verdict = verdict


class Result:
    """An audit or a recheck."""

    def __init__(self, report: Report, store: Store) -> None:
        self.report = report
        self.store = store

    def __repr__(self) -> str:
        return f"<Result {self.run_id}: {self.verdict}>"

    @property
    def verdict(self) -> Verdict:
        return self.report.result.verdict

    @property
    def run_id(self) -> str:
        return self.report.result.run.id

    @property
    def reasons(self) -> list[str]:
        """Every ground for the verdict, the gravest first."""
        result = self.report.result
        found = [(reason.verdict, reason.text) for reason in result.reasons]
        found += [(one.verdict, f"{part.pair}: {one.text}") for part in result.parts for one in part.reasons]
        return [text for _, text in sorted(found, key=lambda ground: -ground[0].rank)]

    @property
    def notes(self) -> list[str]:
        """What is worth knowing, but is no ground for the verdict."""
        return list(self.report.result.notes)

    @property
    def counts(self) -> dict[str, int]:
        """Keys by status, over all tables."""
        return {str(status): self.report.result.total(status) for status in Status}

    @property
    def html_location(self) -> str | None:
        return self.report.html_location

    def findings(self) -> Iterator[Finding]:
        """All of them, read from the run's files a few at a time. Each call starts again."""
        return stream_findings(self.report.result, self.store)

    def raise_for_verdict(self) -> None:
        """Raises `VerdictError` on `fail` and `error`."""
        _raise_for(self.verdict, [*self.reasons, *self.notes])


class RepairResult:
    """A repair, a sync or an undo. For a dry run, what it would do."""

    def __init__(self, details: model.RepairResult, audit: Result | None = None) -> None:
        self.details = details
        self.audit = audit  # the last run of a sync

    def __repr__(self) -> str:
        return f"<RepairResult {self.id}: {self.verdict}>"

    @property
    def id(self) -> str:
        """What `undo` takes."""
        return self.details.id

    @property
    def applied(self) -> bool:
        return self.details.applied

    @property
    def written(self) -> dict[str, int]:
        """Rows by action."""
        return {str(action): self.details.total(action) for action in Action}

    @property
    def skipped(self) -> int:
        """Rows that should have been written, but were not."""
        return self.details.skipped

    @property
    def verdict(self) -> Verdict:
        """`fail` if rows were skipped. A sync that was applied is no better than its last run."""
        after = [self.audit.verdict] if self.audit and self.applied else []
        return max([self.details.verdict, *after], key=lambda verdict: verdict.rank)

    @property
    def reasons(self) -> list[str]:
        tables = self.details.tables
        return [
            *self.details.errors,
            *(f"{table}: {table.error}" for table in tables if table.error),
            *(f"{table}: skipped {n:,} row(s): {why}" for table in tables for why, n in table.skipped.items()),
            *(self.audit.reasons if self.audit and self.applied else ()),
        ]

    def raise_for_verdict(self) -> None:
        """Raises `VerdictError` on `fail` and `error`."""
        _raise_for(self.verdict, self.reasons)


def _raise_for(verdict: Verdict, reasons: list[str]) -> None:
    if verdict.rank >= Verdict.FAIL.rank:
        raise VerdictError("\n".join([f"Verdict: {verdict}.", *reasons]), verdict)
