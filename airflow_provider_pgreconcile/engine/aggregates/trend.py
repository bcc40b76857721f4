"""A gap that is within tolerance, but in the same direction period after period."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from datetime import datetime
from decimal import Decimal
from itertools import takewhile

from ..model import Gaps, digest
from .groups import PairedGroup

_RUN_OF_STEADY_GAPS = 3
_RUN_OF_NOISY_GAPS = 8  # where gaps have gone both ways, a short run is only chance
_MOST_GROUPS_FOLLOWED = 100  # in each period


class Trend:
    """A series is one measure in one group or, with an empty name for the group, summed over all groups."""

    def __init__(self, periods: Mapping[int, datetime], secret: str) -> None:
        """`periods` are the starts of those that hold rows, by number."""
        self._periods = periods
        self._secret = secret  # a group's key is stored only as a digest
        self._totals: dict[int, dict[str, Decimal]] = {number: defaultdict(Decimal) for number in periods}
        self._by_group: dict[int, dict[str, int]] = {number: {} for number in periods}

    def add(self, group: PairedGroup) -> None:
        for gauge, reading in zip(group.query.gauges, group.readings, strict=True):
            if reading.gap:
                self._totals[group.period][gauge.name] += reading.gap
                followed = self._by_group[group.period]
                if group.parts[1:] and len(followed) < _MOST_GROUPS_FOLLOWED:
                    followed[f"{digest(self._secret, group.parts[1:])}/{gauge.name}"] = 1 if reading.gap > 0 else -1

    def gaps(self, now: datetime) -> Gaps:
        return Gaps(
            updated=now,
            signs={
                start: {f"/{name}": 1 if gap > 0 else -1 for name, gap in self._totals[number].items() if gap}
                | self._by_group[number]
                for number, start in self._periods.items()
            },
        )

    def warnings(self, known: Gaps) -> Iterator[str]:
        """`known` holds these periods, and those of other runs. A backfill does not look at later ones."""
        if not self._periods:
            return
        last = max(self._periods.values())
        history = [known.signs[start] for start in sorted(known.signs, reverse=True) if start <= last]
        directions: dict[str, set[int]] = defaultdict(set)
        for series, sign in (item for signs in history for item in signs.items()):
            directions[series.partition("/")[2]].add(sign)
        in_groups: Counter[tuple[str, int]] = Counter()
        overall = {}
        for series, sign in history[0].items():
            group, _, measure = series.partition("/")
            run = len(list(takewhile(sign.__eq__, (signs.get(series, 0) for signs in history))))
            # Among many noisy groups, some would have a long run by chance.
            noisy = _RUN_OF_NOISY_GAPS + (len(history[0]).bit_length() - 2 if group else 0)
            if run >= (noisy if len(directions[measure]) > 1 else _RUN_OF_STEADY_GAPS):
                if group:
                    in_groups[measure, sign] += 1
                else:
                    overall[measure, sign] = run
        for (measure, sign), run in overall.items():
            yield f"{measure} has been {_WORDS[sign]} on the target for {run} periods in a row"
        for measure, sign in sorted(in_groups.keys() - overall.keys()):
            groups = f"{in_groups[measure, sign]} group(s)"
            yield f"{measure} is {_WORDS[sign]} on the target period after period in {groups}"


_WORDS = {1: "higher", -1: "lower"}
