"""The statements that write one batch, each behind its guards."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any

import psycopg
from psycopg.rows import tuple_row

from ..model import Action
from ..postgres.sequences import Counter
from ..sqltext import quote_name, quote_text
from .changes import Change, TablePlan
from .destination import wanted_places
from .journal import Journal, Written
from .lines import holds_null, line_sql, pick, values_of

_SENT = 'jsonb_array_elements($1::jsonb) WITH ORDINALITY "the rows" (sent, n)'


REFUSED_BY_TRIGGER = "a trigger refused it"


class RowRefusedError(Exception):
    """Postgres raised no error, but a row must not count as written."""


@dataclass
class Outcome:
    written: list[Change] = field(default_factory=list)
    journal: list[bytes] = field(default_factory=list)
    skipped: list[tuple[Change, str]] = field(default_factory=list)  # for good
    failed: list[tuple[Change, str]] = field(default_factory=list)  # they may succeed once other rows are written
    transactions: list[int] = field(default_factory=list)  # the low 32 bits of each, as in a row's xmin

    def add(self, other: Outcome) -> None:
        self.written += other.written
        self.journal += other.journal
        self.skipped += other.skipped
        self.failed += other.failed
        self.transactions += other.transactions


class Statements:
    """Within a transaction that the caller has begun."""

    def __init__(self, connection: psycopg.Connection[Any], plan: TablePlan) -> None:
        self._cursor = psycopg.RawCursor(connection, row_factory=tuple_row)
        self._plan = plan
        self._to = plan.destination
        self._side = plan.account.about.side

    def may_copy(self, action: Action, batch: Sequence[Change]) -> bool:
        """COPY is several times faster. But it returns no rows for the journal, and only an index can guard it."""
        whole_rows = batch[0].columns == self._to.columns and self._plan.arrives_as_sent
        needs_no_guard = self._to.is_unique and not self._to.may_leave_slice(action, self._to.columns)
        return action is Action.INSERT and whole_rows and needs_no_guard and not self._to.has_triggers

    def copy(self, batch: list[Change]) -> Outcome:
        with self._cursor.copy(f"COPY {self._to.sql} ({_listed(batch[0].columns)}) FROM STDIN".encode()) as copy:
            copy.write(b"\n".join([change.values for change in batch]) + b"\n")
            journal = Journal.encode(self._plan, [Written(b"", change.values) for change in batch])
        return Outcome(batch, [journal], transactions=self._transactions())

    def write(self, action: Action, batch: list[Change]) -> Outcome:
        outcome = Outcome()
        if action is Action.INSERT:
            batch = self._without_taken_keys(batch, outcome)
        else:
            batch = self._without_dependents(action, self._lock_unchanged(batch, outcome), outcome)
        if batch:
            rows = {Action.INSERT: self._insert, Action.UPDATE: self._update, Action.DELETE: self._delete}[action](
                batch
            )
            if len(rows) != len(batch):
                raise RowRefusedError(REFUSED_BY_TRIGGER)
            outcome.add(Outcome(batch, [Journal.encode(self._plan, rows)], transactions=self._transactions()))
        return outcome

    def move_sequences(self, written: Sequence[Change]) -> None:
        for counter in self._to.counters:
            if statement := move_sequence(counter, written):
                self._run(statement)

    def _transactions(self) -> list[int]:
        """No function gives the id of a subtransaction, but it holds a lock on that."""
        locks = "SELECT transactionid::text FROM pg_locks WHERE locktype = 'transactionid' AND pid = pg_backend_pid()"
        return [int(xid) for (xid,) in self._run(locks)]

    def _insert(self, batch: list[Change]) -> list[Written]:
        columns = batch[0].columns
        statement = f"""
            INSERT INTO {self._to.sql} ({_listed(columns)}) OVERRIDING SYSTEM VALUE
            SELECT {", ".join(self._sent(columns, name) for name in columns)} FROM {_SENT} ORDER BY n
            RETURNING 0, ROW({quote_name(self._to.table.name.table)}.*)::text"""
        rows = self._write(Action.INSERT, columns, statement, _as_json(batch))
        return [Written(b"", after) for _, after in rows]

    def _update(self, batch: list[Change]) -> list[Written]:
        columns = batch[0].columns
        assignments = ", ".join(f"{quote_name(name)} = {self._sent(columns, name)}" for name in columns)
        statement = f"""
            UPDATE {self._to.sql} SET {assignments}
            FROM {_SENT} JOIN {wanted_places("$2")} USING (n) WHERE {self._to.is_at_place}
            RETURNING "the rows".n, ROW({quote_name(self._to.table.name.table)}.*)::text"""
        rows = self._write(Action.UPDATE, columns, statement, _as_json(batch), _places(batch))
        return [Written(batch[n - 1].before, after) for n, after in rows]

    def _delete(self, batch: list[Change]) -> list[Written]:
        statement = f"""
            DELETE FROM {self._to.sql} USING {wanted_places("$1")} WHERE {self._to.is_at_place}
            RETURNING "the places".n, NULL::text"""
        return [Written(batch[n - 1].before, b"") for n, _ in self._write(Action.DELETE, (), statement, _places(batch))]

    def _write(
        self, action: Action, columns: Sequence[str], statement: str, *parameters: object
    ) -> list[tuple[Any, bytes]]:
        """Defaults and triggers run in the database's own time zone. The rows that come back become lines."""
        if self._plan.reads_in_any_zone:
            self._run("SET LOCAL TimeZone TO DEFAULT")
        rows = self._run(statement, *parameters)
        self._run("SET LOCAL TimeZone TO 'UTC'")
        typed = f"unnest($1::text[]::{self._to.sql}[]) {quote_name(self._to.table.name.table)}"
        lines = self._run(f"SELECT {self._to.line} FROM {typed}", [row for _, row in rows])
        if self._to.may_leave_slice(action, columns):
            self._check_within(typed, [row for _, row in rows])
        return [(mark, line) for (mark, _), (line,) in zip(rows, lines, strict=True)]

    def _check_within(self, typed: str, rows: list[str]) -> None:
        """By key and not by place, since a trigger may have written the row once more."""
        to = self._to
        key = ", ".join(map(to.column, to.key)) if to.is_unique else line_sql(map(to.column, to.key))
        is_written = f"({key}) IN (SELECT {key} FROM {typed})"
        [(live,)] = self._read_only(f"SELECT count(*) {to.clauses([is_written], deleted=False)}", rows)
        if live < len(rows):
            raise RowRefusedError("it would land outside the filter, or as deleted; see copy_columns")

    def _lock_unchanged(self, batch: list[Change], outcome: Outcome) -> list[Change]:
        statement = f"""
            SELECT "the places".n, {self._to.line} FROM {wanted_places("$1")}, {self._to.sql}
            WHERE {self._to.is_at_place} FOR UPDATE OF {quote_name(self._to.table.name.table)}"""
        now = dict(self._run(statement, _places(batch)))
        changed = {n for n, change in enumerate(batch, start=1) if now.get(n) != change.before}
        reason = f"changed on the {self._side} just before it was to be written"
        outcome.skipped += [(batch[n - 1], reason) for n in sorted(changed)]
        return _without(batch, changed)

    def _without_taken_keys(self, batch: list[Change], outcome: Outcome) -> list[Change]:
        to, columns = self._to, batch[0].columns
        if not set(to.key) <= set(columns):
            return batch
        sent, held = [self._sent(columns, name) for name in to.key], list(map(to.column, to.key))
        if to.is_unique:
            same_key = f"({', '.join(held)}) = ({', '.join(sent)})"
            statement = f"SELECT n FROM {_SENT} WHERE EXISTS (SELECT FROM {to.sql} WHERE {same_key})"
        else:
            # No index would stop a writer from adding the key between this check and the commit.
            self._run(f"LOCK {to.sql} IN SHARE ROW EXCLUSIVE MODE")
            is_sent = f'({line_sql(held)} IN (SELECT id FROM "the keys")) IS TRUE'
            statement = f"""
                WITH "the keys" AS MATERIALIZED (SELECT n, {line_sql(sent)} AS id FROM {_SENT})
                SELECT n FROM "the keys" WHERE (id IN (SELECT {line_sql(held)} {to.clauses([is_sent])})) IS TRUE"""
        taken = {n for (n,) in self._read_only(statement, _as_json(batch))}
        # For now: the row that holds the key may be one that is to be deleted.
        reason = f"the {self._side} has a row with its key, perhaps outside the filter"
        outcome.failed += [(batch[n - 1], reason) for n in sorted(taken)]
        return _without(batch, taken)

    def _without_dependents(self, action: Action, batch: list[Change], outcome: Outcome) -> list[Change]:
        """The rows are locked, so none can gain a child after this check."""
        while True:
            size = len(batch)
            for key in self._to.children:
                if action is Action.DELETE:
                    acting = batch if key.acts_on_delete else []
                else:
                    acting = [one for one in batch if self._to.sets_off(key, one.columns, one.values, one.before)]
                gone = {one.place for one in acting if action is Action.DELETE}
                rows = self._run(self._to.dependents(key, "$1"), _places(acting)) if acting else []
                held = {parent for parent, child in rows if child not in gone}
                reason = f"it would cascade through {key.name} to {key.child}"
                outcome.failed += [(one, reason) for one in batch if one.place in held]
                batch = [one for one in batch if one.place not in held]
            if len(batch) == size:  # else a row that now stays may be the child of another in the batch
                return batch

    def _sent(self, columns: Sequence[str], name: str) -> str:
        return self._to.cast(f'"the rows".sent ->> {columns.index(name)}', name)

    def _read_only(self, statement: str, *parameters: object) -> list[Any]:
        """For those that hold the user's filter, which must not be able to write here either."""
        with self._cursor.connection.transaction(force_rollback=True):
            self._run("SET LOCAL transaction_read_only = on")
            return self._run(statement, *parameters)

    def _run(self, statement: str, *parameters: object) -> list[Any]:
        self._cursor.execute(statement.encode(), parameters or None, binary=bool(parameters))
        return self._cursor.fetchall() if self._cursor.description else []


def move_sequence(counter: Counter, written: Sequence[Change]) -> str | None:
    """A statement that takes it past the values that were written, and never back."""
    texts = (pick(one.values, [one.columns.index(counter.column)]) for one in written if counter.column in one.columns)
    numbers = (Decimal(text.decode()) for text in texts if not holds_null(text))
    within = [int(number) for number in numbers if number.is_finite() and counter.lowest <= number <= counter.highest]
    if not within:
        return None
    furthest = str(max(within) if counter.step > 0 else min(within))
    # By whole steps, since one database may hand out the odd numbers and the other the even ones.
    reached = f"(last_value + div(({furthest})::numeric - last_value, {counter.step}) * {counter.step})::int8"
    sequence = counter.sequence
    return f"SELECT setval({quote_text(sequence)}, {reached}) FROM {sequence} WHERE {counter.is_behind(furthest)}"


def _without(batch: list[Change], numbers: set[int]) -> list[Change]:
    return [change for n, change in enumerate(batch, start=1) if n not in numbers]


def _listed(columns: Sequence[str]) -> str:
    return ", ".join(map(quote_name, columns))


def _as_json(batch: Sequence[Change]) -> str:
    return json.dumps([values_of(change.values) for change in batch], ensure_ascii=False)


def _places(batch: Sequence[Change]) -> list[str]:
    return [change.place for change in batch]
