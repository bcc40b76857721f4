"""Drift in the views, functions, extensions and sequences that a whole-schema pattern covers."""

from __future__ import annotations

from ..config import TableEntry
from ..listing import is_excluded
from ..model import Both, Drift, Side, TableName, digest
from ..postgres.catalog import Catalog
from .definitions import SchemaObject, read_objects
from .sequences import free_sequences, sequence_fault
from .spelling import Spelling

_RELATIONS = ("view", "sequence")


def objects_in_scope(entry: TableEntry, side: Side, catalog: Catalog) -> list[SchemaObject]:
    schema = entry.reference(side).schema
    wanted = schema.matches if schema else catalog.server.search_path.__contains__
    found = read_objects(catalog, wanted, all_extensions=bool(schema and schema.text == "*"))
    found += free_sequences(catalog, wanted, side) if entry.checks_sequences else []
    relations = {TableName(one.schema, one.name) for one in found if one.kind in _RELATIONS}

    def is_left_out(one: SchemaObject) -> bool:
        names = {TableName(one.schema, name) for name in (one.name, one.owner) if name and one.kind in _RELATIONS}
        return any(is_excluded(name, entry, relations) for name in names)

    return [one for one in found if not is_left_out(one)]


def object_drift(target: str, objects: Both[list[SchemaObject]], spelling: Spelling) -> list[Drift]:
    def drift(found: SchemaObject, detail: str, version: str = "") -> Drift:
        table = str(TableName(found.schema, found.name)) if found.kind in _RELATIONS else None
        detail = detail if table else f"{found} {detail}"
        return Drift(target=target, kind=found.kind, table=table, detail=detail, version=version)

    spare: dict[tuple[str, str], list[SchemaObject]] = {}
    for found in objects.target:
        spare.setdefault(_short_name(found), []).append(found)

    result = []
    for found in objects.source:
        candidates = spare.get(_short_name(found), [])
        twin = next((other for other in candidates if _same_name(found, other, spelling)), None)
        if twin is None:
            result.append(drift(found, "exists only on the source"))
            continue
        candidates.remove(twin)
        # Each major version of Postgres ships its own versions of its extensions.
        comparable = found.kind != "extension" or len(set(spelling.versions)) == 1
        if found.kind == "sequence":
            result += [drift(found, fault)] if (fault := sequence_fault(found, twin)) else []
        elif comparable and not spelling.same(found.definition, twin.definition):
            result.append(
                drift(found, "is defined differently on the target", digest(found.definition, twin.definition))
            )
    return result + [drift(found, "exists only on the target") for left in spare.values() for found in left]


def _short_name(found: SchemaObject) -> tuple[str, str]:
    return found.kind, found.name.partition("(")[0]


def _same_name(source: SchemaObject, target: SchemaObject, spelling: Spelling) -> bool:
    same_schema = source.schema == target.schema or (source.schema, target.schema) in spelling.renames
    return same_schema and spelling.same(source.name, target.name)
