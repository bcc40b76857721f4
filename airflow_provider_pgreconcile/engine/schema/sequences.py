"""Target sequences that would hand out a value already in use, as after a migration by logical replication."""

from __future__ import annotations

from ..model import Drift, Pair
from ..postgres.catalog import Catalog, oids_of
from ..postgres.tables import Table
from ..sqltext import quote_name

# The sequence behind an identity column, or one that a column's default calls.
_SEQUENCES_QUERY = """
SELECT a.attname::text, s.seqrelid::regclass::text, s.seqincrement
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


def lagging_sequences(pair: Pair, table: Table, catalog: Catalog) -> list[Drift]:
    if not any(column.serial for column in table.columns.values()):
        return []
    [sequences] = catalog.read(_SEQUENCES_QUERY.format(table=oids_of([table.name])))
    sequences = [one for one in sequences if table.columns[one[0]].type.name in ("int2", "int4", "int8", "numeric")]
    answers = catalog.read(*(_lag_query(table, *sequence) for sequence in sequences))
    detail = "{} on the target is behind the column's values. Move it with setval"
    return [
        Drift(
            target=pair.target, kind="sequence", table=pair.source_table, column=column, detail=detail.format(sequence)
        )
        for (column, sequence, _), [(lags,)] in zip(sequences, answers, strict=True)
        if lags
    ]


def _lag_query(table: Table, column: str, quoted_sequence: str, step: int) -> str:
    behind, furthest = ("<=", "max") if step > 0 else (">=", "min")
    in_use = f"(SELECT {furthest}({quote_name(column)}) FROM {quote_name(*table.name)})"
    return f"SELECT last_value::numeric + is_called::int * {step} {behind} {in_use} FROM {quoted_sequence}"
