"""`--create-missing`: statements that add the tables and columns which a target lacks. None drops or narrows."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace

from ..config import TableEntry
from ..couple import Couple
from ..model import Both, Side, TableName
from ..names import find_name
from ..pairing import Pairing
from ..plan import Planner
from ..postgres.catalog import Catalog
from ..postgres.session import Session
from ..postgres.tables import Table
from ..sqltext import quote_name, quote_text
from .choices import Request


def missing_parts(
    couple: Couple, request: Request, is_chosen: Callable[[TableName], bool]
) -> dict[TableName, list[str]]:
    """By source table."""
    found: dict[TableName, list[str]] = {}
    wishes = [wish for wish in Planner(couple).wishes() if is_chosen(wish[1].source)]
    couple.describe(names for _, names in wishes)
    for entry, names in wishes:
        if request.side_for(entry) is Side.TARGET:
            source, target = (couple.catalogs[side].tables.get(names[side]) for side in Side)
            if source and (target is None or target.kind in "rp"):
                own = found.setdefault(names.source, [])
                own += [] if target else _schema(couple.catalogs.target, names.target.schema)
                own.extend(_statements(entry, source, target, names.target))
    return {name: statements for name, statements in found.items() if statements}


def execute(session: Session, statements: list[str]) -> None:
    connection = session.open()
    with session.errors_explained(), connection.transaction():
        for statement in ("SET TRANSACTION READ WRITE", session.settings_statement(), *statements):
            connection.execute(statement.encode())


def _schema(catalog: Catalog, name: str) -> list[str]:
    """Asked first, since even IF NOT EXISTS needs the right to create schemas."""
    [exists] = catalog.read(f"SELECT 1 FROM pg_namespace WHERE nspname = {quote_text(name)}")
    return [] if exists else [f"CREATE SCHEMA IF NOT EXISTS {quote_name(name)}"]


def _statements(entry: TableEntry, source: Table, target: Table | None, name: TableName) -> Iterator[str]:
    present = target.columns if target else {}
    mapping = {find_name(typed, source.columns): other for typed, other in entry.column_mapping.items()}
    renamed = {own: mapping.get(own, own) for own in source.columns}
    absent = {
        other: replace(source.columns[own], name=other)
        for own, other in renamed.items()
        if not find_name(other, present)
    }
    # Pairing with the table as it might be tells which of the absent columns the config means.
    complete = replace(target or replace(source, name=name, unique_keys=[]), columns=present | absent)
    pairing = Pairing(entry, Both(source, complete))
    pairing.raise_problems()
    meant = {pair.name for pair in pairing.compared} | {*pairing.copy_columns}
    meant.update(*map(pairing.names_read_by, entry.sql(Side.TARGET)))
    columns = [absent[other] for own, other in renamed.items() if own in meant and other in absent]
    definitions = [f"{quote_name(column.name)} {column.declared_type}" for column in columns]
    if target:
        yield from (f"ALTER TABLE {quote_name(*name)} ADD IF NOT EXISTS {definition}" for definition in definitions)
        return
    definitions = [text + " NOT NULL" * column.not_null for text, column in zip(definitions, columns, strict=True)]
    if key := pairing.unique_key(Side.SOURCE):
        listed = ", ".join(quote_name(renamed[own]) for own in key.columns)
        definitions.append(f"{'PRIMARY KEY' if key.primary else 'UNIQUE'} ({listed})")
    yield f"CREATE TABLE {quote_name(*name)} ({', '.join(definitions)})"
