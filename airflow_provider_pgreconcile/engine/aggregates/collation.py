"""Makes a measure sort text alike on servers whose collations differ. It leaves ILIKE and the like their own."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from ..postgres.tables import Column
from ..postgres.types import Kind
from ..sqltext import pieces, unquote_name

_BEGINS_AN_ITEM = ("(", ",", "by", "distinct")
_ENDS_AN_ITEM = (")", ",", "order", "asc", "desc", "nulls")


@dataclass
class _Brackets:
    sorts: bool = False
    in_subquery: bool = False  # where a name may be another table's


def in_one_order(sql: str, columns: Mapping[str, Column]) -> str:
    """For a text column that stands bare in `min`, `max` or ORDER BY, and after DISTINCT, which must match those."""
    parts = list(pieces(sql))
    positions = [position for position, part in enumerate(parts) if not part.isspace()]
    words = ["", "", "", *(parts[position].lower() for position in positions), ""]
    nesting = [_Brackets()]
    for n, position in enumerate(positions, start=3):
        word, here = words[n], nesting[-1]
        if word == "(":
            nesting.append(
                _Brackets(words[n - 1] in ("min", "max"), here.in_subquery or words[n + 1] in ("select", "with"))
            )
        elif word == ")":
            nesting.pop()
        here.sorts |= (words[n - 1], word) == ("order", "by")
        before = words[n - 3] if words[n - 1] == "." else words[n - 1]
        is_bare = before in _BEGINS_AN_ITEM and words[n + 1] in _ENDS_AN_ITEM and not here.in_subquery
        column = columns.get(unquote_name(parts[position]) if word.startswith('"') else word)
        if is_bare and (here.sorts or before == "distinct") and column and _is_text(column):
            parts[position] += '::text COLLATE "C"'
    return "".join(parts)


def _is_text(column: Column) -> bool:
    return column.type.kind is Kind.SCALAR and column.type.name in ("text", "bpchar")
