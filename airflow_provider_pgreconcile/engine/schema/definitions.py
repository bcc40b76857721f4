"""Reads how tables and other objects are defined. Constraints, indexes, triggers and policies lose their names."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection
from dataclasses import dataclass, field

from ..model import TableName
from ..postgres.catalog import USER_SCHEMA, Catalog, json_literal, oids_of

# Each row is a kind of drift, the column that it concerns if any, and a definition.
_TABLE_QUERY = """
SELECT n.nspname::text, c.relname::text, fact.kind, fact.column_name::text, fact.definition
FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace, LATERAL (
    SELECT v.kind, a.attname, v.definition
    FROM pg_attribute a JOIN pg_type t ON t.oid = a.atttypid
    LEFT JOIN pg_attrdef d ON (d.adrelid, d.adnum) = (a.attrelid, a.attnum), LATERAL (VALUES
        ('column_default', CASE WHEN a.attgenerated = '' THEN regexp_replace(
            pg_get_expr(d.adbin, d.adrelid), $$nextval\\('([^']|'')*'::regclass\\)$$, 'nextval()', 'g') END),
        ('column_generated', CASE WHEN a.attgenerated <> '' THEN
            pg_get_expr(d.adbin, d.adrelid) || CASE a.attgenerated WHEN 's' THEN ' STORED' ELSE ' VIRTUAL' END END),
        ('column_identity', CASE a.attidentity WHEN 'a' THEN 'ALWAYS' WHEN 'd' THEN 'BY DEFAULT' END),
        ('column_collation', nullif(a.attcollation, t.typcollation)::regcollation::text)) v (kind, definition)
    WHERE a.attrelid = c.oid AND a.attnum > 0 AND NOT a.attisdropped
  UNION ALL
    -- A valid NOT NULL counts as its column's, and a foreign key has a copy for each partition that it refers to.
    SELECT 'constraint', NULL, concat(
        (SELECT 'DISABLED ' FROM pg_trigger WHERE tgconstraint = k.oid AND tgenabled IN ('D', 'R') LIMIT 1),
        pg_get_constraintdef(k.oid))
    FROM pg_constraint k
    WHERE k.conrelid = c.oid AND (k.contype IN ('c', 'f', 'p', 'u', 'x') OR k.contype = 'n' AND NOT k.convalidated)
      AND NOT EXISTS (SELECT FROM pg_constraint whole WHERE whole.oid = k.conparentid AND whole.conrelid = c.oid)
  UNION ALL
    SELECT 'index', NULL, concat(
        CASE WHEN NOT i.indisvalid THEN 'INVALID ' END, CASE WHEN i.indisunique THEN 'UNIQUE ' END,
        'INDEX ', substr(def, strpos(def, ending) + length(ending)))
    FROM pg_index i, pg_get_indexdef(i.indexrelid) def, format('%I.%I ', n.nspname, c.relname) ending
    WHERE i.indrelid = c.oid AND NOT EXISTS (
        SELECT FROM pg_constraint WHERE conrelid = c.oid AND conindid = i.indexrelid AND contype <> 'f')
  UNION ALL
    SELECT 'trigger', NULL,
        CASE g.tgenabled WHEN 'D' THEN 'DISABLED ' WHEN 'R' THEN 'REPLICA ' WHEN 'A' THEN 'ALWAYS ' ELSE '' END
        || replace(replace(substr(pg_get_triggerdef(g.oid), length('CREATE ') + 1),
               format('TRIGGER %I ', g.tgname), 'TRIGGER '), format(' ON %I.%I ', n.nspname, c.relname), ' ')
    FROM pg_trigger g WHERE g.tgrelid = c.oid AND NOT g.tgisinternal
  UNION ALL
    SELECT 'policy', NULL, concat_ws(' ', 'POLICY AS', p.permissive, 'FOR', p.cmd, 'TO', array_to_string(p.roles, ', '),
        'USING (' || p.qual || ')', 'WITH CHECK (' || p.with_check || ')')
    FROM pg_policies p
    WHERE c.oid IN (SELECT polrelid FROM pg_policy) AND (p.schemaname, p.tablename) = (n.nspname, c.relname)
  UNION ALL
    SELECT 'policy', NULL, 'ROW LEVEL SECURITY' || CASE WHEN c.relforcerowsecurity THEN ' FORCED' ELSE '' END
    WHERE c.relrowsecurity
  UNION ALL
    SELECT 'partitioning', NULL, 'PARTITION BY ' || pg_get_partkeydef(c.oid) WHERE c.relkind = 'p'
  UNION ALL
    SELECT 'partitioning', NULL, 'PARTITION ' || pg_get_expr(part.relpartbound, part.oid)
        || coalesce(' PARTITION BY ' || pg_get_partkeydef(part.oid), '')
    FROM pg_partition_tree(CASE WHEN c.relkind = 'p' THEN c.oid END) tree JOIN pg_class part ON part.oid = tree.relid
    WHERE tree.level > 0
) fact (kind, column_name, definition)
WHERE c.oid IN ({tables}) AND fact.definition IS NOT NULL
"""

NOT_PART_OF_ANOTHER_OBJECT = """NOT EXISTS (
    SELECT FROM pg_depend WHERE (classid, objid) = (o.tableoid, o.oid) AND objsubid = 0 AND deptype IN ('e', 'i'))"""

_OBJECTS_QUERY = f"""
SELECT 'view', n.nspname::text, o.relname::text,
       concat(CASE WHEN NOT o.relispopulated THEN 'NO DATA ' END, CASE o.relkind WHEN 'm' THEN 'MATERIALIZED' ELSE (
           SELECT string_agg(option, ' ' ORDER BY option COLLATE "C")
           FROM unnest(o.reloptions) own, regexp_replace(own, '=(on|yes|1)$', '=true') option
           WHERE option !~ '=(false|off|no|0)$') END, ' ', pg_get_viewdef(o.oid))
FROM pg_class o JOIN pg_namespace n ON n.oid = o.relnamespace
WHERE o.relkind IN ('v', 'm') AND n.nspname::text IN ({{schemas}}) AND {NOT_PART_OF_ANOTHER_OBJECT}
UNION ALL
SELECT 'function', n.nspname::text, o.proname || '(' || oidvectortypes(o.proargtypes) || ')',
       CASE o.prokind WHEN 'a' THEN (SELECT concat_ws(' ', aggtransfn, aggfinalfn, agginitval)
                                     FROM pg_aggregate WHERE aggfnoid = o.oid)
       -- From Postgres 14 on, a procedure's arguments print with IN.
       ELSE replace(pg_get_functiondef(o.oid), pg_get_function_arguments(o.oid),
                    regexp_replace(pg_get_function_arguments(o.oid), '(^|, )IN ', '\\1', 'g')) END
FROM pg_proc o JOIN pg_namespace n ON n.oid = o.pronamespace
WHERE n.nspname::text IN ({{schemas}}) AND {NOT_PART_OF_ANOTHER_OBJECT}
UNION ALL
SELECT 'extension', '', extname::text, extversion
FROM pg_extension JOIN pg_namespace n ON n.oid = extnamespace
WHERE n.nspname::text IN ({{schemas}}) OR {{everywhere}}
"""
_SCHEMAS_QUERY = f"SELECT nspname::text FROM pg_namespace n WHERE {USER_SCHEMA}"


@dataclass
class TableDefinition:
    of_columns: dict[tuple[str, str], str] = field(default_factory=dict)  # by kind and column
    of_table: dict[str, list[str]] = field(default_factory=dict)  # by kind


@dataclass(frozen=True)
class SchemaObject:
    kind: str
    schema: str
    name: str
    definition: str
    owner: str | None = None  # the table that a sequence belongs to

    def __str__(self) -> str:
        return f"{self.schema}.{self.name}" if self.schema else self.name


def read_definitions(catalog: Catalog, names: Collection[TableName]) -> dict[TableName, TableDefinition]:
    """Unlike the rest of the catalog, these wait for a table that is locked exclusively."""
    definitions = {name: TableDefinition() for name in names}
    [rows] = catalog.read(_TABLE_QUERY.format(tables=oids_of(names))) if names else [[]]
    seen: Counter[tuple[str, str, str]] = Counter()
    for schema, table, kind, column, text in rows:
        definition = definitions[TableName(schema, table)]
        if column is None:
            # A repeated trigger fires again, and partitions of different parents share their bounds.
            seen[schema, table, text] += kind in ("trigger", "partitioning")
            copy = seen[schema, table, text]
            definition.of_table.setdefault(kind, []).append(f"{text} (number {copy})" if copy > 1 else text)
        else:
            definition.of_columns[kind, column] = text
    return definitions


def read_objects(catalog: Catalog, wanted: Callable[[str], bool], all_extensions: bool) -> list[SchemaObject]:
    """The views, functions and extensions of the schemas that are wanted."""
    [schemas] = catalog.read(_SCHEMAS_QUERY)
    names = f"SELECT json_array_elements_text({json_literal([name for [name] in schemas if wanted(name)])})"
    [rows] = catalog.read(_OBJECTS_QUERY.format(schemas=names, everywhere=all_extensions))
    return [SchemaObject(*row) for row in rows]
