"""Tells the parts of a filter that move with the clock from those that do not."""

from __future__ import annotations

import re
from collections.abc import Iterator

from ..sqltext import pieces, tokens

_CLOCK = re.compile(
    r"""current_(date|time|timestamp) | localtime(stamp)?
    | (now | age | timeofday | (transaction|statement|clock)_timestamp) \(
    | '\s*(now|today|tomorrow|yesterday)[\s\d:.]*'""",
    re.IGNORECASE | re.VERBOSE,
)
_NESTING = {"(": 1, "[": 1, "case": 1, ")": -1, "]": -1, "end": -1}


def reads_clock(condition: str) -> bool:
    words = tokens(condition)
    calls = (word + "(" * (following == "(") for word, following in zip(words, [*words[1:], ""], strict=False))
    return any(map(_CLOCK.fullmatch, [*words, *calls]))


def without_clock(condition: str) -> str:
    """Holds for every row that the condition has ever held for, unless the data has changed."""
    if not reads_clock(condition):
        return condition
    if len(parts := _joined_by_and(condition)) > 1:
        return " AND ".join(map(without_clock, parts))
    is_bracketed = [word for _, word in _outermost(condition) if word] == ["(", ")"]
    if is_bracketed and tokens(condition)[1].lower() not in ("select", "with"):
        return f"({without_clock(condition.strip()[1:-1])})"
    return "true"


def _joined_by_and(condition: str) -> list[str]:
    parts, in_between = [""], False
    for piece, word in _outermost(condition):
        if word == "or":
            return [condition]
        if word == "and" and not in_between:
            parts.append("")
        else:
            parts[-1] += piece
        in_between = word == "between" or (in_between and word != "and")
    return parts


def _outermost(condition: str) -> Iterator[tuple[str, str]]:
    """Each piece, with its word in lower case unless it is nested."""
    depth = 0
    for piece in pieces(condition):
        word = piece.strip().lower()
        before, depth = depth, depth + _NESTING.get(word, 0)
        yield piece, "" if before and depth else word
