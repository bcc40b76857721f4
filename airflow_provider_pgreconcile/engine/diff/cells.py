"""What it means when the text of two cells differs. Normalizers and tolerances are applied here and nowhere else."""

from __future__ import annotations

import decimal
import json
import re
from collections.abc import Callable
from datetime import date
from decimal import Decimal
from functools import lru_cache
from typing import NamedTuple

from .. import normalizers
from ..model import Status
from ..normalizers.guarded import Normalized
from ..postgres.forms import Scale
from .comparison import Field

EXACT = decimal.Context(prec=decimal.MAX_PREC, Emax=decimal.MAX_EMAX, Emin=decimal.MIN_EMIN)
_NUMBER = re.compile(r"-?[0-9]+(\.[0-9]+)?(e[+-]?[0-9]{1,3})?")
_TIME = re.compile(
    r"(?:(?P<year>\d+)-(?P<month>\d\d)-(?P<day>\d\d)|(?P<months>(?:[+-]?\d+ (?:years?|mons?) ?)*)"
    r"(?:(?P<days>[+-]?\d+) days?)?) ?(?:(?P<clock>[+-]?\d+:\d\d:[\d.]+)(?P<zone>[+-][\d:]+)?)?(?P<bc> BC)?"
)
_DAYS_IN_400_YEARS = 146_097
_SHORT = 200  # characters; longer values seldom repeat, and would fill the cache's memory


class Distance(NamedTuple):
    gap: Decimal  # the target's value less the source's
    larger: Decimal
    allowed: Decimal


class Judge:
    def __init__(self, field: Field, whole: Callable[[str], str] = str) -> None:
        """`whole` gives the value that a text stands in for."""
        self._whole = whole
        self._settings = settings = field.settings
        self._form = field.forms.source
        self._normalize = normalizers.chain(settings.normalizer, settings.date_order, settings.synonyms)
        self._normalize_short = lru_cache(maxsize=4096)(self._normalize)

    def compare(self, source: str, target: str) -> Status:
        source, target = self._whole(source), self._whole(target)
        if self._form.is_json:
            source, target = canonical_json(source), canonical_json(target)
            if source == target:
                return Status.SAME
        if self._settings.normalizes:
            one, other = self._normalized(source), self._normalized(target)
            if one.agrees_with(other):
                return Status.SAME_AFTER_NORMALIZATION
            if one.text == other.text:
                return Status.VALUE_MISMATCH
            source, target = one.text, other.text
        if self._settings.tolerates and self._within_tolerance(source, target):
            return Status.SAME_AFTER_NORMALIZATION
        return Status.VALUE_MISMATCH

    def distance(self, source: str, target: str) -> Distance | None:
        """None unless both are finite numbers or times."""
        if not self._form.scale:
            return None
        measure = _number if self._form.scale is Scale.NUMBER else _seconds
        with decimal.localcontext(EXACT):
            one, other = measure(source), measure(target)
            if one is None or other is None or one[0] != other[0]:
                return None
            larger = max(abs(one[1]), abs(other[1]))
            allowed = max(self._settings.tolerance or Decimal(0), (self._settings.relative_tolerance or 0) * larger)
            return Distance(other[1] - one[1], larger, allowed)

    def identity(self, text: str) -> str:
        """The same text for all values that are one key."""
        text = self._whole(text)
        return self._normalize(canonical_json(text) if self._form.is_json else text).text

    def _normalized(self, text: str) -> Normalized:
        return self._normalize_short(text) if len(text) < _SHORT else self._normalize(text)

    def _within_tolerance(self, source: str, target: str) -> bool:
        distance = self.distance(source, target)
        return distance is not None and distance.gap.copy_abs() <= distance.allowed


# A measurement is a part that must be equal, and an amount. NaN and the infinities have none.
Measurement = tuple[str, Decimal] | None


def _number(text: str) -> Measurement:
    return ("", Decimal(text)) if _NUMBER.fullmatch(text) else None


def _seconds(text: str) -> Measurement:
    """Reads a date, timestamp, time or interval. An interval's months have no length in seconds."""
    match = _TIME.fullmatch(text)
    if not match:
        return None
    days = int(match["days"] or 0)
    if match["year"]:
        # The calendar repeats every 400 years, which brings any year within Python's range.
        cycles, year = divmod(1 - int(match["year"]) if match["bc"] else int(match["year"]), 400)
        days = date(year + 400, int(match["month"]), int(match["day"])).toordinal() + cycles * _DAYS_IN_400_YEARS
    return (match["months"] or "").strip(), days * 86400 + _clock(match["clock"]) - _clock(match["zone"])


def _clock(text: str | None) -> Decimal:
    parts = (text or "0").lstrip("+-").split(":")
    seconds = sum((Decimal(part) * unit for part, unit in zip(parts, (3600, 60, 1), strict=False)), Decimal(0))
    return -seconds if text and text.startswith("-") else seconds


class _Written(str):
    """A part of a document that is in its final spelling."""


def _write(value: object) -> str:
    if isinstance(value, list):
        return f"[{','.join(map(_write, value))}]"
    return value if isinstance(value, _Written) else _encode(value)


def _write_number(text: str) -> _Written:
    return _Written(EXACT.normalize(Decimal(text)) or 0)


def _write_object(members: list[tuple[str, object]]) -> _Written:
    # A repeated key keeps each of its values, in their order.
    members.sort(key=lambda member: member[0])
    return _Written(f"{{{','.join(f'{_encode(key)}:{_write(value)}' for key, value in members)}}}")


_encode = json.JSONEncoder(ensure_ascii=False).encode
_decode = json.JSONDecoder(object_pairs_hook=_write_object, parse_float=_write_number, parse_int=_write_number).decode


def canonical_json(text: str) -> str:
    """One spelling for all texts of a document. Text that is not a document stays as it is."""
    try:
        return _write(_decode(text))
    except (ValueError, ArithmeticError, RecursionError):
        return text
