from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from airflow.sdk import Context
from airflow.sdk.exceptions import AirflowFailException

from ..engine.errors import AuditError, ConfigError
from .base import AuditOperator
from .reconcile import PgReconcileOperator
from .report import PgReconcileReportOperator
from .verdict import SUMMARY_KEY

if TYPE_CHECKING:
    from ..engine.repair.choices import Request


class PgRepairOperator(AuditOperator):
    """
    Writes the differences that an audit found to one side. It takes that audit's arguments, and these.

    :param apply: Without it, the task only shows what would change.
    :param mode: ``insert``, ``upsert`` or ``mirror``. Default: the config's.
    :param to: The side that is written, ``target`` or ``source``. Default: the config's.
    :param overwrite_edits: Also write rows that were last changed on that side.
    :param audit_run_id: The run to repair. Default: that of the nearest audit upstream, or else the latest.
    """

    template_fields: Sequence[str] = (*AuditOperator.template_fields, "mode", "to", "audit_run_id")
    ui_color = "#f6e3db"

    def __init__(
        self,
        *,
        apply: bool = False,
        mode: str | None = None,
        to: str | None = None,
        overwrite_edits: bool = False,
        audit_run_id: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if not (isinstance(apply, bool) and isinstance(overwrite_edits, bool)):  # the text "false" would be true
            raise ConfigError("apply and overwrite_edits must be True or False.")
        self.apply = apply
        self.mode = mode
        self.to = to
        self.overwrite_edits = overwrite_edits
        self.audit_run_id = audit_run_id

    @property
    def default_name(self) -> str:
        audit = self._audit_upstream()
        if audit is None:
            return super().default_name
        if isinstance(audit, AuditOperator):
            return audit.name or audit.default_name
        return audit.partial_kwargs.get("name") or f"{self.dag_id}.{audit.task_id}"

    def execute(self, context: Context) -> dict[str, Any]:
        from ..engine.repair.run import Repair
        from ..reports.repair import describe_repair, render_repair

        try:
            run = self.new_run(context)
            with (
                self.open_audit(run, self.targets_to_audit(context)) as audit,
                Repair(run.name, self._request()) as repair,
            ):
                self.log.info("Repair %s", repair.id)
                repair.repair(audit, audit.history.audited(self._run_id(context)))
                result = repair.finish(audit)
        except AuditError as error:
            raise AirflowFailException(str(error)) from None
        text = "\n".join([*result.errors, render_repair(result, with_keys=False)])
        self.log.info("\n%s", text)
        summary = result.model_dump(mode="json") | {"verdict": str(result.verdict), "text": text}
        if "ti" in context:
            context["ti"].xcom_push(key=SUMMARY_KEY, value=summary)
        # A dry run that skips rows has still done its job, which is to show that.
        if result.verdict == "error" or (result.verdict == "fail" and self.apply):
            causes = [*result.errors, *(f"{table}: {table.error}" for table in result.tables if table.error)]
            raise AirflowFailException(" ".join([describe_repair(result), *causes[:3]]))
        return summary

    def _request(self) -> Request:
        from ..engine.model import Mode, Side
        from ..engine.repair.choices import Request

        try:
            mode, to = Mode(self.mode) if self.mode else None, Side(self.to) if self.to else None
        except ValueError:
            raise ConfigError("mode must be insert, upsert or mirror, and to must be target or source.") from None
        return Request(self.apply, mode, to, self.overwrite_edits)

    def _run_id(self, context: Context) -> str | None:
        audit = self._audit_upstream()
        if self.audit_run_id or not audit:
            return self.audit_run_id
        instance = context["ti"]
        is_mapped = not isinstance(audit, AuditOperator) or audit.get_closest_mapped_task_group()
        if is_mapped and instance.map_index == -1:
            raise AuditError(f"{audit.task_id} is mapped. Map the repair in the same way, or set audit_run_id.")
        index = instance.map_index if is_mapped else -1
        summary = instance.xcom_pull(task_ids=audit.task_id, key=SUMMARY_KEY, map_indexes=index)
        if not summary:
            raise AuditError(f"{audit.task_id} left no run to repair. See its log.")
        return str(summary["run_id"])

    def _audit_upstream(self) -> Any:
        return self.nearest_upstream(PgReconcileReportOperator, PgReconcileOperator)
