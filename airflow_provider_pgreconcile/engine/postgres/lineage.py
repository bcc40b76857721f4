"""What generated columns and the columns of views are made from, as far as the catalog tells."""

from __future__ import annotations

from collections.abc import Collection, Iterable

from ..model import TableName

# It reads the stored trees, since printing an expression or a view would wait for a lock on its tables.
# A view's tree names the origin of a column that is merely passed on. Any other may come from all that the view reads,
# for which column 0 stands. A whole row, which is attribute 0, leaves no dependency on its columns.
LINEAGE_QUERY = r"""
WITH views AS MATERIALIZED (
    SELECT r.oid AS rule, ev_class AS view, ev_action::text AS tree, ev_action::text LIKE '%:varattno 0 %' AS whole_rows
    FROM pg_rewrite r JOIN pg_class c ON c.oid = ev_class
    WHERE ev_type = '1' AND relnamespace::regnamespace::text NOT IN ('pg_catalog', 'information_schema')
), links (made, made_column, origin, origin_column) AS (
    SELECT adrelid, adnum, adrelid, var[1]::int2
    FROM pg_attrdef, regexp_matches(adbin::text, ':varattno (\d+)', 'g') var
    UNION
    SELECT view, attnum, CASE WHEN entry[4] <> '0' THEN entry[3]::oid ELSE view END, coalesce(entry[4], '0')::int2
    FROM views, LATERAL (
        SELECT attnum, entry FROM pg_attribute LEFT JOIN regexp_matches(tree,
            ':resno (\d+) :resname ((?:\\.|[^ \\])+) :ressortgroupref \d+ :resorigtbl (\d+) :resorigcol (\d+)', 'g'
        ) entry ON entry[1]::int = attnum AND replace(entry[2], '\', '') = attname
        WHERE attrelid = view AND attnum > 0 OFFSET 0) entries
    UNION
    SELECT view, 0::int2, refobjid, attnum
    FROM views JOIN pg_depend ON (classid, objid, refclassid) = ('pg_rewrite'::regclass, rule, 'pg_class'::regclass)
    JOIN pg_attribute ON attrelid = refobjid AND attnum > 0 AND (attnum = refobjsubid OR whole_rows)
    WHERE refobjid <> view
)
SELECT (SELECT ARRAY[nspname, relname, coalesce(attname, '')]::text[]
        FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
        LEFT JOIN pg_attribute ON (attrelid, attnum) = (c.oid, made_column) WHERE c.oid = made),
       (SELECT ARRAY[nspname, relname, coalesce(attname, '')]::text[]
        FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
        LEFT JOIN pg_attribute ON (attrelid, attnum) = (c.oid, origin_column) WHERE c.oid = origin)
FROM links
"""

_Place = tuple[TableName, str]


class Lineage:
    def __init__(self, links: Iterable[tuple[list[str], ...]] = ()) -> None:
        self._origins: dict[_Place, list[_Place]] = {}
        self._tables: dict[str, set[TableName]] = {}
        for link in links:
            made, origin = ((TableName(schema, table), column) for schema, table, column in link)
            self._origins.setdefault(made, []).append(origin)
            self._tables.setdefault(made[0].table, set()).add(made[0])

    def tables_among(self, names: Iterable[str]) -> set[TableName]:
        """Those that have such columns, in any schema."""
        return {table for name in names for table in self._tables.get(name, ())}

    def names_behind(self, table: TableName, columns: Collection[str]) -> set[str]:
        """Of the columns that these are made from, through any number of steps."""
        found: set[_Place] = set()
        waiting = [(table, column) for column in columns]
        while waiting:
            new = set(self._origins.get(waiting.pop(), ())) - found
            found |= new
            waiting += new
        return {column for _, column in found if column}
