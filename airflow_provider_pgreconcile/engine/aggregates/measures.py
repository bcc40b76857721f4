"""What it means when the two sides' values of a measure differ."""

from __future__ import annotations

import decimal
import math
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property
from typing import NamedTuple

from ..config import AggregateEntry, ColumnSettings
from ..diff.cells import EXACT, Judge
from ..diff.comparison import Field, describe_rules
from ..errors import AuditError
from ..model import Both, GroupState, Measured, Severity, Status
from ..postgres.forms import Form, Scale

_DOUBLE_STEP, _QUOTIENT_STEP = 2.0**-52, 1e-15
_ROUGH = decimal.Context(prec=6)


class Reading(NamedTuple):
    state: GroupState
    gap: Decimal | None = None
    share: float | None = None
    allowed: Decimal | None = None


@dataclass(frozen=True)
class Gauge:
    """It reads a group's lists of values: the rows, and then for each measure its value and the size of its floats."""

    name: str
    position: int
    is_numeric: bool  # on both sides
    check: AggregateEntry
    forms: Both[Form]
    masked: bool
    depends_on_order: bool
    divides: bool

    def __post_init__(self) -> None:
        own, scale = self.check.measures[self.name], self.forms.source.scale
        if (own.tolerance is not None and not scale) or (own.relative_tolerance and scale is not Scale.NUMBER):
            raise AuditError(f"The measure '{self.name}' is not a number, so it cannot have that tolerance. Remove it.")

    def describe_tolerance(self) -> str:
        return describe_rules(self._settings)

    def agrees(self, source: Sequence[str | None], target: Sequence[str | None]) -> bool:
        """Whether the values are equal, or no further apart than arithmetic alone can put those of the same rows."""
        one, other = source[self.position], target[self.position]
        if one == other or one is None or other is None or not self._is_inexact:
            return one == other
        gap, size = abs(float(one) - float(other)), max(abs(float(one)), abs(float(other)))
        if self.depends_on_order:
            size = max(size, abs(float(source[self.position + 1] or 0)), abs(float(target[self.position + 1] or 0)))
            rows = max(int(source[0] or 0), int(target[0] or 0))
            return gap <= size * (rows * _DOUBLE_STEP + _QUOTIENT_STEP) < math.inf
        # One may be the other, rounded.
        decimals = min(len(text.partition(".")[2]) for text in (one, other))
        return bool(decimals) and abs(Decimal(one) - Decimal(other)) < min(10.0**-decimals, size * _QUOTIENT_STEP)

    def read(self, source: Sequence[str | None], target: Sequence[str | None]) -> Reading:
        """NULL, NaN and the infinities agree only with themselves."""
        one, other = source[self.position], target[self.position]
        distance = None if one is None or other is None else self._judge.distance(one, other)
        agrees = self.agrees(source, target)
        if distance is None:
            agrees = agrees or bool(one and other and self._judge.compare(one, other) is Status.SAME)
            return Reading(GroupState.SAME if agrees else GroupState.OFF)
        gap, larger, allowed = distance
        is_number = self.forms.source.scale is Scale.NUMBER
        if agrees or not gap:
            return Reading(GroupState.SAME, Decimal(0), 0.0 if is_number else None, allowed)
        state = GroupState.WITHIN_TOLERANCE if gap.copy_abs() <= allowed else GroupState.OFF
        return Reading(state, gap, float(_ROUGH.divide(gap.copy_abs(), larger)) if is_number else None, allowed)

    def for_display(self, values: Both[str | None], reading: Reading) -> Measured:
        shown = Reading(reading.state) if self.masked else reading
        return Measured(
            name=self.name,
            state=shown.state,
            masked=self.masked,
            values=Both(None, None) if self.masked else values,
            gap=_plain(shown.gap),
            share=shown.share,
            allowed=_plain(shown.allowed),
        )

    @cached_property
    def _is_inexact(self) -> bool:
        return self.is_numeric and (self.depends_on_order or self.divides)

    @cached_property
    def _settings(self) -> ColumnSettings:
        own = self.check.measures[self.name]
        has_own = own.tolerance is not None or own.relative_tolerance is not None
        chosen = own if has_own or self.forms.source.scale is not Scale.NUMBER else self.check
        return ColumnSettings.model_construct(tolerance=chosen.tolerance, relative_tolerance=chosen.relative_tolerance)

    @cached_property
    def _judge(self) -> Judge:
        return Judge(Field(self.name, self.forms, self._settings, Severity.MEDIUM))


def _plain(number: Decimal | None) -> str | None:
    return None if number is None else f"{EXACT.normalize(number):f}"
