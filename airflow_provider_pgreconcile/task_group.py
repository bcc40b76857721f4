from __future__ import annotations

from collections import UserDict
from collections.abc import Mapping
from inspect import signature
from typing import Any

from airflow.sdk import BaseOperator, TaskGroup

from .operators import (
    PgAggregateCheckOperator,
    PgReconcilePlanOperator,
    PgReconcileReportOperator,
    PgSchemaDiffOperator,
    PgTableDiffOperator,
)


class _PrivateConfig(UserDict[str, Any]):
    """Airflow stores a mapped task's arguments in its database: a dict whole, but any other object as its text."""

    def __repr__(self) -> str:
        return "(a config, which may hold passwords)"


class PgReconcileTaskGroup(TaskGroup):
    """
    Plan, then schema diff and table diff, each mapped over the table pairs, then report. Aggregate checks are
    mapped beside them, unless the arguments show that there are none.

    It takes the arguments of :class:`~airflow.sdk.TaskGroup`. Any others go to each of its tasks: those of
    :class:`~airflow_provider_pgreconcile.operators.PgReconcileOperator`, and Airflow's own such as ``pool``.
    """

    def __init__(self, group_id: str = "audit", **kwargs: Any) -> None:
        own = {key: kwargs.pop(key) for key in signature(TaskGroup).parameters if key in kwargs}
        super().__init__(group_id=group_id, **own)
        # The first task decides when the group starts, and the last one speaks for it.
        first = {key: kwargs.pop(key) for key in ("trigger_rule",) if key in kwargs}
        last = {key: kwargs.pop(key) for key in ("outlets",) if key in kwargs}
        if isinstance(kwargs.get("config"), Mapping):
            kwargs["config"] = _PrivateConfig(kwargs["config"])
        shared = {"task_group": self, "dag": self.dag, **kwargs}

        self.plan = PgReconcilePlanOperator(task_id="plan", **first, **shared)
        self.schema_diff = PgSchemaDiffOperator.partial(task_id="schema_diff", **shared).expand(units=self.plan.output)
        self.table_diff = PgTableDiffOperator.partial(task_id="table_diff", **shared).expand(units=self.plan.output)
        self.report = PgReconcileReportOperator(task_id="report", **last, **shared)
        self.report.set_upstream([self.schema_diff, self.table_diff])
        config = kwargs.get("config") or {}
        if kwargs.get("aggregates") or not isinstance(config, Mapping) or config.get("aggregates"):
            airflows_own = {key: value for key, value in kwargs.items() if key in signature(BaseOperator).parameters}
            checks = self.plan.aggregate_checks(**airflows_own)
            step = PgAggregateCheckOperator.partial(task_id="aggregate_check", **shared)
            self.aggregate_check = step.expand(units=checks)
            self.report.set_upstream(self.aggregate_check)
