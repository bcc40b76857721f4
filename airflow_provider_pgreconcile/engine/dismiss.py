"""`dismiss`: a person closes findings, with a reason that the history keeps."""

from __future__ import annotations

import json
from collections.abc import Sequence
from contextlib import closing, suppress

from .diff.workbench import Desk, Workbench
from .errors import AuditError, did_you_mean
from .findings.stored import KEY_ID, download_findings, read_findings, stored_id
from .history import History
from .model import Baseline, Closed, Dismissal, State
from .names import TableReference
from .scratch import scratch_folder
from .sqltext import quote_text
from .store import Store, new_run


def dismiss(store: Store, reason: str, target: str | None, table: str | None, keys: Sequence[str]) -> Dismissal:
    """Nothing is dismissed unless each key names a finding."""
    if not reason.strip():
        raise AuditError("The reason is empty. Say why these findings need no more attention.")
    if not (target or table):
        raise AuditError("Say what to dismiss, with --target or --table, and with --key for single findings.")
    history = History(store)
    baselines = [baseline for baseline, _ in history.open_findings()]
    for kind, typed in (("target", target), ("table", table)):
        names = {one.pair.target if kind == "target" else one.pair.source_table for one in baselines}
        baselines = [one for one in baselines if not typed or _is_named(one, kind, typed)]
        if typed and not baselines:
            hint = did_you_mean(typed, names, "`pgreconcile run` lists those that are open.")
            raise AuditError(f"No finding of the {kind} '{typed}' is open or lost.{hint}")
    if keys:
        closed = _by_key(store, history, baselines, keys)
    else:
        left = {one.id: one.open + one.lost - sum(own.count for own in history.dismissed(one)) for one in baselines}
        closed = [Closed(baseline=one.id, pair=one.pair, count=left[one.id], ids=None) for one in baselines]
    dismissal = Dismissal(id=new_run("").id, reason=reason.strip(), findings=closed)
    history.add_dismissal(dismissal)
    return dismissal


def _is_named(baseline: Baseline, kind: str, typed: str) -> bool:
    if kind == "target":
        return baseline.pair.target == typed
    try:
        return TableReference.parse(typed).matches_shown(baseline.pair.source_table)
    except ValueError as error:
        raise AuditError(str(error)) from None


def _by_key(store: Store, history: History, baselines: Sequence[Baseline], keys: Sequence[str]) -> list[Closed]:
    if len(tables := {baseline.pair.source_table for baseline in baselines}) > 1:
        raise AuditError(f"{len(tables):,} tables have findings, and a key belongs to one. Name it with --table.")
    closed, matched = [], set()
    with closing(Workbench()) as bench, bench.desk((), large=True) as desk:
        for baseline in baselines:
            found = _find(desk, store, baseline, keys)
            matched |= {position for position, _ in found}
            known = {name for one in history.dismissed(baseline) for name in one.ids or ()}
            if ids := sorted({name for _, name in found} - known):
                closed.append(Closed(baseline=baseline.id, pair=baseline.pair, count=len(ids), ids=ids))
    for position in set(range(len(keys))) - matched:  # it is not quoted, since it may be masked
        example = json.dumps(dict.fromkeys(baselines[0].scope.key, "..."))
        raise AuditError(f"Key number {position + 1} names no finding that is open or lost. Write it as in {example}.")
    return closed


def _find(desk: Desk, store: Store, baseline: Baseline, keys: Sequence[str]) -> list[tuple[int, str]]:
    """The position of a key, and the id of a finding that it names."""
    rows = (f"({n}, {_as_list(typed, baseline.scope.key)})" for n, typed in enumerate(keys))
    with scratch_folder() as scratch:
        files = [scratch / f"{n}.parquet" for n in range(len(baseline.files))]
        if not all(download_findings(store, path, file) for path, file in zip(baseline.files, files, strict=True)):
            raise AuditError(f"The findings of run {baseline.run_id} are gone. Run the audit again.")
        return desk.run(f"""
            SELECT position, {stored_id(KEY_ID, store.digest_key)}
            FROM {read_findings(files)} JOIN (VALUES {", ".join(rows)}) typed (position, wanted) ON key = wanted
            WHERE state <> '{State.VANISHED}'""")


def _as_list(typed: str, columns: Sequence[str]) -> str:
    """A single column's value, or a JSON object as in the exports."""
    parts: list[object] = [typed]
    with suppress(ValueError):
        named = json.loads(typed, parse_int=str, parse_float=str)
        parts = [named[name] for name in columns] if isinstance(named, dict) and named.keys() == set(columns) else parts
    texts = (
        "NULL" if part is None else quote_text(part if isinstance(part, str) else json.dumps(part)) for part in parts
    )
    return f"[{', '.join(texts)}]::VARCHAR[]"
