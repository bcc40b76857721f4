"""Sensors that wait until schemas or tables agree. Like the operators, they import the engine only when they run."""

from __future__ import annotations

import time
from collections.abc import Sequence
from datetime import timedelta
from typing import TYPE_CHECKING, Any

from airflow.sdk import BaseSensorOperator, Context, conf
from airflow.sdk.exceptions import AirflowFailException, AirflowSensorTimeout, AirflowSkipException

from .engine.errors import AuditError, ConnectionFailedError, some_of
from .operators.base import raise_failure
from .operators.diff import DiffOperator, PgSchemaDiffOperator, PgTableDiffOperator
from .operators.verdict import VerdictOperator

if TYPE_CHECKING:
    from .engine.config import Config
    from .engine.model import Failure, Outcome, Plan

_STARTED_KEY = "waiting_since"


class DiffSensor(DiffOperator, VerdictOperator, BaseSensorOperator):
    """
    It takes the arguments of the operators and of :class:`~airflow.sdk.BaseSensorOperator`, and these.

    :param units: An item of a plan. The last look's results then go to the report task, also after a timeout. Without
        it the sensor covers the whole config, and writes a report of its own if it times out.
    :param deferrable: Frees the worker between looks. The triggerer only keeps the time; each look runs on a worker.
    """

    def __init__(
        self, *, units: Sequence[dict[str, Any]] | None = None, deferrable: bool | None = None, **kwargs: Any
    ) -> None:
        super().__init__(units=units or (), **kwargs)
        by_default = conf.getboolean("operators", "default_deferrable", fallback=False)
        self.deferrable = by_default if deferrable is None else deferrable

    def awaited(self, config: Config, plan: Plan, outcomes: Sequence[Any]) -> list[str]:
        """What still differs, by the outcomes of this sensor's own step."""
        raise NotImplementedError

    def poke(self, context: Context) -> bool:
        from .reports.wording import visible

        plan, outcomes = self._look_at_units(context) if self.units else self._look_at_everything(context)
        self.check_not_killed()
        config, own = self.load_config(), [one.failure for one in (*plan.unresolved, *outcomes)]
        failures = list(filter(None, [plan.failure, *plan.target_failures.values(), *own]))
        # A report gives the verdict on a target that is away. Without one, only a fleet can do without some of its own.
        if self.units or (not all(own) and not _any_overdue(config, plan, own)):
            failures = [failure for failure in failures if not config.excuses(failure)]
        for failure in failures:
            if failure.lasting or (self.units and not failure.is_transient):
                raise_failure(failure)
        if failures or not (outcomes or self.units):  # only a table's first shard has a schema to compare
            self.log.info("Cannot tell yet: %s", failures[0].message if failures else "there is no table to compare.")
            return False
        awaited = self.awaited(config.without_databases(), plan, outcomes)
        if awaited:
            self.log.info("Still waiting. %s", visible(some_of(awaited, most=1)))
        return not awaited

    def execute(self, context: Context) -> None:
        if self.deferrable:  # not as the deferral's kwargs, which `dags test` drops in Airflow 3.2
            context["ti"].xcom_push(key=_STARTED_KEY, value=time.time())
        self.execute_complete(context)

    def execute_complete(self, context: Context, event: object = None) -> None:
        try:
            if not self.deferrable:
                BaseSensorOperator.execute(self, context)
            elif not self.poke(context):
                self._defer(context)
        except (AirflowSensorTimeout, AirflowSkipException) as error:
            # With soft_fail, Airflow also skips for a fault or for the task's own timeout, and names that as the cause.
            if self.units or error.__cause__:
                raise
            summary = self.report_on(context, self.audit_everything(context))
            raise type(error)(f"{error} {summary['message']}") from None

    def _defer(self, context: Context) -> None:
        from airflow.providers.standard.triggers.temporal import TimeDeltaTrigger

        instance = context["ti"]
        started = instance.xcom_pull(task_ids=self.task_id, key=_STARTED_KEY, map_indexes=instance.map_index)
        waited = time.time() - started
        left = self.timeout - waited
        if left <= 0:
            kind = AirflowSkipException if self.soft_fail or self.never_fail else AirflowSensorTimeout
            raise kind(f"Sensor has timed out after {self.timeout} seconds.")
        pause = self.poke_interval
        if self.exponential_backoff:
            pause = min(max(pause, waited), self.max_wait.total_seconds() if self.max_wait else left)
        self.defer(trigger=TimeDeltaTrigger(timedelta(seconds=min(pause, left))), method_name="execute_complete")

    def _look_at_units(self, context: Context) -> tuple[Plan, Sequence[Outcome]]:
        """With a plan of just this item."""
        from .engine.history import History
        from .engine.model import Plan, Unit

        outcomes = self.take_step(context)
        units = [Unit.model_validate(unit) for unit in self.units]
        targets = list(dict.fromkeys(target for unit in units for target in unit.targets))
        plan = Plan(run=units[0].run, is_partial=True, targets=targets, units=units)
        try:
            if self.load_config().accept:  # the history knows for which drift each entry holds
                plan = plan.model_copy(update={"memory": History(self.open_store(plan.run)).memory})
        except AuditError as error:
            raise AirflowFailException(str(error)) from None
        return plan, outcomes

    def _look_at_everything(self, context: Context) -> tuple[Plan, Sequence[Outcome]]:
        """As a run that leaves nothing behind."""
        try:
            run = self.new_run(context)
            with self.open_audit(run, self.targets_to_audit(context)) as audit:
                audit.store.start(run)
                try:
                    plan = audit.plan(run)
                    return plan, self.compare(audit, plan.units)
                finally:
                    audit.store.delete([run.id])
        except AuditError as error:
            raise (error if isinstance(error, ConnectionFailedError) else AirflowFailException(str(error))) from None


class PgSchemaDiffSensor(DiffSensor, PgSchemaDiffOperator):
    """
    Waits until there is no schema drift but what the config accepts.

    :param breaking_only: Harmless drift is not waited for.
    """

    def __init__(self, *, breaking_only: bool = False, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.breaking_only = breaking_only

    def awaited(self, config: Config, plan: Plan, outcomes: Sequence[Any]) -> list[str]:
        from .engine.verdict.partial import describe, judge_drift

        drift = (item for item, _ in judge_drift(config, plan, outcomes) if not item.accepted)
        return [describe(item) for item in drift if item.breaking or not self.breaking_only]


class PgTableDiffSensor(DiffSensor, PgTableDiffOperator):
    """Waits until an audit of the rows would not fail, and no row is missing or mismatched unless it is accepted."""

    def awaited(self, config: Config, plan: Plan, outcomes: Sequence[Any]) -> list[str]:
        from .engine.verdict.partial import disagreements

        return disagreements(config, plan, outcomes)


def _any_overdue(config: Config, plan: Plan, failures: Sequence[Failure | None]) -> bool:
    from .engine.verdict.targets import Attendance

    return any(reason.verdict != "warn" for reason in Attendance(config, plan, failures).reasons())
