"""The source and one target: their connections, and how their tables pair."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager
from datetime import datetime

from .config import Config, TableEntry
from .errors import AuditError
from .model import Both, Side, TableName, Unit
from .pairing import ComputedTypes, Pairing
from .postgres.catalog import Catalog, Server
from .postgres.pool import Link, Pool, on_both_sides
from .postgres.tables import Table
from .rows.comparison import Comparison
from .rows.fence import build_fence
from .sqltext import quote_name


class Couple:
    def __init__(self, config: Config, target: str, pools: Both[Pool], catalogs: Both[Catalog]) -> None:
        self.config = config
        self.target = target
        self.pools = pools
        self.catalogs = catalogs

    @property
    def servers(self) -> Both[Server]:
        return self.catalogs.map(lambda catalog: catalog.server)

    def link(self) -> AbstractContextManager[Link]:
        return Link.between(self.pools)

    def names(self, unit: Unit) -> Both[TableName]:
        return Both(unit.source_table, unit.targets[self.target])

    def variables(self, unit: Unit) -> dict[str, str]:
        return self.config.targets[self.target].vars | unit.slice

    def describe(self, names: Iterable[Both[TableName]]) -> None:
        names = list(names)
        if any(pair[side] not in self.catalogs[side].tables for pair in names for side in Side):
            on_both_sides(lambda side: self.catalogs[side].describe(pair[side] for pair in names))

    def tables(self, names: Both[TableName]) -> Both[Table]:
        self.describe([names])
        for side in Side:
            if names[side] not in self.catalogs[side].tables:
                raise AuditError(f"The {side}'s {names[side]} was dropped during the audit. Run it again.")
        return Both.of(lambda side: self.catalogs[side].tables[names[side]])

    def comparison(
        self, entry: TableEntry, names: Both[TableName], variables: Mapping[str, str], now: datetime
    ) -> Comparison:
        pairing = untyped = Pairing(entry, self.tables(names))

        def computed_types(side: Side) -> ComputedTypes:
            columns = {name: one for name, one in untyped.tables[side].columns.items() if one.expression}
            values = [untyped.value(side, column, variables) for column in columns.values()]
            types = self.catalogs[side].types_of(values, quote_name(*names[side])) if values else []
            return dict(zip(columns, types, strict=True))

        if any(map(entry.expressions, Side)):
            untyped.raise_problems()
            pairing = Pairing(entry, untyped.stored, on_both_sides(computed_types))
        return Comparison(pairing, variables, build_fence(pairing, variables, self.catalogs, now))
