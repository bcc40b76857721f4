"""What earlier runs left behind: the last complete comparison of each pair. It lives in the runs' own folders.

Each run stores all the baselines that it knows, so one file is usually enough to read. It also lists the runs that it
has merged. A run that finished meanwhile is not on that list, and the next reader merges it. So nothing is locked.
"""

from __future__ import annotations

from collections.abc import Iterable
from datetime import datetime, timedelta

from .errors import AuditError
from .model import FORMAT_VERSION, AuditResult, Baseline, Pair, Record, Run
from .store import HISTORY_FILE, RESULT_FILE, START_FILE, Store, start_of

_LONGEST_RUN = timedelta(days=3)  # a run that is older and has not finished never will
_FORGET_AFTER = timedelta(days=90)


class _Index(Record):
    format_version: int = FORMAT_VERSION
    merged: list[str]
    baselines: list[Baseline]


class History:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._baselines: dict[Pair, dict[str, Baseline]] = {}
        self._runs = store.run_ids()
        self.finished: set[str] = set()
        for run_id in reversed(self._runs):
            if run_id not in self.finished and (index := store.load(_Index, f"{run_id}/{HISTORY_FILE}")):
                self.finished |= {run_id, *index.merged} & set(self._runs)
                self._merge(index.baselines)

    def baselines(self, pair: Pair) -> list[Baseline]:
        """One for each scope in which the pair has been compared, the newest first."""
        return sorted(self._baselines.get(pair, {}).values(), key=lambda baseline: baseline.taken_at, reverse=True)

    def results(self) -> list[AuditResult]:
        """Of the runs that are kept, the oldest first."""
        loaded = (self._store.load(AuditResult, f"{run_id}/{RESULT_FILE}") for run_id in self._runs)
        return [result for result in loaded if result]

    def require(self, run_id: str) -> None:
        """Raises unless that run is still here, or has been pruned in favour of a later one."""
        if not any(finished >= run_id for finished in self.finished):
            raise AuditError(
                f"The history of this audit is gone: run {run_id} is no longer in {self._store.location()}. Without it "
                "a missing row never becomes overdue. Set output_dir to storage that lasts and that all workers share. "
                "Ages now count from this run."
            )

    def add(self, run: Run, baselines: Iterable[Baseline]) -> None:
        self._merge(baselines)
        self.finished.add(run.id)
        for pair, by_scope in self._baselines.items():
            for age_rank, baseline in enumerate(self.baselines(pair)):
                if baseline.taken_at < run.started_at - _FORGET_AFTER and (age_rank or not baseline.open):
                    del by_scope[baseline.scope.id]
        index = _Index(merged=sorted(self.finished), baselines=self._all())
        self._store.write(f"{run.id}/{HISTORY_FILE}", index.model_dump_json())

    def prune(self, current: Run, keep: int) -> None:
        """Deletes all but the newest runs, except for findings that a baseline still refers to."""
        kept = {current.id, *sorted(self.finished)[-keep:]}
        running = {run_id for run_id in self._runs if self._may_be_running(run_id, current.started_at)}
        needed = {path for baseline in self._all() for path in baseline.files}
        for run_id in set(self._runs) - kept - running:
            files = set(self._store.files_in(run_id))
            if f"{run_id}/{START_FILE}" not in files:
                continue  # not a folder of ours
            # A run in progress may be about to read findings that were a baseline when it began.
            spared = {path for path in files if path in needed or (running and path.endswith(".parquet"))}
            self._store.delete(files - spared - {f"{run_id}/{START_FILE}"})
            if not spared:
                self._store.delete([run_id])

    def _may_be_running(self, run_id: str, now: datetime) -> bool:
        return run_id not in self.finished and now - start_of(run_id) < _LONGEST_RUN

    def _all(self) -> list[Baseline]:
        return [baseline for by_scope in self._baselines.values() for baseline in by_scope.values()]

    def _merge(self, baselines: Iterable[Baseline]) -> None:
        for baseline in baselines:
            by_scope = self._baselines.setdefault(baseline.pair, {})
            known = by_scope.get(baseline.scope.id)
            if known is None or known.taken_at < baseline.taken_at:
                by_scope[baseline.scope.id] = baseline
