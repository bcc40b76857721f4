from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from airflow.sdk import Context
from airflow.sdk.exceptions import AirflowFailException

from ..engine.errors import AuditError, ConfigError
from .base import AuditOperator, stands_for
from .reconcile import PgReconcileOperator
from .report import PgReconcileReportOperator
from .verdict import SUMMARY_KEY


class PgRepairOperator(AuditOperator):
    """
    Writes the differences that an audit found to one side. It takes that audit's arguments, and these.

    :param apply: Without it, the task only shows what would change.
    :param mode: ``insert``, ``upsert`` or ``mirror``. Default: the config's.
    :param to: The side that is written, ``target`` or ``source``. Default: the config's.
    :param overwrite_edits: Also write rows that this side has changed, or may have.
    :param triggers: ``guarded``, ``on`` or ``off``. Default: the config's.
    :param allow_mass_delete: Mirror a side even if it has lost many rows.
    :param audit_run_id: The run to repair. Default: that of the nearest audit upstream, or else the latest.

    Downstream of a dry run, it repairs the run that the dry run did, and writes only the rows that it showed.
    """

    template_fields: Sequence[str] = (*AuditOperator.template_fields, "mode", "to", "triggers", "audit_run_id")
    ui_color = "#f6e3db"

    def __init__(
        self,
        *,
        apply: bool = False,
        mode: str | None = None,
        to: str | None = None,
        overwrite_edits: bool = False,
        triggers: str | None = None,
        allow_mass_delete: bool = False,
        audit_run_id: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if not all(isinstance(flag, bool) for flag in (apply, overwrite_edits, allow_mass_delete)):  # "false" is true
            raise ConfigError("apply, overwrite_edits and allow_mass_delete must be True or False.")
        self.apply = apply
        self.mode = mode
        self.to = to
        self.overwrite_edits = overwrite_edits
        self.triggers = triggers
        self.allow_mass_delete = allow_mass_delete
        self.audit_run_id = audit_run_id

    @property
    def default_name(self) -> str:
        audit = _audit_upstream(self)
        return _audit_name(audit) if audit else super().default_name

    def execute(self, context: Context) -> dict[str, Any]:
        from ..api.repairs import open_repair, read_request, run_repair
        from ..reports.repair import describe_repair, render_repair

        try:
            run = self.new_run(context)
            request = read_request(
                self.apply, self.mode, self.to, self.overwrite_edits, self.triggers, self.allow_mass_delete
            )
            with (
                self.open_audit(run, self.targets_to_audit(context)) as audit,
                open_repair(run.name, request) as repair,
            ):
                self.log.info("Repair %s", repair.id)
                shown = [self._summary_of(task, context) for task in self._dry_runs_upstream()]
                if any(summary.get("was_cleared") for summary in shown) and self._follows_an_approval():
                    raise AuditError(
                        "The dry run was cleared, so the approval may have shown its earlier rows. Trigger a new run."
                    )
                shown_by = [summary["id"] for summary in shown]
                result = run_repair(audit, repair, self._run_id(context, shown), shown_by, lists_rows=not self.apply)
        except AuditError as error:
            raise AirflowFailException(str(error)) from None
        text = "\n".join([*result.errors, render_repair(result, with_keys=False)])
        self.log.info("\n%s", text)
        summary = result.model_dump(mode="json") | {
            "verdict": str(result.verdict),
            "rows": result.total(),
            "text": text,
            # Clearing a task raises its tries, and a retry does not.
            "was_cleared": "ti" in context and context["ti"].max_tries > (self.retries or 0),
        }
        if "ti" in context:
            context["ti"].xcom_push(key=SUMMARY_KEY, value=summary)
        # A dry run that skips rows has still done its job, which is to show that.
        if result.verdict == "error" or (result.verdict == "fail" and self.apply):
            causes = [*result.errors, *(f"{table}: {table.error}" for table in result.tables if table.error)]
            raise AirflowFailException(" ".join([describe_repair(result), *causes[:3]]))
        return summary

    def _run_id(self, context: Context, shown: list[dict[str, Any]]) -> str | None:
        """An audit that is cleared makes another run, which a dry run that was not cleared has never seen."""
        if self.audit_run_id:
            return self.audit_run_id
        if shown:
            return str(shown[0]["run_id"])
        audit = _audit_upstream(self)
        return str(self._summary_of(audit, context)["run_id"]) if audit else None

    def _dry_runs_upstream(self) -> list[Any]:
        """Those that share its history, even if another audit comes between."""
        upstream = self.get_flat_relatives(upstream=True) if self.apply and self.get_dag() else ()
        repairs = (task for task in upstream if stands_for(task, PgRepairOperator))
        return [task for task in repairs if not _applies(task) and _audit_name(task) == _audit_name(self)]

    def _follows_an_approval(self) -> bool:
        from airflow.providers.standard.operators.hitl import HITLOperator

        return any(stands_for(task, HITLOperator) for task in self.get_flat_relatives(upstream=True))

    def _summary_of(self, task: Any, context: Context) -> dict[str, Any]:
        instance = context["ti"]
        is_mapped = not isinstance(task, AuditOperator) or task.get_closest_mapped_task_group()
        if is_mapped and instance.map_index == -1:
            raise AuditError(f"{task.task_id} is mapped. Map the repair in the same way.")
        index = instance.map_index if is_mapped else -1
        summary: dict[str, Any] = instance.xcom_pull(task_ids=task.task_id, key=SUMMARY_KEY, map_indexes=index)
        if not summary:
            raise AuditError(f"{task.task_id} left no run to repair. See its log.")
        return summary


def _audit_upstream(task: Any) -> Any:
    return AuditOperator.nearest_upstream(task, PgReconcileReportOperator, PgReconcileOperator)


def _audit_name(task: Any) -> str:
    if isinstance(task, AuditOperator):
        return task.name or task.default_name
    audit = _audit_upstream(task) if stands_for(task, PgRepairOperator) else None
    return task.partial_kwargs.get("name") or (_audit_name(audit) if audit else f"{task.dag_id}.{task.task_id}")


def _applies(task: Any) -> bool:
    return bool(task.apply if isinstance(task, PgRepairOperator) else task.partial_kwargs.get("apply"))
