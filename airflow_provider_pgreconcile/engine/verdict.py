"""From what the steps found to verdicts, each with its reasons."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from functools import reduce

from .config import Config, Policy, TableEntry
from .model import (
    MISSING,
    AnyOutcome,
    AuditResult,
    ChangedOn,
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
    if rows.history_loss:
        reasons.append(Reason(verdict=Verdict.ERROR, text=rows.history_loss))
    reasons += _drift_reasons(policy, schema.drift)
    return TableResult(
        rows=rows, drift=schema.drift, reasons=reasons, hints=list(_hints(rows)), overdue=_overdue(policy, rows)
    )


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
        due, waiting = _split_by_grace(rows, status)
        if due:
            conflicts = _total(tally for tally in due if tally.changed_on is ChangedOn.BOTH)
            text = _counted(_total(due), noun) + (f" ({conflicts:,} changed on both sides)" if conflicts else "")
            yield _fault(policy, _gravest(due), text)
        if waiting:
            yield _warning(policy, f"{_counted(_total(waiting), 'edit')} on one side, within mismatch_grace")
    for status in MISSING:
        due, waiting = _split_by_grace(rows, status)
        missing = f"missing on the {status.absent_from}"
        if no_grace := _why_no_grace(policy, rows, status):
            severity = rows.method.gravest if _may_be_edits(rows) else _gravest(due + waiting)
            yield _fault(policy, severity, f"{_counted(rows.count(status), 'row')} {missing}, {no_grace}")
            continue
        if due:
            late = " for longer than missing_grace" if policy.missing_grace else ""
            yield _fault(policy, _gravest(due), f"{_counted(_total(due), 'row')} {missing}{late}")
        if waiting:
            yield _warning(policy, f"{_counted(_total(waiting), 'row')} {missing}, within missing_grace")
    if any(rows.method.filters) and not rows.keys:
        yield _warning(policy, "the filter matches no row on either side")


def _split_by_grace(rows: RowOutcome, status: Status) -> tuple[list[Tally], list[Tally]]:
    tallies = [tally for tally in rows.tallies if tally.status is status]
    return [tally for tally in tallies if not tally.in_grace], [tally for tally in tallies if tally.in_grace]


def _why_no_grace(policy: Policy, rows: RowOutcome, status: Status) -> str | None:
    """For all the rows that one side lacks, however young."""
    missing = rows.count(status)
    if _may_be_edits(rows):
        return "which without a key may be an edit"
    if missing and status.absent_from in rows.emptied:
        return "which was emptied"
    if missing > FEW_MISSING and missing > policy.max_missing * rows.keys:
        return "more than max_missing allows"
    return None


def _may_be_edits(rows: RowOutcome) -> bool:
    return bool(rows.method and not rows.method.key and all(map(rows.count, MISSING)))


def _overdue(policy: Policy, rows: RowOutcome) -> int:
    """Findings of a kind that may be waited for, but no longer."""
    missing = sum(
        rows.count(status) if _why_no_grace(policy, rows, status) else _total(_split_by_grace(rows, status)[0])
        for status in MISSING
    )
    due, _ = _split_by_grace(rows, Status.VALUE_MISMATCH)
    edits = _total(tally for tally in due if tally.changed_on in (ChangedOn.SOURCE, ChangedOn.TARGET))
    return missing + (edits if policy.mismatch_grace else 0)


def _total(tallies: Iterable[Tally]) -> int:
    return sum(tally.count for tally in tallies)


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
