"""`sync`, for every interface: run, repair, and run again."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager

from .engine.audit import Audit
from .engine.model import RepairResult
from .engine.repair.run import Repair
from .engine.store import new_run
from .reports.report import Report
from .runner import publish, run_audit

# An `Audit` remembers the catalogs and the history, so each step that changes either is followed by a new one.
OpenAudit = Callable[[], AbstractContextManager[Audit]]


def sync(
    open_audit: OpenAudit, repair: Repair, only: Sequence[str], create_missing: bool
) -> tuple[RepairResult, Report]:
    """Returns the report of the last run."""

    def run(audit: Audit) -> Report:
        return publish(run_audit(audit, new_run(audit.config.name), only), audit.store, audit.config.keep_runs)

    if create_missing:
        with open_audit() as audit:
            repair.create_missing(audit)
    with open_audit() as audit:
        if repair.request.apply:
            repair.fill_new_tables(audit)
        copied = repair.rows_written
        report = run(audit)
        repair.repair(audit, report.result)
        result = repair.finish(audit)
    if result.applied and result.total() > copied:
        # A whole run and not a recheck: it must enter the history, so that later edits to these rows are guarded.
        with open_audit() as audit:
            report = run(audit)
    return result, report
