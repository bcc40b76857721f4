"""What every interface does: run the engine, then store the result with its reports."""

from __future__ import annotations

import logging
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime

from .engine.audit import Audit
from .engine.errors import AuditError
from .engine.findings import Finding, Sample
from .engine.history import History
from .engine.model import (
    AuditResult,
    Group,
    GroupSample,
    Pair,
    Plan,
    Reason,
    Run,
    SchemaOutcome,
    Unit,
    Verdict,
    database_label,
)
from .engine.store import HTML_FILE, MARKDOWN_FILE, RESULT_FILE, SUMMARY_FILE, Store
from .engine.verdict import conclude
from .reports.markdown import render_markdown
from .reports.page import compiling_templates, render_html
from .reports.report import Report
from .reports.summary import render_summary

log = logging.getLogger(__name__)

_IN_THE_HISTORY = {"tables": {"__all__": {"rows": {"baselines"}}}, "aggregates": {"__all__": {"outcome": {"gaps"}}}}


def run_audit(audit: Audit, run: Run, only: Sequence[str] = (), now: datetime | None = None) -> AuditResult:
    audit.store.start(run)
    plan = audit.count_unassigned(audit.plan(run, only))
    schemas = audit.compare_schemas(plan.units)
    with compiling_templates():
        rows, aggregates = audit.compare_rows(plan.units, now), audit.check_aggregates(plan.checks, now)
    return conclude(audit.config, plan, schemas, rows, aggregates)


def run_recheck(audit: Audit, run: Run, only: Sequence[str] = ()) -> AuditResult:
    """Looks again at the keys that are flagged and the aggregates that were off, and at nothing else."""
    latest = audit.history.audited(None)
    if latest.verdict is Verdict.ERROR:
        raise AuditError(f"The latest run, {latest.run.id}, could not check everything. Run the audit again.")
    audit.store.start(run)
    seen = [
        target for target in audit.couples if target not in latest.offline or target in audit.history.memory.last_seen
    ]
    plan = audit.plan(run, only, seen or None)
    plan = plan.model_copy(update={"drift": {}, "checks": list(_checks_that_were_off(plan, audit.history))})
    rows = audit.compare_rows(plan.units)
    schemas = [SchemaOutcome(pair=outcome.pair) for outcome in rows]
    result = conclude(audit.config, plan, schemas, rows, audit.check_aggregates(plan.checks))
    flagged = [table for table in result.tables if table.reasons or any(table.history.values())]
    reasons = [*result.reasons, *_beyond_a_recheck(latest, plan)]
    return result.model_copy(update={"tables": flagged, "reasons": reasons})


def _beyond_a_recheck(latest: AuditResult, plan: Plan) -> Iterator[Reason]:
    subjects = [reason.target for reason in latest.reasons if reason.verdict is Verdict.FAIL]
    failed = [f"The {database_label(name)}" for name in plan.targets if name in subjects]
    pairs = {unit.pair(target) for unit in plan.units for target in unit.targets}
    for table in (table for table in latest.tables if table.pair in pairs and table.verdict is Verdict.FAIL):
        has_keys = table.rows.unjudged or any(tally.status.is_real for tally in table.rows.tallies)
        if not has_keys or any(item.breaking and not item.accepted for item in table.drift):
            failed.append(str(table.pair))
    for subject in failed:
        yield Reason(
            verdict=Verdict.WARN, text=f"{subject} failed for something other than its keys. Run the audit again."
        )


def _checks_that_were_off(plan: Plan, history: History) -> Iterator[Unit]:
    """In the last run that had each on each target, and over that run's window."""
    waiting = {unit.pair(target): unit for unit in plan.checks for target in unit.targets}
    for result in history.results() if waiting else ():
        run = plan.run.model_copy(update={"as_of": result.run.as_of or result.run.started_at})
        for check in () if result.run.is_recheck else result.aggregates:
            unit, target = waiting.pop(check.pair, None), check.pair.target
            if unit and (check.outcome.groups_off or check.error):
                yield unit.model_copy(update={"run": run, "targets": {target: unit.targets[target]}})
        if not waiting:
            return


def publish(
    result: AuditResult,
    store: Store,
    keep_runs: int | None,
    last_run_id: str | None = None,
    commands: Mapping[str, str] | None = None,
) -> Report:
    """Stores the run. Files that cannot be read or written, the last run's among them, make the verdict `error`."""
    run, history = result.run, None
    samples: dict[Pair, list[Finding]] = {}
    groups: dict[Pair, list[Group]] = {}
    try:
        store.start(run)
        history = History(store)
        for rows in result.row_outcomes:
            for path in rows.sample_files:
                samples.setdefault(rows.pair, []).extend(store.load_part(Sample, path).findings)
        for check in result.aggregates:
            if check.outcome.sample_file:
                groups[check.pair] = store.load_part(GroupSample, check.outcome.sample_file).groups
        if last_run_id:
            history.require(last_run_id)
    except AuditError as error:
        result = result.with_error(error)

    try:
        # The history first: if it cannot be stored, no file must say that all is well.
        if history:
            history.add(result)
        locations = store.location(f"{run.id}/{HTML_FILE}"), store.location(f"{run.id}/{SUMMARY_FILE}")
        report = Report(result, samples, groups, *locations, history.trend if history else (), commands or {})
        store.write(f"{run.id}/{RESULT_FILE}", result.model_dump_json(exclude=_IN_THE_HISTORY))
        store.write(f"{run.id}/{HTML_FILE}", render_html(report))
        store.write(f"{run.id}/{MARKDOWN_FILE}", render_markdown(report))
        store.write(f"{run.id}/{SUMMARY_FILE}", render_summary(report))
    except AuditError as error:
        return Report(result.with_error(error), samples, groups)
    try:
        if history:
            history.prune(result, keep_runs)
    except AuditError as error:
        log.warning("Old runs were not deleted. %s", error)
    return report
