"""One aggregate check of one target, step by step."""

from __future__ import annotations

import heapq
import json
import secrets
from collections import Counter
from collections.abc import Callable, Iterator
from itertools import chain, islice

from ..couple import Couple
from ..diff.comparison import Comparison
from ..diff.queries import Queries
from ..diff.reader import Reader
from ..errors import ConnectionFailedError
from ..findings.spec import TableSpec
from ..findings.tools import Tools
from ..lanes import attempt
from ..model import AggregateOutcome, Both, Failure, GroupSample, GroupState, RowOutcome, Side, Unit, digest
from ..postgres.session import Rows
from ..postgres.shared import SharedSnapshot
from ..rows.compare import T, compare_table, next_step
from ..rows.pace import Pace
from ..scratch import scratch_folder
from ..store import safe_name
from .groups import Groups, PairedGroup
from .query import AggregateQuery
from .trend import Trend

SAMPLE_SIZE = 500
# Workers that each fill many groups cost more than they save, which the row diff's own setting would hide.
_AS_THE_SERVER_PLANS = "SET LOCAL parallel_tuple_cost TO DEFAULT"


class AggregateCheck:
    def __init__(self, couple: Couple, unit: Unit, tools: Tools) -> None:
        self._couple = couple
        self._unit = unit
        self._tools = tools
        self._pair = unit.pair(couple.target)
        self._check = couple.config.check_for(unit)
        self._as_of = unit.run.as_of or unit.run.started_at
        self._query = AggregateQuery(couple, unit, self._as_of, tools.now)
        self._prefix = f"{unit.run.id}/aggregates/{safe_name(self._check.name)}.{secrets.token_hex(4)}"
        self._states: Counter[GroupState] = Counter()
        self._off: dict[str, int] = {}  # with their periods
        self._one_sided = 0

    def run(self, shared: SharedSnapshot | None) -> AggregateOutcome:
        look, agreed = self._settle(self._look(shared), confirm=bool(self._couple.snapshot_for(self._unit, shared)))
        periods = self._query.periods
        # Without a window, each run is a period.
        starts = {number: periods.start(number) if periods else self._as_of for number in look.filled_periods}
        trend = Trend(starts, self._tools.store.digest_key)
        groups_file = self._record(look, agreed, trend)
        method = self._query.method()
        window = self._check.window and self._check.window.model_dump(include={"column", "every", "timezone"})
        scope = digest(str(self._pair), method.measures, method.group_by, method.filters, window)
        gaps, earlier = trend.gaps(self._tools.now), self._tools.history.memory.gaps.get(scope)
        return AggregateOutcome(
            pair=self._pair,
            method=self._query.shown_method(),
            groups=+self._states,
            one_sided=self._one_sided,
            trends=list(trend.warnings(earlier.merge(gaps) if earlier else gaps)),
            gaps={scope: gaps.latest()},
            groups_file=groups_file,
            sample_file=f"{self._prefix}.sample.json",
            drill_down=self._drill_down() if self._check.drill_down and self._off else None,
        )

    def _look(self, shared: SharedSnapshot | None = None) -> Groups:
        tables = self._couple.tables(self._couple.names(self._unit))

        def ask(reader: Reader) -> Both[list[Rows]]:
            for side in Side:
                reader.begin(side, "SELECT", [tables[side]])
            return reader.ask(lambda side: [self._query.sql(side)], lambda _: _AS_THE_SERVER_PLANS, last=True)

        answers = self._couple.read(self._unit, shared, ask)
        return Groups(self._query, answers.map(lambda answer: answer[0]))

    def _settle(self, look: Groups, confirm: bool) -> tuple[Groups, dict[str, PairedGroup]]:
        """The last look, and those of its groups that are off but agreed in an earlier one, as they were then.

        A shared snapshot may be minutes old, so what it shows is confirmed by one more look.
        """
        agreed: dict[str, PairedGroup] = {}
        waiting = look.off() if self._check.settle or confirm else set()
        pace = Pace(self._check.settle)
        while waiting and not (pace.has_begun and pace.is_up):
            self._tools.stopping.wait(pace.seconds_to_wait)
            pace.begin_look()
            try:
                later = self._look()
            except ConnectionFailedError:  # a target's grace must not make the gaps vanish
                break
            pace.end_look()
            off = later.off()
            # A gap that has left one group may only have moved to another.
            waiting = off if waiting - off else waiting
            look, agreed = later, {name: agreed.get(name) or look[name] for name in off - waiting}
        return look, agreed

    def _record(self, look: Groups, agreed: dict[str, PairedGroup], trend: Trend) -> str | None:
        """Counts the groups, and stores a sample. Returns the file of those with a gap."""
        store, empty = self._tools.store, look.empty_periods()
        self._states.update({GroupState.SAME: look.alike, GroupState.EMPTY: len(empty)})
        with scratch_folder() as scratch:
            file = scratch / "groups.jsonl"
            with file.open("w", encoding="utf-8") as lines:

                def unlike() -> Iterator[PairedGroup]:
                    for name in sorted(look.unlike, key=self._place):
                        group = agreed.get(name) or look[name]
                        self._count(group)
                        if group.state.rank > GroupState.SAME.rank:
                            trend.add(group)
                            lines.write(group.for_display().model_dump_json() + "\n")
                        yield group

                everything = chain(unlike(), empty, islice(look.alike_groups(), SAMPLE_SIZE))
                sample = heapq.nlargest(SAMPLE_SIZE, everything, key=_gravity)
            sample.sort(key=lambda group: (group.period, self._place(group.name)))
            shown = GroupSample(groups=[group.for_display() for group in sample])
            store.write(f"{self._prefix}.sample.json", shown.model_dump_json())
            if not file.stat().st_size:
                return None
            store.upload(file, f"{self._prefix}.jsonl")
        return f"{self._prefix}.jsonl"

    def _place(self, name: str) -> str:
        """What groups are sorted by. A place in the order of a masked key would tell roughly what it is."""
        if not any(key.settings.mask for key in self._query.keys):
            return name
        period, *parts = json.loads(name)
        shown = [part for key, part in zip(self._query.keys, parts, strict=False) if not key.settings.mask]
        return json.dumps([period, *shown, digest(self._tools.store.digest_key, "place", parts)])

    def _count(self, group: PairedGroup) -> None:
        self._states[group.state] += 1
        self._one_sided += group.is_one_sided
        if group.state is GroupState.OFF:
            self._off[group.name] = group.period

    def _drill_down(self) -> RowOutcome:
        couple, unit, tools = self._couple, self._unit, self._tools

        def compare() -> RowOutcome:
            off = Both.of(lambda side: self._query.rows_of(side, self._off))
            pairing, variables = couple.pairing(unit), couple.variables(unit)
            comparison = Comparison(pairing, variables, tools.now, within=off, masked_vars=couple.config.masked_vars)
            queries = Queries(comparison, couple.servers, tools.store.digest_key, tools.secret)

            def read(work: Callable[[Reader], T], may_share: bool = False) -> T:
                return couple.read(unit, None, work)

            outcome = next_step(compare_table(TableSpec.of(unit, self._pair, queries, tools), tools, read))
            assert isinstance(outcome, RowOutcome)  # it has no `settle` to wait for
            return outcome

        outcome = attempt(compare)
        return RowOutcome(pair=self._pair, failure=outcome) if isinstance(outcome, Failure) else outcome


def check_aggregate(couple: Couple, tools: Tools, shared: SharedSnapshot | None, unit: Unit) -> AggregateOutcome:
    pair = unit.pair(couple.target)
    tools.progress.expect((pair, unit.shard), 1)
    tools.progress.advance((pair, unit.shard), f"{pair}: aggregating", 1)
    outcome = attempt(lambda: AggregateCheck(couple, unit, tools).run(shared))
    tools.progress.advance((pair, unit.shard), None)
    return AggregateOutcome(pair=pair, failure=outcome) if isinstance(outcome, Failure) else outcome


def _gravity(group: PairedGroup) -> tuple[int, float]:
    """Empty periods are few, and say more than groups that agree."""
    rank = GroupState.SAME.rank if group.state is GroupState.EMPTY else group.state.rank
    return rank, max(1 if reading.share is None else reading.share for reading in group.readings)
