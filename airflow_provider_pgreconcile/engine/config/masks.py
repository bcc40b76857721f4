"""Which SQL may hold a masked column's value, as far as the config tells without a database."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from ..model import Side
from ..names import fold
from ..sqltext import tokens
from .tables import PairedTables


def sql_with_masks(entry: PairedTables, masked_names: Iterable[str]) -> Iterator[str]:
    """That which reads a masked column, under any of its names, or a whole row."""
    masked = set(map(fold, masked_names))
    if not masked:
        return
    for names in entry.column_mapping.items():
        if masked & set(map(fold, names)):
            masked |= set(map(fold, names))
    tables = {fold(entry.reference(side).table.text) for side in Side if not entry.is_pattern}

    def reads_masked(sql: str) -> bool:
        words = list(map(fold, tokens(sql)))
        return any(
            word in masked or (word in tables and (words[n + 1 : n + 2] != ["."] or words[n + 2 : n + 3] == ["*"]))
            for n, word in enumerate(words)
        )

    masked |= {fold(name) for side in Side for name, sql in entry.expressions(side).items() if reads_masked(sql)}
    yield from (sql for side in Side for sql in entry.sql(side) if reads_masked(sql))
