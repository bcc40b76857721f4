"""Finds where a measure adds floats, whose sum depends on the order of the rows."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from ..sqltext import pieces

_STATISTIC = re.compile(r"(stddev|var_|variance|corr$|covar_|regr_).*")


def summed_arguments(sql: str) -> list[str]:
    """What each call of `sum` or `avg` adds up."""
    parts = list(pieces(sql))
    return ["".join(parts[start:end]) for start, end in _arguments(parts)]


def with_arguments(sql: str, templates: Sequence[str]) -> str:
    """Puts each of those arguments in place of its template's braces."""
    parts = list(pieces(sql))
    for (start, end), template in reversed(list(zip(_arguments(parts), templates, strict=True))):
        parts[start:end] = [template.replace("{}", "".join(parts[start:end]))]
    return "".join(parts)


def is_statistic(sql: str) -> bool:
    return any(_STATISTIC.fullmatch(piece.lower()) for piece in pieces(sql))


def divides(sql: str) -> bool:
    """A numeric's quotient has more or fewer digits, depending on the scale of the column."""
    return is_statistic(sql) or any(piece.lower() in ("/", "avg") for piece in pieces(sql))


def _arguments(parts: list[str]) -> Iterator[tuple[int, int]]:
    words = [(position, part.lower()) for position, part in enumerate(parts) if not part.isspace()]
    depth, start, opened_at = 0, 0, None
    for (_, before), (position, word), (_, after) in zip([(0, ""), *words], words, [*words[1:], (0, "")], strict=False):
        if word == "select":
            return  # a subquery's columns are another table's
        if opened_at == depth and word in (")", "order"):
            yield start, position
            opened_at = None
        depth += (word == "(") - (word == ")")
        if word == "(" and before in ("sum", "avg") and after not in ("distinct", "all") and opened_at is None:
            start, opened_at = position + 1, depth
