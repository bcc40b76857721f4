from __future__ import annotations

from collections.abc import Mapping
from datetime import timedelta
from inspect import signature
from typing import Any

from airflow.sdk import BaseOperator, TaskGroup, TriggerRule

from .operators import (
    PgAggregateCheckOperator,
    PgReconcilePlanOperator,
    PgReconcileReportOperator,
    PgSchemaDiffOperator,
    PgTableDiffOperator,
)
from .sensors import PgSchemaDiffSensor, PgTableDiffSensor


class PgReconcileTaskGroup(TaskGroup):
    """
    Plan, then schema diff and table diff, each mapped over the table pairs, then report.

    Aggregate checks are mapped beside them, unless the arguments show that there are none. It takes the arguments of
    :class:`~airflow.sdk.TaskGroup`, and these. Any others go to each of its tasks: those of
    :class:`~airflow_provider_pgreconcile.operators.PgReconcileOperator`, and Airflow's own such as ``pool``.

    :param wait_for_sync: The two diffs become sensors, which wait this long for the databases to agree. Seconds, or a
        ``timedelta``.
    :param sensor_args: For those sensors alone, such as ``poke_interval`` or ``deferrable``.
    :param mapped_args: For the mapped tasks alone, such as ``pool`` or ``max_active_tis_per_dagrun``.
    :param report_args: For the report task alone, such as ``on_failure_callback``.
    """

    def __init__(
        self,
        group_id: str = "audit",
        *,
        wait_for_sync: float | timedelta | None = None,
        sensor_args: Mapping[str, Any] | None = None,
        mapped_args: Mapping[str, Any] | None = None,
        report_args: Mapping[str, Any] | None = None,
        **kwargs: Any,
    ) -> None:
        own = {key: kwargs.pop(key) for key in signature(TaskGroup).parameters if key in kwargs}
        super().__init__(group_id=group_id, **own)
        # The first task decides when the group starts, and the last one speaks for it.
        first = {key: kwargs.pop(key) for key in ("trigger_rule",) if key in kwargs}
        last = {key: kwargs.pop(key) for key in ("outlets",) if key in kwargs} | dict(report_args or {})
        shared = {"task_group": self, "dag": self.dag, **kwargs}
        mapped = shared | dict(mapped_args or {})

        self.plan = PgReconcilePlanOperator(task_id="plan", **first, **shared)
        if wait_for_sync is None:
            schemas = PgSchemaDiffOperator.partial(task_id="schema_diff", **mapped)
            rows = PgTableDiffOperator.partial(task_id="table_diff", **mapped)
        else:
            # A timeout is no fault of the task's: the report says what it comes to.
            waiting = mapped | {
                "timeout": wait_for_sync,
                "mode": "reschedule",
                "soft_fail": True,
                **(sensor_args or {}),
            }
            schemas = PgSchemaDiffSensor.partial(task_id="schema_diff", breaking_only=True, **waiting)
            rows = PgTableDiffSensor.partial(task_id="table_diff", **waiting)
        self.schema_diff, self.table_diff = (step.expand(units=self.plan.output) for step in (schemas, rows))
        self.report = PgReconcileReportOperator(task_id="report", **shared | last)
        self.report.set_upstream([self.schema_diff, self.table_diff])

        config = self.plan.config or {}  # the plan's, since they may come from default_args
        if self.plan.aggregates or not isinstance(config, Mapping) or config.get("aggregates"):
            airflows_own = {key: value for key, value in kwargs.items() if key in signature(BaseOperator).parameters}
            checks = PgAggregateCheckOperator.partial(task_id="aggregate_check", **mapped)
            items = self.plan.aggregate_checks(trigger_rule=TriggerRule.NONE_FAILED_MIN_ONE_SUCCESS, **airflows_own)
            if wait_for_sync is not None:
                items.set_upstream([self.schema_diff, self.table_diff])
            self.aggregate_check = checks.expand(units=items)
            self.report.set_upstream(self.aggregate_check)
