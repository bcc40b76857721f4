"""The geometry of the page's charts, in hundredths of their height."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal

from ...engine.model import Group, GroupState, Measured, RunPoint

_MOST_COLUMNS = 60
_LEAST_HEIGHT = 2  # so that one finding beside thousands still shows


@dataclass(frozen=True)
class RunColumn:
    point: RunPoint
    mismatches: float
    missing: float
    not_rechecked: float  # so that a device which is away does not look like an improvement


@dataclass(frozen=True)
class GapColumn:
    group: Group
    measured: Measured
    gap: float  # signed, from the middle
    allowed: float  # on either side of it


@dataclass(frozen=True)
class GapChart:
    measure: str
    columns: list[GapColumn]
    top: float  # the share at the chart's edge


def peak(points: Sequence[RunPoint]) -> int:
    return max(point.mismatches + point.missing + point.not_rechecked for point in points)


def run_columns(points: Sequence[RunPoint]) -> list[RunColumn]:
    most = peak(points)

    def height(count: int) -> float:
        return max(96 * count / most, _LEAST_HEIGHT) if count else 0

    return [RunColumn(one, *map(height, (one.mismatches, one.missing, one.not_rechecked))) for one in points]


def gap_charts(groups: Sequence[Group]) -> list[GapChart]:
    """One for each numeric measure, of the groups that matter most."""
    kept = set(map(id, sorted(groups, key=lambda group: -group.state.rank)[:_MOST_COLUMNS]))
    groups = [group for group in groups if id(group) in kept]
    found = []
    for position, first in enumerate(groups[0].measures if groups else ()):
        own = [(group, group.measures[position]) for group in groups]
        shares = [_shares(measured) for _, measured in own]
        top = max((abs(share) for pair in shares for share in pair), default=0)
        if top or any(measured.state is GroupState.OFF for _, measured in own):
            columns = [
                GapColumn(*pair, *(48 * share / (top or 1) for share in both))
                for pair, both in zip(own, shares, strict=True)
            ]
            found.append(GapChart(first.name, columns, top))
    return found


def _shares(measured: Measured) -> tuple[float, float]:
    """The gap and the tolerance, as shares of the larger value."""
    if measured.share is None:
        return 0, 0
    larger = max(Decimal(str(value)).copy_abs() for value in measured.values)
    allowed = min(float(Decimal(measured.allowed or 0) / larger), 2) if larger.is_finite() and larger else 0
    return -measured.share if str(measured.gap).startswith("-") else measured.share, allowed
