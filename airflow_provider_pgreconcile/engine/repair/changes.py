"""The rows that are to be written to one table, and the account of what became of them."""

from __future__ import annotations

import pickle
import tempfile
from array import array
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from ..errors import AuditError
from ..model import Action, OwnWrite, Pair, Repaired, RowNote, TableRepair, Triggers
from ..sample import MASK
from .destination import Destination
from .lines import values_of

_BATCH_BYTES = 8_000_000
_EXAMPLES = 10  # for each action and reason


class Change(NamedTuple):
    key: bytes
    columns: tuple[str, ...]  # those that `values` holds
    values: bytes
    place: str = ""  # of the row that is there, if any
    before: bytes = b""  # its whole line
    counted_in: tuple[str, ...] = ()  # the fields of `TableRepair` that tell of its risks
    digest: int = 0  # the audit's, of the row that is sent
    finding: int = 0  # its number among those of the table
    is_outside: bool = False  # of the filter, so it need not land within it
    failure: str = ""  # why the last attempt to write it failed


def in_batches(changes: Iterable[Change], most_rows: int) -> Iterator[list[Change]]:
    """The changes of a batch all write the same columns."""
    batch: list[Change] = []
    size = 0
    for change in changes:
        if batch and (len(batch) >= most_rows or size > _BATCH_BYTES or _kind(change) != _kind(batch[0])):
            yield batch
            batch, size = [], 0
        batch.append(change)
        size += len(change.values) + len(change.before)
    if batch:
        yield batch


def _kind(change: Change) -> object:
    return change.columns, change.is_outside


class ChangeList:
    """On disk, since there may be any number. The file is open only while in use, since tables may be many."""

    def __init__(self, folder: Path) -> None:
        with tempfile.NamedTemporaryFile(dir=folder, delete=False) as file:
            self._path = Path(file.name)
        self.offsets: Sequence[int] = array("q")  # in the order of writing

    def extend(self, changes: Iterable[Change]) -> None:
        assert isinstance(self.offsets, array)
        with self._path.open("ab") as file:
            for change in changes:
                self.offsets.append(file.tell())
                file.write(pickle.dumps(tuple(change)))

    def __len__(self) -> int:
        return len(self.offsets)

    def __iter__(self) -> Iterator[Change]:
        with self._path.open("rb") as file:
            for offset in self.offsets:
                file.seek(offset)
                yield Change(*pickle.load(file))


class Account:
    def __init__(self, about: TableRepair, folder: Path) -> None:
        self.about = about
        self.masked_key: Collection[int] = ()  # positions in the key
        self.error: str | None = None
        self.left_alone: Counter[str] = Counter()
        self.writes: list[OwnWrite] = []
        self.effects: Counter[tuple[str, str]] = Counter()  # by field of `TableRepair`, and by table
        self.findings_written = array("q")
        self.skipped_file = Path(tempfile.mkdtemp(dir=folder), "skipped.jsonl")
        self._written: Counter[Action] = Counter()
        self._skipped: Counter[str] = Counter()
        self._risks: Counter[str] = Counter()
        self._examples: list[RowNote] = []

    def count_written(self, action: Action, changes: Sequence[Change]) -> None:
        for change in changes[: max(_EXAMPLES - self._written[action], 0)]:
            self._examples.append(self.note_on(action, change))
        self._written[action] += len(changes)
        self._risks.update([name for change in changes for name in change.counted_in])
        self.findings_written.extend([change.finding for change in changes if change.finding])

    def skip(self, action: Action, key: bytes, reason: str) -> None:
        note = self._note(action, key, reason=reason)
        self._examples += [note] * (self._skipped[reason] < _EXAMPLES)
        self._skipped[reason] += 1
        with self.skipped_file.open("a", encoding="utf-8") as file:
            file.write(note.model_dump_json(exclude={"columns"}) + "\n")

    def result(self) -> TableRepair:
        plain = {"written": dict(+self._written), "skipped": dict(self._skipped), "left_alone": dict(self.left_alone)}
        effects: dict[str, Any] = {}
        for (name, table), count in sorted(self.effects.items()):
            effects[name] = effects.get(name, {}) | {table: count} if table else count
        update = {**plain, **self._risks, **effects, "error": self.error, "examples": self._examples}
        return self.about.model_copy(update=update)

    def note_on(self, action: Action, change: Change) -> RowNote:
        return self._note(action, change.key, change.columns if action is Action.UPDATE else ())

    def _note(self, action: Action, key: bytes, columns: Sequence[str] = (), reason: str | None = None) -> RowNote:
        shown = [MASK if n in self.masked_key else part for n, part in enumerate(values_of(key))]
        return RowNote(key=shown, action=action, columns=list(columns), reason=reason)


class TablePlan:
    def __init__(
        self, account: Account, destination: Destination, folder: Path, batch_size: int, triggers: Triggers
    ) -> None:
        if triggers is Triggers.OFF and destination.has_triggers and not destination.is_owned:
            raise AuditError("Only the table's owner can switch its triggers off. Repair as that role, or leave them.")
        self.triggers = triggers
        self.account = account
        self.destination = destination
        self.batch_size = batch_size
        self.changes = {action: ChangeList(folder) for action in Action}
        self.masked: Collection[str] = ()  # columns of the destination
        self.compared: Collection[str] = destination.identity  # likewise: those that no trigger may change
        self.derived_key: list[str] | None = None  # SQL for the audit's key, unless that is written as it stands
        self.digest = "NULL"  # SQL for the audit's digest of a row
        self.arrives_as_sent = False  # a row that is inserted would print just as it was sent
        self.reads_in_any_zone = True  # each instant is sent with its offset
        self.spared = "false"  # a condition for the rows that are not to be deleted
        self.pair: Pair | None = None  # an undo has none, since what it puts back may have been an edit
        self.database = ""  # a digest of which one it is
        self.findings: Path | None = None  # numbered, for the journal
        self.repaired: list[Repaired] = []  # what the history is to learn, if any row is written

    @property
    def key_is_taken(self) -> str:
        return f"the {self.account.about.side} has a row with its key, perhaps outside the filter"

    def note_writes(self, transaction: int, xmins: Iterable[int]) -> None:
        whole_ids = {transaction + (xmin - transaction) % 2**32 for xmin in xmins}
        if pair := self.pair:
            self.account.writes += (OwnWrite(pair=pair, database=self.database, transaction=one) for one in whole_ids)

    def batches(self, action: Action) -> Iterator[list[Change]]:
        return in_batches(() if self.account.error else self.changes[action], self.batch_size)
