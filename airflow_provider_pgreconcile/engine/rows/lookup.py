"""Looks keys up on both sides, within the filter or not: those of open findings, and copies that the filter hides."""

from __future__ import annotations

import struct
from collections.abc import Callable, Sequence
from pathlib import Path

from ..diff.comparison import Field
from ..diff.large import LargeValues
from ..diff.queries import ROUTES, Queries, Selection, Sieve
from ..diff.reader import Reader
from ..diff.workbench import Desk
from ..findings.stored import read_findings
from ..findings.tools import Tools
from ..model import Both, Side
from ..postgres.forms import Carrier
from ..sqltext import quote_text
from .look import Look

_MOST_VALUES = 200_000  # of a key column, for them to be looked up
_LONGEST_VALUE = 1000
_READ_BACK_EXACTLY = set(Carrier) - {Carrier.FLOAT8}


def look_up(
    reader: Reader,
    queries: Queries,
    where: tuple[Selection, Both[str]],
    tools: Tools,
    large: LargeValues,
    save: Callable[[Desk, str], Path],
) -> str | None:
    """A table of all that either side holds of these keys, and perhaps of others, each with its status."""
    comparison, (selection, within) = queries.comparison, where
    outside = Both.of(lambda side: f"{comparison.is_outside(side)}::int")
    wider = queries.for_rows_of(comparison.without_filters(within), outside=outside)
    files: list[Path] = []
    # With no filter, two copies that were no finding agree, so it is enough to see that they exist.
    fields = comparison.fields if any(comparison.filters) else comparison.key
    Look(wider, selection, tools.tuning, large).at_all(
        reader, fields, tools.bench, lambda *found: files.append(save(*found))
    )
    return read_findings(files) if files else None


def where_to_find(desk: Desk, queries: Queries, keys: str) -> tuple[Selection, Both[str]]:
    """For a table with a `key` and, if that is known, its `route`. An index can then spare a scan of the table."""
    routes = [route for (route,) in desk.run(f"SELECT DISTINCT route FROM {keys}")]
    if None in routes:  # nor need the keys have today's types
        return (), Both("true", "true")
    key = enumerate(queries.comparison.key, start=1)
    values = {field: _values(desk, keys, n) for n, field in key if _can_look_up(queries, field)}

    def conditions(side: Side) -> str:
        return " AND ".join(_is_among(field, side, own) for field, own in values.items() if own) or "true"

    return (Sieve(0, ROUTES, routes),), Both.of(conditions)


def hidden_copies(reader: Reader, queries: Queries, shard: Selection, side: Side, most: int) -> Both[str] | None:
    """Conditions for the keys that a side holds outside the filter, and the other, with `most` rows, within it."""
    comparison = queries.comparison
    key = Both.of(lambda either: queries.hash_of(comparison.key, either))
    for either in Side:
        reader.begin(either, "SELECT", [comparison.tables[either]])

    def hashes(either: Side, among: Sequence[int] | None = None, limit: int | None = None) -> list[int]:
        placed = f"{'' if either is side else 'NOT '}{comparison.is_outside(either)}"
        condition = placed if among is None else f"{placed} AND {_has_hash(key[either], among)}"
        rows = queries.for_rows_of(comparison.without_filters(Both(condition, condition)))
        [[(packed,)]] = reader.link.sessions[either].query(rows.packed(either, [key[either]], shard, limit))
        return [number for (number,) in struct.iter_unpack(">q", packed)]

    # The smaller of the two sets travels.
    outside = hashes(side, limit=most + 1)
    found = outside and (hashes(side.other, outside) if len(outside) <= most else hashes(side, hashes(side.other)))
    return key.map(lambda sql: _has_hash(sql, found)) if found else None


def _has_hash(sql: str, hashes: Sequence[int]) -> str:
    return f"({sql} IN (SELECT unnest('{{{','.join(map(str, hashes))}}}'::int8[]))) IS TRUE"


def _can_look_up(queries: Queries, field: Field) -> bool:
    carrier, servers = field.forms.source.carrier, queries.servers
    # The other side's encoding may lack a key's characters.
    spellable = carrier is not Carrier.TEXT or servers.source.encoding == servers.target.encoding
    return carrier in _READ_BACK_EXACTLY and spellable and not (field.identified_locally or field.settings.mask)


def _values(desk: Desk, keys: str, position: int) -> list[str]:
    """None at all, unless each of them can be looked up."""
    distinct = f"SELECT DISTINCT left(key[{position}], {_LONGEST_VALUE}) FROM {keys} LIMIT {_MOST_VALUES + 1}"
    values = [value for (value,) in desk.run(distinct)]
    whole = all(value is not None and len(value.encode()) < _LONGEST_VALUE for value in values)
    return values if whole and len(values) <= _MOST_VALUES else []


def _is_among(field: Field, side: Side, values: list[str]) -> str:
    form = field.forms[side]
    listed = ",".join('"{}"'.format(value.replace("\\", "\\\\").replace('"', '\\"')) for value in values)
    among = f"{quote_text(f'{{{listed}}}')}::{form.carrier}[]"
    # Postgres 13 would hold each row that it scans against each element of an array.
    return f"({form.value}) IN (SELECT unnest({among}))" if values[100:] else f"({form.value}) = ANY ({among})"
