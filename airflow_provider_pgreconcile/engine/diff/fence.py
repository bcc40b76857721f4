"""`until`: SQL that marks the rows which are too fresh to have synced, or which came from another origin."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta, timezone

from ..config import Until
from ..errors import AuditError, did_you_mean
from ..model import Both, Side
from ..names import find_name
from ..pairing import Pairing
from ..postgres.catalog import Catalog
from ..postgres.pool import on_both_sides
from ..sqltext import quote_name, quote_text

FRESH, OTHER_ORIGIN = 1, 2  # any other row's mark is 0

# A time further ahead comes from a wrong clock, and would keep its row from ever being checked.
_MOST_CLOCK_SKEW = timedelta(days=1)
# A subscription's origin is named after its oid. Origins are listed for the whole server, subscriptions by database.
_ORIGIN_QUERY = """
SELECT roident::int8 FROM pg_replication_origin
LEFT JOIN (SELECT 'pg_' || oid AS roname, subname, subdbid FROM pg_subscription) subscriptions USING (roname)
WHERE {name} IN (roname, subname::text)
  AND (subdbid = (SELECT oid FROM pg_database WHERE datname = current_database())) IS NOT FALSE"""


@dataclass(frozen=True)
class Fence:
    marks: Both[str]
    description: str


@dataclass(frozen=True)
class _Time:
    sql: str
    is_date: bool = False


def build_fence(pairing: Pairing, variables: Mapping[str, str], catalogs: Both[Catalog], now: datetime) -> Fence | None:
    until = pairing.entry.until
    if not until:
        return None
    cases: Both[list[str]] = Both([], [])
    described = []
    cutoff = until.time if until.age is None else now - until.age
    written = _column_times(until.column, pairing, variables) if until.column else Both[_Time | None](None, None)
    if cutoff and not until.column:
        written = Both.of(lambda side: _Time(f"pg_xact_commit_timestamp({_xmin(side, pairing, catalogs[side])})"))
    if cutoff and any(written):
        for side in Side:
            if time := written[side]:
                # A date is fresh if any part of its day is.
                first, last = (
                    f"timestamptz '{moment.isoformat()}'{'::date' if time.is_date else ''}"
                    for moment in (cutoff + timedelta.resolution, max(now, cutoff) + _MOST_CLOCK_SKEW)
                )
                cases[side].append(f"WHEN {time.sql} BETWEEN {first} AND {last} THEN {FRESH}")
        described.append(
            f"{until.column or 'commit time'} after {cutoff.astimezone(timezone.utc):%Y-%m-%d %H:%M:%S} UTC"
        )
    if until.origin:
        origins = _origins(until, catalogs)
        for side in Side:
            origin = f"(pg_xact_commit_timestamp_origin({_xmin(side, pairing, catalogs[side])})).roident"
            cases[side].append(f"WHEN {origin} <> {origins[side]} THEN {OTHER_ORIGIN}")
        described.append(f"an origin other than {until.origin}")
    marks = cases.map(lambda own: f"CASE {' '.join(own)} ELSE 0 END" if own else "0")
    return Fence(marks, ", or ".join(described)) if described else None


def _column_times(typed: str, pairing: Pairing, variables: Mapping[str, str]) -> Both[_Time | None]:
    """A column that only one side has fences that side's rows."""
    name = find_name(typed, pairing.tables.source.columns)
    names = Both(name, pairing.counterparts.get(name) if name else find_name(typed, pairing.tables.target.columns))
    if not any(names) and not pairing.entry.is_pattern:
        hint = did_you_mean(typed, pairing.tables.source.columns, "Correct the config.")
        raise AuditError(f"until names '{typed}', but neither side has such a column.{hint}")

    def time(side: Side) -> _Time | None:
        column = pairing.tables[side].columns.get(names[side] or "")
        if column and column.type.name not in ("date", "timestamp", "timestamptz"):
            raise AuditError(
                f"until needs a date or a timestamp, but the {side}'s '{column.name}' is {column.declared_type}. "
                "Convert it under computed."
            )
        return _Time(pairing.value(side, column, variables), column.type.name == "date") if column else None

    return Both.of(time)


def _xmin(side: Side, pairing: Pairing, catalog: Catalog) -> str:
    table = pairing.tables[side]
    if not table.has_xmin:
        raise AuditError(
            f"The {side}'s {table.name} has no commit times: it is a view or a foreign table, or only its columns are "
            "granted. Give until a column, and no origin."
        )
    if catalog.read("SELECT current_setting('track_commit_timestamp')") != [[("on",)]]:
        raise AuditError(f"The {side} keeps no commit times. Turn track_commit_timestamp on, or give until a column.")
    return f"{quote_name(table.name.table)}.xmin"


def _origins(until: Until, catalogs: Both[Catalog]) -> Both[int]:
    """The side that does not know the origin is taken to be it. There, a row's origin is 0."""
    if any(catalog.server.version < 14 for catalog in catalogs):
        raise AuditError("until's origin needs Postgres 14 or later on both sides. Remove it.")
    query = _ORIGIN_QUERY.format(name=quote_text(str(until.origin)))
    origins = on_both_sides(lambda side: catalogs[side].read(query)[0]).map(lambda rows: rows[0][0] if rows else 0)
    if not any(origins):
        raise AuditError(f"Neither side has a replication origin or a subscription '{until.origin}'. Check its name.")
    return origins
