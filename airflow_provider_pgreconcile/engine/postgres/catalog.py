"""What a database holds, read in bulk from `pg_catalog`."""

from __future__ import annotations

import json
import threading
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from ..errors import AuditError
from ..model import TableName
from ..sqltext import quote_text
from .collations import stale_orders
from .lineage import LINEAGE_QUERY, Lineage
from .pool import Pool, again_if_lost
from .serials import Serials, find_serials, serials_queries
from .session import Rows
from .tables import FAMILY, Column, Table, UniqueKey
from .types import TYPES_QUERY, Type, build_type

RELATION_KINDS = {
    "r": "table",
    "p": "partitioned table",
    "f": "foreign table",
    "v": "view",
    "m": "materialized view",
    "S": "sequence",
    "i": "index",
    "I": "index",
    "c": "composite type",
}
USER_SCHEMA = "n.nspname !~ '^(pg|_timescaledb)_' AND n.nspname <> 'information_schema'"
# Where an extension lists the tables whose rows it keeps in its own way, and a query for their oids.
_MANAGED = {
    "pg_catalog.pg_dist_partition": "SELECT logicalrelid::oid",  # Citus
    "timescaledb_information.hypertables": """SELECT (
        SELECT c.oid FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
        WHERE (n.nspname, c.relname) = (hypertable_schema, hypertable_name))""",
}
_MANAGED_QUERY = f"""
SELECT n.nspname::text, c.relname::text, c.oid <> root
FROM ({{roots}}) roots (root), LATERAL {FAMILY.format(table="root")} family
JOIN pg_class c USING (oid) JOIN pg_namespace n ON n.oid = c.relnamespace"""

# It runs before `search_path` is replaced. The hash is of four bytes and more, so byte order shows in it.
_SERVER_QUERY = """
SELECT current_setting('server_version_num')::int / 10000, current_setting('server_encoding'),
       current_schemas(false)::text[], hashtextextended('byte order' COLLATE "C", 1),
       concat(pg_postmaster_start_time(), ' ', current_database()),
       current_setting('max_parallel_workers_per_gather')::int,
       has_function_privilege('pg_control_system()', 'EXECUTE')
       AND has_function_privilege('pg_control_checkpoint()', 'EXECUTE'),
       ARRAY(SELECT concat(nspname, '.', relname) FROM pg_class JOIN pg_namespace n ON n.oid = relnamespace
             WHERE relname IN ('pg_dist_partition', 'hypertables'))
"""
_QUALIFY_NAMES = "SELECT set_config('search_path', 'pg_catalog', true)"

# Indexes and partitions can be many, so they are listed only when the config may mean them.
_RELATIONS_QUERY = f"""
SELECT n.nspname::text, c.relname::text, c.relkind::text,
       c.relkind IN ('r', 'p', 'f') AND NOT c.relispartition AND NOT EXISTS (
           SELECT FROM pg_depend WHERE classid = 'pg_class'::regclass AND objid = c.oid AND deptype = 'e')
FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
WHERE {USER_SCHEMA} AND (c.relkind NOT IN ('i', 'I') AND NOT c.relispartition
    OR lower(btrim(c.relname)) IN (SELECT lower(btrim(json_array_elements_text({{named}})::name)))
    OR {{any_beyond_ascii}} AND octet_length(convert_to(c.relname, 'UTF8')) > length(c.relname))
"""

# Changes with any column's position, name or type, and when another table takes the name.
LAYOUT = """(
    SELECT md5(string_agg(concat_ws(' ', attrelid::int8, attnum, attname, atttypid, atttypmod), ',' ORDER BY attnum))
    FROM pg_attribute WHERE attrelid = {table} AND attnum > 0 AND NOT attisdropped)"""

# From Postgres 18 on, a column is marked even by a constraint that its rows have not been held to.
_NOT_NULL = """a.attnotnull AND NOT EXISTS (
    SELECT FROM pg_constraint WHERE conrelid = c.oid AND contype = 'n' AND conkey[1] = a.attnum AND NOT convalidated)"""

_TABLES_QUERY = f"""
WITH stale AS MATERIALIZED ({{stale}})
SELECT n.nspname::text, c.relname::text, c.relkind::text, {LAYOUT.format(table="c.oid")},
    has_table_privilege(c.oid, 'SELECT'), size.rows::int8, size.bytes::int8, size.stored_here,
    array_to_json(ARRAY(
        SELECT json_build_array(attname, atttypid, format_type(atttypid, atttypmod), {_NOT_NULL})
        FROM pg_attribute a WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped ORDER BY attnum)),
    array_to_json(ARRAY(
        SELECT json_build_array(array_agg(a.attname ORDER BY k.position), i.indisprimary,
            bool_and({_NOT_NULL}) AND (c.relkind = 'p' OR size.members = 1) AND NOT EXISTS (
                SELECT FROM stale WHERE index = i.indexrelid OR index IS NULL AND relation = ANY (size.oids)),
            bool_or(CASE WHEN NOT ({_NOT_NULL}) THEN EXISTS (
                SELECT FROM pg_stats WHERE (schemaname, tablename, attname) = (n.nspname, c.relname, a.attname)
                AND null_frac > 0) ELSE false END))
        FROM pg_index i, unnest(i.indkey::int2[]) WITH ORDINALITY k (attnum, position)
        JOIN pg_attribute a ON a.attrelid = c.oid AND a.attnum = k.attnum
        WHERE i.indrelid = c.oid AND i.indisunique AND i.indisvalid AND i.indpred IS NULL AND i.indexprs IS NULL
          AND k.position <= i.indnkeyatts
        GROUP BY i.indexrelid, i.indisprimary)),
    ARRAY(SELECT coalesce('index ' || index::regclass, 'partition key of ' || relation::regclass) COLLATE "C"
          FROM stale WHERE relation = ANY (size.oids) AND NOT EXISTS (SELECT FROM pg_inherits WHERE inhrelid = index)
          ORDER BY 1),
    EXISTS (TABLE stale)
FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace, LATERAL (
    SELECT count(*) AS members, array_agg(m.oid) AS oids,
           bool_and(m.relkind = 'p' OR m.relam = (SELECT oid FROM pg_am WHERE amname = 'heap')) AS stored_here,
           coalesce(sum(greatest(m.reltuples, 0)) FILTER (WHERE m.relkind <> 'p'), 0) AS rows,
           sum(greatest(m.relpages, 0) + coalesce(toast.relpages, 0)) * current_setting('block_size')::int AS bytes
    FROM {FAMILY.format(table="c.oid")} family
    JOIN pg_class m USING (oid) LEFT JOIN pg_class toast ON toast.oid = m.reltoastrelid) size
WHERE c.oid IN ({{tables}})
"""


@dataclass(frozen=True)
class Server:
    address: str
    version: int
    encoding: str
    search_path: list[str]
    hash_probe: int
    identity: str
    parallel_workers: int
    may_read_control_data: bool
    extension_catalogs: list[str]


@dataclass(frozen=True)
class Relation:
    name: TableName
    kind: str
    matched_by_patterns: bool


def json_literal(value: object) -> str:
    return f"{quote_text(json.dumps(value, ensure_ascii=False))}::json"


def oids_of(names: Iterable[TableName]) -> str:
    """A subquery for the tables that exist. Unlike `to_regclass`, it needs no rights on their schemas."""
    return f"""
        SELECT c.oid FROM json_array_elements({json_literal(sorted(names))}) wanted
        JOIN pg_namespace n ON n.nspname = (wanted ->> 0)::name
        JOIN pg_class c ON c.relnamespace = n.oid AND c.relname = (wanted ->> 1)::name"""


class Catalog:
    """It asks each question once, however many targets' threads have it."""

    def __init__(self, pool: Pool) -> None:
        self._pool = pool
        self._asking = threading.RLock()
        self._answers: dict[tuple[str, ...], list[Rows] | AuditError] = {}
        self._lineage: Lineage | None = None
        self.server: Server  # set by every read
        self.tables: dict[TableName, Table] = {}

    def read(self, *queries: str) -> list[Rows]:
        """Runs catalog queries, in which every name outside `pg_catalog` prints with its schema."""
        return self.ask(_QUALIFY_NAMES, *queries)[1:]

    def ask(self, *queries: str) -> list[Rows]:
        """Runs queries under the role's own `search_path`, as the user's SQL needs."""
        with self._asking:
            if queries not in self._answers:
                try:
                    self._answers[queries] = again_if_lost(partial(self._send, queries))
                except AuditError as error:
                    self._answers[queries] = error
        if isinstance(answer := self._answers[queries], AuditError):
            raise answer
        return answer

    def _send(self, queries: Sequence[str]) -> list[Rows]:
        with self._pool.session() as session:
            session.begin(_SERVER_QUERY, enable_sort="on")
            answers = session.query(*queries, "ROLLBACK")[:-1]
            self.server = Server(session.address, *session.opening_row)
        return answers

    def relations(self, named: Collection[str]) -> list[Relation]:
        # Any other name might not exist in the server's encoding, and would fail the query for all tables.
        plain = [name for name in sorted(named) if name.isascii()]
        [rows] = self.read(_RELATIONS_QUERY.format(named=json_literal(plain), any_beyond_ascii=len(plain) < len(named)))
        parts = {name for name, is_part in self._managed().items() if is_part}
        return [
            Relation(TableName(schema, name), kind, matched and (schema, name) not in parts)
            for schema, name, kind, matched in rows
        ]

    def describe(self, names: Iterable[TableName]) -> None:
        """Adds to `tables` those of the names that exist."""
        with self._asking:
            if wanted := set(names) - self.tables.keys():
                oids = oids_of(wanted)
                used = f"SELECT atttypid FROM pg_attribute WHERE attrelid IN ({oids}) AND attnum > 0 AND atttypid > 0"
                with self._pool.session() as session:
                    query = _TABLES_QUERY.format(tables=oids, stale=stale_orders(session.version))
                tables, types, *numbering = self.read(query, TYPES_QUERY.format(types=used), *serials_queries(oids))
                described = map(partial(_table, types=_types(types), serials=find_serials(*numbering)), tables)
                managed = self._managed()
                self.tables = self.tables | {
                    table.name: replace(table, stored_here=False) if table.name in managed else table
                    for table in described
                }

    def _managed(self) -> dict[TableName, bool]:
        """The tables of Citus and TimescaleDB, and whether each is a part of another. It follows a read."""
        roots = [f"{select} FROM {name}" for name, select in _MANAGED.items() if name in self.server.extension_catalogs]
        [rows] = self.read(_MANAGED_QUERY.format(roots=" UNION ".join(roots))) if roots else [[]]
        return {TableName(schema, name): is_part for schema, name, is_part in rows}

    def lineage(self) -> Lineage:
        """Of the whole database, since a subquery may read any table."""
        with self._asking:
            self._lineage = self._lineage or Lineage(*self.read(LINEAGE_QUERY))
            return self._lineage

    def types_of(self, expressions: Sequence[str], relation: str) -> list[tuple[Type, str]]:
        """The type of each expression over that relation's rows, with its name. No row is read."""
        probes = ", ".join(f"pg_typeof((SELECT {expression} FROM {relation} LIMIT 0))" for expression in expressions)
        [found] = self.ask(f"SELECT t::oid::text, t::text FROM unnest(ARRAY[{probes}]) t")
        [types] = self.read(TYPES_QUERY.format(types=f"VALUES {', '.join(f'({oid}::oid)' for oid, _ in found)}"))
        built = _types(types)
        return [(built[oid], name) for oid, name in found]


def _types(rows: Rows) -> dict[str, Type]:
    by_oid = {row["oid"]: row for [row] in rows}
    return {oid: build_type(oid, by_oid) for oid in by_oid}


def _table(row: tuple[Any, ...], types: dict[str, Type], serials: Serials) -> Table:
    schema, relation, kind, layout, granted, rows, size, stored_here, columns, keys, *stale = row
    table = TableName(schema, relation)
    by_name = {
        name: Column(
            name, types[oid], declared, required, (table, name) in serials, sequences=serials.get((table, name), ())
        )
        for name, oid, declared, required in columns
    }
    unique_keys = [UniqueKey(*key) for key in keys]
    return Table(table, kind, layout, granted, rows, size, stored_here, by_name, unique_keys, *stale)
