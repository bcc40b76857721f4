"""From what the steps found to verdicts, each with its reasons."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from functools import reduce

from .config import Config, Policy, TableEntry
from .model import (
    AnyOutcome,
    AuditResult,
    Drift,
    Failure,
    KeyOrigin,
    Pair,
    Plan,
    Reason,
    RowOutcome,
    SchemaOutcome,
    Severity,
    Shard,
    Side,
    Status,
    TableResult,
    Tally,
    Verdict,
)

FEW_MISSING = 100  # rows; up to this many, `max_missing` does not apply


def conclude(config: Config, plan: Plan, schemas: Sequence[SchemaOutcome], rows: Sequence[RowOutcome]) -> AuditResult:
    """Every planned result must be there. One that is absent is an error."""
    planned: dict[Pair, tuple[TableEntry, list[Shard]]] = {}
    for unit in plan.units:
        for target in unit.targets:
            planned.setdefault(unit.pair(target), (config.entry_for(unit), []))[1].append(unit.shard)

    schema_by_pair = {outcome.pair: outcome for outcome in schemas}
    rows_by_shard = {(outcome.pair, outcome.shard): outcome for outcome in rows}
    tables = [
        _judge_table(config, RowOutcome(pair=outcome.pair, failure=outcome.failure), SchemaOutcome(pair=outcome.pair))
        for outcome in plan.unresolved
    ]
    for pair, (entry, shards) in planned.items():
        parts = [rows_by_shard.get((pair, shard)) or _absent(RowOutcome, pair, "table diff") for shard in shards]
        schema = schema_by_pair.get(pair) or _absent(SchemaOutcome, pair, "schema diff")
        tables.append(_judge_table(entry, reduce(RowOutcome.merge, parts), schema))

    reasons = list(_errors([plan.failure]))
    for position, drift in plan.drift.items():
        reasons += _drift_reasons(config.tables[position], drift)
    failures = [plan.failure, *(outcome.failure for outcome in (*schemas, *rows))]
    return AuditResult(
        run=plan.run,
        targets=plan.targets,
        unreachable=sorted({failure.unreachable for failure in failures if failure and failure.unreachable}),
        tables=tables,
        drift=[item for drift in plan.drift.values() for item in drift],
        reasons=reasons,
    )


def _absent(kind: type[AnyOutcome], pair: Pair, step: str) -> AnyOutcome:
    message = f"The {step} left no result. See its task's log, and check that the task is upstream of the report."
    return kind(pair=pair, failure=Failure(message=message))


def _judge_table(policy: Policy, rows: RowOutcome, schema: SchemaOutcome) -> TableResult:
    reasons = [*_errors([rows.failure, schema.failure])]
    if not rows.failure:
        reasons += _row_reasons(policy, rows)
    reasons += _drift_reasons(policy, schema.drift)
    return TableResult(rows=rows, drift=schema.drift, reasons=reasons, hints=list(_hints(rows)))


def _errors(failures: Iterable[Failure | None]) -> Iterator[Reason]:
    for message in dict.fromkeys(failure.message for failure in failures if failure):
        yield Reason(verdict=Verdict.ERROR, text=message)


def _warning(policy: Policy, text: str) -> Reason:
    return (
        Reason(verdict=Verdict.FAIL, text=f"{text} (strict)")
        if policy.strict
        else Reason(verdict=Verdict.WARN, text=text)
    )


def _fault(policy: Policy, severity: Severity, text: str) -> Reason:
    if policy.fail_on == "never" or severity.rank < Severity(policy.fail_on).rank:
        return _warning(policy, f"{text}, below fail_on")
    return Reason(verdict=Verdict.FAIL, text=text)


def _drift_reasons(policy: Policy, drift: list[Drift]) -> Iterator[Reason]:
    breaking = sum(item.breaking for item in drift)
    if breaking:
        yield _fault(policy, Severity.CRITICAL, _counted(breaking, "breaking schema difference"))
    if harmless := len(drift) - breaking:
        yield _warning(policy, _counted(harmless, "harmless schema difference"))


def _row_reasons(policy: Policy, rows: RowOutcome) -> Iterator[Reason]:
    assert rows.method is not None
    for status, noun in ((Status.VALUE_MISMATCH, "real mismatch"), (Status.DUPLICATE_KEY, "duplicate key")):
        if tallies := [tally for tally in rows.tallies if tally.status is status]:
            yield _fault(policy, _gravest(tallies), _counted(rows.count(status), noun))
    for side in Side:
        tallies = [tally for tally in rows.tallies if tally.status.absent_from is side]
        if not tallies:
            continue
        missing = sum(tally.count for tally in tallies)
        text = f"{_counted(missing, 'row')} missing on the {side}"
        if not rows.method.key and rows.count(Status.ONLY_IN_SOURCE) and rows.count(Status.ONLY_IN_TARGET):
            yield _fault(policy, rows.method.gravest, f"{text}, which without a key may be an edit")
        elif missing > FEW_MISSING and missing > policy.max_missing * rows.count(*Status):
            yield _fault(policy, _gravest(tallies), f"{text}, more than max_missing allows")
        elif not policy.missing_grace:
            yield _fault(policy, _gravest(tallies), text)
        else:
            yield _warning(policy, f"{text}, within missing_grace")
    if any(rows.method.filters) and not any(rows.rows):
        yield _warning(policy, "the filter matches no row on either side")


def _gravest(tallies: list[Tally]) -> Severity:
    return max((tally.severity for tally in tallies), key=lambda severity: severity.rank)


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 'es' if noun.endswith('h') else 's'}"


def _hints(rows: RowOutcome) -> Iterator[str]:
    """Likely causes. They never change a verdict."""
    method, mismatched = rows.method, rows.count(Status.VALUE_MISMATCH)
    if not method or not mismatched:
        return
    paired = rows.count(Status.SAME, Status.SAME_AFTER_NORMALIZATION, Status.VALUE_MISMATCH)
    cells = mismatched * (len(method.columns) - len(method.key))
    # In a table with one column beside the key, any mismatch is in "most columns", so it takes most rows as well.
    widespread = cells > mismatched or mismatched > paired / 2
    if method.key_origin is KeyOrigin.SERIAL and widespread and sum(rows.mismatches_by_column.values()) > cells / 2:
        yield (
            f"The key ({', '.join(method.key)}) is the likely cause: it is a serial, which each database counts on "
            "its own, and the rows it pairs disagree in most columns. Set key_columns to what identifies a row."
        )
    for column in method.serial_columns:
        if rows.mismatches_by_column.get(column, 0) > paired / 2:
            yield (
                f"{column} is a serial and differs in most rows. "
                "If each database counts on its own, add it to exclude_columns."
            )
