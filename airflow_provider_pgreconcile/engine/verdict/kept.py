"""The findings of earlier runs that this one could not look at. They stand as they were, and do not age."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce

from ..config import Config, RowPolicy, TableEntry
from ..model import Baseline, Pair, Plan, RowOutcome, SchemaOutcome, Side, TableResult, digest
from ..names import TableReference
from .table import judge_table


class Kept:
    def __init__(self, config: Config, plan: Plan, earlier: Sequence[tuple[Baseline, RowOutcome]]) -> None:
        self._config = config
        self._plan = plan
        self._by_pair: dict[Pair, dict[object, tuple[Baseline, RowOutcome]]] = {}
        for baseline, outcome in earlier:
            if self._is_of_this_task(baseline):
                # Version 0.2 has one outcome for all shards.
                self._by_pair.setdefault(baseline.pair, {})[tuple(outcome.findings_files)] = baseline, outcome

    def take(self, pair: Pair, done: Sequence[RowOutcome]) -> list[RowOutcome]:
        """Those of a table, but for the shards that were compared. One that is not there may go by a bare name."""
        compared = {part.shard for part in done}
        names = [one for one in self._by_pair if one == pair]
        names = names or [one for one in self._by_pair if one.target == pair.target and self._is_named(one, pair)]
        own = [found for name in names for found in self._by_pair.pop(name).values()]
        return [_as_kept(baseline, outcome) for baseline, outcome in own if baseline.shard not in compared]

    def of_table(self, policy: RowPolicy, pair: Pair, done: Sequence[RowOutcome]) -> list[TableResult]:
        """For a table whose target went offline, if it has any findings."""
        parts = [*(part for part in done if part.tallies or part.lost or part.vanished), *self.take(pair, done)]
        if not parts:
            return []
        # Counts of rows that are not of the whole table tell nothing.
        return [judge_table(policy, reduce(RowOutcome.merge, parts), SchemaOutcome(pair=pair), is_recheck=True)]

    def of_absent_targets(self) -> list[TableResult]:
        """Also of tables that a target lacks. The findings of a target that has left the config are lost."""
        plan, config, results = self._plan, self._config, []
        missing = {(item.target, item.table) for drift in plan.drift.values() for item in drift if item.breaking}
        wanted = [TableReference.parse(typed) for typed in plan.only]
        for pair, own in list(self._by_pair.items()):
            entries = (entry for entry in config.tables for _, one in own.values() if self._is_of(entry, one))
            entry = next(entries, None)
            is_absent = pair.target in (plan.targets if plan.failure else plan.target_failures)
            is_wanted = not wanted or any(one.matches_shown(pair.source_table) for one in wanted)
            if pair.target not in (*config.targets, Side.TARGET) and config.is_fleet and not plan.is_partial:
                lost = [_as_lost(one) for one in self.take(pair, ())]
                rows = reduce(RowOutcome.merge, lost)
                results += [judge_table(config, rows, SchemaOutcome(pair=pair), is_recheck=True)] * bool(rows.lost)
            elif entry and is_wanted and (is_absent or (pair.target, pair.source_table) in missing):
                results += self.of_table(entry, pair, ())
        return results

    def _is_of_this_task(self, baseline: Baseline) -> bool:
        if not (owner := baseline.owner):
            return True
        is_here = owner.database == digest(*self._config.identities_of(baseline.pair.target))
        return is_here and (owner.map_index == self._plan.run.map_index or not self._config.is_fleet)

    @staticmethod
    def _is_of(entry: TableEntry, outcome: RowOutcome) -> bool:
        is_named = entry.source_table == outcome.entry
        return is_named or entry.reference(Side.SOURCE).matches_shown(outcome.pair.source_table)

    def _is_named(self, known: Pair, typed: Pair) -> bool:
        return any(outcome.entry == typed.source_table for _, outcome in self._by_pair[known].values()) or (
            known.source_table == typed.source_table and known.repeat == typed.repeat
        )


def _as_kept(baseline: Baseline, outcome: RowOutcome) -> RowOutcome:
    tallies = [tally.model_copy(update={"is_new": False}) for tally in outcome.tallies]
    of_that_night = {"resolved": 0, "vanished": 0, "same": 0, "settled": 0, "left_out": {}, "history_loss": None}
    return outcome.model_copy(update={"kept_from": baseline.run_id, "tallies": tallies, "pins": {}, **of_that_night})


def _as_lost(outcome: RowOutcome) -> RowOutcome:
    lost = outcome.lost + sum(tally.count for tally in outcome.tallies if tally.status.is_real and not tally.accepted)
    hint = "Its target is no longer in the config. Put it back, or close these with `pgreconcile dismiss`."
    return outcome.model_copy(
        update={"lost": lost, "tallies": [], "unjudged": 0, "unjudged_overdue": 0, "hints": [hint]}
    )
