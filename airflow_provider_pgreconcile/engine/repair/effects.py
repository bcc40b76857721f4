"""SQL that tells what else a write has done, from Postgres' own count of the rows that the transaction has touched.

The counts see every cascade and trigger, whoever it runs as. They hold the backend's earlier work too, so `MARK` notes
them before a write, and `side_effects` takes the difference. A repair and its script run the same SQL.
"""

from __future__ import annotations

from collections.abc import Collection
from itertools import chain

from ..model import Action, Triggers
from ..postgres.catalog import oids_of
from ..sqltext import quote_name, quote_text
from .destination import USER_TRIGGERS, Destination, ForeignKey, wanted_places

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
SWALLOWED = "a trigger refused it"


def blame(triggers: Triggers, deed: str) -> str:
    """Why a row is skipped, and the remedy. Rules still apply where triggers are off."""
    if triggers is Triggers.OFF:
        return f"a rule would {deed} disable the rule, or set triggers to on to allow that"
    return f"a trigger would {deed} set triggers to off, or to on to allow that"


def note_referrers(to: Destination, action: Action, columns: Collection[str]) -> str | None:
    """Notes the tables that the write may cascade to, since they refer to the rows at the places in `$1`."""
    places = wanted_places("$1")
    written = f"(SELECT {quote_name(to.table.name.table)}.* FROM {places}, {to.sql} WHERE {to.is_at_place})"
    goes_too = f'("the child".ctid, "the child".tableoid) IN (SELECT tid, oid FROM {places})'
    stays = f"NOT {goes_too}" if action is Action.DELETE else "true"
    tables = [
        f"""CASE WHEN EXISTS (SELECT FROM {written} "the parent", {key.referring} AND {stays})
            THEN ({oids_of([key.child])}) ELSE 0 END"""
        for key in chain(*_acting(to, action, columns))
        if key.referring
    ]
    return f"set_config('pgreconcile.referrers', ARRAY[{', '.join(tables)}]::text, true)" if tables else None


def _acting(to: Destination, action: Action, columns: Collection[str]) -> tuple[list[ForeignKey], list[ForeignKey]]:
    """The foreign keys that the write may set off, as an update and as a delete."""
    kept, updates = set(to.columns).difference(columns), action is Action.UPDATE
    # A move to another partition is counted as a delete and an insert.
    deletes = action is Action.DELETE or (updates and to.table.kind == "p")
    return (
        [key for key in to.children if updates and key.acts_on_update and not kept.issuperset(key.referenced)],
        [key for key in to.children if deletes and key.acts_on_delete],
    )


def side_effects(to: Destination, triggers: Triggers, action: Action, columns: Collection[str]) -> str:
    """A row for each table in which more has happened since the `MARK`: `fault`, `name`, `inserted` and `changed`.

    `$1` is how many rows were written, and `$2` how many of those a trigger wrote once more.
    The `fault` is why the write must be taken back, or NULL. Those with one come first.
    """
    own = f"({oids_of([to.root])})"
    planned = ", ".join("-$1::int8" if action is one else "0" for one in Action)
    on_update, on_delete = map(_is_referrer, _acting(to, action, columns))
    deletes = "true" if action is Action.DELETE else f"(SELECT deleted > 0 FROM by_table WHERE root = {own})"
    cascades = f"changed > 0 AND ({on_update} OR {deletes} AND {on_delete})"
    # The counts cannot tell these apart, and only a scan of the whole table could.
    twice = "update the row more than once after it is written, or also change %s elsewhere;"
    guarded = f"""WHEN root = {own} AND $2::int8 > 0 AND changed > 0 AND inserted = 0
                THEN format('{blame(triggers, twice)}', name)
                WHEN changed <> 0 OR root = {own} AND inserted <> 0
                THEN format('{blame(triggers, "also change %s;")}', name)"""
    return f"""
    WITH mark AS (SELECT current_setting('pgreconcile.mark')::json AS mark), counts AS ({_COUNTS}), differences AS (
        SELECT oid, inserted, updated, deleted FROM counts WHERE inserted + updated + deleted > 0
        UNION ALL SELECT oid, -inserted, -updated, -deleted
        FROM mark, json_to_recordset(mark -> 'counts') earlier (oid int8, inserted int8, updated int8, deleted int8)
        UNION ALL SELECT {own}::int8, {planned} UNION ALL SELECT {own}::int8, 0, -$2::int8, 0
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
    SELECT CASE WHEN {cascades} THEN format('it would cascade to %s; repair or delete those rows first', name)
                {"" if triggers is Triggers.ON else guarded} END AS fault,
           name, greatest(inserted, 0)::int8 AS inserted, greatest(changed, 0)::int8 AS changed
    FROM effects WHERE inserted <> 0 OR changed <> 0 ORDER BY ({cascades}) IS NOT TRUE, fault, name"""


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
    return "DO " + dollar_quoted(f"{body}\n", "block")


def dollar_quoted(text: str, tag: str) -> str:
    while f"${tag}" in text:
        tag += "_"
    return f"${tag}${text}${tag}$"


def _is_referrer(keys: Collection[ForeignKey]) -> str:
    """Where the role cannot read a table, any change to it is taken for a cascade."""
    noted = "root = ANY (current_setting('pgreconcile.referrers')::oid[])"
    tables = (f"root = ({oids_of([key.child])}) AND {noted if key.referring else 'true'}" for key in keys)
    return f"({' OR '.join(tables) or 'false'})"
