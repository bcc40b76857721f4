"""What earlier runs left behind: the open findings of each table, as its last complete comparison saw them.

A run reads every index in the `history` folder, writes one that holds them all, and deletes those that it read. Runs
at the same time leave one each, which the next run merges. So nothing is locked, and nothing is lost. Each run also
keeps what it added in its own folder, from which an index that is gone or damaged is rebuilt.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from datetime import timedelta
from functools import reduce
from operator import attrgetter

from .errors import AuditError, DamagedFileError
from .model import (
    FORMAT_VERSION,
    AuditResult,
    Baseline,
    Closed,
    Dismissal,
    Memory,
    OwnWrite,
    Pair,
    Record,
    Repaired,
    RowOutcome,
    Run,
    RunPoint,
)
from .store import DISMISSALS_FOLDER, HISTORY_FOLDER, RESULT_FILE, STATE_FILE, Store, new_run

_FORGET_AFTER = timedelta(days=90)
_READ_ATTEMPTS = 10
_RUNS_IN_TREND = 30
_MOST_REPAIR_TRANSACTIONS = 1000  # for each pair
_ORDER = attrgetter("number", "started_at")


class _Index(Record):
    format_version: int = FORMAT_VERSION
    finished: list[Run] = []
    numbers: dict[str, int] = {}  # by run: their order, whatever the clock said
    baselines: list[Baseline] = []
    outcomes: dict[str, RowOutcome] = {}  # by baseline, where it has open findings
    memory: Memory = Memory.model_construct()
    trend: list[RunPoint] = []
    repairs: list[OwnWrite] = []
    repaired: list[Repaired] = []


class History:
    def __init__(self, store: Store) -> None:
        self._store = store
        self.run_ids = store.run_ids()
        self.index_files, indexes = self._read_indexes()
        known = {run.id for index in indexes for run in index.finished}
        unlisted = filter(None, (self._state_of(run_id) for run_id in self.run_ids if run_id not in known))
        self.finished: dict[str, Run] = {}
        self._numbers: dict[str, int] = {}
        self._baselines: dict[tuple[str, str], list[Baseline]] = {}
        self._outcomes: dict[str, RowOutcome] = {}
        self._trend: list[RunPoint] = []
        self._repairs: dict[tuple[Pair, str], set[int]] = {}
        self._repaired: dict[str, Repaired] = {}
        self._dismissed = [one for dismissal in self.dismissals() for one in dismissal.findings]
        self.memory = Memory.model_construct()
        self._merge([*indexes, *unlisted])
        self.loss: str | None = None
        if not self.finished and any(self.results()):
            self.loss = (
                f"The index in {store.location(HISTORY_FOLDER)} is gone, and runs of an earlier version cannot "
                "rebuild it. Ages now count from this run."
            )

    def baselines(self, pair: Pair) -> list[Baseline]:
        """Of the pair's source table, the newest first."""
        return self._baselines.get(_table_of(pair), [])

    def live(self) -> list[Baseline]:
        return [baseline for known in self._baselines.values() for baseline in known if baseline.is_live]

    def open_findings(self) -> list[tuple[Baseline, RowOutcome]]:
        """Each baseline that has any which are not dismissed, with what its comparison found."""
        found = []
        for baseline in self.live():
            if sum(one.count for one in self.dismissed(baseline)) < baseline.open + baseline.lost:
                found += [(baseline, one) for one in [self._outcomes.get(baseline.id) or self._stored(baseline)] if one]
        return found

    def dismissed(self, baseline: Baseline) -> list[Closed]:
        return [one for one in self._dismissed if one.baseline == baseline.id]

    def dismissals(self) -> list[Dismissal]:
        names = (name for name in self._store.names_in(DISMISSALS_FOLDER) if name.endswith(".json"))
        return list(filter(None, (self._store.load(Dismissal, f"{DISMISSALS_FOLDER}/{name}") for name in names)))

    def trend(self, result: AuditResult) -> list[RunPoint]:
        """Without the runs against other targets, as by the other instances of a mapped task."""
        return [point for point in self._trend if point.lone_target in ("", result.lone_target)][-_RUNS_IN_TREND:]

    def repairs_of(self, pair: Pair, *databases: str) -> set[int]:
        """The transactions in which its repairs wrote there, so that those writes are not taken for edits."""
        return {one for database in databases for one in self._repairs.get((pair, database), ())}

    def repaired(self, pair: Pair) -> list[Repaired]:
        return [one for one in self._repaired.values() if _table_of(one.pair) == _table_of(pair)]

    def newest_first(self, run_ids: Iterable[str]) -> list[str]:
        return sorted(run_ids, key=lambda run_id: (self._numbers.get(run_id, 0), run_id), reverse=True)

    def results(self) -> Iterator[AuditResult]:
        """Of the runs that are kept, the newest first."""
        return filter(None, map(self._result_of, self.newest_first(self.run_ids)))

    def audits(self) -> Iterator[AuditResult]:
        """Those results that are not of a recheck."""
        return (result for result in self.results() if not result.run.is_recheck)

    def audited(self, run_id: str | None) -> AuditResult:
        """That run, or else the latest that is not a recheck."""
        if run_id is None:
            found = next(self.audits(), None)
        else:
            found = self._result_of(run_id) if run_id in self.run_ids else None
        if found is None:
            which = f"run '{run_id}'" if run_id else "run"
            raise AuditError(f"There is no {which} in {self._store.location()}. Run the audit first.")
        return found

    def require(self, run_id: str) -> None:
        """Raises unless that run is still here, or has been pruned in favour of a later one."""
        if not any(finished >= run_id for finished in self.finished):
            raise AuditError(
                f"The history of this audit is gone: run {run_id} is no longer in {self._store.location()}. Without it "
                "a missing row never becomes overdue. Set output_dir to storage that lasts and that all workers share. "
                "Ages now count from this run."
            )

    def add(self, result: AuditResult) -> None:
        run, number = result.run, max(self._numbers.values(), default=0) + 1
        state = _Index(
            finished=[run],
            numbers={run.id: number},
            baselines=[baseline for shard in result.shards for baseline in shard.baselines],
            outcomes={
                baseline.id: shard.model_copy(update={"baselines": [], "pins": {}})
                for shard in result.shards
                for baseline in shard.baselines
                if baseline.open + baseline.lost
            },
            memory=result.memory,
            trend=[] if result.is_partial else [RunPoint.of(result, number)],  # a part would look like an improvement
        )
        shareable = [_shareable(baseline, shard) for shard in result.shards for baseline in shard.baselines]
        self._store.write(f"{run.id}/{STATE_FILE}", state.model_copy(update={"baselines": shareable}).model_dump_json())
        self.run_ids = sorted({*self.run_ids, run.id})
        self._trend = [point for point in self._trend if not state.trend or point.started_at != run.started_at]
        self._merge([state])
        self._forget(result)
        live = {baseline.id for baseline in self.live()}
        index = _Index(
            finished=list(self.finished.values()),
            numbers={run_id: self._numbers.get(run_id, 0) for run_id in self.finished},
            baselines=[baseline for known in self._baselines.values() for baseline in known],
            outcomes={name: outcome for name, outcome in self._outcomes.items() if name in live},
            memory=self.memory,
            trend=self._trend,
            repairs=list(self._recent_repairs()),
            repaired=[one for one in self._repaired.values() if self._is_news(one)],
        )
        self._write(index)

    def add_repairs(self, writes: list[OwnWrite], repaired: list[Repaired]) -> None:
        self._write(_Index(repairs=writes, repaired=repaired))

    def add_dismissal(self, dismissal: Dismissal) -> None:
        self._store.write(f"{DISMISSALS_FOLDER}/{dismissal.id}.json", dismissal.model_dump_json(indent=2))

    def files_in_use(self) -> set[str]:
        """Those that a later run may read."""
        outcomes = [outcome for _, outcome in self.open_findings()]
        of_outcomes = {path for one in outcomes for path in (*one.findings_files, *one.sample_files)}
        for baseline in self.live():
            # A baseline of version 0.2 has its outcome in its run's result.
            own = STATE_FILE if baseline.owner else RESULT_FILE
            of_outcomes.update(baseline.files, filter(None, [baseline.digests]))
            of_outcomes.update([f"{baseline.run_id}/{own}"] if baseline.files or baseline.digests else [])
        return of_outcomes

    def _merge(self, indexes: list[_Index]) -> None:
        self.memory = reduce(Memory.merge, (index.memory for index in indexes), self.memory)
        self._trend = sorted({*self._trend, *(point for index in indexes for point in index.trend)}, key=_ORDER)
        for index in indexes:
            self.finished |= {run.id: run for run in index.finished if run.id in self.run_ids}
            self._numbers |= {name: max(number, self._numbers.get(name, 0)) for name, number in index.numbers.items()}
            self._outcomes |= index.outcomes
            for write in index.repairs:
                self._repairs.setdefault((write.pair, write.database), set()).add(write.transaction)
        repaired = [*self._repaired.values(), *(one for index in indexes for one in index.repaired)]
        self._repaired = {
            one.file: one for one in sorted(repaired, key=attrgetter("at"))
        }  # an undo replaces its repair
        added: dict[tuple[str, str], list[Baseline]] = {}
        for baseline in (baseline for index in indexes for baseline in index.baselines):
            added.setdefault(_table_of(baseline.pair), []).append(baseline)
        for table, baselines in added.items():
            self._baselines[table] = _merged([*self._baselines.get(table, []), *baselines])

    def _forget(self, result: AuditResult) -> None:
        now, own = result.run.started_at, self.trend(result)
        self.memory = self.memory.without_expired(now)
        others = (one for one in self._trend if one.lone_target not in ("", result.lone_target))
        self._trend = sorted([*own, *(one for one in others if now - one.started_at < _FORGET_AFTER)], key=_ORDER)
        for known in self._baselines.values():
            known[:] = [one for one in known if now - one.taken_at < _FORGET_AFTER or (one.is_live and one.files)]

    def _is_news(self, repaired: Repaired) -> bool:
        return any(baseline.taken_at < repaired.at for baseline in self.baselines(repaired.pair))

    def _recent_repairs(self) -> Iterator[OwnWrite]:
        """What was written before every baseline of its table is no news to any."""
        for (pair, database), transactions in self._repairs.items():
            snapshots = (one for baseline in self.baselines(pair) for one in baseline.snapshots)
            oldest = min((one.xmin for one in snapshots if one.database == database), default=math.inf)
            for transaction in sorted(transactions)[-_MOST_REPAIR_TRANSACTIONS:]:
                if transaction >= oldest:
                    yield OwnWrite(pair=pair, database=database, transaction=transaction)

    def _write(self, index: _Index) -> None:
        self._store.write(f"{HISTORY_FOLDER}/{new_run('').id}.json", index.model_dump_json())

    def _read_indexes(self) -> tuple[list[str], list[_Index]]:
        for _ in range(_READ_ATTEMPTS):
            names = self._store.names_in(HISTORY_FOLDER)
            paths = [f"{HISTORY_FOLDER}/{name}" for name in names if name.endswith(".json")]
            indexes = [index for path in paths if (index := self._load(path))]
            if len(indexes) == len(paths):  # one that has gone since it was listed is now in a newer one
                return paths, indexes
        folder = self._store.location(HISTORY_FOLDER)
        raise AuditError(f"The files in {folder} vanish as they are read. Run the audit again.")

    def _load(self, path: str) -> _Index | None:
        with suppress(DamagedFileError):
            return self._store.load(_Index, path)
        return _Index()

    def _state_of(self, run_id: str) -> _Index | None:
        """A baseline whose findings have been pruned was taken over by a run that has been pruned too."""
        if not (state := self._load(f"{run_id}/{STATE_FILE}")):
            return None
        stored = set(self._store.files_in(run_id))
        return state.model_copy(update={"baselines": [one for one in state.baselines if stored >= set(one.files)]})

    def _result_of(self, run_id: str) -> AuditResult | None:
        return self._store.load(AuditResult, f"{run_id}/{RESULT_FILE}")

    def _stored(self, baseline: Baseline) -> RowOutcome | None:
        """Where version 0.2 kept it, for all shards together."""
        tables = result.tables if (result := self._result_of(baseline.run_id)) else []
        return next((table.rows for table in tables if baseline.files[0] in table.rows.findings_files), None)


def _shareable(baseline: Baseline, outcome: RowOutcome) -> Baseline:
    """A run's folder may be handed on, so it holds nothing by which a masked key could be guessed."""
    masks_key = outcome.method and outcome.method.masks_key
    return baseline.model_copy(update={"hashing": "", "routing": "", "routes": ""}) if masks_key else baseline


def _table_of(pair: Pair) -> tuple[str, str]:
    return pair.target, pair.source_table


def _merged(baselines: list[Baseline]) -> list[Baseline]:
    """Of those that have been taken over, only the newest of each scope is of any use."""
    closed = {one.id for one in baselines if not one.is_live}.union(*(one.inherits for one in baselines))
    merged: dict[object, Baseline] = {}
    scopes = set()
    for one in sorted(baselines, key=attrgetter("number", "taken_at"), reverse=True):
        scope = one.scope.model_dump_json()
        if one.id not in closed:
            merged.setdefault(one.id, one)
        elif scope not in scopes:
            merged.setdefault(one.id, one.model_copy(update={"is_live": False}))
        scopes.add(scope)
    return list(merged.values())


def open_findings(history: Callable[[], History]) -> list[tuple[Baseline, RowOutcome]]:
    """None from a history that cannot be read, which is an error when the run is stored."""
    with suppress(AuditError):
        return history().open_findings()
    return []
