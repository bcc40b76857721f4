"""What a name or a pattern of the config means in one database."""

from __future__ import annotations

from collections.abc import Container

from .config import TableEntry
from .errors import AuditError, did_you_mean
from .model import Side, TableName
from .names import TableReference, find_name
from .postgres.catalog import RELATION_KINDS, Relation


class Listing:
    def __init__(self, side: Side, relations: list[Relation], search_path: list[str]) -> None:
        self.side = side
        self.search_path = search_path
        self.relations = {relation.name: relation for relation in relations}
        self._by_schema: dict[str, set[str]] = {}
        for name in self.relations:
            self._by_schema.setdefault(name.schema, set()).add(name.table)

    def find(self, schema: str | None, table: str) -> TableName | None:
        schemas = [find_name(schema, self._by_schema)] if schema else self.search_path
        present = [(schema, self._by_schema[schema]) for schema in schemas if schema in self._by_schema]
        # An exact name anywhere on the search path comes before a loose one.
        for name, tables in sorted(present, key=lambda candidate: table not in candidate[1]):
            if name and (found := find_name(table, tables)):
                return TableName(name, found)
        return None

    def require(self, typed: str) -> TableName:
        reference = TableReference.parse(typed)
        name = self.find(reference.schema.text if reference.schema else None, reference.table.text)
        if name is None:
            elsewhere = [str(name) for name in self.relations if reference.table.matches(name.table)]
            spelt = {str(name) if reference.schema else name.table for name in self.relations if self.has_rows(name)}
            hint = f" Did you mean '{elsewhere[0]}'?" if elsewhere else did_you_mean(typed, spelt, "Check its name.")
            raise AuditError(f"The {self.side} has no table '{typed}'.{hint}")
        if not self.has_rows(name):
            kind = RELATION_KINDS[self.relations[name].kind]
            raise AuditError(f"The {self.side}'s {name} is of the kind {kind}. Name a table or a view.")
        return name

    def has_rows(self, name: TableName) -> bool:
        return self.relations[name].kind in "rpfvm"

    def is_for_patterns(self, name: TableName) -> bool:
        return name in self.relations and self.relations[name].matched_by_patterns

    def matching(self, entry: TableEntry) -> list[TableName]:
        pattern = entry.reference(self.side)
        source_pattern = entry.reference(Side.SOURCE)
        return sorted(
            name
            for name in self.relations
            if self.is_for_patterns(name) and pattern.matches(name) and source_pattern.table.matches(name.table)
            if pattern.schema or name.schema in self.search_path
            if not is_excluded(name, entry, self.relations)
        )


def is_excluded(name: TableName, entry: TableEntry, others: Container[TableName]) -> bool:
    """Exclusions use the source's names, also when the target's tables are in another schema."""
    for exclusion in map(TableReference.parse, entry.exclude_tables):
        moved = entry.target_table and exclusion.schema and exclusion.schema == entry.reference(Side.SOURCE).schema
        exact = TableName(name.schema, exclusion.table.text)
        means_another = exact != name and exact in others
        if not means_another and (exclusion.table.matches(name.table) if moved else exclusion.matches(name)):
            return True
    return False
