"""The statements that write one batch. Each write is proved before it counts."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from ..model import Action
from ..postgres import sequences
from ..sqltext import quote_name, quote_text
from .changes import Change, TablePlan
from .destination import Destination, wanted_places
from .effects import SWALLOWED
from .journal import Journal
from .lines import pick_each
from .proof import Proof, RowRefusedError
from .transaction import AS_AUDITOR, SENT, Transaction, as_application, as_json, sent_texts


@dataclass
class Outcome:
    written: list[Change] = field(default_factory=list)
    journal: list[bytes] = field(default_factory=list)
    skipped: list[tuple[Change, str]] = field(default_factory=list)  # for good
    failed: list[tuple[Change, str]] = field(default_factory=list)  # they may succeed once other rows are written
    transactions: list[int] = field(default_factory=list)  # the low 32 bits of each, as in a row's xmin
    effects: Counter[tuple[str, str]] = field(default_factory=Counter)

    def add(self, other: Outcome) -> None:
        self.written += other.written
        self.journal += other.journal
        self.skipped += other.skipped
        self.failed += other.failed
        self.transactions += other.transactions
        self.effects += other.effects


class Statements:
    """Each raises `RowRefusedError` where the caller must roll back what it did."""

    def __init__(self, transaction: Transaction, plan: TablePlan) -> None:
        self._transaction = transaction
        self._run = transaction.run
        self._plan = plan
        self._to = plan.destination
        self._side = plan.account.about.side

    def may_copy(self, action: Action, batch: Sequence[Change]) -> bool:
        """COPY is several times faster. But it returns no rows for the journal, and only an index can guard it."""
        whole_rows = batch[0].columns == self._to.columns and self._plan.arrives_as_sent
        return action is Action.INSERT and whole_rows and self._to.is_unique and not self._to.has_triggers

    def copy(self, batch: list[Change], meanwhile: Callable[[], object]) -> Outcome:
        proof = Proof(self._transaction, self._plan, Action.INSERT, batch)
        with self._transaction.copy(f"COPY {self._to.sql} ({_listed(batch[0].columns)}) FROM STDIN") as copy:
            lines = [change.values for change in batch]
            copy.write(b"\n".join(lines) + b"\n")
            journal = Journal.encode(self._plan, [b""] * len(lines), lines, Action.INSERT)
            prove = proof.of_copy(lines)
            meanwhile()
        return Outcome(batch, [journal], transactions=self._transaction.ids(), effects=prove())

    def write(self, action: Action, batch: list[Change]) -> Outcome:
        outcome = Outcome()
        batch = (self._without_taken_keys if action is Action.INSERT else self._lock_unchanged)(batch, outcome)
        if not batch:
            return outcome
        proof = Proof(self._transaction, self._plan, action, batch)
        sent = "" if action is Action.DELETE else as_json(change.values for change in batch)
        parameters = [*[sent] * (action is not Action.DELETE), *[_places(batch)] * (action is not Action.INSERT)]
        self._run(as_application(self._plan.reads_in_any_zone))
        returned = self._run(write_statement(self._to, action, batch[0].columns), *parameters)
        self._run(f"SET CONSTRAINTS ALL IMMEDIATE; {AS_AUDITOR}")  # a trigger may have deferred them again
        if len(returned) != len(batch):
            raise RowRefusedError(SWALLOWED)
        lines, effects = proof.of_write(sent, [row for (row,) in returned])
        journal = Journal.encode(self._plan, [change.before for change in batch], lines, action)
        outcome.add(Outcome(batch, [journal], transactions=self._transaction.ids(), effects=effects))
        return outcome

    def move_sequences(self, written: Sequence[Change]) -> None:
        for counter in self._to.counters:
            if statement := move_sequence(counter, written):
                self._run(statement)

    def _lock_unchanged(self, batch: list[Change], outcome: Outcome) -> list[Change]:
        statement = f"""
            SELECT "the places".n, {self._to.line()} FROM {wanted_places("$1")}, {self._to.sql}
            WHERE {self._to.is_at_place} FOR UPDATE OF {quote_name(self._to.table.name.table)}"""
        now = dict(self._run(statement, _places(batch)))
        changed = {n for n, change in enumerate(batch, start=1) if now.get(n) != change.before}
        reason = f"changed on the {self._side} just before it was to be written"
        outcome.skipped += [(batch[n - 1], reason) for n in sorted(changed)]
        return _without(batch, changed)

    def _without_taken_keys(self, batch: list[Change], outcome: Outcome) -> list[Change]:
        to, texts = self._to, sent_texts(batch[0].columns)
        if not texts.keys() >= set(to.key):
            return batch
        key = {name: texts[name] for name in to.key}
        if to.is_unique:
            statement = f'SELECT "the rows".n FROM {SENT} WHERE EXISTS (SELECT FROM {to.sql} WHERE {to.holds(key)})'
        else:
            # No index would stop a writer from adding the key between this check and the commit.
            self._run(f"LOCK {to.sql} IN SHARE ROW EXCLUSIVE MODE")
            is_sent = f'({to.line(key)} IN (SELECT id FROM "the keys")) IS TRUE'
            statement = f"""
                WITH "the keys" AS MATERIALIZED (SELECT n, {to.line_from(key)} AS id FROM {SENT})
                SELECT n FROM "the keys" WHERE (id IN (SELECT {to.line(key)} {to.clauses([is_sent])})) IS TRUE"""
        taken = {n for (n,) in self._transaction.read_only(statement, as_json(change.values for change in batch))}
        # For now: the row that holds the key may be one that is to be deleted.
        outcome.failed += [(batch[n - 1], self._plan.key_is_taken) for n in sorted(taken)]
        return _without(batch, taken)


def write_statement(to: Destination, action: Action, columns: Sequence[str]) -> str:
    """Takes the rows to send, unless it deletes, and then their places, unless it inserts.

    For `Checks.whereabouts`, it returns each row's number, place and identity.
    """
    if action is Action.DELETE:
        return f"DELETE FROM {to.sql} USING {wanted_places('$1')} WHERE {to.is_at_place} RETURNING 'null'::text"
    sent = {quote_name(name): to.cast(text, name) for name, text in sent_texts(columns).items()}
    whereabouts = ", ".join([to.place, *map(to.text, to.identity)])
    if action is Action.INSERT:  # it cannot return a number, but returns the rows in order, or they fail their proof
        return f"""
    INSERT INTO {to.sql} ({_listed(columns)}) OVERRIDING SYSTEM VALUE
    SELECT {", ".join(sent.values())} FROM {SENT} ORDER BY n
    RETURNING to_json(ARRAY['0', {whereabouts}])::text"""
    return f"""
    UPDATE {to.sql} SET {", ".join(map(" = ".join, sent.items()))}
    FROM {SENT} JOIN {wanted_places("$2")} USING (n) WHERE {to.is_at_place}
    RETURNING to_json(ARRAY["the rows".n::text, {whereabouts}])::text"""


def move_sequence(counter: sequences.Counter, written: Sequence[Change]) -> str | None:
    """A statement that takes it past the values that were written, and never back."""
    if counter.column not in (columns := written[0].columns):
        return None
    texts = pick_each((one.values for one in written), [columns.index(counter.column)])
    # Those of a numeric or a text column need not be whole numbers.
    numbers = (int(text) if text.isdigit() and len(text) < 20 else _whole_part(text) for text in texts)
    within = [number for number in numbers if number is not None and counter.lowest <= number <= counter.highest]
    if not within:
        return None
    furthest = str(max(within) if counter.step > 0 else min(within))
    # By whole steps, since one database may hand out the odd numbers and the other the even ones.
    reached = f"(last_value + div(({furthest})::numeric - last_value, {counter.step}) * {counter.step})::int8"
    sequence = counter.sequence
    return f"SELECT setval({quote_text(sequence)}, {reached}) FROM {sequence} WHERE {counter.is_behind(furthest)}"


def _whole_part(text: bytes) -> int | None:
    return int(match[1]) if (match := re.fullmatch(rb"(-?\d{1,20})(\.\d*)?", text)) else None


def _without(batch: list[Change], numbers: set[int]) -> list[Change]:
    return [change for n, change in enumerate(batch, start=1) if n not in numbers]


def _listed(columns: Sequence[str]) -> str:
    return ", ".join(map(quote_name, columns))


def _places(batch: Sequence[Change]) -> list[str]:
    return [change.place for change in batch]
