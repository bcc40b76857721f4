"""The schema diff of one target."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from functools import partial

from ..couple import Couple
from ..errors import AuditError
from ..lanes import attempt
from ..model import Both, Drift, Failure, SchemaOutcome, Side, TableName, Unit
from ..pairing import Pairing
from ..postgres.pool import on_both_sides
from .compare import Renames, TableDrift
from .definitions import TableDefinition, read_definitions
from .objects import object_drift, objects_in_scope
from .sequences import lagging_sequences
from .spelling import Spelling


class SchemaStep:
    def __init__(self, couple: Couple) -> None:
        self._couple = couple
        self._renames = Renames.declared_in(couple.config)
        self._definitions: Both[dict[TableName, TableDefinition]] = Both({}, {})

    def compare(self, units: Sequence[Unit]) -> list[SchemaOutcome]:
        # All at once saves round trips. If that fails, each table is read again alone, and only one at fault fails.
        with suppress(AuditError):
            self._read(units)
        outcomes = {unit.pair(self._couple.target): attempt(partial(self._compare, unit)) for unit in units}
        return [
            SchemaOutcome(pair=pair, failure=outcome) if isinstance(outcome, Failure) else outcome
            for pair, outcome in outcomes.items()
        ]

    def object_drift(self, position: int) -> list[Drift]:
        """In the views, functions, extensions and sequences that an entry of the config covers."""
        couple = self._couple
        entry = couple.config.tables[position]
        if not entry.reference(Side.SOURCE).covers_whole_schemas:
            return []
        objects = on_both_sides(lambda side: objects_in_scope(entry, side, couple.catalogs[side]))
        versions = couple.servers.source.version, couple.servers.target.version
        return object_drift(couple.target, objects, Spelling(versions, self._renames.schemas | self._renames.others))

    def _read(self, units: Sequence[Unit]) -> None:
        names = [self._couple.names(unit) for unit in units]
        self._couple.describe(names)
        wanted = Both.of(lambda side: {pair[side] for pair in names} - self._definitions[side].keys())
        if any(wanted):
            found = on_both_sides(lambda side: read_definitions(self._couple.catalogs[side], wanted[side]))
            for side in Side:
                self._definitions[side].update(found[side])

    def _compare(self, unit: Unit) -> SchemaOutcome:
        couple = self._couple
        pair, names = unit.pair(couple.target), couple.names(unit)
        pairing = Pairing(couple.config.entry_for(unit), couple.tables(names))
        self._read([unit])
        own = Both.of(lambda side: self._definitions[side][names[side]])
        drift = TableDrift(pair, pairing, couple.servers, self._renames).find(own)
        try:
            if pairing.entry.checks_sequences:
                drift += lagging_sequences(pair, pairing.stored.target, couple.catalogs.target)
        except AuditError as error:
            return SchemaOutcome(pair=pair, drift=drift, failure=Failure.of(error))
        return SchemaOutcome(pair=pair, drift=drift)
