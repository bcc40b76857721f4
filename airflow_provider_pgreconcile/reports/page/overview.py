"""The run seen from above: what was covered, what asks for attention, and where findings cluster."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass

from ...engine.model import AggregateResult, AuditResult, LeftOut, Method, Status, TableResult, Verdict, on_target

_MOST_BARS = 8


@dataclass(frozen=True)
class Square:
    verdict: Verdict
    findings: int


@dataclass(frozen=True)
class Device:
    name: str
    verdict: Verdict
    is_offline: bool
    squares: dict[str, Square]  # by table or check
    missing: list[str | None]  # the tables that it lacks


@dataclass(frozen=True)
class Bar:
    label: str
    count: int
    share: float  # of the longest


def subject(part: TableResult | AggregateResult) -> str:
    return part.pair.check or part.pair.source_table


def findings_in(part: TableResult | AggregateResult) -> int:
    if isinstance(part, AggregateResult):
        return part.outcome.groups_off
    return part.rows.count(*(status for status in Status if status.is_real)) + part.rows.lost


def is_fleet(result: AuditResult) -> bool:
    return result.targets not in ([], ["target"])


def checked(result: AuditResult) -> int:
    return sum(not part.error for part in result.parts) - sum(table.is_only_kept for table in result.tables)


def by_gravity(result: AuditResult) -> list[TableResult | AggregateResult]:
    return sorted(result.parts, key=lambda part: -part.verdict.rank)


def subjects(result: AuditResult) -> list[str]:
    """The grid's columns, with the gravest first, since a phone shows only a few."""
    missing = (str(item.table) for item in result.missing_tables)
    return list(dict.fromkeys([*missing, *map(subject, by_gravity(result))]))


def devices(result: AuditResult) -> list[Device]:
    squares: dict[str, dict[str, Square]] = {name: {} for name in result.targets}
    for part in reversed(by_gravity(result)):
        own = squares.setdefault(part.pair.target, {})
        before = own.get(subject(part))
        own[subject(part)] = Square(part.verdict, findings_in(part) + (before.findings if before else 0))
    found = []
    for name, own in squares.items():
        missing = [item.table for item in result.missing_tables if item.target == name]
        found.append(Device(name, result.verdict_of(name), name in result.offline, own, missing))
    return sorted(found, key=lambda device: -device.verdict.rank)


def grounds(result: AuditResult, *verdicts: Verdict) -> list[tuple[Verdict, str, str]]:
    """Each with its subject, if it has one. The gravest first."""
    found = [(reason.verdict, "", reason.text) for reason in result.reasons]
    for part in result.parts:
        found += [(reason.verdict, on_target(subject(part), part.pair.target), reason.text) for reason in part.reasons]
    return sorted((one for one in found if one[0] in verdicts), key=lambda one: -one[0].rank)


def left_out(result: AuditResult) -> Counter[LeftOut]:
    return sum((Counter(table.rows.left_out) for table in result.tables), Counter())


def clusters(result: AuditResult) -> dict[str, list[Bar]]:
    counts: dict[str, Counter[str]] = {kind: Counter() for kind in ("device", "table", "column")}
    for table in result.tables:
        counts["device"][table.pair.target] += findings_in(table) * is_fleet(result)
        counts["table"][table.pair.source_table] += findings_in(table)
        for column, count in table.rows.mismatches_by_column.items():
            counts["column"][f"{table.pair.source_table.removeprefix('public.')}.{column}"] += count
    return {kind: _bars(+own) for kind, own in counts.items() if +own}


def hints(result: AuditResult) -> list[tuple[str, str]]:
    return [(on_target(subject(table), table.pair.target), hint) for table in result.tables for hint in table.hints]


def methods(result: AuditResult) -> list[tuple[Method, list[TableResult]]]:
    """A fleet's pairs of one table differ only in their filters."""
    alike: dict[tuple[str, str], tuple[Method, list[TableResult]]] = {}
    for table in result.tables:
        if method := table.rows.method:
            shared = table.pair.tables, method.model_dump_json(exclude={"filters", "filters_digest", "until"})
            alike.setdefault(shared, (method, []))[1].append(table)
    return list(alike.values())


def _bars(counts: Counter[str]) -> list[Bar]:
    ranked = counts.most_common()
    if len(ranked) > _MOST_BARS + 1:
        ranked[_MOST_BARS:] = [(f"{len(ranked) - _MOST_BARS:,} others", sum(count for _, count in ranked[_MOST_BARS:]))]
    longest = max(count for _, count in ranked)
    return [Bar(label, count, count / longest) for label, count in ranked]
