"""Schema drift between a pair of tables, within the columns that are in scope."""

from __future__ import annotations

from collections.abc import Iterator

from ..config import Config
from ..errors import closest
from ..model import Both, Drift, Pair, Side
from ..pairing import ColumnPair, Pairing
from ..postgres.catalog import RELATION_KINDS, Server
from ..postgres.tables import Column
from ..sqltext import quote_text, tokens, unquote_name
from .definitions import TableDefinition
from .spelling import Spelling

_COLUMN_KINDS = ("column_default", "column_generated", "column_identity", "column_collation")


def declared_renames(config: Config) -> set[tuple[str, str]]:
    """Every name that the config says is another on the target: a foreign key may refer to any of them."""
    renames = set()
    for entry in config.tables:
        source, target = (entry.reference(side) for side in Side)
        renames |= {(source.table.text, target.table.text), *entry.column_mapping.items()}
        if source.schema and target.schema:
            renames.add((source.schema.text, target.schema.text))
    return renames


class TableDrift:
    def __init__(self, pair: Pair, pairing: Pairing, servers: Both[Server], renames: set[tuple[str, str]]) -> None:
        self._pair = pair
        self._pairing = pairing
        own = {*zip(*(table.name for table in pairing.tables), strict=True), *pairing.counterparts.items()}
        self._spelling = Spelling(renames | own, (servers.source.version, servers.target.version))

    def find(self, definitions: Both[TableDefinition]) -> list[Drift]:
        kinds = self._pairing.tables.map(lambda table: RELATION_KINDS[table.kind].removeprefix("partitioned "))
        drift = [*self._one_sided_columns(), *self._changed("table_kind", None, kinds)]
        for column in self._pairing.compared:
            drift += self._column(column, definitions)
        for kind in sorted(definitions.source.of_table.keys() | definitions.target.of_table.keys()):
            drift += self._unshared(kind, definitions)
        return drift

    def _one_sided_columns(self) -> Iterator[Drift]:
        missing, extra = Both.of(self._pairing.unmatched)
        for column in missing:
            detail = "exists only on the source, so its values were not compared"
            if renamed := _likely_rename(column, missing, extra):
                detail += f". If it was renamed to {renamed}, say so in column_mapping"
            yield self._drift("missing_column", column.name, detail, breaking=True)
        for column in extra:
            yield self._drift("extra_column", column.name, "exists only on the target")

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
        if self._spelling.same(*texts):
            return []
        return [
            self._drift(kind, column, f"{texts.source or 'none'} on the source, {texts.target or 'none'} on the target")
        ]

    def _unshared(self, kind: str, definitions: Both[TableDefinition]) -> Iterator[Drift]:
        source, target = (set(definition.of_table.get(kind, ())) for definition in definitions)
        left = Both(source - target, target - source)
        for text in sorted(left.source):
            if twins := {other for other in left.target if self._spelling.same(text, other)}:
                left.source.remove(text)
                left.target.difference_update(twins)
        for side in Side:
            compared = {pair.columns[side].name for pair in self._pairing.compared}
            out_of_scope = self._pairing.tables[side].columns.keys() - compared
            for text in sorted(left[side]):
                if out_of_scope.isdisjoint(_names_in(text)):
                    yield self._drift(kind, None, f"{text} exists only on the {side}")

    def _drift(self, kind: str, column: str | None, detail: str, breaking: bool = False) -> Drift:
        pair = self._pair
        return Drift(
            target=pair.target, kind=kind, table=pair.source_table, column=column, breaking=breaking, detail=detail
        )


def _names_in(definition: str) -> Iterator[str]:
    """The names that may be the table's own columns: not types, nor the columns that a foreign key refers to."""
    words = tokens(definition)
    own = words[: words.index("REFERENCES")] if "REFERENCES" in words else words
    return (unquote_name(word) for before, word in zip(["", *own], own, strict=False) if before != "::")


def _type_definition(column: Column) -> str:
    return " of ".join(part.definition for part in column.type.walk() if part.definition)


def _enum_labels(column: Column) -> str:
    return "; ".join(", ".join(map(quote_text, part.labels)) for part in column.type.walk() if part.labels)


def _likely_rename(column: Column, missing: list[Column], extra: list[Column]) -> str | None:
    if similar := closest(column.name, [other.name for other in extra]):
        return similar
    alike = Both(missing, extra).map(lambda columns: [other.name for other in columns if other.type == column.type])
    return alike.target[0] if len(alike.source) == len(alike.target) == 1 else None
