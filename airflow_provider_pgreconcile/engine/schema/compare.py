"""Schema drift between a pair of tables, within the columns that are in scope."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from ..config import Config
from ..model import Both, Drift, Pair, Side
from ..names import fold
from ..pairing import ColumnPair, Pairing
from ..postgres.catalog import RELATION_KINDS, Server
from ..postgres.tables import Column
from ..sqltext import quote_text, tokens, unquote_name
from ..unmatched import one_sided_columns
from .definitions import TableDefinition
from .spelling import Spelling, may_be_own_column

_COLUMN_KINDS = ("column_default", "column_generated", "column_identity", "column_collation")
_STALE = "was built under another version of its collation; rebuild it, then refresh the collation's version"


@dataclass(frozen=True)
class Renames:
    """Every name that the config says is another on the target."""

    schemas: set[tuple[str, str]]
    others: set[tuple[str, str]]

    @staticmethod
    def declared_in(config: Config) -> Renames:
        renames = Renames(set(), set())
        for entry in config.tables:
            source, target = (entry.reference(side) for side in Side)
            renames.others.update([(source.table.text, target.table.text), *entry.column_mapping.items()])
            if source.schema and target.schema:
                renames.schemas.add((source.schema.text, target.schema.text))
        return renames


class TableDrift:
    def __init__(self, pair: Pair, pairing: Pairing, servers: Both[Server], renames: Renames) -> None:
        self._pair = pair
        self._pairing = pairing
        own = set(zip(*(table.name for table in pairing.tables), strict=True))
        versions = servers.source.version, servers.target.version
        self._spelling = Spelling(versions, own | renames.schemas, pairing.counterparts, foreign=renames.others)
        self._spelling_of_types = Spelling(versions, own | renames.schemas)

    def find(self, definitions: Both[TableDefinition]) -> list[Drift]:
        kinds = self._pairing.tables.map(lambda table: RELATION_KINDS[table.kind].removeprefix("partitioned "))
        drift = [*one_sided_columns(self._pair, self._pairing), *self._changed("table_kind", None, kinds)]
        drift += self._respelt_names() if self._pairing.entry.strict else ()
        for column in self._pairing.compared:
            drift += () if column.computed else self._column(column, definitions)
        for kind in sorted(definitions.source.of_table.keys() | definitions.target.of_table.keys()):
            drift += self._unshared(kind, definitions)
        for side in Side:
            for name in self._pairing.tables[side].stale_orders:
                drift.append(self._drift("index", None, f"the {side}'s {name} {_STALE}"))
        return drift

    def _respelt_names(self) -> Iterator[Drift]:
        """They pair whatever their case, but an application that quotes them would break."""
        entry, names = self._pairing.entry, self._pairing.tables.map(lambda table: table.name.table)
        if names.source != names.target and (entry.is_pattern or not entry.target_table):
            yield self._drift("name", None, f"is spelt {names.target} on the target")
        mapped = set(map(fold, entry.column_mapping))
        for column in self._pairing.compared:
            if column.name != column.columns.target.name and fold(column.name) not in mapped:
                yield self._drift("name", column.name, f"is spelt {column.columns.target.name} on the target")

    def _column(self, pair: ColumnPair, definitions: Both[TableDefinition]) -> Iterator[Drift]:
        columns = pair.columns
        retyped = self._changed("column_type", pair.name, columns.map(lambda column: column.declared_type))
        yield from retyped or self._changed("column_type", pair.name, columns.map(_type_definition))
        labels = columns.map(_enum_labels)
        if all(labels):
            yield from self._changed("enum_labels", pair.name, labels)
        # Postgres records no NOT NULL for the columns of a view.
        if not any(table.kind in "vm" for table in self._pairing.tables):
            nullability = columns.map(lambda column: "NOT NULL" if column.not_null else "nullable")
            yield from self._changed("column_nullability", pair.name, nullability)
        for kind in _COLUMN_KINDS:
            texts = (definitions[side].of_columns.get((kind, columns[side].name), "") for side in Side)
            yield from self._changed(kind, pair.name, Both(*texts))

    def _changed(self, kind: str, column: str | None, texts: Both[str]) -> list[Drift]:
        if (self._spelling if kind == "column_generated" else self._spelling_of_types).same(*texts):
            return []
        return [
            self._drift(kind, column, f"{texts.source or 'none'} on the source, {texts.target or 'none'} on the target")
        ]

    def _unshared(self, kind: str, definitions: Both[TableDefinition]) -> Iterator[Drift]:
        left = definitions.map(lambda definition: set(definition.of_table.get(kind, ())))
        for text in sorted(left.source):
            candidates = {text} if text in left.target and self._spelling.same(text, text) else left.target
            if twins := {other for other in candidates if self._spelling.same(text, other)}:
                left.source.remove(text)
                left.target.difference_update(twins)
        for side in Side:
            compared = {pair.columns[side].name for pair in self._pairing.compared if not pair.computed}
            out_of_scope = self._pairing.tables[side].columns.keys() - compared
            for text in sorted(left[side]):
                if out_of_scope.isdisjoint(_names_in(text)):
                    yield self._drift(kind, None, f"{text} exists only on the {side}")

    def _drift(self, kind: str, column: str | None, detail: str) -> Drift:
        pair = self._pair
        return Drift(target=pair.target, kind=kind, table=pair.source_table, column=column, detail=detail)


def _names_in(definition: str) -> Iterator[str]:
    words = tokens(definition)
    return (unquote_name(word) for position, word in enumerate(words) if may_be_own_column(words, position))


def _type_definition(column: Column) -> str:
    return " of ".join(part.definition for part in column.type.walk() if part.definition)


def _enum_labels(column: Column) -> str:
    return "; ".join(", ".join(map(quote_text, part.labels)) for part in column.type.walk() if part.labels)
