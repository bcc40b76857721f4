"""Dates as people type them. The parts are put in order here, since tlf-core guesses, and it formats them."""

import re
from typing import Literal

from .guarded import Normalized, tlf

DateOrder = Literal["dmy", "mdy", "ymd"]

_NOISE = re.compile(r"(?<=\d)(?:st|nd|rd|th)\b|\bgate\b|गते")
_SEPARATORS = re.compile(r"[\s,./\-]+")
_NUMBER = re.compile(r"[0-9]{1,2}")
_YEAR = re.compile(r"[0-9]{4}")
_GREGORIAN_MONTHS = re.compile(r"jan|feb|mar(?!g)|apr|may|jun|jul|aug|sep|oct|nov|dec")
_LONGEST_MONTH = 32  # in the Bikram Sambat calendar


def normalize_date(text: str, order: DateOrder | None = None) -> Normalized:
    written = _NOISE.sub("", tlf().normalize_devanagari_digits(text).lower()).strip()
    parts = _SEPARATORS.split(written)
    if len(parts) != 3:
        return Normalized(text)
    month_name = next((part for part in parts if part in tlf().normalizers.MONTH_MAP), None)
    readings = {layout: _read(dict(zip(layout, parts, strict=True))) for layout in _layouts(parts, month_name, order)}
    dates = [date for date in readings.values() if date]
    if not dates:
        return Normalized(text)
    # Text that can be read in several ways equals only text that gives the same date in each of those ways.
    date = dates[0] if len(set(dates)) == 1 else repr(readings)
    # tlf-core numbers the months of both calendars alike, yet 7 March is not 7 Asar.
    calendar = month_name and ("AD" if _GREGORIAN_MONTHS.match(month_name) else "BS")
    return Normalized(date, (calendar,))


def _layouts(parts: list[str], month_name: str | None, order: DateOrder | None) -> list[str]:
    if _YEAR.fullmatch(parts[0]):
        return ["ymd"]
    if not _YEAR.fullmatch(parts[2]):
        return [order] if order else ["dmy", "mdy", "ymd"]
    return [order] if order in ("dmy", "mdy") and not month_name else ["dmy", "mdy"]


def _read(parts: dict[str, str]) -> str | None:
    year, month, day = parts["y"], tlf().normalizers.MONTH_MAP.get(parts["m"], parts["m"]), parts["d"]
    if not (_NUMBER.fullmatch(month) and _NUMBER.fullmatch(day)):
        return None
    if not (1 <= int(month) <= 12 and 1 <= int(day) <= _LONGEST_MONTH):
        return None
    if _YEAR.fullmatch(year):
        return str(tlf().normalize_date(f"{year}-{month}-{day}"))
    # A year of two digits does not say its century, so it equals no full year.
    return f"century unknown: {int(year)} {int(month)} {int(day)}" if _NUMBER.fullmatch(year) else None
