"""Shows that a write did what was planned and nothing else, by reading its rows back and counting its side effects."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..model import Action, Triggers
from ..sqltext import quote_text
from .changes import Change, TablePlan
from .destination import wanted_places
from .effects import MARK, blame, note_referrers, side_effects
from .lines import line_sql, pick_each
from .transaction import SENT, Transaction, as_json, sent_texts

Effects = Counter[tuple[str, str]]  # by the field of `TableRepair` that counts them, and by table or column

_OUTSIDE = "it would land outside the filter, under another key, or as deleted; see copy_columns"


class RowRefusedError(Exception):
    """Postgres raised no error, but the write must be taken back."""


class Checks:
    """The queries of a proof, which a repair and its script both run. The first column says why one fails."""

    def __init__(self, plan: TablePlan, action: Action, columns: Sequence[str]) -> None:
        self._plan = plan
        self._to = plan.destination
        self._action = action
        self._columns = columns
        # The compared columns that an update must leave as they are.
        unwritten = (name for name in self._to.columns if name not in columns)
        self._kept = [name for name in unwritten if name in plan.compared and action is Action.UPDATE]

    def notes(self) -> str | None:
        """What must be known of the rows at the places in `$1` before they are written."""
        to, notes = self._to, [note_referrers(self._to, self._action, self._columns)]
        if self._kept:
            digests = ", ".join(f"md5({to.text(name)})" for name in self._kept)
            notes.append(f"""set_config('pgreconcile.kept', (SELECT json_agg(ARRAY[{digests}] ORDER BY "the places".n)
                FROM {wanted_places("$1")}, {to.sql} WHERE {to.is_at_place})::text, true)""")
        return f"SELECT ARRAY[{', '.join(filter(None, notes))}] IS NULL" if any(notes) else None

    def whereabouts(self) -> str:
        """Takes what the write returned. Gives the rows' places now, and how many a trigger has written once more."""
        to = self._to
        identity = {name: f'"the moved".written ->> {n}' for n, name in enumerate(to.identity, start=2)}
        off = self._plan.triggers is Triggers.OFF
        lost = f"a {'rule' if off else 'trigger'} would delete it or change its key" + "; set triggers to off" * (
            not off
        )
        return f"""
    WITH "the writes" AS (
        SELECT written, row_number() OVER (ORDER BY (written ->> 0)::int, n) AS n
        FROM unnest($1::jsonb[]) WITH ORDINALITY writes (written, n)
    ), "the unmoved" AS (
        SELECT "the places".n, {to.place} AS place
        FROM {wanted_places('ARRAY(SELECT written ->> 1 FROM "the writes" ORDER BY n)')}, {to.sql}
        WHERE {to.is_at_place}
    ), "the moved" AS (SELECT * FROM "the writes" WHERE n NOT IN (SELECT n FROM "the unmoved"))
    SELECT CASE WHEN (count(*), count(DISTINCT n)) <> (cardinality($1), cardinality($1)) THEN '{lost}' END,
           array_agg(place ORDER BY n), (SELECT count(*) FROM "the moved")
    FROM (TABLE "the unmoved" UNION ALL SELECT "the moved".n, {to.place} FROM "the moved", {to.sql}
          WHERE EXISTS (TABLE "the moved") AND {to.holds(identity)} AND {to.is_just_written}) found"""

    def read_back(self) -> str:
        """Takes the rows that were sent, and their places. Gives the uncompared columns that hold something else,
        once for each row, how many rows do so in a compared one, and the rows' lines.
        """
        to, plan = self._to, self._plan
        # Another type, or another version of Postgres, may print the same value otherwise.
        pairs = {name: (to.text(name), to.text(name, sent)) for name, sent in sent_texts(self._columns).items()}
        pairs |= {name: (f"md5({to.text(name)})", f'"the rows".kept ->> {n}') for n, name in enumerate(self._kept)}

        def differing(compared: bool) -> str:
            names = (name for name in to.columns if name in pairs and (name in plan.compared) is compared)
            cases = (
                f"CASE WHEN {' IS DISTINCT FROM '.join(pairs[name])} THEN {quote_text(name)} END" for name in names
            )
            return f"array_remove(ARRAY[{', '.join(cases)}]::text[], NULL)"

        kept = "(SELECT current_setting('pgreconcile.kept')::jsonb) -> index" if self._kept else "NULL"
        fault = blame(plan.triggers, "change its %s; exclude that column, or")
        return f"""
    WITH "the found" AS (
        SELECT "the places".n, ({differing(True)})[1] AS altered, {differing(False)} AS stamped, {to.line()} AS line
        FROM {wanted_places("$2")}, LATERAL (
            SELECT $1::jsonb -> index AS sent, {kept} AS kept FROM (SELECT "the places".n::int - 1) i (index) OFFSET 0
        ) "the rows", {to.sql} WHERE {to.is_at_place})
    SELECT CASE WHEN {plan.triggers is not Triggers.ON} AND count(altered) > 0 THEN format('{fault}', min(altered)) END,
           ARRAY(SELECT unnest(stamped) FROM "the found"), count(altered), array_agg(line ORDER BY n) FROM "the found"
    """

    def side_effects(self) -> str:
        return side_effects(self._to, self._plan.triggers, self._action, self._columns)

    def in_sight(self) -> str | None:
        """Whether the next audit will find each row, and under its key. Takes rows that end in that, and the places."""
        to, key = self._to, self._plan.derived_key if self._action is Action.INSERT else None
        if not (to.within or key):
            return None
        is_written = f"EXISTS (SELECT FROM {wanted_places('$2')} WHERE {to.is_at_place})"
        found, sent = (line_sql(key), "convert_to(sent ->> -1, 'UTF8')") if key else ("true", "true")
        return f"""
    SELECT CASE WHEN ARRAY(SELECT {found} {to.clauses([is_written], deleted=False)} ORDER BY 1)
                  <> ARRAY(SELECT {sent} FROM {SENT} ORDER BY 1) THEN '{_OUTSIDE}' END"""


class Proof:
    """Made just before the write. Its methods return the side effects that are allowed, and raise for any other."""

    def __init__(self, transaction: Transaction, plan: TablePlan, action: Action, batch: Sequence[Change]) -> None:
        self._transaction = transaction
        self._plan = plan
        self._to = plan.destination
        self._action = action
        self._batch = batch
        self._checks = Checks(plan, action, batch[0].columns)
        if notes := self._checks.notes():
            transaction.run(notes, [change.place for change in batch])
        transaction.run(f"SELECT {MARK} IS NULL")

    def of_write(self, sent: str, returned: list[str]) -> tuple[list[bytes], Effects]:
        """Takes the rows that the statement was sent, and those that it returned. Also returns their lines now."""
        if self._action is Action.DELETE:
            return [b""] * len(self._batch), self._side_effects(rewritten=0)
        [(places, rewritten)] = _passed(self._transaction.run(self._checks.whereabouts(), returned))
        [(stamped, altered, lines)] = _passed(self._transaction.run(self._checks.read_back(), sent, places))
        effects = self._side_effects(rewritten) + Counter(("overridden_by_triggers", name) for name in stamped)
        if not self._batch[0].is_outside and (in_sight := self._checks.in_sight()):
            keys = json.dumps([[change.key.decode()] for change in self._batch], ensure_ascii=False)
            _passed(self._transaction.read_only(in_sight, keys, places))
        return lines, effects + Counter({("altered_by_triggers", ""): altered})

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

    def _side_effects(self, rewritten: int) -> Effects:
        found = self._transaction.run(self._checks.side_effects(), len(self._batch), rewritten)
        effects: Effects = Counter()
        for table, inserted, changed in _passed(found):
            effects += Counter({("inserted_by_triggers", table): inserted, ("changed_by_triggers", table): changed})
        return effects


def _passed(rows: list[Any]) -> list[Any]:
    if rows and rows[0][0]:
        raise RowRefusedError(rows[0][0])
    return [row[1:] for row in rows]
