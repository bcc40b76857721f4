"""The findings that were open or lost before tonight, as a table in DuckDB with a row for each."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from pathlib import Path

from ..diff.queries import FIRST_ROUTE
from ..diff.workbench import Desk
from ..errors import AuditError
from ..model import Baseline, LeftOut, Repaired, Scope, Side, State
from ..sqltext import quote_text
from .spec import TableSpec
from .stored import CARRIES_OVER, KEY_ID, REAL, download_findings, read_findings, read_findings_of_any_age, stored_id
from .tools import Tools

_KEPT = ("status", "state", "changed_on", "change", "was_shared", "outside", "accepted")
_OF_A_SIDE = ("edited", "digest")


@dataclass(frozen=True)
class PreviousFindings:
    """The table has `id`, `is_lost`, `first_seen`, `is_own`, `repaired_on`, and the newest finding as `was`."""

    table: str | None
    whole: str  # a query for their `id` and all their stored columns
    tonights_id: str
    latest_files: list[Path]  # unless the config has changed what they would hold
    loss: str | None


def load_previous(
    desk: Desk, spec: TableSpec, own: Sequence[Baseline], tools: Tools, scratch: Path
) -> PreviousFindings:
    """Those of the `own` baselines are followed until they close. Others only lend their ages."""
    past, download = spec.past, partial(download_findings, tools.store)
    if lost := sum(one.lost for one in own if _has_another_key(one.scope, spec) and not tools.history.dismissed(one)):
        raise AuditError(f"Its key has changed while {lost:,} finding(s) are lost. Dismiss them, or restore the key.")
    origins: list[Baseline | Repaired] = [*past.guides, *past.repaired]
    origins = [one for one in origins if not _has_another_key(one.scope, spec)]
    pairs_alike = all(one.scope.pairing == past.scope.pairing for one in origins)
    its_id = KEY_ID if pairs_alike else "hash(key::VARCHAR || ' ' || nth)"
    # Filters that change every night once left many baselines, so those that are read alike are read together.
    alike: dict[tuple[str, str], list[Path]] = {}
    latest_files, loss = [], None
    for number, origin in enumerate(origins):
        is_baseline = isinstance(origin, Baseline)
        paths, time = (origin.files, origin.taken_at) if isinstance(origin, Baseline) else ([origin.file], origin.at)
        files = [_copy_in(scratch, time, f"{number}-{n}") for n in range(len(paths))]
        if all(map(download, paths, files)):
            alike.setdefault((_key(origin.scope, spec), _about(origin, spec, own, tools)), []).extend(files)
            latest_files += files if origin is past.last and past.sees_as_tonight(past.last) else []
        elif is_baseline:  # a repair's folder may be deleted, which is how its journal is let go
            loss = (
                f"The findings of an earlier run are gone from {tools.store.location()}, so ages now count from this "
                "run. Leave it to keep_runs to delete old runs."
            )
    parts = [
        f"""SELECT * REPLACE ({key} AS key), {about} FROM {read_findings_of_any_age(files)}
            WHERE {REAL} AND {CARRIES_OVER}"""
        for (key, about), files in alike.items()
        if files
    ]
    whole = f"SELECT *, {its_id} AS id FROM ({' UNION ALL BY NAME '.join(parts)})"
    if not parts:
        return PreviousFindings(None, whole, its_id, latest_files, loss)
    names = [*_KEPT, *(f"{side}_{name}" for side in Side for name in _OF_A_SIDE)]
    names += ["same_digests", "is_dismissed", "is_of_this_run", "filename", "key", "known_route"]
    desk.run(f"""COPY (
        SELECT id, state IS NOT DISTINCT FROM '{State.LOST}' AS is_lost, bool_or(is_own) AS is_own,
               min(first_seen) FILTER (repaired_on = '') AS first_seen, arg_max(repaired_on, filename) AS repaired_on,
               arg_max(struct_pack({", ".join(names)}), filename) FILTER (repaired_on = '') AS was
        FROM ({whole}) GROUP BY 1, 2 HAVING was IS NOT NULL) TO {quote_text(str(scratch / "previous.parquet"))}""")
    return PreviousFindings(read_findings([scratch / "previous.parquet"]), whole, its_id, latest_files, loss)


def _about(origin: Baseline | Repaired, spec: TableSpec, own: Sequence[Baseline], tools: Tools) -> str:
    """An undo opens findings again as they were, whereas a repair only tells which rows it wrote."""
    repaired_on, is_dismissed, is_own, route, is_of_this_run = "", "false", "false", "NULL::BIGINT", False
    if isinstance(origin, Repaired):
        repaired_on = "" if origin.is_undone else origin.side
    else:
        is_of_this_run = origin.run_id == spec.unit.run.id
        route = f"route - {FIRST_ROUTE}" if spec.past.routes_as_tonight(origin) else route
        (number, of), is_split = spec.unit.shard, spec.queries.comparison.can_be_sharded
        in_shard = f"coalesce(({route}) % {of}, 0) = {number}" if is_split else str(not number)
        is_own = f"{origin in own} AND ({origin.shard == spec.unit.shard} OR {in_shard})"
        closed = tools.history.dismissed(origin)
        ids = [name for one in closed for name in one.ids or ()]
        is_dismissed = f"list_contains({ids}, {stored_id(KEY_ID, tools.store.digest_key)})" if ids else "false"
        is_dismissed += f" OR {any(one.ids is None for one in closed)} OR (left_out = '{LeftOut.DISMISSED}') IS TRUE"
    return f"""{origin.hashing == spec.queries.hashing} AND coalesce(source_digest, target_digest) IS NOT NULL
        AS same_digests, '{repaired_on}' AS repaired_on, {is_dismissed} AS is_dismissed, {is_own} AS is_own,
        {route} AS known_route, {is_of_this_run} AS is_of_this_run"""


def _has_another_key(scope: Scope, spec: TableSpec) -> bool:
    return sorted(scope.key) != sorted(spec.past.scope.key)


def _key(scope: Scope, spec: TableSpec) -> str:
    """In tonight's order of its columns."""
    order = [scope.key.index(name) + 1 for name in spec.past.scope.key]
    return "key" if order == sorted(order) else f"list_select(key, {order})"


def _copy_in(scratch: Path, time: datetime, name: str) -> Path:
    """These paths sort by time, which tells the most recent of a key's findings."""
    return scratch / f"earlier-{time.timestamp():020.6f}-{name}.parquet"
