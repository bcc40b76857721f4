"""Shows that a write did what was planned and nothing else, by reading its rows back and counting its side effects."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence

import numpy as np

from ..model import Action, Triggers
from .changes import Change, TablePlan
from .destination import wanted_places
from .effects import ALTERED, MARK, side_effects
from .lines import line_sql, pick_each
from .transaction import SENT, Transaction, as_json, sent_texts

Effects = Counter[tuple[str, str]]  # by the field of `TableRepair` that counts them, and by table

LOST = "a trigger would delete it or change its key; set triggers to off"
OUTSIDE = "it would land outside the filter, under another key, or as deleted; see copy_columns"


class RowRefusedError(Exception):
    """Postgres raised no error, but the write must be taken back."""


class Proof:
    """Made just before the write. Its methods return the side effects that are allowed, and raise for any other."""

    def __init__(self, transaction: Transaction, plan: TablePlan, action: Action, batch: Sequence[Change]) -> None:
        self._transaction = transaction
        self._plan = plan
        self._to = plan.destination
        self._action = action
        self._batch = batch
        transaction.run(f"SELECT {MARK} IS NULL")

    def of_write(self, returned: Sequence[tuple[str, bytes]]) -> tuple[list[bytes], Effects]:
        """Takes each row's place and identity as its statement left it. Also returns each row's line as it is now."""
        if self._action is Action.DELETE:
            return [b""] * len(self._batch), self._side_effects(rewritten=0)
        places, lines = zip(*self._read_back(returned), strict=True)
        altered = self._altered(lines)
        if altered and self._plan.triggers is not Triggers.ON:
            raise RowRefusedError(ALTERED % altered[0])
        effects = self._side_effects(sum(now != then for now, (then, _) in zip(places, returned, strict=True)))
        self._check_in_sight(places)
        return list(lines), effects + Counter({("altered_by_triggers", ""): len(altered)})

    def of_copy(self, lines: Sequence[bytes]) -> Callable[[], Effects]:
        """Prepares the proof while the rows are on their way. It sums the audit's digests, which is cheap."""
        keys, has_key, parameters = self._by_key(lines)
        # OFFSET keeps it a lookup for each key, whatever the planner knows of a table that is being filled.
        found = f"SELECT {self._plan.digest} AS digest {self._to.clauses([has_key], deleted=False)} OFFSET 0"
        statement = f"SELECT count(*), sum(found.digest) FROM {keys}, LATERAL ({found}) found"
        expected = len(lines), sum([change.digest for change in self._batch])

        def prove() -> Effects:
            if self._transaction.read_only(statement, *parameters) != [expected]:
                raise RowRefusedError
            return self._side_effects(rewritten=0)

        return prove

    def _by_key(self, lines: Sequence[bytes]) -> tuple[str, str, list[str]]:
        """A relation with the keys of these lines, the condition that joins the table to it, and its parameters."""
        to = self._to
        keys = pick_each(lines, to.positions(to.key))
        if [to.table.columns[name].type.name for name in to.key] not in (["int2"], ["int4"], ["int8"]):
            return SENT, to.holds(sent_texts(to.key)), [as_json(keys)]
        # An index finds a run of numbers four times as fast as each of them.
        numbers = np.sort(np.fromiter(map(int, keys), np.int64))
        ends = np.flatnonzero(np.diff(numbers) != 1)
        runs = numbers[np.append(0, ends + 1)], numbers[np.append(ends, -1)]
        in_run = f'{to.column(to.key[0])} BETWEEN "the runs".low AND "the runs".high'
        return (
            'unnest($1::int8[], $2::int8[]) "the runs" (low, high)',
            in_run,
            [f"{{{str(one.tolist())[1:-1]}}}" for one in runs],
        )

    def _read_back(self, returned: Sequence[tuple[str, bytes]]) -> list[tuple[str, bytes]]:
        to, run = self._to, self._transaction.run
        at_places = f"FROM {wanted_places('$1')}, {to.sql} WHERE {to.is_at_place}"
        rows = run(f'SELECT "the places".n, {to.place}, {to.line()} {at_places}', [place for place, _ in returned])
        found = {n - 1: (place, line) for n, place, line in rows}
        if moved := [n for n in range(len(returned)) if n not in found]:  # a trigger has written them once more
            by_key = f"FROM {SENT}, {to.sql} WHERE {to.holds(sent_texts(to.identity))} AND {to.is_just_written}"
            rows = run(f'SELECT "the rows".n, {to.place}, {to.line()} {by_key}', as_json(returned[n][1] for n in moved))
            found |= {moved[n - 1]: (place, line) for n, place, line in rows}
            if len(rows) != len(moved) or len(found) != len(returned):
                raise RowRefusedError(LOST)
        return [found[n] for n in range(len(returned))]

    def _altered(self, lines: Sequence[bytes]) -> list[str]:
        """For each row in which a compared column holds neither what was sent nor what it held, the first such."""
        columns = self._batch[0].columns
        sent = [change.values for change in self._batch]
        if not any(map(self._first_altered, self._batch, sent, lines)):
            return []
        # Another type, or another version of Postgres, may print the same value otherwise.
        statement = f"SELECT {self._to.line_from(sent_texts(columns))} FROM {SENT} ORDER BY n"
        printed = [line for (line,) in self._transaction.run(statement, as_json(sent))]
        return list(filter(None, map(self._first_altered, self._batch, printed, lines)))

    def _first_altered(self, change: Change, sent: bytes, line: bytes) -> str | None:
        columns = self._to.columns
        expected = dict(zip(columns, change.before.split(b"\t"), strict=True)) if change.place else {}
        expected.update(zip(change.columns, sent.split(b"\t"), strict=True))
        held = zip(columns, line.split(b"\t"), strict=True)
        return next(
            (name for name, now in held if expected.get(name, now) != now and name in self._plan.compared), None
        )

    def _side_effects(self, rewritten: int) -> Effects:
        columns, written = self._batch[0].columns, str(len(self._batch))
        query = side_effects(self._to, self._plan.triggers, self._action, columns, written, str(rewritten))
        effects: Effects = Counter()
        for table, inserted, changed, fault in self._transaction.run(query):
            if fault:
                raise RowRefusedError(fault)
            effects += Counter({("inserted_by_triggers", table): inserted, ("changed_by_triggers", table): changed})
        return effects

    def _check_in_sight(self, places: Sequence[str]) -> None:
        """Whether the next audit will find each row, and under its key."""
        to, key = self._to, self._plan.derived_key if self._action is Action.INSERT else None
        if not (to.within or key):
            return
        is_written = f"EXISTS (SELECT FROM {wanted_places('$1')} WHERE {to.is_at_place})"
        statement = f"SELECT {line_sql(key) if key else 'NULL'} {to.clauses([is_written], deleted=False)}"
        found = Counter(line for (line,) in self._transaction.read_only(statement, list(places)))
        if found != Counter(change.key if key else None for change in self._batch):
            raise RowRefusedError(OUTSIDE)
