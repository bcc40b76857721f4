"""What every interface does: run the engine, then store the result with its reports."""

from __future__ import annotations

import logging
from collections.abc import Mapping, Sequence
from datetime import datetime

from ..engine.audit import Audit
from ..engine.errors import AuditError
from ..engine.history import History, open_findings
from ..engine.model import (
    AuditResult,
    Group,
    GroupSample,
    Pair,
    Run,
)
from ..engine.pruning import prune
from ..engine.sample import Finding, Sample
from ..engine.store import HTML_FILE, MARKDOWN_FILE, RESULT_FILE, SUMMARY_FILE, Store
from ..engine.verdict import conclude
from ..reports.markdown import render_markdown
from ..reports.page import compiling_templates, render_html
from ..reports.report import Report
from ..reports.summary import render_summary

log = logging.getLogger(__name__)

_IN_THE_HISTORY = {"tables": {"__all__": {"rows": {"baselines"}}}, "aggregates": {"__all__": {"outcome": {"gaps"}}}}


def run_audit(audit: Audit, run: Run, only: Sequence[str] = (), now: datetime | None = None) -> AuditResult:
    audit.store.start(run)
    plan = audit.count_unassigned(audit.plan(run, only))
    schemas = audit.compare_schemas(plan.units)
    with compiling_templates():
        rows, aggregates = audit.compare_rows(plan.units, now), audit.check_aggregates(plan.checks, now)
    return conclude(audit.config, plan, schemas, rows, aggregates, open_findings(lambda: audit.history))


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
        if history.loss:
            raise AuditError(history.loss)
        if last_run_id:
            history.require(last_run_id)
    except AuditError as error:
        result = result.with_error(error)

    try:
        # The history first: if it cannot be stored, no file must say that all is well.
        if history:
            history.add(result)
        locations = store.location(f"{run.id}/{HTML_FILE}"), store.location(f"{run.id}/{SUMMARY_FILE}")
        report = Report(result, samples, groups, *locations, history.trend(result) if history else (), commands or {})
        store.write(f"{run.id}/{RESULT_FILE}", result.model_dump_json(exclude=_IN_THE_HISTORY))
        store.write(f"{run.id}/{HTML_FILE}", render_html(report))
        store.write(f"{run.id}/{MARKDOWN_FILE}", render_markdown(report))
        store.write(f"{run.id}/{SUMMARY_FILE}", render_summary(report))
    except AuditError as error:
        return Report(result.with_error(error), samples, groups)
    try:
        if history:
            prune(store, history, result, keep_runs)
    except AuditError as error:
        log.warning("Old runs were not deleted. %s", error)
    return report
