from __future__ import annotations

from typing import TYPE_CHECKING, Any

from airflow.sdk import Context, TriggerRule
from airflow.sdk.exceptions import AirflowSkipException

from ..engine.errors import AuditError
from .base import stands_for
from .diff import DiffOperator, PgAggregateCheckOperator, PgSchemaDiffOperator, PgTableDiffOperator
from .plan import PLAN_KEY, PgReconcilePlanOperator
from .verdict import VerdictOperator

if TYPE_CHECKING:
    from ..engine.model import AuditResult, Plan


class PgReconcileReportOperator(VerdictOperator):
    """
    Gathers the results of the nearest plan upstream, writes the reports, and fails on `fail` and `error`.

    It runs whatever became of the tasks before it, and holds their results against the plan: one that is absent is an
    error.
    """

    def __init__(self, **kwargs: Any) -> None:
        kwargs["trigger_rule"] = TriggerRule.ALL_DONE
        super().__init__(**kwargs)
        self.emit_asset_by_default()

    @property
    def default_name(self) -> str:
        planner = self._planner()
        return planner.default_name if planner else super().default_name

    def execute(self, context: Context) -> dict[str, Any]:
        return self.give_verdict(context, self._gather(context))

    def _gather(self, context: Context) -> AuditResult:
        from ..engine.history import History, open_findings
        from ..engine.model import AggregateOutcome, AuditResult, Plan, RowOutcome, SchemaOutcome
        from ..engine.verdict import conclude

        planner = self._planner()
        states = self._states(context, planner.task_id) if planner else set()
        if states == {"skipped"}:
            raise AirflowSkipException("The DAG skipped this audit.")
        # Airflow 3.2 keeps the XCom of a task that was cleared, and then never started.
        stored = (
            planner
            and "upstream_failed" not in states
            and context["ti"].xcom_pull(task_ids=planner.task_id, key=PLAN_KEY)
        )
        if not stored:
            remedy = f"See why {planner.task_id} did not run." if planner else "Put a PgReconcilePlanOperator upstream."
            return AuditResult(run=self.new_run(context)).with_error(
                AuditError(f"There is no plan, so nothing was checked. {remedy}")
            )

        plan = Plan.model_validate(stored)
        schemas = [SchemaOutcome.model_validate(one) for one in self._pull(context, plan, PgSchemaDiffOperator)]
        rows = [RowOutcome.model_validate(one) for one in self._pull(context, plan, PgTableDiffOperator)]
        checks = [AggregateOutcome.model_validate(one) for one in self._pull(context, plan, PgAggregateCheckOperator)]
        try:
            store = self.open_store(plan.run)
            if not plan.failure:
                store.check_started(plan.run)
            return conclude(
                self.load_config().without_databases(),
                plan,
                schemas,
                rows,
                checks,
                open_findings(lambda: History(store)),
            )
        except AuditError as error:
            return AuditResult(run=plan.run).with_error(error)

    def _states(self, context: Context, task_id: str) -> set[str]:
        ti = context["ti"]
        states = ti.get_task_states(dag_id=ti.dag_id, task_ids=[task_id], run_ids=[ti.run_id])
        return set(states[ti.run_id].values())

    def _pull(self, context: Context, plan: Plan, step: type[DiffOperator]) -> list[dict[str, Any]]:
        outcomes = []
        planned = plan.checks if step is PgAggregateCheckOperator else plan.units
        # In the order in which they ran, so that the later of two looks at a table counts.
        upstream = sorted(
            self.get_flat_relatives(upstream=True), key=lambda task: len(task.get_flat_relative_ids(upstream=True))
        )
        for task in upstream if planned else ():
            if stands_for(task, step):
                pulled = context["ti"].xcom_pull(task_ids=task.task_id, key=step.xcom_key)
                for pushed in [pulled] if isinstance(pulled, dict) else pulled or ():
                    if pushed and pushed["run_id"] == plan.run.id:
                        outcomes += pushed["outcomes"]
        return outcomes

    def _planner(self) -> PgReconcilePlanOperator | None:
        planner = self.nearest_upstream(PgReconcilePlanOperator)
        return planner if isinstance(planner, PgReconcilePlanOperator) else None
