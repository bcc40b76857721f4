"""To a snapshot older than a TRUNCATE or a rewrite, a table looks empty. These queries return a row if that is so.

They read the catalog's rows as of the snapshot, while `pg_relation_filenode` tells the present.
"""

from __future__ import annotations

from ..sqltext import quote_name, quote_text
from .tables import FAMILY, Table

# For the tables behind views and in subqueries, which are known only once a query has locked them.
ANY_READ_REWRITTEN = """
    SELECT FROM pg_locks JOIN pg_class ON oid = relation
    WHERE pid = pg_backend_pid() AND relkind IN ('r', 'm') AND relfilenode NOT IN (0, pg_relation_filenode(oid))"""


def any_rewritten(tables: list[Table]) -> str:
    """For tables that were locked after the snapshot. It also notices one that has been dropped or replaced."""
    oids = ", ".join(f"{quote_text(quote_name(*table.name))}::regclass" for table in tables)
    return f"""
        SELECT FROM unnest(ARRAY[{oids}]) root, LATERAL {FAMILY.format(table="root")} family
        LEFT JOIN pg_class USING (oid)
        WHERE nullif(relfilenode, 0) IS DISTINCT FROM pg_relation_filenode(oid) OR relname IS NULL"""
