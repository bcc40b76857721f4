"""The sequences that number a table's rows."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass

from ..model import TableName
from .catalog import Catalog, oids_of
from .serials import find_serials, meanings, serials_queries
from .tables import Table

_SEQUENCES_QUERY = """
SELECT n.nspname::text, c.relname::text, c.oid::regclass::text, seqincrement, seqmin, seqmax, seqcycle
FROM pg_sequence JOIN pg_class c ON c.oid = seqrelid JOIN pg_namespace n ON n.oid = c.relnamespace
WHERE c.oid IN ({sequences})
"""
_ALL_TABLES = "SELECT oid FROM pg_class WHERE relkind IN ('r', 'p', 'f')"


@dataclass(frozen=True)
class Counter:
    column: str
    sequence: str  # quoted
    step: int
    lowest: int
    highest: int

    def is_behind(self, value: str) -> str:
        """A condition on the sequence's own row: it has yet to hand out this value, or to pass it."""
        return f"last_value::numeric + is_called::int * {self.step} {'<=' if self.step > 0 else '>='} {value}"


def counters_of(table: Table, catalog: Catalog) -> list[Counter]:
    """One that cycles is left out, since it is never past a value for good."""
    wanted = [
        (column.name, meanings(name, table.name, catalog.server.search_path))
        for column in table.columns.values()
        for name in column.sequences
    ]
    if not wanted:
        return []
    [rows] = catalog.read(_SEQUENCES_QUERY.format(sequences=oids_of({one for _, names in wanted for one in names})))
    existing = {TableName(schema, name): rest for schema, name, *rest in rows}
    found = ((column, existing[name]) for column, names in wanted for name in _first(names, existing))
    return [Counter(column, *settings) for column, (*settings, cycles) in found if not cycles]


def numbering_a_column(sequences: Collection[TableName], catalog: Catalog) -> set[TableName]:
    """Those of the sequences whose very numbers some table holds."""
    serials = find_serials(*catalog.read(*serials_queries(_ALL_TABLES)))
    path = catalog.server.search_path
    wanted = (meanings(name, table, path) for (table, _), names in serials.items() for name in names)
    return {name for names in wanted for name in _first(names, sequences)}


def _first(names: list[TableName], existing: Collection[TableName]) -> list[TableName]:
    return [name for name in names if name in existing][:1]
