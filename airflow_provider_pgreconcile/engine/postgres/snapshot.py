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


def snapshot_query(table: Table, server: Server) -> str:
    # A virtual column's expression can be replaced without a rewrite, but not without a new row in pg_attrdef.
    return f"""SELECT {LAYOUT.format(table="t.oid")}, pg_current_snapshot()::text, {_BOOT},
        concat({_CLUSTER if server.may_read_control_data else _BOOT}, ' ',
               (SELECT oid FROM pg_database WHERE datname = current_database())),
        family.storage, family.files,
        (SELECT string_agg(d.oid::text, ',' ORDER BY d.oid) FROM pg_attrdef d JOIN pg_attribute
         ON (attrelid, attnum, attgenerated) = (adrelid, adnum, 'v') WHERE adrelid = t.oid)
        FROM (SELECT {quote_text(quote_name(*table.name))}::regclass::oid) t (oid), LATERAL (
            SELECT md5(string_agg(concat(m.relfilenode, ' ', {LAYOUT.format(table="m.oid")}), ',' ORDER BY m.oid)),
                   (array_agg(m.relfilenode::int8 ORDER BY m.oid DESC) FILTER (WHERE m.relfilenode <> 0))[:20]
            FROM pg_class m WHERE m.oid = ANY (ARRAY({FAMILY.format(table="t.oid")}))) family (storage, files)"""


def read_snapshot(row: tuple[Any, ...], table: Table, side: str) -> Snapshot:
    layout, snapshot, boot, database, storage, files, expressions = row
    # The queries were written for the columns that the catalog showed. Under other types a cast could round.
    if layout != table.layout:
        raise AuditError(f"The {side}'s {table.name} was altered during the audit. Run it again.")
    xmin, xmax, running = snapshot.split(":")
    types = [column.type for column in table.columns.values()]
    return Snapshot(
        xmin=xmin,
        xmax=xmax,
        running=running.split(",") if running else [],
        database=digest(database),
        boot=digest(boot),
        storage=digest(layout, storage, expressions, types),
        files=files or [],
    )
