"""Target sequences that would hand out a value already in use, as after a migration by logical replication."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from decimal import Decimal

from ..model import Drift, Pair, Side, TableName
from ..postgres.catalog import Catalog
from ..postgres.sequences import Counter, counters_of, numbering_a_column
from ..postgres.tables import Table
from ..sqltext import quote_name
from .definitions import NOT_PART_OF_ANOTHER_OBJECT, SchemaObject

_REMEDY = "Move it with setval or, for a logical replica, set check_sequences: false"
_SEQUENCES_QUERY = f"""
SELECT n.nspname::text, o.relname::text, seqincrement * (NOT seqcycle)::int,
       (SELECT relname::text FROM pg_depend JOIN pg_class t ON (t.tableoid, t.oid) = (refclassid, refobjid)
        WHERE (classid, objid, deptype) = (o.tableoid, o.oid, 'a')),
       has_schema_privilege(n.oid, 'USAGE') AND has_table_privilege(o.oid, 'SELECT'), pg_is_in_recovery()
FROM pg_sequence JOIN pg_class o ON o.oid = seqrelid JOIN pg_namespace n ON n.oid = o.relnamespace
WHERE o.relpersistence <> 't' AND {NOT_PART_OF_ANOTHER_OBJECT}"""


def lagging_sequences(pair: Pair, table: Table, catalog: Catalog) -> list[Drift]:
    counters = counters_of(table, catalog)
    answers = catalog.read(*(_lag_query(table, counter) for counter in counters)) if counters else []
    return [
        Drift(
            target=pair.target,
            kind="sequence",
            table=pair.source_table,
            column=counter.column,
            detail=f"{counter.sequence} on the target is behind the column's values. {_REMEDY}",
        )
        for counter, [(lags,)] in zip(counters, answers, strict=True)
        if lags
    ]


def free_sequences(catalog: Catalog, wanted: Callable[[str], bool], side: Side) -> list[SchemaObject]:
    """Those that number no column, such as the one behind invoice codes. Only the source's can vouch for them.

    A definition is how far the sequence has come, or empty if the role may not read that.
    """
    [rows] = catalog.read(_SEQUENCES_QUERY)
    taken = numbering_a_column({TableName(*row[:2]) for row in rows}, catalog) if rows else set()
    free = (row for row in rows if wanted(row[0]) and TableName(*row[:2]) not in taken)
    queries = {}
    for schema, name, step, owner, may_read, is_standby in free:
        next_value = f"(last_value::numeric + is_called::int * {step}) FROM {quote_name(schema, name)}"
        progress = next_value if step > 0 else f"-{next_value}" if step else "0"  # one that cycles need only exist
        # A standby has its primary's sequences, however far behind it is.
        query = "'Infinity'" if is_standby and side is Side.TARGET else progress if may_read else "''"
        queries[SchemaObject("sequence", schema, name, "", owner)] = query
    answers = catalog.read(*(f"SELECT {query}" for query in queries.values())) if queries else []
    return [replace(one, definition=str(value)) for one, [(value,)] in zip(queries, answers, strict=True)]


def sequence_fault(source: SchemaObject, target: SchemaObject) -> str | None:
    if not (source.definition and target.definition):
        return "cannot be read. Grant the role SELECT on it, on both sides"
    is_behind = Decimal(target.definition) < Decimal(source.definition)
    return f"is behind the source's. {_REMEDY}" if is_behind else None


def _lag_query(table: Table, counter: Counter) -> str:
    value = quote_name(counter.column)
    if table.columns[counter.column].type.name not in ("int2", "int4", "int8", "numeric", "float4", "float8"):
        value = f"CASE WHEN {value}::text ~ '^-?[0-9]+$' THEN {value}::text::numeric END"
    furthest = f"{'max' if counter.step > 0 else 'min'}({value})"
    return f"SELECT {counter.is_behind(f'(SELECT {furthest} FROM {quote_name(*table.name)})')} FROM {counter.sequence}"
