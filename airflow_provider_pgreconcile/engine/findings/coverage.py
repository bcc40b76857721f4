"""Tells whether an earlier comparison saw a row, where the filter has moved since: by the clock, a var or an edit."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from datetime import datetime
from itertools import takewhile

from ..conditions import as_at, reads_clock, without_clock
from ..diff.comparison import Comparison
from ..model import Baseline, Both, Side
from ..sqltext import has_subquery
from .past import Past
from .reconcile import Covered

_MOST_EARLIER_TIMES = 31  # a filter may come back to a row, as one on the day of the month does


def covered_sql(past: Past, side: Side, runs_old_filters: bool) -> str:
    """Postgres' SQL for how a row is `Covered`."""
    comparison, last = past.queries.comparison, past.last
    if not last or (past.scope.has_rows_of(last.scope) and not comparison.moves_with_clock):
        return str(Covered.LAST.value)

    def filter_of(baseline: Baseline) -> str | None:
        if past.scope.has_rows_of(baseline.scope):
            return comparison.filters[side] or "true"
        return baseline.filters[side] if baseline.filters and runs_old_filters else None

    def perhaps(baseline: Baseline) -> Iterator[str]:
        condition = filter_of(baseline) or "true"
        if past.scope.has_rows_of(baseline.scope) and _has_exact_clock(condition, baseline.taken_at):
            yield from (as_at(time, condition) for time in (baseline.taken_at, *baseline.earlier_times))
        else:
            yield without_clock(condition)

    def any_of(baselines: Iterable[Baseline]) -> str:
        return " OR ".join(dict.fromkeys(f"({sql})" for baseline in baselines for sql in perhaps(baseline))) or "false"

    cases = {as_at(last.taken_at, filter_of(last) or "false"): Covered.LAST}
    if (own := past.own) and own is not last:  # as where slices take turns
        cases.setdefault(any_of(takewhile(lambda one: one is not own, past.here)), Covered.PERHAPS)
        cases.setdefault(as_at(own.taken_at, filter_of(own) or "false"), Covered.OWN)
    cases.setdefault(any_of(past.here), Covered.PERHAPS)
    whens = " ".join(f"WHEN {condition} THEN {covered:d}" for condition, covered in cases.items())
    return comparison.pairing.expression(side, f"CASE {whens} ELSE {Covered.NONE:d} END")


def filters_to_keep(comparison: Comparison) -> Both[str] | None:
    """None where a later run could not tell by them what this one saw, or where they may give a masked value away."""
    if comparison.method().filters != comparison.filters or any(map(has_subquery, filter(None, comparison.filters))):
        return None
    return comparison.filters.map(lambda condition: condition or "true")


def times_to_keep(past: Past) -> list[datetime]:
    own = past.own if past.queries.comparison.moves_with_clock else None
    return [own.taken_at, *own.earlier_times][:_MOST_EARLIER_TIMES] if own else []


def _has_exact_clock(condition: str, time: datetime) -> bool:
    """Whether it can be asked as of that time, which a literal such as 'today' cannot."""
    return not reads_clock(as_at(time, condition))
