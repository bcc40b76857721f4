"""Where a transaction stands in its database's history, so that a later one can tell which rows were written since."""

from __future__ import annotations

from typing import Any

from ..errors import AuditError
from ..model import Snapshot, digest
from ..sqltext import quote_name, quote_text
from .catalog import LAYOUT, Server
from .tables import FAMILY, Table

# A crash resets the statistics without restarting the postmaster.
_BOOT = "concat(pg_postmaster_start_time(), ' ', pg_stat_get_bgwriter_stat_reset_time())"
_CLUSTER = "concat((pg_control_system()).system_identifier, ' ', (pg_control_checkpoint()).timeline_id)"
# Aurora keeps no such log, and raises an error when asked.
_HAS_WAL = "to_regproc('pg_catalog.aurora_version') IS NULL"
LSN = f"""CASE WHEN {_HAS_WAL} THEN (
    CASE WHEN pg_is_in_recovery() THEN pg_last_wal_replay_lsn() ELSE pg_current_wal_lsn() END - '0/0')::int8 END"""
# The control file names a new timeline only at the first checkpoint after a promotion.
_PLACE_IN_WAL = f"""CASE WHEN {_HAS_WAL} THEN ARRAY[
    CASE WHEN pg_is_in_recovery() THEN (pg_control_checkpoint()).timeline_id
         ELSE ('x' || left(pg_walfile_name(pg_current_wal_lsn()), 8))::bit(32)::int8 END,
    {LSN}, (pg_last_wal_replay_lsn() - '0/0')::int8, (pg_control_system()).system_identifier,
    (SELECT oid::int8 FROM pg_database WHERE datname = current_database())] END"""
_OLD_ROW = "(SELECT xmin::text::int8 FROM (SELECT xmin FROM ONLY {table} LIMIT 100) r ORDER BY age(xmin) DESC LIMIT 1)"


def snapshot_query(table: Table, server: Server) -> str:
    # A virtual column's expression can be replaced without a rewrite, but not without a new row in pg_attrdef.
    return f"""SELECT {LAYOUT.format(table="t.oid")}, pg_current_snapshot()::text, {_BOOT},
        concat({_CLUSTER if server.may_read_control_data else _BOOT}, ' ',
               (SELECT oid FROM pg_database WHERE datname = current_database())),
        family.storage, family.files,
        (SELECT string_agg(d.oid::text, ',' ORDER BY d.oid) FROM pg_attrdef d JOIN pg_attribute
         ON (attrelid, attnum, attgenerated) = (adrelid, adnum, 'v') WHERE adrelid = t.oid),
        t.oid::int8, {_OLD_ROW.format(table=quote_name(*table.name)) if table.has_xmin else "NULL"},
        {_PLACE_IN_WAL if server.may_read_control_data else "NULL"}
        FROM (SELECT {quote_text(quote_name(*table.name))}::regclass::oid) t (oid), LATERAL (
            SELECT md5(string_agg(concat(m.relfilenode, ' ', {LAYOUT.format(table="m.oid")}), ',' ORDER BY m.oid)),
                   array_agg(ARRAY[m.oid::int8, m.relfilenode::int8]) FILTER (WHERE m.relfilenode <> 0)
            FROM pg_class m WHERE m.oid = ANY (ARRAY({FAMILY.format(table="t.oid")}))) family (storage, files)"""


def read_snapshot(row: tuple[Any, ...], table: Table, side: str) -> Snapshot:
    layout, snapshot, boot, database, storage, files, expressions, oid, old_row, wal = row
    # The queries were written for the columns that the catalog showed. Under other types a cast could round.
    if layout != table.layout:
        raise AuditError(f"The {side}'s {table.name} was altered during the audit. Run it again.")
    xmin, xmax, running = snapshot.split(":")
    timeline, lsn, replayed, *lineage = wal or [None] * 3
    types = [column.type for column in table.columns.values()]
    return Snapshot(
        xmin=xmin,
        xmax=xmax,
        running=running.split(",") if running else [],
        database=digest(database),
        boot=digest(boot),
        storage=digest(layout, storage, expressions, types),
        file_of=dict(files or []),
        table=oid,
        old_row=old_row,
        lineage=digest(lineage) if wal else None,
        timeline=timeline,
        lsn=lsn,
        replayed=replayed,
    )
