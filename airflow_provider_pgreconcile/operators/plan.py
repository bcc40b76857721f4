from __future__ import annotations

import math
from itertools import chain
from typing import TYPE_CHECKING, Any

from airflow.sdk import Context, conf

from ..engine.errors import AuditError
from .base import AuditOperator, raise_failure

if TYPE_CHECKING:
    from ..engine.model import Unit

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
                plan = audit.count_unassigned(audit.plan(run))
            failures = [failure for failure in plan.target_failures.values() if not audit.config.excuses(failure)]
        except AuditError as error:
            plan = Plan(run=run, failure=Failure.of(error))
        context["ti"].xcom_push(key=PLAN_KEY, value=plan.model_dump(mode="json"))
        if plan.failure:
            raise_failure(plan.failure)
        if len(failures) == len(plan.targets):  # otherwise the targets that did answer must go on
            raise_failure(failures[0])

        pairs = sum(len(unit.targets) for unit in plan.units)
        self.log.info("Planned %d table pair(s) for run %s.", pairs, run.id)
        items = _items(plan.units, audit.config.is_fleet, conf.getint("core", "max_map_length", fallback=1024))
        return [[unit.model_dump(mode="json") for unit in item] for item in items]


def _items(units: list[Unit], is_fleet: bool, most: int) -> list[list[Unit]]:
    """An item is a table. In a fleet, the tables in which a target has a slice of its own go together."""
    groups: dict[object, list[Unit]] = {}
    for position, unit in enumerate(units):
        groups.setdefault(tuple(unit.targets) if is_fleet and len(unit.targets) == 1 else position, []).append(unit)
    items, size = list(groups.values()), max(math.ceil(len(groups) / most), 1)
    return [list(chain(*items[start : start + size])) for start in range(0, len(items), size)]
