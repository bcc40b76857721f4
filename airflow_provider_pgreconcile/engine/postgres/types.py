"""Column types as trees: an array, range or composite holds other types, and a domain is its base type."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from ..model import Label

# The multirange column is read through JSON because Postgres 13 lacks it.
TYPES_QUERY = """
WITH RECURSIVE ranges AS (
    SELECT rngtypid AS whole, rngsubtype AS part FROM pg_range
    UNION ALL SELECT (to_jsonb(r) ->> 'rngmultitypid')::oid, rngtypid FROM pg_range r
), used AS (
    SELECT oid FROM ({types}) wanted (oid)
    UNION
    SELECT inside.oid FROM used JOIN pg_type t USING (oid), LATERAL (
        SELECT t.typelem UNION ALL SELECT t.typbasetype UNION ALL SELECT part FROM ranges WHERE whole = t.oid
        UNION ALL SELECT atttypid FROM pg_attribute WHERE attrelid = t.typrelid AND attnum > 0
    ) inside (oid)
)
SELECT json_build_object(
    'oid', t.oid, 'name', t.typname, 'kind', t.typtype, 'textual', t.typcategory = 'S',
    'built_in', t.typnamespace = 'pg_catalog'::regnamespace,
    'element', CASE WHEN t.typtype = 'd' THEN t.typbasetype WHEN t.typstorage <> 'p' AND t.typelem <> 0 THEN t.typelem
                    ELSE (SELECT part FROM ranges WHERE whole = t.oid) END,
    'labels', ARRAY(SELECT enumlabel FROM pg_enum WHERE enumtypid = t.oid ORDER BY enumsortorder),
    'fields', ARRAY(SELECT json_build_array(attname, atttypid, format_type(atttypid, atttypmod), attnum)
                    FROM pg_attribute
                    WHERE attrelid = t.typrelid AND attnum > 0 AND NOT attisdropped ORDER BY attnum),
    'domain', CASE WHEN t.typtype = 'd' THEN concat_ws(' ',
        format_type(t.typbasetype, t.typtypmod), 'DEFAULT ' || pg_get_expr(t.typdefaultbin, 0),
        CASE WHEN t.typnotnull THEN 'NOT NULL' END,
        (SELECT string_agg(definition, ' ' ORDER BY translate(definition, '()', '') COLLATE "C")
         FROM pg_constraint, pg_get_constraintdef(oid) definition WHERE contypid = t.oid AND contype = 'c')) END)
FROM used JOIN pg_type t USING (oid)
"""


class Kind(Label):
    SCALAR = "b"
    ENUM = "e"
    ARRAY = "a"
    RANGE = "r"
    MULTIRANGE = "m"
    COMPOSITE = "c"


@dataclass(frozen=True)
class Type:
    """Two types are equal when their values have the same shape, whatever the user-defined names."""

    kind: Kind
    name: str = ""  # of a scalar: its name if built in, `text` for other strings, `?name` for the rest
    element: Type | None = None
    fields: tuple[tuple[str, Type], ...] = ()
    labels: tuple[str, ...] = field(default=(), compare=False)
    positions: tuple[int, ...] = field(default=(), compare=False)  # of the fields; one added again has a new one
    definition: str = field(default="", compare=False)  # of a domain or composite

    def walk(self) -> Iterator[Type]:
        yield self
        for inner in [self.element] if self.element else [inner for _, inner in self.fields]:
            yield from inner.walk()


def build_type(oid: str, rows: dict[str, dict[str, Any]]) -> Type:
    row = rows[oid]
    element = build_type(row["element"], rows) if row["element"] else None
    if row["kind"] == "d":
        assert element is not None
        return replace(element, definition=f"{row['domain']} {element.definition}".strip())
    if element:
        return Type(Kind.ARRAY if row["kind"] == "b" else Kind(row["kind"]), element=element)
    if row["kind"] == Kind.COMPOSITE:
        fields = tuple((name, build_type(inner, rows)) for name, inner, *_ in row["fields"])
        definition = ", ".join(f"{name} {declared}" for name, _, declared, _ in row["fields"])
        return Type(
            Kind.COMPOSITE,
            fields=fields,
            definition=f"({definition})",
            positions=tuple(field[3] for field in row["fields"]),
        )
    if row["kind"] == Kind.ENUM:
        return Type(Kind.ENUM, "text", labels=tuple(row["labels"]))
    if row["textual"] and row["name"] != "bpchar":
        return Type(Kind.SCALAR, "text")
    return Type(Kind.SCALAR, row["name"] if row["built_in"] else f"?{row['name']}")
