"""The canonical form of a column: SQL under which equal values read the same on both sides, whatever their types.

Each rule is written for one side, given its own type and the other side's. docs/equality.md states them in words.
"""

from __future__ import annotations

import re
from dataclasses import dataclass, replace

from ..model import Label
from ..names import fold
from ..sqltext import quote_name, quote_text
from .tables import Column
from .types import Kind, Type

_SMALL_INTEGERS = {"int2", "int4"}
_INTEGERS = {*_SMALL_INTEGERS, "int8"}
_FLOATS = {"float4", "float8"}
_NUMBERS = {*_INTEGERS, *_FLOATS, "numeric", "money"}
_INSTANTS = {"date", "timestamp", "timestamptz"}
_JSON = {"json", "jsonb"}
_STRINGS = {"text", "bpchar"}
# These print with or without a schema, depending on the role's `search_path`.
_CATALOG_OF = {
    "regclass": "pg_class",
    "regcollation": "pg_collation",
    "regconfig": "pg_ts_config",
    "regdictionary": "pg_ts_dict",
    "regoper": "pg_operator",
    "regoperator": "pg_operator",
    "regproc": "pg_proc",
    "regprocedure": "pg_proc",
    "regtype": "pg_type",
}


class Carrier(Label):
    """The Postgres type that a canonical value has."""

    INT4 = "int4"
    INT8 = "int8"
    FLOAT8 = "float8"
    BOOL = "bool"
    UUID = "uuid"
    DATE = "date"
    TIMESTAMP = "timestamp"
    TIMESTAMPTZ = "timestamptz"
    BYTEA = "bytea"
    TEXT = "text"


class Scale(Label):
    """What a tolerance measures."""

    NUMBER = "number"
    TIME = "time"


@dataclass(frozen=True)
class Form:
    value: str
    carrier: Carrier = Carrier.TEXT
    scale: Scale | None = None
    is_json: bool = False  # the text is a document, whose spelling is settled locally
    merges: bool = False  # values that a unique index tells apart may become one
    array: str | None = None  # the column, if it is an array whose elements Postgres hashes without loss
    shortcut: str | None = None  # cheaper text: where it is equal so are the values, but not always the reverse

    @property
    def exact_value(self) -> str:
        """For grouping, which would otherwise follow the column's collation."""
        return f'({self.value}) COLLATE "C"' if self.carrier is Carrier.TEXT else self.value

    @property
    def text(self) -> str:
        # Adding zero turns a negative zero, which equals zero, into zero.
        return f"({self.value} + 0)::text" if self.carrier is Carrier.FLOAT8 else f"{self.value}::text"


def column_form(sql: str, mine: Column, theirs: Column) -> Form:
    form = _form(sql, mine.type, theirs.type)
    if mine.type.name == "text" and (width := re.fullmatch(r"character\((\d+)\)", theirs.declared_type)):
        # COPY and replication carry a char(n)'s padding into text. Any other trailing blanks are data.
        return Form(
            f"CASE length({form.value}) WHEN {width[1]} THEN rtrim({form.value}) ELSE {form.value} END", merges=True
        )
    identical = (mine.type, mine.declared_type) == (theirs.type, theirs.declared_type)
    if identical and (not mine.type.name or mine.declared_type.startswith("numeric(")):
        return replace(form, shortcut=f"{sql}::text", array=_hashable_array(sql, mine))
    return form


def _hashable_array(sql: str, column: Column) -> str | None:
    if re.fullmatch(r"(text|character varying(\(\d+\))?)\[]", column.declared_type):
        return f'({sql} COLLATE "C")'
    return sql if column.declared_type in ("smallint[]", "integer[]", "double precision[]", "uuid[]") else None


def _form(x: str, mine: Type, theirs: Type) -> Form:
    if mine.name and theirs.name:
        return _scalar(x, mine.name, theirs.name)
    if _print_alike(mine, theirs):
        return Form(f"{x}::text")
    holds_json = any(part.name in _JSON for whole in (mine, theirs) for part in whole.walk())
    return Form(f"{_nested(x, mine, theirs)}::text", is_json=holds_json, merges=mine != theirs)


def _scalar(x: str, mine: str, theirs: str) -> Form:
    both = {mine, theirs}
    if both == {"bool"} or both == {"uuid"} or both == {"bytea"}:
        return Form(f"{x}::{mine}", Carrier(mine))
    if both <= {*_INTEGERS, "bool"}:
        integer = f"{x}::int4" if mine == "bool" else x
        carrier = Carrier.INT8 if "int8" in both else Carrier.INT4
        return Form(f"{integer}::{carrier}", carrier, Scale.NUMBER)
    if both <= _FLOATS:
        return _float(x, mine, theirs)
    if both <= _NUMBERS or (both & _NUMBERS and both & _STRINGS):
        return _decimal(x, mine, theirs)
    if both <= _INSTANTS:
        # Sessions run in UTC, so this cast reads a date or a zoneless timestamp as UTC.
        carrier = Carrier(max(both, key=len))
        return Form(f"{x}::{carrier}", carrier, Scale.TIME)
    if both <= {"time", "timetz"}:
        return Form(f"{x}::{max(both)}::text", scale=Scale.TIME)
    if both == {"macaddr", "macaddr8"}:
        return Form(f"{x}::macaddr8::text")
    if both & _JSON and both <= _JSON | _STRINGS:
        return Form(f"{x}::text", is_json=True)
    if "xml" in both and both <= {"xml", *_STRINGS}:
        return _xml(x, mine)
    if mine in _STRINGS and theirs in _SPELLINGS:
        return Form(_SPELLINGS[theirs].format(x=f'({x}::text COLLATE "C")'), merges=True)
    if mine in _CATALOG_OF and theirs == mine:
        return Form(f"coalesce((pg_identify_object('{_CATALOG_OF[mine]}'::regclass, {x}, 0)).identity, {x}::text)")
    # The cast also drops the padding of a char(n).
    return Form(f"{x}::text", scale=Scale.TIME if both == {"interval"} else None)


# How text is read when the other side has one of these types, each of which is commonly written in two ways.
_SPELLINGS = {
    "uuid": "CASE WHEN {x} = lower({x}) THEN {x} WHEN {x} ~* '^[0-9a-f]{{8}}(-[0-9a-f]{{4}}){{3}}-[0-9a-f]{{12}}$' "
    "THEN lower({x}) ELSE {x} END",
    "bool": "CASE {x} WHEN 't' THEN 'true' WHEN 'f' THEN 'false' ELSE {x} END",
    "inet": "CASE WHEN {x} LIKE '%/%' THEN {x} WHEN {x} LIKE '%:%' THEN {x} || '/128' "
    "WHEN {x} LIKE '%.%.%.%' THEN {x} || '/32' ELSE {x} END",
}


def _xml(x: str, mine: str) -> Form:
    """As a dump carries it, which a cast to text does not. Each dump takes one more newline off the front."""
    if mine == "xml":
        return Form(f"ltrim(textin(xml_out({x})), chr(10))")
    # Text need not be XML, so it cannot be cast. These steps do to its declaration what `xml_out` does.
    value = f'({x}::text COLLATE "C")'
    for pattern, replacement in _XML_STEPS:
        value = f"regexp_replace({value}, {quote_text(pattern)}, {quote_text(replacement)})"
    return Form(value, merges=True)


_XML_STEPS = (
    (
        r"""^<\?xml\s+version\s*=\s*["']([^"']*)["'](?:\s+encoding\s*=\s*["'][^"']*["'])?"""
        r"""(?:\s+standalone\s*=\s*["'](yes|no)["'])?\s*\?>""",
        r'<?xml version="\1" standalone="\2"?>',
    ),
    (r'^(<\?xml version="[^"]*") standalone=""', r"\1"),
    (r'^(<\?xml version="1\.0"\?>)?\n*', ""),
)


def _float(x: str, mine: str, theirs: str) -> Form:
    if mine == theirs == "float8":
        return Form(f"{x}::float8", Carrier.FLOAT8, Scale.NUMBER)
    if mine == theirs:
        return Form(f"({x} + 0::float4)::text", scale=Scale.NUMBER)
    # A real of 0.1 arrives in a double as 0.1 through text, and as 0.10000000149011612 through a cast.
    as_printed = f"{x}::float4::text::float8"
    widened = f"CASE WHEN abs({x}) BETWEEN 1.4e-45 AND 3.4028235e38 THEN {x}::float4 = {x} END"
    value = as_printed if mine == "float4" else f"CASE WHEN {widened} THEN {as_printed} ELSE {x} END"
    return Form(value, Carrier.FLOAT8, Scale.NUMBER, merges=mine == "float8")


def _decimal(x: str, mine: str, theirs: str) -> Form:
    if mine in _STRINGS:
        text = f'({x}::text COLLATE "C")'
        value = f"CASE WHEN {text} ~ '^-?[0-9]+[.][0-9]*0$' THEN rtrim(rtrim({text}, '0'), '.') "
        value += f"WHEN {text} ~ '^-?[0-9]([.][0-9]+)?e[+-][0-9]{{2,3}}$' THEN trim_scale({text}::numeric)::text "
        value += f"ELSE {text} END"
    elif mine in _FLOATS and theirs in _INTEGERS:
        # A large float prints with fewer digits than the integer that it is exactly.
        value = f"CASE WHEN abs({x}) < 9.2e18 AND {x} = trunc({x}) THEN {x}::int8::text ELSE {x}::text END"
    elif mine in _FLOATS:
        # A direct cast would round to 15 digits, and Postgres 13's numeric has no infinity.
        value = f"CASE WHEN abs({x}) = 'Infinity' THEN {x}::text ELSE trim_scale({x}::text::numeric)::text END"
    else:
        value = f"{x}::text" if mine in _INTEGERS else f"trim_scale({x}::numeric)::text"
    return Form(value, scale=Scale.NUMBER, merges=mine in _STRINGS)


def _reordered(mine: Type, theirs: Type) -> bool:
    my_names, their_names = ([fold(name) for name, _ in whole.fields] for whole in (mine, theirs))
    return my_names != their_names and sorted(my_names) == sorted(their_names)


def _paired_parts(mine: Type, theirs: Type) -> list[tuple[str, Type, Type]] | None:
    """The inner types that correspond, with their field names on this side; None if the shapes differ."""
    if mine.kind is not theirs.kind or len(mine.fields) != len(theirs.fields):
        return None
    if mine.element and theirs.element:
        return [("", mine.element, theirs.element)]
    fields = [mine.fields, theirs.fields]
    if _reordered(mine, theirs):
        fields = [tuple(sorted(side, key=lambda field: fold(field[0]))) for side in fields]
    return [(name, my_type, their_type) for (name, my_type), (_, their_type) in zip(*fields, strict=True)]


def _print_alike(mine: Type, theirs: Type) -> bool:
    """Whether Postgres' own text for the two is canonical already, or else is all there is to compare."""
    if mine.name and theirs.name:
        both = {mine.name, theirs.name}
        respelt = {*_FLOATS, *_JSON, *_CATALOG_OF, "numeric", "bpchar", "xml"}
        return both <= _INTEGERS or (len(both) == 1 and not both & respelt)
    parts = _paired_parts(mine, theirs)
    if parts is None:
        return True
    return not _reordered(mine, theirs) and all(_print_alike(my_part, their_part) for _, my_part, their_part in parts)


def _nested(x: str, mine: Type, theirs: Type, depth: int = 0) -> str:
    """The value as JSON arrays around the canonical text of its leaves."""
    if {mine.name, theirs.name} <= _JSON:
        # In an array of its own, so that JSON's null is not SQL's.
        return f"CASE WHEN {x} IS NOT NULL THEN array_to_json(ARRAY[{x}::json]) END"
    if mine.name and theirs.name:
        return f"to_json({_scalar(x, mine.name, theirs.name).text})"
    parts = _paired_parts(mine, theirs)
    if parts is None:
        return f"to_json({x}::text)"

    def inner(sql: str, position: int = 0) -> str:
        return _nested(sql, parts[position][1], parts[position][2], depth + 1)

    if mine.kind is Kind.COMPOSITE:
        fields = (inner(f"({x}).{quote_name(name)}", position) for position, (name, _, _) in enumerate(parts))
        items = f"ARRAY[{', '.join(fields)}]::json[]"
    elif mine.kind is Kind.RANGE:
        opening = f"CASE WHEN isempty({x}) THEN 'empty' WHEN lower_inc({x}) THEN '[' ELSE '(' END"
        closing = f"CASE WHEN upper_inc({x}) THEN ']' ELSE ')' END"
        items = f"ARRAY[to_json({opening}), {inner(f'lower({x})')}, {inner(f'upper({x})')}, to_json({closing})]"
    else:
        alias = quote_name(f"element {depth}")
        items = f"ARRAY(SELECT {inner(f'{alias}.value')} FROM (SELECT unnest({x}) AS value) {alias})"
        if mine.kind is Kind.ARRAY:
            unusual = f"array_ndims({x}) > 1 OR array_lower({x}, 1) <> 1"
            items = f"ARRAY(SELECT json_build_object('bounds', array_dims({x})) WHERE {unusual}) || {items}"
    # IS NULL would also hold for a composite whose fields are all NULL.
    return f"CASE WHEN num_nulls({x}) = 0 THEN array_to_json({items}) END"
