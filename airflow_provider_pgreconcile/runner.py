"""What every interface does: run the engine, then store the result with its reports."""

from __future__ import annotations

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

from .engine.audit import Audit
from .engine.errors import AuditError
from .engine.findings import Finding, Sample
from .engine.model import AuditResult, Pair, Run
from .engine.store import Store
from .engine.verdict import conclude
from .reports.html import load_template, render_html
from .reports.report import Report
from .reports.summary import render_summary

SUMMARY_FILE = "summary.json"
HTML_FILE = "report.html"
RESULT_FILE = "result.json"


def run_audit(audit: Audit, run: Run, only: Sequence[str] = ()) -> AuditResult:
    audit.prepare_store()
    plan = audit.plan(run, only)
    schemas = audit.compare_schemas(plan.units)
    with ThreadPoolExecutor() as meanwhile:
        meanwhile.submit(load_template)
        return conclude(audit.config, plan, schemas, audit.compare_rows(plan.units))


def publish(result: AuditResult, store: Store) -> Report:
    """Files that cannot be read or written make the verdict `error`."""
    samples: dict[Pair, list[Finding]] = {}
    try:
        for table in result.tables:
            for path in table.rows.sample_files:
                samples.setdefault(table.rows.pair, []).extend(Sample.model_validate_json(store.read(path)).findings)
    except AuditError as error:
        result = result.with_error(error)

    folder = result.run.id
    report = Report(
        result, samples, store.location(f"{folder}/{HTML_FILE}"), store.location(f"{folder}/{SUMMARY_FILE}")
    )
    try:
        store.write(f"{folder}/{RESULT_FILE}", result.model_dump_json())
        store.write(f"{folder}/{HTML_FILE}", render_html(report))
        store.write(f"{folder}/{SUMMARY_FILE}", render_summary(report))
    except AuditError as error:
        return Report(result.with_error(error), samples)
    return report
