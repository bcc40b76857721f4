"""Which columns a database numbers for itself, and from which sequence, as far as the catalog tells."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any

from ..model import TableName
from ..sqltext import pieces, tokens, unquote_name

# A domain's default applies where the column has none, and a domain over another has a copy of that one's default.
# `pg_get_expr` is given no table, since it would wait for a lock on it. A partition is numbered by its root.
# Each step is a lookup by index, and OFFSET 0 keeps it one: as joins, some plans read a catalog once for each table.
_COLUMNS_QUERY = """
SELECT (SELECT nspname::text FROM pg_namespace WHERE oid = c.relnamespace), c.relname::text, a.attname::text,
       t.typoutput::text ~ '^(int[248]|float[48]|numeric_)out$',
       coalesce(pg_get_expr(coalesce(ad.adbin, t.typdefaultbin), 0), ''),
       EXISTS (SELECT FROM pg_depend WHERE (classid, objid) = ('pg_attrdef'::regclass, ad.oid)
               AND (SELECT refclassid = 'pg_class'::regclass FROM pg_sequence WHERE seqrelid = refobjid) OFFSET 0),
       owned.sequences
FROM unnest(ARRAY({tables})) wanted (oid),
    LATERAL (SELECT oid, relname, relnamespace FROM pg_class WHERE oid = wanted.oid OFFSET 0) c,
    LATERAL (SELECT attname, attnum, atttypid FROM pg_attribute
             WHERE attrelid = c.oid AND attnum > 0 AND attgenerated = '' OFFSET 0) a,
    LATERAL (SELECT typoutput, typdefaultbin FROM pg_type WHERE oid = a.atttypid OFFSET 0) t
    LEFT JOIN LATERAL (SELECT oid, adbin FROM pg_attrdef
                       WHERE adrelid = c.oid AND adnum = a.attnum OFFSET 0) ad ON true,
    coalesce(pg_partition_root(c.oid)::oid, c.oid) root,
    LATERAL (SELECT ARRAY(
        SELECT objid::regclass::text FROM (
            VALUES (c.oid, a.attnum) UNION SELECT root, attnum FROM pg_attribute
            WHERE root <> c.oid AND attrelid = root AND attname = a.attname) owners (owner, number),
        LATERAL (SELECT classid, objid, deptype FROM pg_depend
                 WHERE (refclassid, refobjid, refobjsubid) = ('pg_class'::regclass, owner, number) OFFSET 0) d
        WHERE deptype IN ('a', 'i') AND (SELECT classid = 'pg_class'::regclass FROM pg_sequence WHERE seqrelid = objid)
        ORDER BY objid) OFFSET 0) owned (sequences)
WHERE coalesce(ad.adbin, t.typdefaultbin) IS NOT NULL OR owned.sequences <> '{{}}'
"""
_CALL = r'("[^"]+"|[\w$]+)\s*\('
_BODY = r"coalesce(nullif(p.prosrc, ''), substring(pg_get_functiondef(p.oid) FROM '\n((?:RETURN|BEGIN ATOMIC).*)'), '')"
# Those that defaults call, and those that they call. Postgres keeps no record of the latter, so they go by name.
_FUNCTIONS_QUERY = f"""
WITH RECURSIVE called (name) AS (
    SELECT proname FROM pg_depend JOIN pg_proc p ON (refclassid, refobjid) = ('pg_proc'::regclass, p.oid)
    WHERE classid IN ('pg_attrdef'::regclass, 'pg_type'::regclass)
    UNION
    SELECT (CASE WHEN call[1] LIKE '"%' THEN btrim(call[1], '"') ELSE lower(call[1]) END)::name
    FROM called JOIN pg_proc p ON p.proname = name, regexp_matches({_BODY}, '{_CALL}', 'g') call
    WHERE p.pronamespace <> 'pg_catalog'::regnamespace AND p.prokind = 'f')
SELECT n.nspname::text, p.proname::text, p.pronargs, {_BODY}
FROM called JOIN pg_proc p ON p.proname = name JOIN pg_namespace n ON n.oid = p.pronamespace
WHERE n.nspname <> 'pg_catalog' AND p.prokind = 'f'
"""

_NAME = r'(?:"(?:[^"]|"")+"|[\w$]+)'
# What leaves a value as it is, among tokens that each follow a blank: casts, brackets, and the frame of a function.
_WRAPPING = re.compile(
    rf" (?:(?:::|as) {_NAME}(?: \. {_NAME})?(?: precision| varying)?(?: \( \d+(?: , \d+)? \))?"
    r"|[();]|pg_catalog \.|cast|int[248]|begin|atomic|select|return|end)(?= |$)",
    re.IGNORECASE,
)

# Each serial column, with the sequences whose very numbers it holds. A name that was written bare has no schema.
Serials = dict[tuple[TableName, str], tuple[TableName, ...]]


def serials_queries(tables: str) -> tuple[str, str]:
    return _COLUMNS_QUERY.format(tables=tables), _FUNCTIONS_QUERY


def find_serials(columns: Iterable[tuple[Any, ...]], functions: Sequence[tuple[Any, ...]]) -> Serials:
    """From the answers to `serials_queries`."""
    counting = _counting(functions)
    bodies = {TableName(schema, name): body for schema, name, arguments, body in functions if not arguments}
    found: Serials = {}
    for schema, table, column, is_number, default, names_a_sequence, owned in columns:
        code = "".join(piece for piece in pieces(default) if not piece.startswith("'"))
        if names_a_sequence or counting & _calls(code):
            sequences = tuple(_passed_on(default, schema, bodies))
        elif owned:  # an identity, or one that a trigger fills
            sequences = tuple(map(_parse_name, owned)) if is_number else ()
        else:
            continue
        found[TableName(schema, table), column] = sequences
    return found


def meanings(name: TableName, table: TableName, search_path: Sequence[str]) -> list[TableName]:
    """The likeliest first. A bare name depends on the `search_path` of whoever inserts, which is not known."""
    return [name] if name.schema else [TableName(schema, name.table) for schema in (table.schema, *search_path)]


def _counting(functions: Sequence[tuple[Any, ...]]) -> set[str]:
    """The names of the functions that draw on a sequence."""
    calls = [(name, _calls("".join(pieces(body)))) for _, name, _, body in functions]
    counting = {"nextval"}
    while more := {name for name, called in calls if name not in counting and called & counting}:
        counting |= more
    return counting


def _calls(sql: str) -> set[str]:
    return set(map(_identifier, re.findall(_CALL, sql)))


def _passed_on(
    sql: str, schema: str, bodies: dict[TableName, str], within: Collection[str] = ()
) -> Iterator[TableName]:
    """The sequence whose next number this default or body gives unchanged, if there is one."""
    bare = _WRAPPING.sub("", "".join(f" {token}" for token in tokens(sql)))
    if call := re.fullmatch(r" nextval '((?:[^']|'')+)'", bare, re.IGNORECASE):
        yield _parse_name(call[1].replace("''", "'"))
    elif re.fullmatch(rf" {_NAME}(?: \. {_NAME})?", bare) and bare not in within:
        name = _parse_name(bare)
        function = TableName(name.schema or schema, name.table)
        yield from _passed_on(bodies.get(function, ""), function.schema, bodies, {*within, bare})


def _parse_name(text: str) -> TableName:
    return TableName(*["", "", *map(_identifier, re.findall(r'"(?:[^"]|"")+"|[^\s."]+', text))][-2:])


def _identifier(word: str) -> str:
    return unquote_name(word) if word.startswith('"') else word.lower()
