from __future__ import annotations

from typing import TYPE_CHECKING, Any

from airflow.sdk import BaseOperator, Context, XComArg, conf

from ..engine.errors import AuditError
from .base import AuditOperator, raise_failure

if TYPE_CHECKING:
    from ..engine.config import Config
    from ..engine.model import Plan, Unit

PLAN_KEY = "plan"
_CHECKS_KEY = "aggregate_checks"


class PgReconcilePlanOperator(AuditOperator):
    """Resolves the config's tables at run time. Returns the items to map over, each a list of units of work."""

    @property
    def default_name(self) -> str:
        in_group = self.task_group and self.task_group.group_id
        return f"{self.dag_id}.{self.task_id.removesuffix('.plan') if in_group else self.task_id}"

    def aggregate_checks(self, task_id: str = "aggregate_plan", **kwargs: Any) -> XComArg:
        """The items to map :class:`PgAggregateCheckOperator` over. It adds a task, which takes these arguments."""
        placed = {"dag": self.dag, "task_group": self.task_group} | kwargs
        return _Items(task_id=task_id, items=XComArg(self, _CHECKS_KEY), **placed).output

    def execute(self, context: Context) -> list[list[dict[str, Any]]]:
        from ..engine.model import Failure, Plan

        run = self.new_run(context)
        try:
            with self.open_audit(run, self.targets_to_audit(context)) as audit:
                audit.store.start(run)
                plan = audit.count_unassigned(audit.plan(run))
            plan = self._without_private_vars(plan, audit.config)
            failures = [failure for failure in plan.target_failures.values() if not audit.config.excuses(failure)]
        except AuditError as error:
            plan = Plan(run=run, failure=Failure.of(error))
        context["ti"].xcom_push(key=PLAN_KEY, value=plan.model_dump(mode="json"))
        if plan.failure:
            raise_failure(plan.failure)
        if len(failures) == len(plan.targets):  # otherwise the targets that did answer must go on
            raise_failure(failures[0])

        pairs, checks = (sum(len(unit.targets) for unit in units) for units in (plan.units, plan.checks))
        self.log.info("Planned %d table pair(s) and %d aggregate check(s) for run %s.", pairs, checks, run.id)
        context["ti"].xcom_push(key=_CHECKS_KEY, value=_items(plan.checks, audit.config.is_fleet))
        return _items(plan.units, audit.config.is_fleet)

    def _without_private_vars(self, plan: Plan, config: Config) -> Plan:
        """Units go into XCom and rendered fields, so they keep just the vars that a template may have made.

        Each task reads the others for itself: the masked ones, and those from the config or the environment.
        """
        given = {name: str(value) for name, value in (self.vars or {}).items() if name not in config.masked_vars}

        def shared(unit: Unit) -> Unit:
            return unit.model_copy(update={"slice": dict(sorted(unit.slice.items() & given.items()))})

        return plan.model_copy(update={"units": [*map(shared, plan.units)], "checks": [*map(shared, plan.checks)]})


class _Items(BaseOperator):
    """Airflow maps only over what a task returns, so a second list needs a task of its own."""

    template_fields = ("items",)

    def __init__(self, *, items: Any, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.items = items

    def execute(self, context: Context) -> Any:
        return self.items


def _items(units: list[Unit], is_fleet: bool) -> list[list[dict[str, Any]]]:
    from ..engine.batching import in_items

    items = in_items(units, is_fleet, conf.getint("core", "max_map_length", fallback=1024))
    return [[unit.model_dump(mode="json") for unit in item] for item in items]
