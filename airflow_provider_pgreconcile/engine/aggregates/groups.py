"""Pairs the groups of the two sides, and judges each."""

from __future__ import annotations

import json
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from ..errors import AuditError
from ..model import Both, Group, GroupState, Side
from ..postgres.session import Rows
from ..sample import MASK
from .measures import Reading
from .query import MOST_GROUPS, AggregateQuery

Lines = dict[str, str]  # as the query gives them: a group's name, and its values


@dataclass(frozen=True)
class PairedGroup:
    query: AggregateQuery
    name: str
    lines: Both[str | None]

    @cached_property
    def parts(self) -> list[str | None]:
        """The period's number, then the key."""
        return list(json.loads(self.name))

    @property
    def period(self) -> int:
        return int(str(self.parts[0]))

    @property
    def is_one_sided(self) -> bool:
        return any(self.lines) and not all(self.lines)

    @cached_property
    def readings(self) -> list[Reading]:
        source, target = self._values
        if not (source and target):
            return [Reading(GroupState.OFF if source or target else GroupState.EMPTY) for _ in self.query.gauges]
        return [gauge.read(source, target) for gauge in self.query.gauges]

    @cached_property
    def state(self) -> GroupState:
        return max((reading.state for reading in self.readings), key=lambda state: state.rank)

    def for_display(self) -> Group:
        query = self.query
        return Group(
            period=query.periods.label(self.period) if query.periods else None,
            key=[MASK if key.settings.mask else part for key, part in zip(query.keys, self.parts[1:], strict=False)],
            state=self.state,
            rows=self._rows,
            measures=[
                gauge.for_display(self._at(gauge.position), reading)
                for gauge, reading in zip(query.gauges, self.readings, strict=True)
            ],
        )

    @cached_property
    def _values(self) -> Both[list[str | None] | None]:
        return self.lines.map(lambda line: json.loads(line) if line else None)

    @property
    def _rows(self) -> Both[int]:
        return self._at(0).map(lambda rows: int(rows or 0))

    def _at(self, position: int) -> Both[str | None]:
        return self._values.map(lambda values: values[position] if values else None)


class Groups:
    """The two answers to one query."""

    def __init__(self, query: AggregateQuery, answers: Both[Rows]) -> None:
        self._query = query
        self._lines = Both.of(lambda side: _lines(side, answers[side]))
        source, target = self._lines
        # Only these need judging, which keeps a check of very many groups quick.
        self.unlike = [name for name in source if not self._agree(source[name], target.get(name))]
        self.alike = len(source) - len(self.unlike)
        self.unlike += [name for name in target if name not in source]

    def __getitem__(self, name: str) -> PairedGroup:
        return PairedGroup(self._query, name, self._lines.map(lambda lines: lines.get(name)))

    def off(self) -> set[str]:
        return {name for name in self.unlike if self[name].state is GroupState.OFF}

    def alike_groups(self) -> Iterator[PairedGroup]:
        source, target = self._lines
        return (self[name] for name in source if self._agree(source[name], target.get(name)))

    @cached_property
    def filled_periods(self) -> set[int]:
        return set(map(int, {name.split('"', 2)[1] for lines in self._lines for name in lines}))

    def empty_periods(self) -> list[PairedGroup]:
        numbers = self._query.periods.numbers if self._query.periods else [0]
        return [self[f'["{number}"]'] for number in numbers if number not in self.filled_periods]

    def _agree(self, source: str, target: str | None) -> bool:
        if source == target or target is None:
            return source == target
        values = json.loads(f"[{source},{target}]")
        return all(gauge.agrees(*values) for gauge in self._query.gauges)


def _lines(side: Side, answer: Rows) -> Lines:
    [(count, text)] = answer
    if count > MOST_GROUPS:
        raise AuditError(
            f"The {side} has more than {MOST_GROUPS:,} groups. Group by fewer columns, or compare the rows instead."
        )
    return dict(line.split("\t") for line in text.split("\n")) if text else {}
