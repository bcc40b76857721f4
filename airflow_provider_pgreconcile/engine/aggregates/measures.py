"""What it means when the two sides' values of a measure differ."""

from __future__ import annotations

import decimal
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property
from typing import NamedTuple

from ..config import AggregateEntry, ColumnSettings
from ..errors import AuditError
from ..model import Both, GroupState, Measured, Severity, Status
from ..postgres.forms import Form, Scale
from ..rows.cells import EXACT, Judge
from ..rows.comparison import Field, describe_rules

_DOUBLE_STEP, _REAL_STEP, _QUOTIENT_STEP = Decimal(2.0**-52), Decimal(2.0**-23), Decimal("1e-15")
_ROUGH = decimal.Context(prec=6)


class Reading(NamedTuple):
    state: GroupState
    gap: Decimal | None = None
    share: float | None = None
    allowed: Decimal | None = None


@dataclass(frozen=True)
class Gauge:
    name: str
    check: AggregateEntry
    forms: Both[Form]
    masked: bool
    depends_on_order: bool
    mixes_precisions: bool  # one side adds reals, and the other does not
    divides: bool

    def __post_init__(self) -> None:
        own, scale = self.check.measures[self.name], self.forms.source.scale
        if (own.tolerance is not None and not scale) or (own.relative_tolerance and scale is not Scale.NUMBER):
            raise AuditError(f"The measure '{self.name}' is not a number, so it cannot have that tolerance. Remove it.")

    def describe_tolerance(self) -> str:
        return describe_rules(self._settings)

    def read(self, values: Both[str | None], sizes: Both[str | None], rows: int) -> Reading:
        """NULL, NaN and the infinities agree only with themselves."""
        source, target = values
        if source is None or target is None:
            return Reading(GroupState.SAME if source == target else GroupState.OFF)
        distance = self._judge.distance(source, target)
        if distance is None:
            same = source == target or self._judge.compare(source, target) is Status.SAME
            return Reading(GroupState.SAME if same else GroupState.OFF)
        gap, larger, allowed = distance
        is_number = self.forms.source.scale is Scale.NUMBER
        with decimal.localcontext(EXACT):
            if abs(gap) <= (self._noise(larger, sizes, rows) if is_number else 0):
                return Reading(GroupState.SAME, Decimal(0), 0.0 if is_number else None, allowed)
            state = GroupState.WITHIN_TOLERANCE if abs(gap) <= allowed else GroupState.OFF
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

    def _noise(self, larger: Decimal, sizes: Both[str | None], rows: int) -> Decimal:
        """The most by which arithmetic alone can make the same rows come out differently."""
        noise = larger * _QUOTIENT_STEP if self.divides else Decimal(0)
        if self.depends_on_order:
            size = max([larger, *(abs(one) for one in map(Decimal, filter(None, sizes)) if one.is_finite())])
            noise += size * (rows * _DOUBLE_STEP + self.mixes_precisions * _REAL_STEP)
        return noise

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
