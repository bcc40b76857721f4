from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, ClassVar

from airflow.sdk import Context

from ..engine.errors import AuditError
from .base import AuditOperator, raise_failure

if TYPE_CHECKING:
    from ..engine.audit import Audit
    from ..engine.model import Outcome, Unit


class DiffOperator(AuditOperator):
    """
    Takes one step for one item of the plan. Differences never fail the task: the report gives the verdict.

    :param units: An item of the list that :class:`PgReconcilePlanOperator` returns.
    """

    template_fields: Sequence[str] = (*AuditOperator.template_fields, "units")
    xcom_key: ClassVar[str]

    def __init__(self, *, units: Sequence[dict[str, Any]], **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.units = units

    def compare(self, audit: Audit, units: list[Unit]) -> Sequence[Outcome]:
        raise NotImplementedError

    def execute(self, context: Context) -> None:
        self.raise_failures(self.take_step(context))

    def take_step(self, context: Context) -> Sequence[Outcome]:
        """Pushes the outcomes for the report, whatever they are."""
        from ..engine.model import Failure, Outcome, Unit

        units = [Unit.model_validate(unit) for unit in self.units]
        targets = list(dict.fromkeys(target for unit in units for target in unit.targets))
        # Set here so that tasks which are wired by hand get their labels too.
        context["table"] = _label(units, targets)  # type: ignore[typeddict-unknown-key]
        context["map_index_template"] = context.get("map_index_template") or "{{ table }}"
        try:
            with self.open_audit(units[0].run, targets) as audit:
                outcomes = self.compare(audit, units)
        except AuditError as error:
            outcomes = [outcome for unit in units for outcome in Outcome.failed(unit, Failure.of(error))]
        results = [outcome.model_dump(mode="json") for outcome in outcomes]
        context["ti"].xcom_push(key=self.xcom_key, value={"run_id": units[0].run.id, "outcomes": results})
        return outcomes

    def raise_failures(self, outcomes: Sequence[Outcome]) -> None:
        failures = [outcome.failure for outcome in outcomes if outcome.failure]
        if failures := [one for one in failures if not (one.offline and self.load_config().excuses(one))]:
            raise_failure(max(failures, key=lambda failure: failure.is_transient))


def _label(units: list[Unit], targets: list[str]) -> str:
    from ..engine.model import on_target

    first = units[0]
    label = f"{first.check or first.source_table}{f' {first.shard.number + 1}/{first.shard.of}' * (first.shard.of > 1)}"
    label += f" and {len(units) - 1} more" if units[1:] else ""
    return on_target(label, targets[0] if len(targets) == 1 else f"{len(targets)} targets")


class PgSchemaDiffOperator(DiffOperator):
    """Compares the definitions of the table pairs in one item of the plan."""

    xcom_key = "schema_diff"

    def compare(self, audit: Audit, units: list[Unit]) -> Sequence[Outcome]:
        outcomes = audit.compare_schemas(units)
        for outcome in outcomes:
            self.log.info("%s: %d schema difference(s)", outcome.pair, len(outcome.drift))
        return outcomes


class PgTableDiffOperator(DiffOperator):
    """Compares the rows of the table pairs in one item of the plan, and stores the findings under `output_dir`."""

    xcom_key = "table_diff"

    def compare(self, audit: Audit, units: list[Unit]) -> Sequence[Outcome]:
        from ..reports.terminal import summary_line

        outcomes = audit.compare_rows(units)
        for outcome in outcomes:
            if not outcome.failure:
                self.log.info("%s. %s", outcome.pair, summary_line(outcome))
        return outcomes


class PgAggregateCheckOperator(DiffOperator):
    """Runs the aggregate checks in one item of :meth:`PgReconcilePlanOperator.aggregate_checks`."""

    xcom_key = "aggregate_check"

    def compare(self, audit: Audit, units: list[Unit]) -> Sequence[Outcome]:
        outcomes = audit.check_aggregates(units)
        for outcome in outcomes:
            if not outcome.failure:
                self.log.info("%s: %d of %d group(s) off", outcome.pair, outcome.groups_off, outcome.groups_checked)
        return outcomes
