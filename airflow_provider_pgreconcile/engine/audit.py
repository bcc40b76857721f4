"""The steps of an audit, in order: `plan`, `compare_schemas`, `compare_rows`, and then `verdict.conclude`.

The command and the single operator take them in one process. The task group takes each in a task of its own. No step
raises for a fault in a database or a table: the fault is part of its result, and the other tables go on.
"""

from __future__ import annotations

import logging
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import TypeVar

from .config import Config
from .errors import AuditError, ConnectionFailedError
from .model import AnyOutcome, Both, Drift, Failure, Plan, RowOutcome, Run, SchemaOutcome, Side, TableName, Unit
from .pairing import Pairing
from .plan import TARGET, Planner
from .postgres.catalog import Catalog, Server, Table
from .postgres.session import Connect, Link
from .progress import Progress
from .rows.compare import RowDiff, Tools, scan_cost
from .rows.comparison import Comparison
from .rows.locate import Tuning
from .rows.workbench import Workbench
from .schema.compare import TableDrift, declared_renames
from .schema.definitions import TableDefinition, read_definitions
from .schema.objects import object_drift, objects_in_scope
from .schema.sequences import lagging_sequences
from .schema.spelling import Spelling
from .store import Store

T = TypeVar("T")
log = logging.getLogger(__name__)


class Audit:
    def __init__(self, config: Config, connect: Both[Connect], store: Store, tuning: Tuning | None = None) -> None:
        self.config = config
        self.progress = Progress()
        self._links = [Link(connect, config) for _ in range(config.max_connections)]
        self._link = self._links[0]
        self._catalogs = self._link.sessions.map(Catalog)
        self._tools = Tools(store, Workbench(), self.progress, tuning or Tuning())
        self._renames = declared_renames(config)

    def __enter__(self) -> Audit:
        return self

    def __exit__(self, *_: object) -> None:
        for link in self._links:
            link.close()
        self._tools.bench.close()

    def stop(self) -> None:
        """Cancels the work in hand, on both servers. Any thread may call it."""
        self._tools.bench.stop()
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

    def compare_rows(self, units: Sequence[Unit]) -> list[RowOutcome]:
        if not units:
            return []
        try:
            self._describe(units)
            self.prepare_store()
        except AuditError as error:
            return [RowOutcome(pair=unit.pair(TARGET), shard=unit.shard, failure=Failure.of(error)) for unit in units]

        costs = [self._cost(unit) for unit in units]
        for unit, cost in zip(units, costs, strict=True):
            self.progress.expect((unit.pair(TARGET), unit.shard), cost)
        # The largest first, so that none is left to run alone at the end.
        waiting = deque(sorted(range(len(units)), key=lambda position: -costs[position]))
        outcomes: dict[int, RowOutcome] = {}

        def work_through(link: Link) -> None:
            with suppress(IndexError, ConnectionFailedError):
                if link is not self._link:  # a server that allows no further connection only makes the audit slower
                    link.each(lambda side: link.sessions[side].open())
                while True:
                    position = waiting.popleft()
                    outcomes[position] = _attempt(lambda unit: self._diff_rows(unit, link), units[position], RowOutcome)

        with ThreadPoolExecutor(len(self._links)) as threads:
            try:
                list(threads.map(work_through, self._links[: len(units)]))
            except BaseException:  # Ctrl-C or a task's timeout, which reach only this thread
                waiting.clear()
                self.stop()
                raise
        return [outcomes[position] for position in range(len(units))]

    def rehearse(self, unit: Unit) -> RowOutcome:
        """Finds out whether the unit's rows could be compared, and how, without reading any."""
        return _attempt(lambda unit: self._row_diff(unit, self._link).rehearse(), unit, RowOutcome)

    def prepare_store(self) -> None:
        """Settles the digest key, before threads or tasks that work at the same time would each make their own."""
        _ = self._tools.store.digest_key

    def _diff_rows(self, unit: Unit, link: Link) -> RowOutcome:
        try:
            return self._row_diff(unit, link).run()
        finally:
            self.progress.advance((unit.pair(TARGET), unit.shard), None)

    def _row_diff(self, unit: Unit, link: Link) -> RowDiff:
        comparison = Comparison(self._pairing(unit), unit.slice)
        return RowDiff(unit, unit.pair(TARGET), comparison, link, self._servers, self._tools)

    def _object_drift(self, position: int) -> list[Drift]:
        entry = self.config.tables[position]
        if not entry.reference(Side.SOURCE).covers_whole_schemas:
            return []
        objects = self._link.each(lambda side: objects_in_scope(entry, side, self._catalogs[side]))
        spelling = Spelling(self._renames, (self._servers.source.version, self._servers.target.version))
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


def _attempt(work: Callable[[Unit], AnyOutcome], unit: Unit, kind: type[AnyOutcome]) -> AnyOutcome:
    return _or_failure(
        lambda: work(unit), lambda failure: kind(pair=unit.pair(TARGET), shard=unit.shard, failure=failure)
    )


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
