"""`recheck`: a second look at what earlier runs flagged."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from ..engine.audit import Audit
from ..engine.errors import AuditError
from ..engine.model import AggregateMethod, AuditResult, Method, Pair, Plan, Run, TableResult, Unit, Verdict
from ..engine.verdict import conclude
from ..engine.verdict.partial import reasons_of_the_whole


def run_recheck(audit: Audit, run: Run, only: Sequence[str] = ()) -> AuditResult:
    """Looks again at the schemas, the keys that are flagged, the tables that were too small, and the aggregates."""
    latest = audit.history.audited(None)
    if latest.verdict is Verdict.ERROR:
        raise AuditError(f"The latest run, {latest.run.id}, could not check everything. Run the audit again.")
    audit.store.start(run)
    # A target that was never seen has nothing to recheck, unless it failed for that.
    unseen = {name for name in latest.offline if name not in audit.history.memory.last_seen}
    skipped = {name for name in unseen if latest.verdict_of(name) is not Verdict.FAIL}
    plan = audit.plan(run, only, [name for name in audit.couples if name not in skipped] or None)
    plan = plan.model_copy(update={"checks": list(_checks_that_were_off(audit, plan))})
    whole = dict(_flagged_as_a_whole(audit, plan))

    schemas = audit.compare_schemas(plan.units)
    rows = audit.compare_rows([part for unit in plan.units for part in _split(unit, whole)])
    rows = [outcome.model_copy(update={"baselines": []}) for outcome in rows]  # a recheck leaves the ages alone
    result = conclude(
        audit.config, plan, schemas, rows, audit.check_aggregates(plan.checks), audit.history.open_findings()
    )

    def judged(table: TableResult) -> TableResult:
        unit = whole.get(table.pair)
        more = reasons_of_the_whole(audit.config.entry_for(unit), table.rows) if unit else []
        return table.model_copy(update={"reasons": [*table.reasons, *more]})

    flagged = [one for one in map(judged, result.tables) if one.reasons or any(one.history.values())]
    return result.model_copy(update={"tables": flagged})


def _flagged_as_a_whole(audit: Audit, plan: Plan) -> Iterator[tuple[Pair, Unit]]:
    """By the last run that had each table. A run of a part says nothing of the rest."""
    waiting = _by_pair(plan.units)
    for result in audit.history.audits() if waiting else ():
        for table in result.tables:
            unit = _take(audit, waiting, table.pair, table.rows.method)
            if unit and reasons_of_the_whole(audit.config.entry_for(unit), table.rows):
                yield table.pair, unit
        if not waiting:
            return


def _split(unit: Unit, whole: dict[Pair, Unit]) -> Iterator[Unit]:
    """Into a unit for the targets on which only keys are rechecked, and one for those that are compared as in a run."""
    for is_recheck in (True, False):
        targets = {name: table for name, table in unit.targets.items() if (unit.pair(name) not in whole) == is_recheck}
        if targets:
            run = unit.run.model_copy(update={"is_recheck": is_recheck})
            yield unit.model_copy(update={"run": run, "targets": targets})


def _checks_that_were_off(audit: Audit, plan: Plan) -> Iterator[Unit]:
    """In the last run that had each on each target, and over that run's window. Also those that no run had."""
    waiting = _by_pair(plan.checks)
    for result in audit.history.audits() if waiting else ():
        run = plan.run.model_copy(update={"as_of": result.run.as_of or result.run.started_at})
        for check in result.aggregates:
            unit = _take(audit, waiting, check.pair, check.outcome.method)
            if unit and (check.outcome.groups_off or check.error):
                yield unit.model_copy(update={"run": run})
        if not waiting:
            return
    yield from waiting.values()


def _by_pair(units: Sequence[Unit]) -> dict[Pair, Unit]:
    return {
        unit.pair(target): unit.model_copy(update={"targets": {target: table}})
        for unit in units
        for target, table in unit.targets.items()
    }


def _take(audit: Audit, waiting: dict[Pair, Unit], pair: Pair, method: Method | AggregateMethod | None) -> Unit | None:
    """The unit that an earlier result is about, unless that had other filters, as under another `--var`."""
    unit = waiting.get(pair)
    if unit and method and not audit.has_filters_of(unit, pair.target, method):
        return None
    return waiting.pop(pair, None)
