"""The source and one target: their connections, and how their tables pair."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, suppress
from datetime import datetime
from typing import TypeVar

from .config import Config
from .diff.comparison import Comparison
from .diff.fence import build_fence
from .diff.reader import Reader
from .errors import AuditError, ConnectionLostError, StaleSnapshotError
from .model import Both, Side, TableName, Unit
from .pairing import ComputedTypes, Pairing
from .postgres.catalog import Catalog, Server
from .postgres.pool import Link, Pool, again_if_lost, on_both_sides
from .postgres.shared import SharedSnapshot
from .postgres.tables import Table
from .sqltext import quote_name

T = TypeVar("T")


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

    def read(self, unit: Unit, shared: SharedSnapshot | None, work: Callable[[Reader], T]) -> T:
        """Calls `work` again if a connection is lost. A shared snapshot that has failed once is not used again."""

        def attempt(snapshot: SharedSnapshot | None = None) -> T:
            with self.link() as link:
                return work(Reader(link, snapshot))

        if snapshot := self.snapshot_for(unit, shared):
            with suppress(ConnectionLostError, StaleSnapshotError):
                return attempt(snapshot)
        return again_if_lost(attempt)

    def snapshot_for(self, unit: Unit, shared: SharedSnapshot | None) -> SharedSnapshot | None:
        """Only of a table itself can it be told whether it has been rewritten since the snapshot."""
        return shared if len(unit.targets) > 1 and self.tables(self.names(unit)).source.stored_here else None

    def comparison(self, unit: Unit, now: datetime) -> Comparison:
        pairing, variables = self.pairing(unit), self.variables(unit)
        fence = build_fence(pairing, variables, self.catalogs, now)
        return Comparison(pairing, variables, now, fence, masked_vars=self.config.masked_vars)

    def pairing(self, unit: Unit) -> Pairing:
        entry, names, variables = self.config.entry_for(unit), self.names(unit), self.variables(unit)
        lineages = self.catalogs.map(Catalog.lineage) if entry.masked_elsewhere else None
        untyped = Pairing(entry, self.tables(names), lineages=lineages)

        def computed_types(side: Side) -> ComputedTypes:
            columns = {name: one for name, one in untyped.tables[side].columns.items() if one.expression}
            values = [untyped.value(side, column, variables) for column in columns.values()]
            types = self.catalogs[side].types_of(values, quote_name(*names[side])) if values else []
            return dict(zip(columns, types, strict=True))

        if not any(map(entry.expressions, Side)):
            return untyped
        untyped.raise_problems()
        return Pairing(entry, untyped.stored, on_both_sides(computed_types), lineages)
