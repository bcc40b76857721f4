"""An audit's steps, in order: `plan`, `compare_schemas`, `compare_rows`, `check_aggregates`, then `conclude`.

The command and the single operator take them in one process. The task group takes each in a task of its own. No step
raises for a fault in a database or a table: the fault is part of its result, and the other tables and targets go on.
"""

from __future__ import annotations

import secrets
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import nullcontext
from datetime import datetime, timezone
from functools import cached_property, partial
from typing import TypeVar

from .aggregates.check import check_aggregate
from .aggregates.query import AggregateQuery
from .config import Config
from .couple import Couple
from .diff.locate import Tuning
from .diff.queries import Queries
from .diff.rowset import filters_of
from .diff.workbench import Workbench
from .errors import AuditError
from .findings.outvote import name_odd_ones
from .findings.tools import Tools
from .history import History
from .lanes import attempt, side_by_side
from .model import (
    AggregateMethod,
    AggregateOutcome,
    AnyOutcome,
    Both,
    Failure,
    Method,
    Plan,
    RowOutcome,
    Run,
    SchemaOutcome,
    Side,
    Unit,
    digest,
)
from .plan import Planner, merge_plans, restrict
from .postgres.catalog import Catalog
from .postgres.pool import Pool
from .postgres.session import Connect
from .postgres.shared import SharedSnapshot, share_snapshot
from .progress import Progress
from .row_step import compare_rows
from .schema.step import SchemaStep
from .scratch import remove_abandoned
from .store import Store
from .unassigned import count_unassigned

T = TypeVar("T")
Step = Callable[[Couple, Sequence[Unit], Tools, SharedSnapshot | None, int], list[T]]

_MOST_TARGETS_AT_ONCE = 256  # each takes a thread and a socket


class Audit:
    def __init__(
        self, config: Config, connect: Mapping[str, Connect], store: Store, tuning: Tuning | None = None
    ) -> None:
        """`connect` leads to "source", and to those of the config's targets that are to be audited."""
        self.config = config
        self.store = store
        self.progress = Progress()
        self._pools = {name: Pool(name, connect[name], config) for name in connect}
        source = self._pools[Side.SOURCE]
        self._source = Catalog(source)
        self.couples = {
            name: Couple(config, name, Both(source, pool), Both(self._source, Catalog(pool)))
            for name, pool in self._pools.items()
            if pool is not source
        }
        self.bench = Workbench()
        self._tuning = tuning or Tuning()
        self._stopping = threading.Event()

    def __enter__(self) -> Audit:
        remove_abandoned()
        return self

    def __exit__(self, *_: object) -> None:
        for pool in self._pools.values():
            pool.disconnect()
        self.bench.close()

    @cached_property
    def history(self) -> History:
        return History(self.store)

    def stop(self) -> None:
        """Cancels the work in hand, on all servers. Any thread may call it."""
        self.bench.stop()
        for pool in self._pools.values():
            pool.stop()
        self._stopping.set()

    def plan(self, run: Run, only: Sequence[str] = (), targets: Sequence[str] | None = None) -> Plan:
        """`only` keeps the source tables that these names or patterns match."""

        def plan_for(couple: Couple) -> Plan:
            plan, schemas = Planner(couple).plan(run), SchemaStep(couple)
            for position in () if only else plan.drift:
                known = {item for drift in plan.drift.values() for item in drift}
                plan.drift[position] += [item for item in schemas.object_drift(position) if item not in known]
            return plan

        def work() -> Plan:
            plans = self.for_each_target(targets or self.couples, lambda couple: attempt(partial(plan_for, couple)))
            plan = merge_plans(run, plans)
            is_partial = bool(only) or run.is_recheck or not self.couples.keys() >= self.config.targets.keys()
            memory = self.history.memory.model_copy(update={"gaps": {}})  # the checks read those for themselves
            known = {"memory": memory.without_expired(run.started_at), "is_partial": is_partial}
            plan = plan.model_copy(update=known)
            return restrict(plan, only) if only else plan

        plan = attempt(work)
        return Plan(run=run, targets=list(self.couples), failure=plan) if isinstance(plan, Failure) else plan

    def count_unassigned(self, plan: Plan) -> Plan:
        if not self.config.is_fleet:
            return plan
        count = partial(count_unassigned, self.config, source=self._source)
        return plan.model_copy(update={"unassigned": side_by_side(count, [plan.units], 1, self.stop)[0]})

    def compare_schemas(self, units: Sequence[Unit]) -> list[SchemaOutcome]:
        own = _by_target([unit for unit in units if not unit.shard.number])
        found = self.for_each_target(own, lambda couple: SchemaStep(couple).compare(own[couple.target]))
        return [outcome for outcomes in found.values() for outcome in outcomes]

    def compare_rows(self, units: Sequence[Unit], now: datetime | None = None) -> list[RowOutcome]:
        found = self._compare(RowOutcome, units, now, compare_rows)
        return [outcome for unit, own in zip(units, found, strict=True) for outcome in self._outvote(unit, own)]

    def check_aggregates(self, units: Sequence[Unit], now: datetime | None = None) -> list[AggregateOutcome]:
        def check(
            couple: Couple, own: Sequence[Unit], tools: Tools, shared: SharedSnapshot | None, lanes: int
        ) -> list[AggregateOutcome]:
            return side_by_side(partial(check_aggregate, couple, tools, shared), own, lanes, self.stop)

        return [outcome for own in self._compare(AggregateOutcome, units, now, check) for outcome in own]

    def rehearse(self, units: Sequence[Unit]) -> list[RowOutcome]:
        """Has the servers check the names, filters and rights that the units need, without reading a row."""

        def ask(couple: Couple, unit: Unit) -> RowOutcome:
            if unit.check:
                statement, method = AggregateQuery(couple, unit, unit.run.started_at).sql, None
            else:
                comparison = couple.comparison(unit, unit.run.started_at)
                queries = Queries(comparison, couple.servers, digest_key="", secret=b"")
                statement = partial(queries.fetch, fields=comparison.fields, selection=(), unless=None)
                method = comparison.method()
            for side in Side:
                couple.catalogs[side].ask(f"{statement(side)} LIMIT 0")
            return RowOutcome(pair=unit.pair(couple.target), method=method)

        def rehearse(couple: Couple) -> list[RowOutcome]:
            found = {unit.pair(couple.target): attempt(partial(ask, couple, unit)) for unit in own[couple.target]}
            return [
                RowOutcome(pair=pair, failure=self.config.without_masked_values(one))
                if isinstance(one, Failure)
                else one
                for pair, one in found.items()
            ]

        own = _by_target(units)
        return [outcome for outcomes in self.for_each_target(own, rehearse).values() for outcome in outcomes]

    def _compare(
        self, kind: type[AnyOutcome], units: Sequence[Unit], now: datetime | None, step: Step[AnyOutcome]
    ) -> list[list[AnyOutcome]]:
        """For each unit, an outcome for each of its targets."""
        if not units:
            return []
        try:
            tools = self._tools(units[0].run, now or datetime.now(timezone.utc))
        except AuditError as error:
            return [kind.failed(unit, Failure.of(error)) for unit in units]

        own = _by_target(units)
        # A target has only its share of the source's connections, so that a slow one cannot hold up the others.
        lanes = max(self.config.max_connections // len(own), 1)
        shares = any(len(unit.targets) > 1 for unit in units)
        with share_snapshot(self._pools[Side.SOURCE]) if shares else nullcontext() as shared:
            found = self.for_each_target(own, lambda couple: step(couple, own[couple.target], tools, shared, lanes))
        in_order = {target: iter(outcomes) for target, outcomes in found.items()}
        return [[self._shown(unit, next(in_order[target])) for target in unit.targets] for unit in units]

    def has_filters_of(self, unit: Unit, target: str, method: Method | AggregateMethod) -> bool:
        filters = self._filters(unit, target)
        return self._digest(filters) == method.filters_digest if method.filters_digest else filters == method.filters

    def _shown(self, unit: Unit, outcome: AnyOutcome) -> AnyOutcome:
        """A failure loses its masked values, and filters that have lost theirs get a digest."""
        if not (method := getattr(outcome, "method", None)):
            return outcome.model_copy(update={"failure": self.config.without_masked_values(outcome.failure)})
        filters = self._filters(unit, outcome.pair.target)
        if filters == method.filters:
            return outcome
        return outcome.model_copy(
            update={"method": method.model_copy(update={"filters_digest": self._digest(filters)})}
        )

    def _filters(self, unit: Unit, target: str) -> Both[str | None]:
        return filters_of(self.config.entry_for(unit), self.couples[target].variables(unit))

    def _digest(self, filters: Both[str | None]) -> str:
        """With the secret, or a masked value could be guessed from it."""
        return digest(self.store.digest_key, *filters)

    def _tools(self, run: Run, now: datetime) -> Tools:
        self.store.check_started(run)
        _ = self.store.digest_key
        shared = self.store, self.history, self.bench, self.progress, self._tuning, self.config
        return Tools(*shared, self._stopping, secrets.token_bytes(32), now)

    def for_each_target(
        self, targets: Iterable[str], work: Callable[[Couple], T], at_once: int = _MOST_TARGETS_AT_ONCE
    ) -> dict[str, T]:
        def work_and_leave(name: str) -> T:
            try:
                return work(self.couples[name])
            finally:
                if len(self.couples) > _MOST_TARGETS_AT_ONCE:
                    self._pools[name].disconnect()

        names = list(targets)
        return dict(zip(names, side_by_side(work_and_leave, names, at_once, self.stop), strict=True))

    def _outvote(self, unit: Unit, outcomes: list[RowOutcome]) -> list[RowOutcome]:
        named = attempt(partial(name_odd_ones, outcomes, self.store, self.bench))
        return RowOutcome.failed(unit, named) if isinstance(named, Failure) else named


def _by_target(units: Sequence[Unit]) -> dict[str, list[Unit]]:
    own: dict[str, list[Unit]] = {}
    for unit in units:
        for target in unit.targets:
            own.setdefault(target, []).append(unit)
    return own
