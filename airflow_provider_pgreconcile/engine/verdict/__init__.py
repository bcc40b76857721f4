"""From what the steps found to verdicts, each with its reasons."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import reduce

from ..config import Config, Policy, RowPolicy, TableEntry
from ..model import (
    AggregateOutcome,
    AnyOutcome,
    AuditResult,
    Baseline,
    Drift,
    Failure,
    Memory,
    Pair,
    Plan,
    Reason,
    RowOutcome,
    SchemaOutcome,
    Shard,
    Verdict,
    digest,
    on_target,
)
from .aggregate import judge_aggregate
from .drift import AcceptedDrift, drift_reasons
from .kept import Kept
from .reasons import errors
from .table import judge_table
from .targets import Attendance


def conclude(
    config: Config,
    plan: Plan,
    schemas: Sequence[SchemaOutcome],
    rows: Sequence[RowOutcome],
    aggregates: Sequence[AggregateOutcome] = (),
    earlier: Sequence[tuple[Baseline, RowOutcome]] = (),
) -> AuditResult:
    """Every planned result must be there. One that is absent is an error.

    What is open in the `earlier` outcomes goes on counting wherever this run could not look.
    """
    kept = Kept(config, plan, earlier)
    attendance = Attendance(config, plan, (outcome.failure for outcome in (*schemas, *rows, *aggregates)))
    accepted = AcceptedDrift(config.accept, plan.memory.pins, plan.run.started_at.date())
    tables, notes, compared = [], [], []
    of_unchecked: list[tuple[Policy, list[Drift]]] = []
    reasons = [*errors([plan.failure]), *attendance.reasons()]
    shards: list[RowOutcome] = []
    for policy, schema, parts in _outcomes(config, plan, schemas, rows):
        outcome, done = reduce(RowOutcome.merge, parts), [part for part in parts if not part.failure]
        shards += _for_the_history(done, outcome, earlier)
        failure = None if config.excuses(schema.failure) else schema.failure
        if not schema.failure and not plan.run.is_recheck and not outcome.failure:
            compared.append(outcome.pair)
        known = {(item.kind, item.column) for item in schema.drift}
        unseen = [item for item in outcome.drift if (item.kind, item.column) not in known and not plan.run.is_recheck]
        marked = schema.model_copy(update={"drift": accepted.mark(schema.drift + unseen), "failure": failure})
        if config.excuses(outcome.failure):
            notes.append(f"{outcome.pair} was not checked: the connection was lost.")
            of_unchecked.append((policy, marked.drift))
            reasons += errors([failure])
            tables += kept.of_table(policy, outcome.pair, done)
            continue
        if config.excuses(schema.failure):
            notes.append(f"The schema of {outcome.pair} was not checked: the connection was lost.")
        if outcome.failure:
            outcome = reduce(RowOutcome.merge, kept.take(outcome.pair, done), outcome)
        tables.append(judge_table(policy, outcome, marked, plan.run.is_recheck))
    tables += kept.of_absent_targets()
    checks = []
    for found in _aggregate_outcomes(plan, aggregates):
        if config.excuses(found.failure):
            notes.append(f"{found.pair} was not checked: the connection was lost.")
        else:
            checks.append(judge_aggregate(config.check_named(found.pair.check), found))

    drift = of_unchecked + [(config.tables[n], accepted.mark(items)) for n, items in plan.drift.items()]
    accepted.close(compared, _seen_whole(plan, set(compared)))
    reasons += _outside_tables(plan, drift)
    verdicts = [reason.verdict for reason in reasons] + [table.verdict for table in tables]
    if not (plan.is_partial or attendance.offline or Verdict.ERROR in verdicts):
        notes += _unused_accepts(config, plan, accepted.used.union(*(table.rows.accepts_used for table in tables)))
    notes += _uncounted(plan)
    notes += _expired_accepts(config, plan)
    notes += ["Rows that a policy hides from the role were not seen (allow_row_security)."] * config.allow_row_security
    if plan.is_partial and not plan.run.is_recheck:
        some = f"{len(plan.targets):,} of the config's {len(config.targets):,} targets"
        notes.append(f"Only {some if len(plan.targets) < len(config.targets) else 'some tables'} were asked for.")
    pins = accepted.pins | {name: pin for table in tables for name, pin in table.rows.pins.items()}
    gaps = {name: own for check in checks for name, own in check.outcome.gaps.items()}
    return AuditResult(
        run=plan.run,
        is_partial=plan.is_partial,
        targets=plan.targets,
        addresses=plan.addresses,
        unreachable=attendance.unreachable,
        is_transient=attendance.is_transient,
        offline=attendance.offline,
        last_seen=attendance.last_seen,
        unassigned={one.table: one.rows for one in plan.unassigned if not one.failure},
        notes=notes,
        lone_target="" if config.is_fleet else digest(*map(config.identities_of, config.targets)),
        shards=shards,
        memory=Memory() if plan.run.is_recheck else attendance.memory.merge(Memory(pins=pins, gaps=gaps)),
        tables=tables,
        aggregates=checks,
        drift=[item for _, items in drift for item in items],
        reasons=reasons,
    )


def _outcomes(
    config: Config, plan: Plan, schemas: Sequence[SchemaOutcome], rows: Sequence[RowOutcome]
) -> Iterator[tuple[RowPolicy, SchemaOutcome, list[RowOutcome]]]:
    for outcome in (outcome for outcome in plan.unresolved if not outcome.pair.check):
        yield config, SchemaOutcome(pair=outcome.pair), [RowOutcome(pair=outcome.pair, failure=outcome.failure)]

    planned: dict[Pair, tuple[TableEntry, list[Shard]]] = {}
    for target in plan.targets:
        for unit in (unit for unit in plan.units if target in unit.targets):
            planned.setdefault(unit.pair(target), (config.entry_for(unit), []))[1].append(unit.shard)
    schema_by_pair = {outcome.pair: outcome for outcome in schemas}
    rows_by_shard = {(outcome.pair, outcome.shard): outcome for outcome in rows}
    for pair, (entry, shards) in planned.items():
        parts = [rows_by_shard.get((pair, shard)) or _absent(RowOutcome, pair, "table diff") for shard in shards]
        # A fault that is excused must not hide one that is not.
        parts.sort(key=lambda part: config.excuses(part.failure))
        schema = schema_by_pair.get(pair) or _absent(SchemaOutcome, pair, "schema diff")
        yield entry, schema, parts


def _for_the_history(
    done: Sequence[RowOutcome], whole: RowOutcome, earlier: Sequence[tuple[Baseline, RowOutcome]]
) -> Iterator[RowOutcome]:
    """Findings that were divided among other shards are taken over only by all the new ones together."""
    for part in done:
        others = {one.id for one, _ in earlier if one.shard != part.shard} if whole.failure else set()
        baselines = [
            one.model_copy(update={"emptied": whole.emptied, "inherits": sorted(set(one.inherits) - others)})
            for one in part.baselines
        ]
        yield part.model_copy(update={"baselines": baselines})


def _aggregate_outcomes(plan: Plan, outcomes: Sequence[AggregateOutcome]) -> Iterator[AggregateOutcome]:
    yield from (AggregateOutcome(pair=one.pair, failure=one.failure) for one in plan.unresolved if one.pair.check)
    by_pair = {outcome.pair: outcome for outcome in outcomes}
    for pair in (unit.pair(target) for target in plan.targets for unit in plan.checks if target in unit.targets):
        yield by_pair.get(pair) or _absent(AggregateOutcome, pair, "aggregate check")


def _absent(kind: type[AnyOutcome], pair: Pair, step: str) -> AnyOutcome:
    message = f"The {step} left no result. See its task's log, and check that the task is upstream of the report."
    return kind(pair=pair, failure=Failure(message=message))


def _seen_whole(plan: Plan, compared: set[Pair]) -> set[str]:
    """The targets of which every table was compared."""
    if plan.is_partial or plan.failure:
        return set()
    planned = [
        *(unit.pair(target) for unit in plan.units for target in unit.targets),
        *(one.pair for one in plan.unresolved),
    ]
    return set(plan.targets) - plan.target_failures.keys() - {pair.target for pair in planned if pair not in compared}


def _outside_tables(plan: Plan, drift: Sequence[tuple[Policy, list[Drift]]]) -> Iterator[Reason]:
    for policy, items in drift:
        for target in plan.targets:
            own = [item for item in items if item.target == target]
            for reason in drift_reasons(policy, own):
                yield reason.model_copy(update={"text": on_target(reason.text, target), "target": target})


def _uncounted(plan: Plan) -> Iterator[str]:
    for one in plan.unassigned:
        if one.failure:
            yield f"Cannot count the rows of {one.table} that are in no target's slice. {one.failure.message}"


def _unused_accepts(config: Config, plan: Plan, used: set[int]) -> Iterator[str]:
    for position, entry in enumerate(config.accept):
        if position not in used and entry.expires >= plan.run.started_at.date():
            yield f"accept[{position}] matches no finding. Remove it, or spell its table and key as the report does."


def _expired_accepts(config: Config, plan: Plan) -> Iterator[str]:
    for position, entry in enumerate(config.accept):
        if entry.expires < plan.run.started_at.date():
            yield f"accept[{position}] expired on {entry.expires}, so what it accepted counts again."
