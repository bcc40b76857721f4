"""A table that is to be written, with what the catalog says about writing to it."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass

from ..diff.rowset import RowSet
from ..errors import AuditError
from ..model import Side, TableName
from ..postgres.catalog import RELATION_KINDS, Catalog, oids_of
from ..postgres.sequences import Counter, counters_of
from ..postgres.tables import FAMILY, Table
from ..sqltext import quote_name
from .lines import exactly, line_sql

_NAME = """(SELECT ARRAY[nspname::text, relname::text] FROM pg_class r JOIN pg_namespace n ON n.oid = r.relnamespace
            WHERE r.oid = coalesce(pg_partition_root({oid}), {oid}))"""
_COLUMNS = """ARRAY(SELECT attname::text FROM unnest({numbers}) WITH ORDINALITY k (attnum, position)
                    JOIN pg_attribute a ON (a.attrelid, a.attnum) = ({oid}, k.attnum) ORDER BY position)"""
# It makes a domain its base type, since an enum's operators take no domain. The planner drops it, so indexes serve.
_PLAIN = "(CASE WHEN true THEN {} END)"
_CAST = "(SELECT format('::%s.%I', typnamespace::regnamespace, typname) FROM pg_type WHERE oid = {} AND typtype <> 'p')"
# As the foreign key itself compares: by its own operators, and in the parent's collation.
_REFERRING = f"""
SELECT format('%s %s.%I "the child" WHERE %s', CASE relkind WHEN 'r' THEN 'ONLY' END, relnamespace::regnamespace,
    relname, string_agg(format(
        '{_PLAIN.format('"the parent".%I')}%s OPERATOR(%s.%s) {_PLAIN.format('"the child".%I')}%s%s',
        p.attname, {_CAST.format("oprleft")}, oprnamespace::regnamespace, oprname,
        f.attname, {_CAST.format("oprright")},
        (SELECT format(' COLLATE %s.%I', collnamespace::regnamespace, collname) FROM pg_collation
         WHERE oid = p.attcollation AND oid <> f.attcollation)), ' AND '))
FROM pg_class r, unnest(confkey, conkey, conpfeqop) k (parent, child, equal), pg_attribute p, pg_attribute f,
     pg_operator o
WHERE (r.oid, o.oid, p.attrelid, p.attnum, f.attrelid, f.attnum) = (conrelid, equal, confrelid, parent, conrelid, child)
GROUP BY relkind, relnamespace, relname HAVING has_schema_privilege(relnamespace, 'USAGE')
AND has_table_privilege(conrelid, 'SELECT') AND NOT row_security_active(conrelid)"""
_FOREIGN_KEYS_QUERY = f"""
SELECT {_NAME.format(oid="conrelid")}, {_COLUMNS.format(numbers="conkey", oid="conrelid")},
       {_NAME.format(oid="confrelid")}, {_COLUMNS.format(numbers="confkey", oid="confrelid")},
       confdeltype IN ('c', 'n', 'd'), confupdtype IN ('c', 'n', 'd'),
       CASE WHEN ARRAY[confdeltype, confupdtype] && '{{c,n,d}}' THEN ({_REFERRING}) END
FROM pg_constraint WHERE contype = 'f' AND conparentid = 0"""
# Those of a table `c` and its partitions, other than the ones behind foreign keys and unique constraints.
USER_TRIGGERS = f"""pg_trigger g WHERE tgrelid IN {FAMILY.format(table="c.oid")}
    AND NOT EXISTS (SELECT FROM pg_constraint k WHERE k.oid = g.tgconstraint AND contype <> 't')"""
# A type's own equality may be off the search path, where a bare = finds another or none.
_EQUALITIES = """
SELECT json_object_agg(attname, format('OPERATOR(%s.%s)', oprnamespace::regnamespace, oprname))
FROM pg_index i CROSS JOIN unnest(indkey::int2[], indclass::oid[]) k (attnum, class)
JOIN pg_attribute a ON (a.attrelid, a.attnum) = (i.indrelid, k.attnum) JOIN pg_opclass oc ON oc.oid = k.class
JOIN pg_amop ON (amopfamily, amoplefttype, amoprighttype, amopstrategy) = (opcfamily, opcintype, opcintype, 3)
JOIN pg_operator o ON o.oid = amopopr WHERE i.indrelid = c.oid AND indisunique"""
_TABLE_QUERY = f"""
SELECT {_NAME.format(oid="c.oid")},
       ARRAY(SELECT attname::text FROM pg_attribute WHERE attrelid = c.oid AND attgenerated <> ''),
       ARRAY(SELECT attname::text FROM pg_attribute WHERE attrelid = c.oid AND attidentity = 'a'),
       c.relhasrules OR EXISTS (SELECT FROM {USER_TRIGGERS}), pg_has_role(c.relowner, 'USAGE'), ({_EQUALITIES}),
       c.relkind = 'r' AND EXISTS (SELECT FROM pg_inherits WHERE inhparent = c.oid),
       current_setting('track_counts')::bool
FROM pg_class c WHERE c.oid = ({{table}})"""


@dataclass(frozen=True)
class ForeignKey:
    """A partition goes by the name of its root."""

    child: TableName
    columns: list[str]
    parent: TableName
    referenced: list[str]
    acts_on_delete: bool  # it deletes or changes the child's rows
    acts_on_update: bool
    referring: str | None  # `"the child" WHERE` it refers to `"the parent"`, if it acts and the role sees all its rows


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


def foreign_keys(catalog: Catalog) -> list[ForeignKey]:
    [rows] = catalog.read(_FOREIGN_KEYS_QUERY)
    return [ForeignKey(TableName(*child), columns, TableName(*parent), *rest) for child, columns, parent, *rest in rows]


class Destination:
    def __init__(
        self, catalog: Catalog, table: Table, key: Sequence[str], within: Slice | None = None, exact_xml: bool = True
    ) -> None:
        """No two rows `within` the slice should have the same `key`. By default that is the whole table."""
        if table.kind not in "rp":
            raise AuditError(f"{table.name} is a {RELATION_KINDS[table.kind]}, and only tables are written.")
        if not table.stored_here:
            raise AuditError(
                f"{table.name} is not stored in this server's own heap, so no write to it can be proved. "
                "Mend it by other means."
            )
        [[row]] = catalog.read(_TABLE_QUERY.format(table=oids_of([table.name])))
        root, generated, fixed, self.has_triggers, self.is_owned, self._equalities, is_inherited, counts_writes = row
        if is_inherited:
            raise AuditError(f"Other tables inherit from {table.name}. Give each of them an entry of its own.")
        if not counts_writes:
            raise AuditError("The server does not count writes, so none can be verified. Turn track_counts on.")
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
        self.exact_xml = exact_xml

        unique = [one.columns for one in table.unique_keys if one.enforced and set(one.columns) <= set(self.columns)]

        def stored_key(names: Sequence[str]) -> Sequence[str]:
            otherwise = names if set(names) <= set(self.columns) else next(iter(unique), self.columns)
            return next((columns for columns in unique if set(columns) <= set(names)), otherwise)

        self.key = stored_key(key)
        self.is_unique = self.key in unique
        # What tells rows apart in a journal, where there is no slice: another tenant's row may have the same key.
        filtered = [name for name in self.columns if within and name in within.columns and name not in self.key]
        self.identity = self.key if self.is_unique else stored_key([*self.key, *filtered])

    @property
    def place(self) -> str:
        """SQL for where a version of a row lies."""
        return f"{self.column('tableoid')}::text || ' ' || {self.column('ctid')}::text"

    @property
    def is_at_place(self) -> str:
        """Joins the table to `wanted_places`."""
        return f'({self.column("ctid")}, {self.column("tableoid")}) = ("the places".tid, "the places".oid)'

    @property
    def is_just_written(self) -> str:
        return f"age({self.column('xmin')}) <= 0"

    def clauses(self, conditions: list[str], deleted: bool | None = None) -> str:
        if self.within:
            return self.within.rows.clauses(self.within.side, conditions, deleted)
        return f"FROM {self.sql} WHERE {' AND '.join(conditions)}"

    def column(self, name: str) -> str:
        return quote_name(self.table.name.table, name)

    def cast(self, text: str, name: str) -> str:
        return f"({text})::{self.table.columns[name].declared_type}"

    def fields(self, names: Iterable[str]) -> list[str]:
        """SQL for what a line holds of these columns."""
        return [self._exactly(self.column(name), name) for name in names]

    def line(self, names: Iterable[str] | None = None) -> str:
        return line_sql(self.fields(self.columns if names is None else names))

    def text(self, name: str, sent: str | None = None) -> str:
        """SQL for how a column prints or, given SQL for a text of it, would print."""
        sql = self._exactly(self.cast(sent, name) if sent else self.column(name), name)
        return f'(CASE WHEN num_nulls({sql}) = 0 THEN concat({sql}) COLLATE "C" END)'

    def line_from(self, texts: Mapping[str, str]) -> str:
        """The line that these columns would have, given SQL for a text of each."""
        return line_sql(self._exactly(self.cast(text, name), name) for name, text in texts.items())

    def holds(self, texts: Mapping[str, str]) -> str:
        """A condition for the rows with these values, which the key's index serves if it can."""
        if self.is_unique and texts.keys() == set(self.key):
            return " AND ".join(
                f"{_PLAIN.format(self.column(name))} {self._equalities[name]} {_PLAIN.format(self.cast(text, name))}"
                for name, text in texts.items()
            )
        return f"{self.line(texts)} = {self.line_from(texts)}"  # they may be NULL, or of a type without equality

    def positions(self, names: Collection[str]) -> list[int]:
        return [self.columns.index(name) for name in names]

    def _exactly(self, sql: str, name: str) -> str:
        return exactly(sql, self.table.columns[name].type) if self.exact_xml else sql


def wanted_places(places: str) -> str:
    """`places` is SQL for an array of them."""
    return f"""(SELECT n, split_part(place, ' ', 1)::oid AS oid, split_part(place, ' ', 2)::tid AS tid
                FROM unnest({places}::text[]) WITH ORDINALITY places (place, n)) "the places" """
