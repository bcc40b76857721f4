"""The sequences that number a table's rows."""

from __future__ import annotations

from dataclasses import dataclass

from .catalog import Catalog, oids_of
from .tables import Table

# The sequence behind an identity column, or one that a column's default calls.
_SEQUENCES_QUERY = """
SELECT a.attname::text, s.seqrelid::regclass::text, s.seqincrement, s.seqmin, s.seqmax
FROM pg_attribute a, pg_sequence s
WHERE a.attrelid = ({table}) AND NOT s.seqcycle
  AND s.seqrelid IN (
    SELECT objid FROM pg_depend WHERE (classid, refclassid) = ('pg_class'::regclass, 'pg_class'::regclass)
        AND (refobjid, refobjsubid, deptype) = (a.attrelid, a.attnum, 'i')
    UNION ALL
    SELECT refobjid FROM pg_attrdef ad JOIN pg_depend ON (classid, objid) = ('pg_attrdef'::regclass, ad.oid)
    WHERE (adrelid, adnum, refclassid) = (a.attrelid, a.attnum, 'pg_class'::regclass)
      AND pg_get_expr(adbin, adrelid) LIKE 'nextval(%')
"""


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
    if not any(column.serial for column in table.columns.values()):
        return []
    [rows] = catalog.read(_SEQUENCES_QUERY.format(table=oids_of([table.name])))
    return [Counter(*row) for row in rows if table.columns[row[0]].type.name in ("int2", "int4", "int8", "numeric")]
