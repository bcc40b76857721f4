"""What earlier runs left behind: the last complete comparison of each table, in each scope.

A run reads every index in the `history` folder, writes one that holds them all, and deletes those that it read. Runs
at the same time leave one each, which the next run merges. So nothing is locked, and nothing is lost.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Iterator
from datetime import timedelta
from functools import reduce
from operator import attrgetter

from .errors import AuditError
from .model import (
    FORMAT_VERSION,
    AuditResult,
    Baseline,
    Memory,
    OwnWrite,
    Pair,
    Record,
    Repaired,
    Run,
    RunPoint,
    Verdict,
)
from .store import RESULT_FILE, START_FILE, Store, new_run, start_of

_FOLDER = "history"
_LONGEST_RUN = timedelta(days=3)  # a run that is older and has not finished never will
_FORGET_AFTER = timedelta(days=90)
_READ_ATTEMPTS = 10
_RUNS_IN_TREND = 30
_START = attrgetter("started_at")
_MOST_REPAIR_TRANSACTIONS = 1000  # for each pair


class _Index(Record):
    format_version: int = FORMAT_VERSION
    finished: list[Run]
    baselines: list[Baseline]
    memory: Memory = Memory.model_construct()
    trend: list[RunPoint] = []
    repairs: list[OwnWrite] = []
    repaired: list[Repaired] = []


class History:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._baselines: dict[tuple[str, str], list[Baseline]] = {}
        self._indexes = self._read_indexes()
        self._run_ids = store.run_ids()
        runs = (run for index in self._indexes.values() for run in index.finished)
        self._finished = {run.id: run for run in runs if run.id in self._run_ids}
        self._merge(baseline for index in self._indexes.values() for baseline in index.baselines)
        self.memory = reduce(Memory.merge, (index.memory for index in self._indexes.values()), Memory.model_construct())
        points = {point for index in self._indexes.values() for point in index.trend}
        self._trend = sorted(points, key=_START)
        self._repairs: dict[tuple[Pair, str], set[int]] = {}
        for write in (write for index in self._indexes.values() for write in index.repairs):
            self._repairs.setdefault((write.pair, write.database), set()).add(write.transaction)
        repaired = (one for index in self._indexes.values() for one in index.repaired)
        self._repaired = {
            one.file: one for one in sorted(repaired, key=attrgetter("at"))
        }  # an undo replaces its repair

    def baselines(self, pair: Pair) -> list[Baseline]:
        """Of the pair's source table, the newest first. One that a later comparison covers is no longer among them."""
        return self._baselines.get(_table_of(pair), [])

    def trend(self, result: AuditResult) -> list[RunPoint]:
        """Without the runs against other targets, as by the other instances of a mapped task."""
        return [point for point in self._trend if point.lone_target in ("", result.lone_target)][-_RUNS_IN_TREND:]

    def repairs_of(self, pair: Pair, *databases: str) -> set[int]:
        """The transactions in which its repairs wrote there, so that those writes are not taken for edits."""
        return {one for database in databases for one in self._repairs.get((pair, database), ())}

    def repaired(self, pair: Pair) -> list[Repaired]:
        return [one for one in self._repaired.values() if _table_of(one.pair) == _table_of(pair)]

    def add_repairs(self, name: str, writes: list[OwnWrite], repaired: list[Repaired]) -> None:
        self._write(name, _Index(finished=[], baselines=[], repairs=writes, repaired=repaired))

    def open_findings(self) -> dict[str, int]:
        """By target."""
        counts: Counter[str] = Counter()
        for (target, _), known in self._baselines.items():
            counts[target] += sum(baseline.open for baseline in known if baseline.run_id == known[0].run_id)
        return dict(+counts)

    def results(self) -> Iterator[AuditResult]:
        """Of the runs that are kept, the newest first."""
        return filter(
            None, (self._store.load(AuditResult, f"{run_id}/{RESULT_FILE}") for run_id in self._run_ids[::-1])
        )

    def audits(self) -> Iterator[AuditResult]:
        """Those results that are not of a recheck."""
        return (result for result in self.results() if not result.run.is_recheck)

    def audited(self, run_id: str | None) -> AuditResult:
        """That run, or else the latest that is not a recheck."""
        if run_id is None:
            found = next(self.audits(), None)
        else:
            found = self._store.load(AuditResult, f"{run_id}/{RESULT_FILE}") if run_id in self._run_ids else None
        if found is None:
            which = f"run '{run_id}'" if run_id else "run"
            raise AuditError(f"There is no {which} in {self._store.location()}. Run the audit first.")
        return found

    def require(self, run_id: str) -> None:
        """Raises unless that run is still here, or has been pruned in favour of a later one."""
        if not any(finished >= run_id for finished in self._finished):
            raise AuditError(
                f"The history of this audit is gone: run {run_id} is no longer in {self._store.location()}. Without it "
                "a missing row never becomes overdue. Set output_dir to storage that lasts and that all workers share. "
                "Ages now count from this run."
            )

    def add(self, result: AuditResult) -> None:
        run = result.run
        self._merge(baseline for table in result.tables for baseline in table.rows.baselines)
        self.memory = self.memory.merge(result.memory).without_expired(run.started_at)
        if not result.is_partial:  # which would look like an improvement
            earlier = [point for point in self._trend if point.started_at != run.started_at]
            self._trend = sorted([*earlier, RunPoint.of(result)], key=_START)
            own, since = self.trend(result), run.started_at - _FORGET_AFTER
            others = (one for one in self._trend if one.lone_target not in ("", result.lone_target))
            self._trend = sorted([*own, *(one for one in others if one.started_at > since)], key=_START)
        self._finished[run.id] = run
        for known in self._baselines.values():
            recent = [baseline for baseline in known if baseline.taken_at > run.started_at - _FORGET_AFTER]
            known[:] = recent or [baseline for baseline in known[:1] if baseline.files]
        index = _Index(
            finished=list(self._finished.values()),
            baselines=self._all(),
            memory=self.memory,
            trend=self._trend,
            repairs=list(self._recent_repairs()),
            repaired=[
                one
                for one in self._repaired.values()
                if any(baseline.taken_at < one.at for baseline in self.baselines(one.pair))
            ],
        )
        self._write(run.name, index)

    def prune(self, result: AuditResult, keep: int | None) -> None:
        """Deletes all but the newest runs, except for findings that a baseline still refers to. It follows `add`."""
        self._store.delete(self._indexes)
        partial = self._store.unfinished_in(_FOLDER)
        self._store.delete(
            f"{_FOLDER}/{name}" for name in partial if result.run.started_at - start_of(name) > _LONGEST_RUN
        )
        if keep is None:
            return
        current = result.run
        kept = {current.id}
        for rechecks in (False, True):  # a few rechecks must not push out the audits
            kept.update(_newest([run for run in self._finished.values() if run.is_recheck == rechecks], keep))
        unfinished = set(self._run_ids) - self._finished.keys()
        running = {run_id for run_id in unfinished if current.started_at - start_of(run_id) < _LONGEST_RUN}
        needed = {path for baseline in self._all() for path in baseline.files}
        # What earlier attempts at a table left, such as each look of a sensor.
        used = {path for rows in result.row_outcomes for path in (*rows.findings_files, *rows.sample_files)}
        if not (running or result.verdict is Verdict.ERROR):
            self._store.delete(set(self._store.files_in(f"{current.id}/findings")) - used - needed)
        for run_id in set(self._run_ids) - kept - running:
            files = set(self._store.files_in(run_id))
            if f"{run_id}/{START_FILE}" not in files:
                continue  # not a folder of ours
            # A run in progress may be about to read findings that were a baseline when it began.
            spared = {path for path in files if path in needed or (running and path.endswith(".parquet"))}
            self._store.delete(files - spared - {f"{run_id}/{START_FILE}"})
            if not spared:  # last, so that a folder is still known as ours after a kill
                self._store.delete([run_id])

    def _write(self, name: str, index: _Index) -> None:
        self._store.write(f"{_FOLDER}/{new_run(name).id}.json", index.model_dump_json())

    def _recent_repairs(self) -> Iterator[OwnWrite]:
        """What was written before every baseline of its table is no news to any."""
        for (pair, database), transactions in self._repairs.items():
            snapshots = (one for baseline in self.baselines(pair) for one in baseline.snapshots)
            oldest = min((one.xmin for one in snapshots if one.database == database), default=math.inf)
            for transaction in sorted(transactions)[-_MOST_REPAIR_TRANSACTIONS:]:
                if transaction >= oldest:
                    yield OwnWrite(pair=pair, database=database, transaction=transaction)

    def _read_indexes(self) -> dict[str, _Index]:
        for _ in range(_READ_ATTEMPTS):
            paths = [f"{_FOLDER}/{name}" for name in self._store.names_in(_FOLDER) if name.endswith(".json")]
            indexes = {path: index for path in paths if (index := self._store.load(_Index, path))}
            if len(indexes) == len(paths):  # one that has gone since it was listed is now in a newer one
                return indexes
        raise AuditError(f"The files in {self._store.location(_FOLDER)} vanish as they are read. Run the audit again.")

    def _all(self) -> list[Baseline]:
        return [baseline for known in self._baselines.values() for baseline in known]

    def _merge(self, baselines: Iterable[Baseline]) -> None:
        for baseline in baselines:
            known = self._baselines.setdefault(_table_of(baseline.pair), [])
            if not any(_supersedes(other, baseline) for other in known):
                known[:] = [baseline, *(other for other in known if not _supersedes(baseline, other))]
                known.sort(key=lambda other: other.taken_at, reverse=True)


def _table_of(pair: Pair) -> tuple[str, str]:
    return pair.target, pair.source_table


def _newest(runs: list[Run], count: int) -> list[str]:
    """Those of one DAG run count as one, or the instances of a mapped task would delete each other's reports."""
    together: dict[tuple[str, ...], list[str]] = {}
    for run in sorted(runs, key=lambda run: run.id, reverse=True):
        together.setdefault(tuple(run.owner or [run.id]), []).append(run.id)
    return [run_id for ids in list(together.values())[:count] for run_id in ids]


def _supersedes(one: Baseline, other: Baseline) -> bool:
    """Two entries of one run may cover each other, and each needs its own baseline."""
    later = one.taken_at > other.taken_at or (one.taken_at == other.taken_at and one.scope == other.scope)
    return later and one.scope.covers(other.scope)
