"""Sensors that wait until schemas or tables agree. Like the operators, they import the engine only when they run."""

from __future__ import annotations

import time
from collections.abc import Sequence
from datetime import date, timedelta
from typing import TYPE_CHECKING, Any

from airflow.sdk import BaseSensorOperator, Context, conf
from airflow.sdk.exceptions import AirflowFailException, AirflowSensorTimeout, AirflowSkipException

from .engine.errors import AuditError, ConnectionFailedError
from .operators.diff import DiffOperator, PgSchemaDiffOperator, PgTableDiffOperator
from .operators.verdict import VerdictOperator

if TYPE_CHECKING:
    from .engine.config import Config
    from .engine.model import Drift, Outcome, Plan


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

    def agree(self, config: Config, outcomes: Sequence[Outcome], drift: Sequence[Drift], today: date) -> bool:
        raise NotImplementedError

    def poke(self, context: Context) -> bool:
        from .engine.model import Plan

        if self.units:
            outcomes = self.take_step(context)
            plan = Plan.model_construct()
        else:
            plan, outcomes = self._look_at_everything(context)
        config = self.load_config()
        failures = [
            plan.failure,
            *plan.target_failures.values(),
            *(one.failure for one in (*plan.unresolved, *outcomes)),
        ]
        if failures := [failure for failure in failures if failure and not config.excuses(failure)]:
            if self.units and not all(failure.unreachable for failure in failures):
                self.raise_failures(outcomes)
            self.log.info("Cannot tell yet: %s", failures[0].message)
            return False
        drift = [item for items in plan.drift.values() for item in items]
        return self.agree(config, outcomes, drift, date(*time.gmtime()[:3]))

    def execute(self, context: Context) -> None:
        self.execute_complete(context, started=time.time())

    def execute_complete(self, context: Context, started: float, event: object = None) -> None:
        try:
            if not self.deferrable:
                BaseSensorOperator.execute(self, context)
            elif not self.poke(context):
                self._defer(started)
        except (AirflowSensorTimeout, AirflowSkipException) as error:
            if self.units:
                raise
            summary = self.report_on(context, self.audit_everything(context))
            raise type(error)(f"{error} {summary['message']}") from None

    def _defer(self, started: float) -> None:
        from airflow.providers.standard.triggers.temporal import TimeDeltaTrigger

        left = started + self.timeout - time.time()
        if left <= 0:
            kind = AirflowSkipException if self.soft_fail or self.never_fail else AirflowSensorTimeout
            raise kind(f"Sensor has timed out after {self.timeout} seconds.")
        trigger = TimeDeltaTrigger(timedelta(seconds=min(self.poke_interval, left)))
        self.defer(trigger=trigger, method_name="execute_complete", kwargs={"started": started})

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

    def agree(self, config: Config, outcomes: Sequence[Any], drift: Sequence[Drift], today: date) -> bool:
        return all(
            (self.breaking_only and not item.breaking)
            or any(entry.covers_drift(item) and entry.expires >= today for entry in config.accept)
            for item in (*drift, *(item for outcome in outcomes for item in outcome.drift))
        )


class PgTableDiffSensor(DiffSensor, PgTableDiffOperator):
    """Waits until no row is missing or mismatched, but for those that the config accepts or leaves out."""

    def agree(self, config: Config, outcomes: Sequence[Any], drift: Sequence[Drift], today: date) -> bool:
        differing = (tally.status.is_real and not tally.accepted for outcome in outcomes for tally in outcome.tallies)
        return not any(differing) and not any(item.kind == "missing_table" for item in drift)
