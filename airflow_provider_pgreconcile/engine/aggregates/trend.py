"""A gap that is within tolerance, but in the same direction period after period."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from datetime import datetime
from decimal import Decimal
from itertools import groupby

from ..model import Gaps, digest
from .groups import PairedGroup

_SHORTEST_RUN = 3
_TIMES_THE_OPPOSITE_GAPS = 4  # by which a run must outweigh them, or else it is only noise
_MOST_GROUPS_FOLLOWED = 100  # in each period


class Trend:
    """A series is one measure in one group or, with an empty name for the group, summed over all groups."""

    def __init__(self, periods: Mapping[int, datetime], secret: str) -> None:
        """`periods` are the starts of those that hold rows, by number."""
        self._periods = periods
        self._secret = secret  # a group's key is stored only as a digest
        self._gaps: dict[int, dict[str, Decimal]] = {number: defaultdict(Decimal) for number in periods}

    def add(self, group: PairedGroup) -> None:
        for gauge, reading in zip(group.query.gauges, group.readings, strict=True):
            if reading.gap:
                gaps = self._gaps[group.period]
                gaps[f"/{gauge.name}"] += reading.gap
                if group.parts[1:] and len(gaps) <= _MOST_GROUPS_FOLLOWED:
                    gaps[f"{digest(self._secret, group.parts[1:])}/{gauge.name}"] = reading.gap

    def gaps(self, now: datetime) -> Gaps:
        rough = {
            start: {series: _rough(gap) for series, gap in self._gaps[number].items() if gap}
            for number, start in self._periods.items()
        }
        return Gaps(updated=now, sizes=rough)

    def warnings(self, known: Gaps) -> Iterator[str]:
        """`known` holds these periods, and those of other runs. A backfill does not look at later ones."""
        checked = set(self._periods.values())
        starts = sorted(start for start in known.sizes if checked and start <= max(checked))
        current = sorted({series for start in checked for series in known.sizes[start]})
        groups = len({series.partition("/")[0] for series in current} - {""})
        overall: dict[tuple[str, str], int] = {}
        in_groups: Counter[tuple[str, str]] = Counter()
        for series in current:
            group, _, measure = series.partition("/")
            gaps = {start: known.sizes[start].get(series, 0) for start in starts}
            for direction, run in _runs(gaps, checked):
                if not group and run >= _SHORTEST_RUN:
                    overall[measure, direction] = run
                # Among many groups, some would have a short run by chance.
                elif group and run >= _SHORTEST_RUN + (groups - 1).bit_length():
                    in_groups[measure, direction] += 1
        for (measure, direction), run in overall.items():
            yield f"{measure} has been {direction} on the target for {run} periods in a row"
        for subject in sorted(in_groups.keys() - overall.keys()):
            yield f"{' is '.join(subject)} on the target period after period in {in_groups[subject]} group(s)"


def _runs(gaps: dict[datetime, float], checked: set[datetime]) -> Iterator[tuple[str, int]]:
    """The directions and lengths of those that reach into the periods just checked."""
    for sign, starts in groupby(gaps, key=lambda start: (gaps[start] > 0) - (gaps[start] < 0)):
        run = list(starts)
        opposite = sum(abs(gap) for gap in gaps.values() if gap * sign < 0)
        weight = sum(abs(gaps[start]) for start in run)
        if checked.intersection(run) and weight > _TIMES_THE_OPPOSITE_GAPS * opposite:
            yield "higher" if sign > 0 else "lower", len(run)


def _rough(gap: Decimal) -> float:
    """The nearest power of two, since it travels through XCom."""
    return math.copysign(2.0 ** round(math.log2(min(max(abs(float(gap)), 1e-300), 1e300))), gap)
