from __future__ import annotations

import shlex
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from airflow.sdk import Asset, Context, Variable
from airflow.sdk.exceptions import AirflowFailException, AirflowTaskTimeout

from ..engine.errors import AuditError, ConfigError, ConnectionFailedError
from ..engine.urls import may_hold_password
from ..links import LOCATION_KEY, ReportLink
from .base import AuditOperator

if TYPE_CHECKING:
    from airflow.providers.openlineage.extractors import OperatorLineage

    from ..engine.model import AuditResult
    from ..reports.report import Report

SUMMARY_KEY = "summary"


class VerdictOperator(AuditOperator):
    """A task that writes a run's reports, and tells Airflow of its result."""

    operator_extra_links: Sequence[Any] = (ReportLink(),)
    _result: AuditResult | None = None

    def emit_asset_by_default(self) -> None:
        if not self.outlets and self.get_dag():
            self.add_outlets([Asset(f"pgreconcile.{self.dag_id}.{self.task_id}")])

    def audit_everything(self, context: Context) -> AuditResult:
        from ..api.runs import run_audit
        from ..engine.model import AuditResult

        run = self.new_run(context)
        try:
            with self.open_audit(run, self.targets_to_audit(context)) as audit:
                return run_audit(audit, run)
        except AuditError as error:
            return AuditResult(run=run).with_error(error)
        except AirflowTaskTimeout:
            late = AuditError("The audit ran past the task's execution_timeout. Raise it, or use the task group.")
            self.report_on(context, AuditResult(run=run).with_error(late))
            raise

    def give_verdict(self, context: Context, result: AuditResult, may_retry: bool = False) -> dict[str, Any]:
        """Writes the reports, then fails the task on `fail` or `error`."""
        from ..engine.verdict.partial import was_compared

        summary = self.report_on(context, result)
        if summary["verdict"] in ("pass", "warn"):
            if not any(map(was_compared, result.parts)):
                self.log.info("Nothing was compared, so no asset event is emitted.")
                self.outlets = []  # Airflow emits whichever the task has when it succeeds
            for outlet in self.outlets if "outlet_events" in context else ():
                if isinstance(outlet, Asset):
                    context["outlet_events"][outlet].extra.update({key: summary[key] for key in _IN_THE_EVENT})
            return summary
        if may_retry and result.is_transient:
            raise ConnectionFailedError(result.unreachable[0], summary["message"])
        raise AirflowFailException(summary["message"])

    def report_on(self, context: Context, result: AuditResult) -> dict[str, Any]:
        from ..reports.terminal import render_terminal
        from ..telemetry import send_metrics

        report = self._publish(context, result)
        self._result = report.result
        self.log.info("\n%s", render_terminal(report, with_values=False))
        send_metrics(report.result)
        summary, output_dir = _summary(report), self.output_location()
        # Pushed, because a task that raises returns nothing.
        if "ti" in context:
            context["ti"].xcom_push(key=SUMMARY_KEY, value=summary)
            if not (may_hold_password(output_dir) or "::" in output_dir):
                location = {"output_dir": output_dir, "name": result.run.name, "run_id": result.run.id}
                context["ti"].xcom_push(key=LOCATION_KEY, value=location)
        return summary

    def get_openlineage_facets_on_complete(self, task_instance: object) -> OperatorLineage[Any, Any] | None:
        """Airflow also calls it after a failure."""
        from ..telemetry import lineage_of

        return lineage_of(self._result) if self._result else None

    def _publish(self, context: Context, result: AuditResult) -> Report:
        from ..api.runs import publish
        from ..engine.store import safe_name
        from ..reports.report import Report

        keep_runs = None  # under a faulty config, nothing is deleted
        with suppress(ConfigError):
            keep_runs = self.load_config().keep_runs
        try:
            store = self.open_store(result.run)
        except AuditError as error:
            return Report(result.with_error(error))
        if "dag_run" not in context:  # `execute` was called directly, as a unit test does, so there are no Variables
            return publish(result, store, keep_runs)
        # Airflow's own database outlives a worker's disk, so it can tell a first run from one whose history is lost.
        marker = f"pgreconcile.last_run.{safe_name(self.dag_id)}.{safe_name(result.run.name)}"
        if (index := context["ti"].map_index) is not None and index >= 0:  # each may have an output_dir of its own
            marker += f".{index}"
        commands = {"Run the audit again": shlex.join(["airflow", "dags", "trigger", self.dag_id])}
        report = publish(result, store, keep_runs, Variable.get(marker, default=None), commands)
        if report.html_location:
            Variable.set(marker, result.run.id, description="The last run that left history in output_dir.")
        return report


_IN_THE_EVENT = ("verdict", "run_id", "counts", "history", "groups_off", "targets", "is_partial", "report")


def _summary(report: Report) -> dict[str, Any]:
    from ..engine.model import Status
    from ..reports.markdown import render_markdown
    from ..reports.wording import visible

    result = report.result
    return {
        "verdict": str(result.verdict),
        "run_id": result.run.id,
        "counts": {str(status): result.total(status) for status in Status},
        "history": {
            key: result.history[key] for key in ("new", "still_open", "overdue", "resolved", "vanished", "lost")
        },
        "groups_off": sum(check.outcome.groups_off for check in result.aggregates),
        "targets": {name: str(result.verdict_of(name)) for name in result.targets},
        "is_partial": result.is_partial,
        "message": visible(
            f"Verdict: {result.verdict}. {report.headline()} Report: {report.html_location or 'not written'}"
        ),
        "markdown": render_markdown(report),
        "report": report.html_location,
        "summary": report.summary_location,
    }
