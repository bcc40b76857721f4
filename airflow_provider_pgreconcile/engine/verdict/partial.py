"""What a part of an audit comes to, as for a sensor, `recheck` or `validate`. The rules are those of a whole one."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from copy import copy

from ..config import Config, TableEntry
from ..model import AggregateResult, Drift, Plan, Reason, RowOutcome, SchemaOutcome, TableResult, Verdict, on_target
from ..model.results import worst
from . import conclude
from .drift import AcceptedDrift, drift_reasons
from .table import judge_table


def was_compared(part: TableResult | AggregateResult) -> bool:
    """In this run, unlike a table that only keeps the findings of an earlier one."""
    return bool(part.rows.method and not part.rows.kept_from if isinstance(part, TableResult) else part.outcome.method)


def judge_drift(config: Config, plan: Plan, schemas: Sequence[SchemaOutcome]) -> list[tuple[Drift, Verdict]]:
    """Each piece of drift, marked if it is accepted, with what it alone comes to."""
    accepted = AcceptedDrift(config.accept, plan.memory.pins, plan.run.started_at.date())
    entries = {unit.pair(target): config.entry_for(unit) for unit in plan.units for target in unit.targets}
    found = [(config.tables[position], drift) for position, drift in plan.drift.items()]
    found += [(entries[outcome.pair], outcome.drift) for outcome in schemas]
    return [(one, worst([*drift_reasons(entry, [one])])) for entry, drift in found for one in accepted.mark(drift)]


def describe(drift: Drift) -> str:
    return f"{on_target('.'.join(filter(None, [drift.table, drift.column])), drift.target)}: {drift.detail}"


def disagreements(config: Config, plan: Plan, rows: Sequence[RowOutcome]) -> list[str]:
    """Why the rows do not agree yet: whatever an audit fails on at any severity, or still gives a grace."""
    parts = [(unit, unit.pair(target)) for unit in plan.units for target in unit.targets]
    shards = Counter(pair for _, pair in parts)
    in_part = {unit.entry for unit, pair in parts if shards[pair] < unit.shard.of}
    exacting = copy(config)
    exacting.tables = [
        # A shard cannot tell whether its table is small or empty. The report will.
        entry.model_copy(update={"fail_on": "low"} | ({"min_rows": 0, "strict": False} if position in in_part else {}))
        for position, entry in enumerate(config.tables)
    ]
    result = conclude(exacting, plan, [SchemaOutcome(pair=outcome.pair) for outcome in rows], rows)
    found = [describe(item) for item in result.drift if item.breaking and not item.accepted]
    for table in result.tables:
        is_open = any(tally.status.is_real and not tally.accepted for tally in table.rows.tallies)
        if is_open or table.verdict.rank >= Verdict.FAIL.rank:
            found.append(f"{table.pair}: {'; '.join(reason.text for reason in table.reasons)}")
    return found


def reasons_of_the_whole(entry: TableEntry, rows: RowOutcome) -> list[Reason]:
    """Those that a look at the flagged keys cannot judge, such as too few rows."""
    whole, keys = (judge_table(entry, rows, SchemaOutcome(pair=rows.pair), is_recheck) for is_recheck in (False, True))
    return [reason for reason in whole.reasons if reason not in keys.reasons]
