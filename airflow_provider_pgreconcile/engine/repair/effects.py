"""SQL that tells what else a write has done, from Postgres' own count of the rows that the transaction has touched.

The counts see every cascade and trigger, whoever it runs as. They hold the backend's earlier work too, so `MARK` notes
them before a write, and `side_effects` takes the difference. A repair and its script run the same SQL.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable

from ..model import Action, TableName, Triggers
from ..postgres.catalog import oids_of
from ..sqltext import quote_text
from .destination import USER_TRIGGERS, Destination

_FIRST_USER_OID = 16384
_LARGE_OBJECTS = "'pg_catalog.pg_largeobject'::regclass, 'pg_catalog.pg_largeobject_metadata'::regclass"
_CATALOG = "'pg_catalog.pg_class'::regclass"
_COUNTS = f"""
    SELECT oid::int8, relfilenode::int8 AS file, pg_stat_get_xact_tuples_inserted(oid) AS inserted,
           pg_stat_get_xact_tuples_updated(oid) AS updated, pg_stat_get_xact_tuples_deleted(oid) AS deleted
    FROM pg_catalog.pg_class WHERE relkind IN ('r', 'm') AND relpersistence <> 't'
    AND (oid >= {_FIRST_USER_OID} OR oid IN ({_LARGE_OBJECTS}, {_CATALOG}))"""
MARK = f"""set_config('pgreconcile.mark', (
    SELECT json_build_object('newest', max(oid), 'files', sum(file),
                             'counts', coalesce(json_agg(counts) FILTER (WHERE inserted + updated + deleted > 0), '[]'))
    FROM ({_COUNTS}) counts)::text, true)"""
_TRUNCATED = "a table that it truncates, drops or rewrites"
_REMEDY = "set triggers to off, or to on to allow that"
ALTERED = f"a trigger would change its %s; exclude that column, or {_REMEDY}"
SWALLOWED = "a trigger refused it"


def side_effects(
    to: Destination, triggers: Triggers, action: Action, columns: Collection[str], written: str, rewritten: str
) -> str:
    """A row for each table in which more has happened since the `MARK`: `name`, `inserted`, `changed` and `fault`.

    `written` and `rewritten` are SQL for how many rows were written, and how many of those a trigger wrote once more.
    The `fault` is why the write must be taken back, or NULL.
    """
    own = f"({oids_of([to.root])})"
    planned = ", ".join(f"-{written}" if action is one else "0" for one in Action)
    kept = set(to.columns).difference(columns)
    on_update = (key.child for key in to.children if key.acts_on_update and not kept.issuperset(key.referenced))
    on_delete = (key.child for key in to.children if key.acts_on_delete)
    # A move to another partition is counted as a delete and an insert.
    deletes = "true" if action is Action.DELETE else f"(SELECT deleted > 0 FROM by_table WHERE root = {own})"
    cascades = f"({_is_one_of(on_update if action is Action.UPDATE else ())} OR {deletes} AND {_is_one_of(on_delete)})"
    guarded = f"""WHEN changed <> 0 OR root = {own} AND inserted <> 0
                  THEN format('a trigger would also change %s; {_REMEDY}', name)"""
    return f"""
    WITH mark AS (SELECT current_setting('pgreconcile.mark')::json AS mark), counts AS ({_COUNTS}), differences AS (
        SELECT oid, inserted, updated, deleted FROM counts WHERE inserted + updated + deleted > 0
        UNION ALL SELECT oid, -inserted, -updated, -deleted
        FROM mark, json_to_recordset(mark -> 'counts') earlier (oid int8, inserted int8, updated int8, deleted int8)
        UNION ALL SELECT {own}::int8, {planned} UNION ALL SELECT {own}::int8, 0, -{rewritten}, 0
    ), by_table AS (
        SELECT coalesce(pg_partition_root(oid::oid)::oid, oid::oid) AS root, sum(inserted) AS inserted,
               sum(updated + deleted) AS changed, sum(deleted) AS deleted FROM differences GROUP BY 1
    ), effects AS (
        SELECT root, inserted - CASE root WHEN {own} THEN deleted ELSE 0 END AS inserted, changed,
               CASE WHEN root IN ({_LARGE_OBJECTS}) THEN 'large objects'
                    ELSE coalesce((pg_identify_object({_CATALOG}, root, 0)).identity, '{_TRUNCATED}') END AS name
        FROM by_table WHERE root <> {_CATALOG}
        -- Those are not counted as deletes, but they change the catalog and the table's file.
        UNION ALL SELECT 0, 0, 1, '{_TRUNCATED}' FROM by_table, mark WHERE root = {_CATALOG} AND changed > 0
        AND (mark ->> 'files')::numeric <> (SELECT sum(file) FROM counts WHERE oid <= (mark ->> 'newest')::int8)
    )
    SELECT name, greatest(inserted, 0)::int8 AS inserted, greatest(changed, 0)::int8 AS changed,
           CASE WHEN changed > 0 AND {cascades}
                THEN format('it would cascade to %s; repair or delete those rows first', name)
                {"" if triggers is Triggers.ON else guarded} END AS fault
    FROM effects WHERE inserted <> 0 OR changed <> 0 ORDER BY ({cascades}) IS NOT TRUE, name"""


def switch_triggers_off(to: Destination) -> str:
    """No other session sees it. Unlike `session_replication_role`, it leaves foreign keys enforced."""
    return code_block(f"""
DECLARE one record;
BEGIN
  LOCK {to.sql} IN SHARE ROW EXCLUSIVE MODE;
  FOR one IN SELECT triggers.* FROM pg_class c, LATERAL (
      SELECT tgrelid::regclass AS relation, tgname, CASE tgenabled WHEN 'A' THEN 'ALWAYS' END AS mode
      FROM {USER_TRIGGERS} AND tgenabled IN ('O', 'A')
      -- The row triggers of a partitioned table fire only as its partitions' copies.
      AND NOT (tgtype & 1 = 1 AND (SELECT relkind FROM pg_class WHERE oid = tgrelid) = 'p')) triggers
    WHERE c.oid = {quote_text(to.sql)}::regclass LOOP
    EXECUTE format('ALTER TABLE ONLY %s DISABLE TRIGGER %I', one.relation, one.tgname);
    PERFORM set_config('pgreconcile.switch_on', concat(current_setting('pgreconcile.switch_on', true),
      format('ALTER TABLE ONLY %s ENABLE %s TRIGGER %I;', one.relation, one.mode, one.tgname)), true);
  END LOOP;
END""")


def switch_triggers_on() -> str:
    return code_block("BEGIN EXECUTE concat(current_setting('pgreconcile.switch_on', true)); END")


def code_block(body: str) -> str:
    tag = "$block$"
    while tag in body:
        tag = f"{tag[:-1]}_$"
    return f"DO {tag}{body}\n{tag}"


def _is_one_of(tables: Iterable[TableName]) -> str:
    return f"root IN ({oids_of(names)})" if (names := set(tables)) else "false"
