"""`keep_runs`: deletes all but the newest runs, except for the files that later runs need."""

from __future__ import annotations

from datetime import timedelta

from .history import History
from .model import AuditResult, Verdict
from .store import HISTORY_FOLDER, START_FILE, Store, start_of

_LONGEST_RUN = timedelta(days=3)  # a run that is older and has not finished never will


def prune(store: Store, history: History, result: AuditResult, keep: int | None) -> None:
    """For a history to which the result has been added."""
    current = result.run
    store.delete(history.index_files)
    partial = store.unfinished_in(HISTORY_FOLDER)
    store.delete(f"{HISTORY_FOLDER}/{name}" for name in partial if current.started_at - start_of(name) > _LONGEST_RUN)
    if keep is None:
        return
    # A few rechecks must not push out the audits.
    kept = {current.id, *_newest(history, keep, rechecks=False), *_newest(history, keep, rechecks=True)}
    unfinished = set(history.run_ids) - history.finished.keys()
    running = {run_id for run_id in unfinished if current.started_at - start_of(run_id) < _LONGEST_RUN}
    needed = history.files_in_use()
    needed |= {path for rows in result.row_outcomes for path in (*rows.findings_files, *rows.sample_files)}
    if not (running or result.verdict is Verdict.ERROR):
        # What each look of a sensor left, and digests that newer ones have replaced.
        store.delete(set(store.files_in(f"{current.id}/findings")) - needed)
        store.delete({path for shard in result.shards for path in shard.replaced_files} - needed)
    for run_id in set(history.run_ids) - kept - running:
        files = set(store.files_in(run_id))
        if f"{run_id}/{START_FILE}" not in files:
            continue  # not a folder of ours
        # A run in progress may be about to read findings that were open when it began.
        spared = {path for path in files if path in needed or (running and path.endswith(".parquet"))}
        store.delete(files - spared - {f"{run_id}/{START_FILE}"})
        if not spared:  # last, so that a folder is still known as ours after a kill
            store.delete([run_id])


def _newest(history: History, count: int, rechecks: bool) -> list[str]:
    """Those of one DAG run count as one, or the instances of a mapped task would delete each other's reports."""
    together: dict[tuple[str, ...], list[str]] = {}
    for run in map(history.finished.__getitem__, history.newest_first(history.finished)):
        if run.is_recheck == rechecks:
            together.setdefault(tuple(run.owner or [run.id]), []).append(run.id)
    return [run_id for ids in list(together.values())[:count] for run_id in ids]
