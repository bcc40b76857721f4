"""Takes a user's condition apart: the parts that `AND` joins, and those that read the clock."""

from __future__ import annotations

import re
from collections.abc import Iterator
from datetime import datetime, timezone
from itertools import groupby, takewhile

from .sqltext import pieces, tokens

_NOW = re.compile(
    r"""(?<![\w.$]) (?: (?:pg_catalog\.)? (?:now | (?:transaction|statement|clock)_timestamp) \s*\(\s*\)
                      | (current_timestamp | localtimestamp | current_date) (?![\w$]) (\s*\(\s*\d\s*\))? )""",
    re.IGNORECASE | re.VERBOSE,
)
_TYPES_OF_NOW = {"localtimestamp": "timestamp", "current_date": "date"}
_OTHER_CLOCK_WORDS = re.compile(r"(?<![\w$])(current_time\b|localtime\b|(age|timeofday)\s*\()", re.IGNORECASE)
_MOVING_LITERAL = re.compile(r"'\s*(now|today|tomorrow|yesterday)[\s\d:.]*'", re.IGNORECASE)
_NESTING = {"(": 1, "[": 1, "case": 1, ")": -1, "]": -1, "end": -1}
_CLAUSES_THAT_CUT = {"group", "having", "order", "limit", "offset", "fetch", "union", "except", "intersect"}


def joined_by_and(condition: str) -> list[str]:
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


def reads_clock(condition: str) -> bool:
    code = " ".join(text for is_quoted, text in _runs(condition) if not is_quoted)
    return bool(_NOW.search(code) or _OTHER_CLOCK_WORDS.search(code)) or any(
        map(_MOVING_LITERAL.fullmatch, tokens(condition))
    )


def as_at(moment: datetime, condition: str) -> str:
    """Each transaction has a `now()` of its own, so a row at a window's edge would be in one query and not the next."""

    def literal(match: re.Match[str]) -> str:
        kind = _TYPES_OF_NOW.get((match[1] or "").lower(), "timestamptz")
        return f"CAST('{moment.astimezone(timezone.utc).isoformat()}' AS {kind}{match[2] or ''})"

    return "".join(text if is_quoted else _NOW.sub(literal, text) for is_quoted, text in _runs(condition))


def without_clock(condition: str) -> str:
    """Holds for every row that the condition has ever held for, unless the data has changed."""
    if not reads_clock(condition):
        return condition
    if len(parts := joined_by_and(condition)) > 1:
        return " AND ".join(map(without_clock, parts))
    words = _outermost_words(condition)
    before, inside = _split_at_last(condition, "(")
    inside = inside.rstrip()[:-1]
    if words == ["(", ")"] and _outermost_words(inside)[0] not in ("select", "with"):
        return f"({without_clock(inside)})"
    looks_up = words[-3:] in (["in", "(", ")"], ["exists", "(", ")"]) and not {"not", "or", "="} & set(words)
    if looks_up and _grows_with_its_condition(inside):
        select, where = _split_at_last(inside, "where")
        if not reads_clock(f"{before} {select}"):
            return f"{before}({select} WHERE {without_clock(where)})"
    return "true"


def _grows_with_its_condition(subquery: str) -> bool:
    """An aggregate or a limit need not return more rows when it reads more."""
    words = _outermost_words(subquery)
    selected = takewhile(lambda word: word != "from", words)
    return "where" in words and "(" not in selected and _CLAUSES_THAT_CUT.isdisjoint(words)


def _runs(condition: str) -> Iterator[tuple[bool, str]]:
    """Strings and quoted names, and the code between them."""
    for is_quoted, run in groupby(pieces(condition), key=lambda piece: piece[-1] in "'\"" or piece[0] == "$"):
        yield is_quoted, "".join(run)


def _split_at_last(condition: str, separator: str) -> tuple[str, str]:
    texts, words = zip(*_outermost(condition), strict=True)
    position = max((n for n, word in enumerate(words) if word == separator), default=-1)
    return "".join(texts[: max(position, 0)]), "".join(texts[position + 1 :])


def _outermost_words(condition: str) -> list[str]:
    return [word for _, word in _outermost(condition) if word]


def _outermost(condition: str) -> Iterator[tuple[str, str]]:
    """Each piece, with its word in lower case unless it is nested."""
    depth = 0
    for piece in pieces(condition):
        word = piece.strip().lower()
        before, depth = depth, depth + _NESTING.get(word, 0)
        yield piece, "" if before and depth else word
