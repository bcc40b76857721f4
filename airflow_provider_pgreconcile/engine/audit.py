"""The steps of an audit, in order: `plan`, `compare_schemas`, `compare_rows`, and then `verdict.conclude`.

The command and the single operator take them in one process. The task group takes each in a task of its own. No step
raises for a fault in a database or a table: the fault is part of its result, and the other tables go on.
"""

from __future__ import annotations

import logging
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import datetime, timezone
from functools import partial
from typing import TypeVar

from .config import Config
from .errors import AuditError
from .history import History
from .model import AnyOutcome, Both, Drift, Failure, Plan, RowOutcome, Run, SchemaOutcome, Side, TableName, Unit
from .pairing import Pairing
from .plan import TARGET, Planner
from .postgres.catalog import Catalog, Server
from .postgres.session import Connect, Link
from .postgres.tables import Table
from .progress import Progress
from .rows.compare import RowDiff, RowRecheck, Tools, look_quickly, scan_cost
from .rows.comparison import Comparison
from .rows.lanes import work_through
from .rows.locate import Tuning
from .rows.queries import Queries
from .rows.workbench import Workbench
from .schema.compare import Renames, TableDrift
from .schema.definitions import TableDefinition, read_definitions
from .schema.objects import object_drift, objects_in_scope
from .schema.sequences import lagging_sequences
from .schema.spelling import Spelling
from .store import Store

T = TypeVar("T")
log = logging.getLogger(__name__)

_TABLES_PER_LOOK = 50


class Audit:
    def __init__(self, config: Config, connect: Both[Connect], store: Store, tuning: Tuning | None = None) -> None:
        self.config = config
        self.progress = Progress()
        self._links = [Link(connect, config) for _ in range(config.max_connections)]
        self._link = self._links[0]
        self._catalogs = self._link.sessions.map(Catalog)
        self.store = store
        self._bench = Workbench()
        self._tuning = tuning or Tuning()
        self._renames = Renames.declared_in(config)

    def __enter__(self) -> Audit:
        return self

    def __exit__(self, *_: object) -> None:
        for link in self._links:
            link.close()
        self._bench.close()

    def stop(self) -> None:
        """Cancels the work in hand, on both servers. Any thread may call it."""
        self._bench.stop()
        for link in self._links:
            link.stop()

    def plan(self, run: Run, only: Sequence[str] = ()) -> Plan:
        def work() -> Plan:
            plan = Planner(self.config, self._link, self._catalogs).plan(run, only)
            for position in () if only else plan.drift:
                known = {item for drift in plan.drift.values() for item in drift}
                plan.drift[position] += [item for item in self._object_drift(position) if item not in known]
            return plan

        return _or_failure(work, lambda failure: Plan(run=run, targets=[TARGET], failure=failure))

    def compare_schemas(self, units: Sequence[Unit]) -> list[SchemaOutcome]:
        definitions: Both[dict[TableName, TableDefinition]] = Both({}, {})

        def read(side: Side, units: Sequence[Unit]) -> None:
            if wanted := {_names(unit)[side] for unit in units} - definitions[side].keys():
                definitions[side].update(read_definitions(self._catalogs[side], wanted))

        def work(unit: Unit) -> SchemaOutcome:
            self._describe([unit])
            pair, pairing = unit.pair(TARGET), self._pairing(unit)
            self._link.each(lambda side: read(side, [unit]))
            own = Both.of(lambda side: definitions[side][_names(unit)[side]])
            drift = TableDrift(pair, pairing, self._servers, self._renames).find(own)
            try:
                if pairing.entry.strict:
                    drift += lagging_sequences(pair, pairing.tables.target, self._catalogs.target)
            except AuditError as error:
                return SchemaOutcome(pair=pair, drift=drift, failure=Failure.of(error))
            return SchemaOutcome(pair=pair, drift=drift)

        # All at once saves round trips. If that fails, each table is read again alone, and only one at fault fails.
        with suppress(AuditError):
            self._describe(units)
            self._link.each(lambda side: read(side, units))
        return [_attempt(work, unit, SchemaOutcome) for unit in units]

    def compare_rows(self, units: Sequence[Unit], now: datetime | None = None) -> list[RowOutcome]:
        if not units:
            return []
        try:
            self._describe(units)
            self.store.check_started(units[0].run)
            now = now or datetime.now(timezone.utc)
            tools = Tools(self.store, History(self.store), self._bench, self.progress, self._tuning, now)
        except AuditError as error:
            return [_failed(RowOutcome, unit, Failure.of(error)) for unit in units]

        outcomes: dict[int, RowOutcome] = {}

        def finish(position: int, outcome: RowOutcome) -> None:
            outcomes[position] = outcome
            self.progress.advance((outcome.pair, outcome.shard), None)

        def look_at_small_tables(group: list[int], link: Link) -> None:
            with suppress(Exception):  # each table will meet the fault again in its own turn, if it is its own
                for position, outcome in zip(group, look_quickly([diffs[n] for n in group], link), strict=True):
                    if outcome:
                        finish(position, outcome)

        def compare(position: int, link: Link) -> None:
            finish(position, _attempt(lambda _: diffs[position].run(link), units[position], RowOutcome))

        diffs: dict[int, RowDiff] = {}
        for position, unit in enumerate(units):
            self.progress.expect((unit.pair(TARGET), unit.shard), self._cost(unit))
            try:
                kind = RowRecheck if unit.run.is_recheck else RowDiff
                diffs[position] = kind(unit, unit.pair(TARGET), self._queries(unit, self.store.digest_key), tools)
            except AuditError as error:
                finish(position, _failed(RowOutcome, unit, Failure.of(error)))

        small = [position for position, diff in diffs.items() if diff.suits_quick_look]
        groups = [small[start : start + _TABLES_PER_LOOK] for start in range(0, len(small), _TABLES_PER_LOOK)]
        work_through((partial(look_at_small_tables, group) for group in groups), self._links, self.stop)
        # The largest first, so that none is left to run alone at the end.
        rest = sorted(diffs.keys() - outcomes.keys(), key=lambda position: -self._cost(units[position]))
        work_through((partial(compare, position) for position in rest), self._links, self.stop)
        return [outcomes[position] for position in range(len(units))]

    def rehearse(self, unit: Unit) -> RowOutcome:
        """Has both servers check the names, filters and rights that the unit needs, without reading a row."""

        def work(unit: Unit) -> RowOutcome:
            queries = self._queries(unit, digest_key="")

            def ask(side: Side) -> None:
                self._link.sessions[side].begin("SELECT")
                self._link.sessions[side].query(f"{queries.fetch(side, queries.comparison.fields, (), None)} LIMIT 0")

            self._link.each(ask)
            return RowOutcome(pair=unit.pair(TARGET), method=queries.comparison.method())

        return _attempt(work, unit, RowOutcome)

    def _queries(self, unit: Unit, digest_key: str) -> Queries:
        return Queries(Comparison(self._pairing(unit), unit.slice), self._servers, digest_key)

    def _object_drift(self, position: int) -> list[Drift]:
        entry = self.config.tables[position]
        if not entry.reference(Side.SOURCE).covers_whole_schemas:
            return []
        objects = self._link.each(lambda side: objects_in_scope(entry, side, self._catalogs[side]))
        versions = self._servers.source.version, self._servers.target.version
        spelling = Spelling(versions, self._renames.schemas | self._renames.others)
        return object_drift(TARGET, objects, spelling)

    def _describe(self, units: Sequence[Unit]) -> None:
        self._link.each(lambda side: self._catalogs[side].describe(_names(unit)[side] for unit in units))

    def _pairing(self, unit: Unit) -> Pairing:
        def table(side: Side) -> Table:
            name = _names(unit)[side]
            if name not in self._catalogs[side].tables:
                raise AuditError(f"The {side}'s {name} was dropped during the audit. Run it again.")
            return self._catalogs[side].tables[name]

        return Pairing(self.config.entry_for(unit), Both.of(table))

    def _cost(self, unit: Unit) -> float:
        table = self._catalogs.source.tables.get(unit.source_table)
        return scan_cost(table, table.estimated_rows) if table else 0

    @property
    def _servers(self) -> Both[Server]:
        return self._catalogs.map(lambda catalog: catalog.server)


def _names(unit: Unit) -> Both[TableName]:
    return Both(unit.source_table, unit.targets[TARGET])


def _failed(kind: type[AnyOutcome], unit: Unit, failure: Failure) -> AnyOutcome:
    return kind(pair=unit.pair(TARGET), shard=unit.shard, failure=failure)


def _attempt(work: Callable[[Unit], AnyOutcome], unit: Unit, kind: type[AnyOutcome]) -> AnyOutcome:
    return _or_failure(partial(work, unit), partial(_failed, kind, unit))


def _or_failure(work: Callable[[], T], failed: Callable[[Failure], T]) -> T:
    try:
        return work()
    except AuditError as error:
        return failed(Failure.of(error))
    except OSError as error:
        return failed(
            Failure(message=f"Cannot keep temporary files: {error.strerror}. Set TMPDIR to a disk with room.")
        )
    except Exception as error:
        log.exception("Unexpected error")
        return failed(
            Failure(message=f"Unexpected {type(error).__name__}. This is a bug: please report it with the log.")
        )
