"""A table that is to be written, with what the catalog says about writing to it."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property

from ..errors import AuditError
from ..model import Action, Side, TableName
from ..postgres.catalog import RELATION_KINDS, Catalog, oids_of
from ..postgres.sequences import Counter, counters_of
from ..postgres.tables import FAMILY, Table
from ..rows.plain import is_plain
from ..rows.rowset import RowSet
from ..sqltext import quote_name
from .lines import line_sql, pick

_NAME = """(SELECT ARRAY[nspname::text, relname::text] FROM pg_class r JOIN pg_namespace n ON n.oid = r.relnamespace
            WHERE r.oid = coalesce(pg_partition_root({oid}), {oid}))"""
_COLUMNS = """ARRAY(SELECT attname::text FROM unnest({numbers}) WITH ORDINALITY k (attnum, position)
                    JOIN pg_attribute a ON (a.attrelid, a.attnum) = ({oid}, k.attnum) ORDER BY position)"""
_CHILDS_PLACE = """"the child".tableoid::text || ' ' || "the child".ctid::text"""
_FOREIGN_KEYS_QUERY = f"""
SELECT conname::text, {_NAME.format(oid="conrelid")}, {_COLUMNS.format(numbers="conkey", oid="conrelid")},
       {_NAME.format(oid="confrelid")}, {_COLUMNS.format(numbers="confkey", oid="confrelid")},
       confdeltype IN ('c', 'n', 'd'), confupdtype IN ('c', 'n', 'd')
FROM pg_constraint WHERE contype = 'f' AND conparentid = 0"""
_TABLE_QUERY = f"""
SELECT {_NAME.format(oid="c.oid")},
       ARRAY(SELECT attname::text FROM pg_attribute WHERE attrelid = c.oid AND attgenerated <> ''),
       ARRAY(SELECT attname::text FROM pg_attribute WHERE attrelid = c.oid AND attidentity = 'a'),
       c.relhasrules OR EXISTS (
           SELECT FROM pg_trigger WHERE NOT tgisinternal AND tgrelid IN {FAMILY.format(table="c.oid")}),
       c.relkind = 'r' AND EXISTS (SELECT FROM pg_inherits WHERE inhparent = c.oid),
       ARRAY(SELECT attname::text FROM pg_partitioned_table JOIN pg_attribute ON attrelid = partrelid
             WHERE partrelid IN {FAMILY.format(table="c.oid")} AND partattrs::int2[] && ARRAY[attnum, 0::int2])
FROM pg_class c WHERE c.oid = ({{table}})"""


@dataclass(frozen=True)
class ForeignKey:
    """A partition goes by the name of its root."""

    name: str
    child: TableName
    columns: list[str]
    parent: TableName
    referenced: list[str]
    acts_on_delete: bool  # it deletes or changes the child's rows
    acts_on_update: bool


@dataclass(frozen=True)
class Slice:
    """The rows of a table that a repair is about, if not all."""

    rows: RowSet
    side: Side

    @property
    def columns(self) -> set[str]:
        """Those that its conditions may read, by the side's own names."""
        pairing = self.rows.pairing
        read = pairing.names_read_by(f"{self.rows.filters[self.side] or ''} {self.rows.deleted[self.side] or ''}")
        return read if self.side is Side.SOURCE else {pairing.counterparts.get(name, name) for name in read}

    @property
    def is_alike_on_both_sides(self) -> bool:
        conditions, tables = (self.rows.filters, self.rows.deleted), self.rows.pairing.stored
        return all(source == target and is_plain(source or "true", tables) for source, target in conditions)


def foreign_keys(catalog: Catalog) -> list[ForeignKey]:
    [rows] = catalog.read(_FOREIGN_KEYS_QUERY)
    return [
        ForeignKey(name, TableName(*child), columns, TableName(*parent), *rest)
        for name, child, columns, parent, *rest in rows
    ]


class Destination:
    def __init__(self, catalog: Catalog, table: Table, key: Sequence[str], within: Slice | None = None) -> None:
        """No two rows `within` the slice should have the same `key`. By default that is the whole table."""
        if table.kind not in "rp":
            raise AuditError(f"{table.name} is a {RELATION_KINDS[table.kind]}, and only tables are written.")
        [[(root, generated, fixed, self.has_triggers, is_inherited, self._partition_key)]] = catalog.read(
            _TABLE_QUERY.format(table=oids_of([table.name]))
        )
        if is_inherited:
            raise AuditError(f"Other tables inherit from {table.name}. Give each of them an entry of its own.")
        self.table = table
        self.sql = quote_name(*table.name)
        self.root = TableName(*root)
        self.columns = tuple(name for name in table.columns if name not in generated)  # those that make up a line
        self.not_updatable: list[str] = fixed
        self.counters: list[Counter] = counters_of(table, catalog)
        keys = foreign_keys(catalog)
        self.parents = [one for one in keys if one.child == self.root]
        self.children = [one for one in keys if one.parent == self.root]
        self.within = within

        unique = [one.columns for one in table.unique_keys if one.enforced and set(one.columns) <= set(self.columns)]

        def stored_key(names: Sequence[str]) -> Sequence[str]:
            otherwise = names if set(names) <= set(self.columns) else next(iter(unique), self.columns)
            return next((columns for columns in unique if set(columns) <= set(names)), otherwise)

        self.key = stored_key(key)
        self.is_unique = self.key in unique
        # What tells rows apart in a journal, where there is no slice: another tenant's row may have the same key.
        filtered = [name for name in self.columns if within and name in within.columns and name not in self.key]
        self.identity = self.key if self.is_unique else stored_key([*self.key, *filtered])

    @cached_property
    def line(self) -> str:
        return line_sql(map(self.column, self.columns))

    @property
    def place(self) -> str:
        """SQL for where a version of a row lies."""
        return f"{self.column('tableoid')}::text || ' ' || {self.column('ctid')}::text"

    @property
    def is_at_place(self) -> str:
        """Joins the table to `wanted_places`."""
        return f'({self.column("ctid")}, {self.column("tableoid")}) = ("the places".tid, "the places".oid)'

    def clauses(self, conditions: list[str], deleted: bool | None = None) -> str:
        if self.within:
            return self.within.rows.clauses(self.within.side, conditions, deleted)
        return f"FROM {self.sql} WHERE {' AND '.join(conditions)}"

    def may_leave_slice(self, action: Action, columns: Collection[str]) -> bool:
        """Whether writing these columns of a row from the other side's slice may put it outside this one."""
        if not self.within or action is Action.DELETE:
            return False
        if self.has_triggers:
            return True
        read = self.within.columns & self.table.columns.keys()
        if action is Action.UPDATE and read <= set(self.columns) and read.isdisjoint(columns):
            return False
        return not (self.within.is_alike_on_both_sides and read <= set(columns))

    def column(self, name: str) -> str:
        return quote_name(self.table.name.table, name)

    def cast(self, text: str, name: str) -> str:
        return f"({text})::{self.table.columns[name].declared_type}"

    def positions(self, names: Collection[str]) -> list[int]:
        return [self.columns.index(name) for name in names]

    def sets_off(self, key: ForeignKey, columns: Sequence[str], values: bytes, before: bytes) -> bool:
        """Whether that update would make the key act on its children. A move to another partition is a delete."""
        changed = {name for n, name in enumerate(columns) if pick(values, [n]) != pick(before, self.positions([name]))}
        generated = set(key.referenced) - set(self.columns)  # from who knows what
        moves = changed.intersection(self._partition_key)
        return bool(
            (key.acts_on_update and (generated or changed & set(key.referenced))) or (key.acts_on_delete and moves)
        )

    def dependents(self, key: ForeignKey, places: str) -> str:
        """For each row that refers to one at these places: that place, and its own."""
        return f"""
            SELECT {self.place}, {_CHILDS_PLACE}
            FROM {wanted_places(places)}, {self.sql}, {quote_name(*key.child)} "the child"
            WHERE {self.is_at_place} AND {self._refers(key)}"""

    def has_no_dependent(self, key: ForeignKey) -> str:
        others = f"{self._refers(key)} AND {_CHILDS_PLACE} <> {self.place}"
        return f'NOT EXISTS (SELECT FROM {quote_name(*key.child)} "the child" WHERE {others})'

    def _refers(self, key: ForeignKey) -> str:
        return " AND ".join(
            f"{quote_name('the child', own)} = {self.column(other)}"
            for own, other in zip(key.columns, key.referenced, strict=True)
        )


def wanted_places(places: str) -> str:
    """`places` is SQL for an array of them."""
    return f"""(SELECT n, split_part(place, ' ', 1)::oid AS oid, split_part(place, ' ', 2)::tid AS tid
                FROM unnest({places}::text[]) WITH ORDINALITY places (place, n)) "the places" """
