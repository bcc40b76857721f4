"""What an aggregate check comes to."""

from __future__ import annotations

from collections.abc import Iterator

from ..config import AggregateEntry
from ..model import AggregateOutcome, AggregateResult, GroupState, Reason
from .reasons import errors, fault, warning


def judge_aggregate(check: AggregateEntry, outcome: AggregateOutcome) -> AggregateResult:
    return AggregateResult(outcome=outcome, reasons=list(_reasons(check, outcome)))


def _reasons(check: AggregateEntry, outcome: AggregateOutcome) -> Iterator[Reason]:
    yield from errors([outcome.failure, outcome.drill_down.failure if outcome.drill_down else None])
    if off := outcome.groups_off:
        one_sided = f", {outcome.one_sided:,} on one side only" if outcome.one_sided else ""
        yield fault(check, check.severity, f"{off:,} of {outcome.groups_checked:,} group(s) off{one_sided}")
    for trend in outcome.trends:
        yield warning(check, trend)
    if set(outcome.groups) == {GroupState.EMPTY}:
        yield warning(check, f"{'the window holds' if check.window else 'there is'} no row on either side")
