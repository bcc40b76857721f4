"""What a database has stored in an order that its collations no longer have, as after an upgrade of libc or ICU."""

# Postgres records no dependency on the collations that it has built in, whose oids are below 12000.
_CHANGED = """
    SELECT oid FROM pg_collation WHERE CASE WHEN collversion IS NOT NULL AND (
        oid < 12000 OR oid IN (SELECT refobjid FROM pg_depend WHERE refclassid = 'pg_collation'::regclass)
    ) THEN collversion <> pg_collation_actual_version(oid) END"""
_CHANGED_DEFAULT = """
    UNION ALL SELECT 'pg_catalog.default'::regcollation::oid FROM pg_database
    WHERE datname = current_database() AND datcollversion <> pg_database_collation_actual_version(oid)"""


def stale_orders(version: int) -> str:
    """Those indexes and partition keys, as `relation` and `index`. A partition key has no index."""
    return f"""
        WITH changed AS MATERIALIZED ({_CHANGED} {_CHANGED_DEFAULT if version >= 15 else ""})
        SELECT relation, index FROM (
            SELECT indrelid, indexrelid, indcollation::oid[], concat(indexprs, indpred) FROM pg_index
            UNION ALL SELECT partrelid, NULL, partcollation::oid[], partexprs::text FROM pg_partitioned_table
        ) orders (relation, index, collations, expressions)
        WHERE EXISTS (TABLE changed) AND EXISTS (
            SELECT FROM changed WHERE oid = ANY (collations) OR expressions LIKE concat('%:inputcollid ', oid, ' %'))"""


# Sorting must be allowed, or an index would be the lesser evil wherever a query needs an order.
WITHOUT_STORED_ORDER = {
    **dict.fromkeys(("enable_indexscan", "enable_indexonlyscan", "enable_bitmapscan"), "off"),
    **dict.fromkeys(("enable_partition_pruning", "constraint_exclusion"), "off"),
    **dict.fromkeys(("enable_seqscan", "enable_sort"), "on"),
}
