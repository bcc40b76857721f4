"""The row diffs of one target: small tables at a glance, then the others, taking turns while they wait to settle."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from itertools import compress
from pathlib import Path
from typing import TypeVar

from .couple import Couple
from .diff.large import LargeValues
from .diff.queries import Queries
from .diff.reader import Reader
from .errors import AuditError
from .findings.spec import TableSpec
from .findings.tools import Tools
from .lanes import attempt, side_by_side
from .model import Failure, RowOutcome, Unit
from .postgres.shared import SharedSnapshot
from .rows.compare import compare_table, new_look, next_step, scan_cost
from .rows.look import Look

T = TypeVar("T")

_TABLES_PER_GLANCE = 50


def compare_rows(
    couple: Couple, units: Sequence[Unit], tools: Tools, shared: SharedSnapshot | None, lanes: int
) -> list[RowOutcome]:
    """Units are known by their position."""
    in_lanes = partial(side_by_side, lanes=lanes, stop=tools.stopping.set)
    outcomes: dict[int, RowOutcome] = {}

    def conclude(position: int, found: RowOutcome | Failure) -> None:
        pair, shard = units[position].pair(couple.target), units[position].shard
        outcomes[position] = RowOutcome(pair=pair, shard=shard, failure=found) if isinstance(found, Failure) else found
        tools.progress.advance((pair, shard), None)

    def read(unit: Unit, work: Callable[[Reader], T], may_share: bool = False) -> T:
        return couple.read(unit, shared if may_share else None, work)

    def advance(position: int) -> None:
        step = attempt(partial(next_step, diffs[position]))
        if isinstance(step, float):
            due[position] = time.monotonic() + step
        else:
            del due[position]
            conclude(position, step)

    with suppress(AuditError):  # each table will meet the fault again in its own turn
        couple.describe(map(couple.names, units))
    specs = {}
    for position, unit in enumerate(units):
        tools.progress.expect((unit.pair(couple.target), unit.shard), _cost(couple, unit))
        if isinstance(spec := attempt(partial(_spec, couple, unit, tools)), Failure):
            conclude(position, spec)
        else:
            specs[position] = spec
    glances = in_lanes(partial(_glance, couple, tools, shared), _small_groups(couple, specs, tools, shared))
    equal = {position: look for looks in glances for position, look in looks.items()}
    diffs = {n: compare_table(spec, tools, partial(read, spec.unit), equal.get(n)) for n, spec in specs.items()}
    # The largest first, so that none is left to run alone at the end.
    due = dict.fromkeys(sorted(diffs, key=lambda position: _cost(couple, units[position]), reverse=True), 0.0)
    try:
        while due:
            stopping = tools.stopping.wait(max(min(due.values()) - time.monotonic(), 0))
            in_lanes(advance, [position for position, when in due.items() if stopping or when <= time.monotonic()])
    finally:
        for diff in diffs.values():
            diff.close()
    return [outcomes[position] for position in range(len(units))]


def _spec(couple: Couple, unit: Unit, tools: Tools) -> TableSpec:
    queries = Queries(couple.comparison(unit, tools.now), couple.servers, tools.store.digest_key, tools.secret)
    return TableSpec.of(unit, unit.pair(couple.target), queries, tools)


def _small_groups(
    couple: Couple, specs: dict[int, TableSpec], tools: Tools, shared: SharedSnapshot | None
) -> list[dict[int, TableSpec]]:
    """The tables of which one cheap query can show that they are equal, with nothing left to ask."""
    small: dict[SharedSnapshot | None, list[tuple[int, TableSpec]]] = {}
    for position, spec in specs.items():
        comparison, most = spec.past.queries.comparison, tools.tuning.small_table_bytes
        is_small = all(table.stored_here and table.estimated_bytes < most for table in comparison.tables)
        if is_small and not comparison.needs_every_key and not (comparison.entry.incremental and spec.is_audit):
            small.setdefault(couple.snapshot_for(spec.unit, shared), []).append((position, spec))
    size = _TABLES_PER_GLANCE
    return [dict(group[start : start + size]) for group in small.values() for start in range(0, len(group), size)]


def _glance(
    couple: Couple, tools: Tools, shared: SharedSnapshot | None, group: dict[int, TableSpec]
) -> dict[int, Look]:
    """The looks that found their tables equal."""
    # Each table will meet a fault again in its own turn, if it is its own.
    with suppress(Exception), couple.link() as link:
        looks = {position: new_look(spec, tools, LargeValues(Path)) for position, spec in group.items()}
        reader = Reader(link, couple.snapshot_for(next(iter(group.values())).unit, shared))
        return dict(compress(looks.items(), Look.glance_at(list(looks.values()), reader)))
    return {}


def _cost(couple: Couple, unit: Unit) -> float:
    table = couple.catalogs.source.tables.get(unit.source_table)
    return scan_cost(table, table.estimated_rows) if table else 0
