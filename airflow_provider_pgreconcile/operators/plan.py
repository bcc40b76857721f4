from __future__ import annotations

import math
from typing import Any

from airflow.sdk import Context, conf

from ..engine.errors import AuditError
from .base import AuditOperator, raise_failure

PLAN_KEY = "plan"


class PgReconcilePlanOperator(AuditOperator):
    """Resolves the config's tables at run time. Returns the items to map over, each a list of units of work."""

    @property
    def default_name(self) -> str:
        in_group = self.task_group and self.task_group.group_id
        return f"{self.dag_id}.{self.task_id.removesuffix('.plan') if in_group else self.task_id}"

    def execute(self, context: Context) -> list[list[dict[str, Any]]]:
        from ..engine.model import Failure, Plan

        run = self.new_run()
        try:
            with self.open_audit(run) as audit:
                audit.store.start(run)
                plan = audit.plan(run)
        except AuditError as error:
            plan = Plan(run=run, failure=Failure.of(error))
        context["ti"].xcom_push(key=PLAN_KEY, value=plan.model_dump(mode="json"))
        if plan.failure:
            raise_failure(plan.failure)

        self.log.info("Planned %d table pair(s) for run %s.", len(plan.units), run.id)
        units = [unit.model_dump(mode="json") for unit in plan.units]
        per_item = max(math.ceil(len(units) / conf.getint("core", "max_map_length", fallback=1024)), 1)
        return [units[start : start + per_item] for start in range(0, len(units), per_item)]
