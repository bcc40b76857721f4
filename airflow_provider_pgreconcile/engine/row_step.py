"""The row diffs of one target: small tables at a glance, then the others, then the looks that let findings settle."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from itertools import count

from .couple import Couple
from .errors import AuditError, ConnectionFailedError
from .lanes import attempt, side_by_side
from .model import RowOutcome, Unit
from .postgres.shared import SharedSnapshot
from .rows.compare import RowDiff, scan_cost
from .rows.look import Look
from .rows.queries import Queries
from .rows.reader import Reader
from .rows.spot_checks import RowRecheck
from .rows.tools import Tools

_TABLES_PER_GLANCE = 50


class RowStep:
    """Units are known by their position."""

    def __init__(
        self, couple: Couple, units: Sequence[Unit], tools: Tools, shared: SharedSnapshot | None, lanes: int
    ) -> None:
        self._couple = couple
        self._units = units
        self._tools = tools
        self._shared = shared
        self._side_by_side = partial(side_by_side, lanes=lanes, stop=tools.stopping.set)
        self._diffs: dict[int, RowDiff] = {}  # those that are under way
        self._outcomes: dict[int, RowOutcome] = {}

    def compare(self) -> list[RowOutcome]:
        with suppress(AuditError):  # each table will meet the fault again in its own turn
            self._couple.describe(map(self._couple.names, self._units))
        try:
            for position, unit in enumerate(self._units):
                self._tools.progress.expect((unit.pair(self._couple.target), unit.shard), self._cost(position))
                self._guarded(self._prepare, position)
            self._side_by_side(self._glance, self._small_groups())
            # The largest first, so that none is left to run alone at the end.
            self._side_by_side(partial(self._guarded, self._run), sorted(self._diffs, key=self._cost, reverse=True))
            self._settle()
        finally:
            for diff in self._diffs.values():
                diff.close()
        return [self._outcomes[position] for position in range(len(self._units))]

    def _prepare(self, position: int) -> None:
        couple, unit, tools = self._couple, self._units[position], self._tools
        queries = Queries(couple.comparison(unit, tools.now), couple.servers, tools.store.digest_key, tools.secret)
        kind = RowRecheck if unit.run.is_recheck else RowDiff
        self._diffs[position] = kind(unit, unit.pair(couple.target), queries, tools)

    def _small_groups(self) -> list[list[int]]:
        small: dict[SharedSnapshot | None, list[int]] = {}
        for position, diff in self._diffs.items():
            if diff.suits_a_glance:
                small.setdefault(self._snapshot_for(position), []).append(position)
        size = _TABLES_PER_GLANCE
        return [group[start : start + size] for group in small.values() for start in range(0, len(group), size)]

    def _glance(self, group: list[int]) -> None:
        equal = []
        # Each table will meet a fault again in its own turn, if it is its own.
        with suppress(Exception), self._couple.link() as link:
            equal = Look.glance_at([self._diffs[n].look for n in group], Reader(link, self._snapshot_for(group[0])))
        for position, is_equal in zip(group, equal, strict=False):
            if is_equal:
                self._guarded(self._finish_unless_settling, position)

    def _run(self, position: int) -> None:
        attempts = count()

        def run(reader: Reader) -> None:
            if next(attempts):  # nothing of an attempt that broke off may count
                self._diffs[position] = self._diffs[position].afresh()
            self._diffs[position].run(reader)

        try:
            self._couple.read(self._units[position], self._shared, run)
        except AuditError as error:
            if isinstance(error, ConnectionFailedError) or not self._diffs[position].has_old_filters:
                raise
            # A filter that has left the config need not work any more.
            self._diffs[position] = self._diffs[position].afresh(runs_old_filters=False)
            self._couple.read(self._units[position], self._shared, run)
        self._finish_unless_settling(position)

    def _settle(self) -> None:
        while paces := {position: diff.settling.pace for position, diff in self._diffs.items() if diff.settling}:
            stopping = self._tools.stopping.wait(min(pace.seconds_to_wait for pace in paces.values()))
            ready = [position for position, pace in paces.items() if stopping or not pace.seconds_to_wait]
            self._side_by_side(partial(self._guarded, self._look_again), ready)

    def _look_again(self, position: int) -> None:
        diff = self._diffs[position]
        try:
            self._couple.read(self._units[position], None, lambda reader: diff.look_again(reader.link))
        except ConnectionFailedError:  # a target's grace must not make findings vanish
            assert diff.settling is not None
            diff.settling.give_up()
        self._finish_unless_settling(position)

    def _finish_unless_settling(self, position: int) -> None:
        diff = self._diffs[position]
        if not diff.settling or diff.settling.is_over:
            self._conclude(position, diff.finish(partial(self._couple.read, self._units[position], None)))

    def _guarded(self, step: Callable[[int], None], position: int) -> None:
        if failure := attempt(partial(step, position)):
            unit = self._units[position]
            self._conclude(position, RowOutcome(pair=unit.pair(self._couple.target), shard=unit.shard, failure=failure))

    def _conclude(self, position: int, outcome: RowOutcome) -> None:
        self._outcomes[position] = outcome
        self._tools.progress.advance((outcome.pair, outcome.shard), None)
        if diff := self._diffs.pop(position, None):
            diff.close()

    def _snapshot_for(self, position: int) -> SharedSnapshot | None:
        return self._couple.snapshot_for(self._units[position], self._shared)

    def _cost(self, position: int) -> float:
        table = self._couple.catalogs.source.tables.get(self._units[position].source_table)
        return scan_cost(table, table.estimated_rows) if table else 0
