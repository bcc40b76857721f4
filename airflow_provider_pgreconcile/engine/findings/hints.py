"""Likely causes of a table's findings. They never change a verdict, and never quote a value."""

from __future__ import annotations

import re
import string
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from decimal import Decimal
from pathlib import Path

from .. import normalizers
from ..diff.cells import Judge
from ..diff.comparison import Comparison, Field
from ..diff.workbench import Desk
from ..model import Side, Status
from ..postgres.forms import Scale
from .stored import IS_OPEN, MISMATCHING_CELLS, read_findings

_MOST_CELLS = 5000
_LONGEST_VALUE = 200
_QUARTER_HOUR, _WIDEST_ZONE_GAP = 900, 26 * 3600

Pairs = Counter[tuple[str | None, str | None]]


def _letters(text: str) -> str:
    return "".join(filter(str.isalnum, text)).casefold()


def _numbers(text: str) -> list[int]:
    return [int(digits) for digits in re.findall(r"\d{1,15}", text)]


def _same_letters(one: str, other: str) -> bool:
    return _letters(one) == _letters(other)


def _same_label(one: str, other: str) -> bool:
    shorter, longer = sorted(map(_letters, (one, other)), key=len)
    return bool(shorter) and longer.lstrip(string.digits) == shorter


def _same_numbers(one: str, other: str) -> bool:
    return not (one + other).isascii() and _numbers(one) == _numbers(other) != []


def _same_last_digits(one: str, other: str) -> bool:
    return _letters(one)[-6:].isdigit() and _letters(one)[-6:] == _letters(other)[-6:]


# Loading tlf-core takes up to a second, so a normalizer is tried only on values that look like its work.
_CANDIDATES: dict[str, Callable[[str, str], bool]] = {
    "normalize_whitespace_artifacts": _same_letters,
    "normalize_casing": _same_letters,
    "normalize_devanagari_digits": _same_numbers,
    "normalize_date": lambda one, other: len(set(_numbers(one)) & set(_numbers(other))) > 1,
    "normalize_phone_number": _same_last_digits,
    "normalize_chrome_symbols": _same_label,
}


class Clues:
    """The first few thousand cells that mismatch."""

    def __init__(self, comparison: Comparison) -> None:
        self._comparison = comparison
        self._pairs: dict[str, Pairs] = {}
        self._room = _MOST_CELLS

    def gather(self, desk: Desk, mismatches: str) -> None:
        if not self._room:
            return
        cells = desk.run(f"""
            SELECT c.column, left(c.source, {_LONGEST_VALUE}), left(c.target, {_LONGEST_VALUE})
            FROM (SELECT unnest({MISMATCHING_CELLS}) AS c {mismatches} LIMIT {self._room}) WHERE NOT c.masked""")
        self._room = max(self._room - max(len(cells), 1), 0)
        for column, *values in cells:
            self._pairs.setdefault(column, Counter())[tuple(values)] += 1

    def hints(self, totals: Mapping[str, int], is_whole_table: bool) -> Iterator[str]:
        for field in self._comparison.fields:
            if pairs := self._pairs.get(field.name):
                examined = "" if is_whole_table and pairs.total() == totals[field.name] else " examined"
                count, finding = max(_explanations(field, pairs), key=lambda found: found[0], default=(0, ""))
                if count == pairs.total() and not examined:
                    yield f"Every mismatch in {field.name} {finding[0]}."
                elif count * 4 >= pairs.total():
                    yield f"{count:,} of {pairs.total():,} mismatches{examined} in {field.name} {finding[count > 1]}."

    def key_hints(self, desk: Desk, files: list[Path]) -> Iterator[str]:
        spelt = "list_transform(key, lambda part: lower(trim(part)))"
        sides = (
            f"SELECT {spelt} FROM {read_findings(files)} WHERE status = '{status}' AND {IS_OPEN}"
            for status in (Status.ONLY_IN_SOURCE, Status.ONLY_IN_TARGET)
        )
        [(count,)] = desk.run(f"SELECT count(*) FROM ({' INTERSECT '.join(sides)})")
        if count:
            yield (
                f"{count:,} pair(s) of one-sided keys differ only in case or surrounding blanks. "
                "normalize_casing on the key would pair them."
            )


def _explanations(field: Field, pairs: Pairs) -> Iterator[tuple[int, tuple[str, str]]]:
    """How many cells each explains, and its words for one cell and for several."""
    texts = {(one, other): count for (one, other), count in pairs.items() if one is not None and other is not None}
    texts = {pair: count for pair, count in texts.items() if max(map(len, pair)) < _LONGEST_VALUE}
    blank = sum(count for pair, count in pairs.items() if set(pair) == {None, ""})
    yield blank, ("is NULL against empty text", "are NULL against empty text")
    if field.forms.source.scale is Scale.TIME:
        yield from _zone_gap(field, texts)
    elif not (field.forms.source.scale or field.forms.source.is_json):
        for name, is_candidate in _CANDIDATES.items():
            if name not in field.settings.normalizer:
                likely = [pair for pair in texts if is_candidate(*pair)]
                step = normalizers.chain([*field.settings.normalizer, name], field.settings.date_order, None)
                yield (
                    sum(texts[a, b] for a, b in likely if step(a).agrees_with(step(b))),
                    (f"would vanish with {name}",) * 2,
                )
        for cut, side in enumerate(Side):
            lengths: Counter[int] = Counter()
            for pair, count in texts.items():
                lengths[len(pair[cut])] += count * pair[1 - cut].startswith(pair[cut])
            for length, count in lengths.most_common(1):
                words = f"cut off after {length} characters on the {side}"
                yield count * (count > 1 and length > 0), (f"is {words}", f"are {words}")


def _zone_gap(field: Field, texts: Mapping[tuple[str, str], int]) -> Iterator[tuple[int, tuple[str, str]]]:
    judge = Judge(field)
    gaps: Counter[Decimal] = Counter()
    for pair, count in texts.items():
        if distance := judge.distance(*pair):
            gaps[distance.gap] += count
    for gap, count in gaps.most_common(1):
        if count > 1 and abs(gap) <= _WIDEST_ZONE_GAP and abs(gap) != 86400 and not gap % _QUARTER_HOUR:
            hours, minutes = divmod(int(abs(gap)) // 60, 60)
            amount = " ".join([f"{hours} h"] * bool(hours) + [f"{minutes} min"] * bool(minutes))
            words = f"off by {amount}, {'later' if gap > 0 else 'earlier'} on the target, as from a wrong time zone"
            yield count, (f"is {words}", f"are {words}")
