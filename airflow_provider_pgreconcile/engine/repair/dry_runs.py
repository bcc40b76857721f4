"""What a dry run has shown, kept with its audit's run, so that a repair which someone approves writes no other row."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Iterable, Iterator, Sequence
from itertools import compress
from pathlib import Path

import numpy as np

from ..errors import AuditError
from ..model import Action, RowNote, TableRepair
from ..store import Store
from .changes import Change, ChangeList, TablePlan


class DryRuns:
    """Those of one run."""

    def __init__(self, store: Store, run_id: str, scratch: Path) -> None:
        self._store = store
        self._folder = f"{run_id}/dry-runs"
        self._scratch = scratch

    def save(self, dry_run_id: str, plans: Sequence[TablePlan]) -> str:
        """Returns where a person can read its rows."""
        marks = (self._marks(plan, action, batch) for plan, action, batch in _batches(plans))
        self._store.write_private(f"{self._folder}/{dry_run_id}.marks", b"".join(marks))
        with (listing := self._scratch / "listing").open("w", encoding="utf-8") as file:
            for plan, action, batch in _batches(plans):
                file.writelines(_line(plan.account.about, plan.account.note_on(action, change)) for change in batch)
        self._store.upload(listing, path := f"{self._folder}/{dry_run_id}.jsonl")
        return self._store.location(path)

    def restrict(self, plans: Sequence[TablePlan], dry_run_ids: Sequence[str]) -> None:
        """Skips each change that none of them has shown."""
        names = {f"{one}.marks" for one in dry_run_ids}
        if not names <= set(self._store.names_in(self._folder)):
            raise AuditError("The dry run upstream is not of this audit's run, or has been pruned. Run it again.")
        shown = np.sort(np.frombuffer(b"".join(self._store.read(f"{self._folder}/{name}") for name in names), np.int64))
        for plan in plans:
            for action in Action:
                kept = ChangeList(self._scratch)
                for batch in plan.batches(action):
                    marks = np.frombuffer(self._marks(plan, action, batch), np.int64)
                    is_shown = shown.searchsorted(marks, "left") < shown.searchsorted(marks, "right")
                    kept.extend(compress(batch, is_shown))
                    for change in compress(batch, ~is_shown):
                        plan.account.skip(action, change.key, "the dry run did not show it; run that again")
                plan.changes[action] = kept

    def _marks(self, plan: TablePlan, action: Action, batch: Sequence[Change]) -> bytes:
        """Keyed, since a key may be masked. The run's digests already hold each row to its values."""
        about, secret = plan.account.about, bytes.fromhex(self._store.digest_key)
        common = json.dumps([about.target, about.side, about.table, action, batch[0].columns]).encode()
        return b"".join([hashlib.blake2b(common + change.key, key=secret, digest_size=8).digest() for change in batch])


def _batches(plans: Iterable[TablePlan]) -> Iterator[tuple[TablePlan, Action, list[Change]]]:
    return ((plan, action, batch) for plan in plans for action in Action for batch in plan.batches(action))


def _line(about: TableRepair, note: RowNote) -> str:
    row = {"table": str(about), "action": note.action, "key": note.key, "columns": note.columns}
    return json.dumps(row, ensure_ascii=False) + "\n"
