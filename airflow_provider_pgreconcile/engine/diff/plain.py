"""Tells the SQL whose value depends on nothing but its row."""

from __future__ import annotations

import re
from collections.abc import Iterable

from ..postgres.tables import Table
from ..sqltext import tokens, unquote_name

_PLAIN_WORDS = re.compile(r"and|or|not|is|null|true|false|in|i?like|between|distinct|from|[-+*/%<>=!(),]|[\d.]+")
_STEADY_FUNCTIONS = ("md5", "sha256", "encode", "length", "octet_length", "coalesce")
_MOVING_TIMES = re.compile(r"now|today|tomorrow|yesterday", re.IGNORECASE)


def is_plain(sql: str, tables: Iterable[Table]) -> bool:
    """False for all that it does not know."""
    columns, words = {name for table in tables for name in table.columns}, tokens(sql)
    for word, following in zip(words, [*words[1:], ""], strict=True):
        name = unquote_name(word) if word.startswith('"') else word.lower()
        is_column = name in columns and following != "(" and not _is_value_keyword(word)
        is_literal = word.startswith("'") and not _MOVING_TIMES.search(word)
        is_steady = name in _STEADY_FUNCTIONS and following == "("
        if not (is_column or is_literal or is_steady or _PLAIN_WORDS.fullmatch(word.lower())):
            return False
    return True


def _is_value_keyword(word: str) -> bool:
    return word.lower().startswith(("current_", "localtime")) or word.lower() in ("select", "table", "user")
