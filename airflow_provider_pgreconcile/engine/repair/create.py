"""`--create-missing`: statements that add the tables and columns which a target lacks. None drops or narrows."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace

from ..config import TableEntry
from ..couple import Couple
from ..model import Both, Side, TableName
from ..names import bare_name, find_name
from ..pairing import Pairing
from ..plan import Planner
from ..postgres.catalog import Catalog
from ..postgres.session import Session
from ..postgres.tables import Column, Table
from ..sqltext import quote_name, quote_text
from .choices import Request


@dataclass
class Addition:
    """What one table of the target lacks, for all the entries that name it."""

    name: TableName
    exists: bool
    sources: set[TableName] = field(default_factory=set)
    columns: dict[str, Column] = field(default_factory=dict)
    written: set[str] = field(default_factory=set)  # a column that only a filter reads is left NULL
    key: str | None = None

    def statements(self, catalog: Catalog) -> list[str]:
        table = quote_name(*self.name)
        definitions = [
            f"{quote_name(name)} {column.declared_type}"
            + " NOT NULL" * (column.not_null and name in self.written and not self.exists)
            for name, column in self.columns.items()
        ]
        if self.exists:
            return [f"ALTER TABLE {table} ADD IF NOT EXISTS {definition}" for definition in definitions]
        parts = ", ".join(filter(None, [*definitions, self.key]))
        return [*_schema(catalog, self.name.schema), f"CREATE TABLE {table} ({parts})"]


def missing_parts(couple: Couple, request: Request, is_chosen: Callable[[TableName], bool]) -> list[Addition]:
    found: dict[TableName, Addition] = {}
    wishes = [wish for wish in Planner(couple).wishes() if is_chosen(wish[1].source)]
    couple.describe(names for _, names in wishes)
    for entry, names in wishes:
        if request.side_for(entry) is Side.TARGET:
            source, target = (couple.catalogs[side].tables.get(names[side]) for side in Side)
            if source and (target is None or target.kind in "rp"):
                _extend(found.setdefault(names.target, Addition(names.target, bool(target))), entry, source, target)
    return [addition for addition in found.values() if addition.columns]


def execute(session: Session, statements: list[str]) -> None:
    connection = session.open()
    with session.errors_explained(), connection.transaction():
        for statement in ("SET TRANSACTION READ WRITE", session.settings_statement(), *statements):
            connection.execute(statement.encode())


def _schema(catalog: Catalog, name: str) -> list[str]:
    """Asked first, since even IF NOT EXISTS needs the right to create schemas."""
    [exists] = catalog.read(f"SELECT 1 FROM pg_namespace WHERE nspname = {quote_text(name)}")
    return [] if exists else [f"CREATE SCHEMA IF NOT EXISTS {quote_name(name)}"]


def _extend(addition: Addition, entry: TableEntry, source: Table, target: Table | None) -> None:
    present = target.columns if target else {}
    mapping = {find_name(typed, source.columns): bare_name(other) for typed, other in entry.column_mapping.items()}
    renamed = {own: mapping.get(own, own) for own in source.columns}
    absent = {
        other: replace(source.columns[own], name=other)
        for own, other in renamed.items()
        if not find_name(other, present)
    }
    # Pairing with the table as it might be tells which of the absent columns the config means.
    complete = replace(target or replace(source, name=addition.name, unique_keys=[]), columns=present | absent)
    pairing = Pairing(entry, Both(source, complete))
    pairing.raise_problems()
    written = {pair.name for pair in pairing.compared} | {*pairing.copy_columns}
    meant = written.union(*map(pairing.names_read_by, entry.sql(Side.TARGET)))
    addition.sources.add(source.name)
    addition.written |= {other for own, other in renamed.items() if own in written}
    addition.columns |= {other: absent[other] for own, other in renamed.items() if own in meant and other in absent}
    if not addition.key and (key := pairing.unique_key(Side.SOURCE)):
        listed = ", ".join(quote_name(renamed[own]) for own in key.columns)
        addition.key = f"{'PRIMARY KEY' if key.primary else 'UNIQUE'} ({listed})"
