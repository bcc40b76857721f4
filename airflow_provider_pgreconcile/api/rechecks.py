"""`recheck`: a second look at what earlier runs flagged."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from ..engine.audit import Audit
from ..engine.config import TableEntry
from ..engine.errors import AuditError
from ..engine.model import (
    AggregateMethod,
    AuditResult,
    Method,
    Pair,
    Plan,
    Reason,
    Run,
    SchemaOutcome,
    TableResult,
    Unit,
    Verdict,
    database_label,
)
from ..engine.verdict import conclude
from ..engine.verdict.reasons import warning


def run_recheck(audit: Audit, run: Run, only: Sequence[str] = ()) -> AuditResult:
    """Looks again at the keys that are flagged and the aggregates that were off, and at nothing else."""
    latest = audit.history.audited(None)
    if latest.verdict is Verdict.ERROR:
        raise AuditError(f"The latest run, {latest.run.id}, could not check everything. Run the audit again.")
    audit.store.start(run)
    seen = [
        target for target in audit.couples if target not in latest.offline or target in audit.history.memory.last_seen
    ]
    plan = audit.plan(run, only, seen or None)
    plan = plan.model_copy(update={"drift": {}, "checks": list(_checks_that_were_off(audit, plan))})
    rows = audit.compare_rows(plan.units)
    schemas = [SchemaOutcome(pair=outcome.pair) for outcome in rows]
    result = conclude(audit.config, plan, schemas, rows, audit.check_aggregates(plan.checks))
    flagged = [table for table in result.tables if table.reasons or any(table.history.values())]
    reasons = [*result.reasons, *_beyond_a_recheck(audit, plan)]
    return result.model_copy(update={"tables": flagged, "reasons": reasons})


def _beyond_a_recheck(audit: Audit, plan: Plan) -> Iterator[Reason]:
    """By the last run that had each table and each target. A run of a part says nothing of the rest."""
    waiting, targets = _by_pair(plan.units), set(plan.targets)
    failed: dict[str, str] = {}
    for result in audit.history.audits():
        at_fault = {reason.target for reason in result.reasons if reason.verdict.rank >= Verdict.FAIL.rank}
        failed |= {f"The {database_label(name)}": name for name in targets if name in at_fault}
        targets = targets if result.is_partial else set()
        for table in result.tables:
            unit = _take(audit, waiting, table.pair, table.rows.method)
            if unit and _failed_beyond_its_keys(audit.config.entry_for(unit), table):
                failed[str(table.pair)] = table.pair.target
        if not (waiting or targets):
            break
    for subject, target in sorted(failed.items()):
        text = f"{subject} failed for something other than its keys. Run the audit again."
        yield warning(audit.config, text).model_copy(update={"target": target})


def _failed_beyond_its_keys(entry: TableEntry, table: TableResult) -> bool:
    has_keys = table.rows.unjudged or any(tally.status.is_real for tally in table.rows.tallies)
    is_small = min(table.rows.rows) < entry.min_rows
    is_broken = any(item.breaking and not item.accepted for item in table.drift)
    return table.verdict.rank >= Verdict.FAIL.rank and (is_broken or is_small or not has_keys)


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
