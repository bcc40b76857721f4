"""Writes batches, each in a transaction of its own that is journalled before it commits."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

import psycopg

from ..lanes import attempt
from ..model import Action, Both, Failure
from ..postgres.faults import name_of_error, was_raised_by_a_function
from ..postgres.pool import Pool
from ..postgres.session import Session
from .changes import Change, ChangeList, TablePlan, in_batches
from .journal import Journal
from .order import steps
from .statements import REFUSED_BY_TRIGGER, Outcome, RowRefusedError, Statements

# Classes of error that one row can cause: its data, a constraint, a trigger, a size.
_OF_A_ROW = ("09", "22", "23", "27", "38", "39", "44", "54")
_MOST_FAILURES_IN_A_ROW = 200


class Writer:
    def __init__(self, journal: Journal, plan: TablePlan, action: Action) -> None:
        self._journal = journal
        self._plan = plan
        self._action = action
        self._failures_in_a_row = 0

    @property
    def has_given_up(self) -> bool:
        """Finding each row that fails takes two statements, which is too slow where all do."""
        return self._failures_in_a_row >= _MOST_FAILURES_IN_A_ROW

    def write(self, session: Session, batch: list[Change]) -> Outcome:
        session.end()
        connection = session.open()
        statements = Statements(connection, self._plan)
        with session.errors_explained(), connection.transaction():
            # Each statement must see the latest rows, and name the constraints that it breaks.
            connection.execute(
                "SET TRANSACTION ISOLATION LEVEL READ COMMITTED READ WRITE; SET CONSTRAINTS ALL IMMEDIATE"
            )
            connection.execute(session.settings_statement().encode())
            outcome = None
            if statements.may_copy(self._action, batch) and not self.has_given_up:
                with suppress(psycopg.DataError, psycopg.IntegrityError), connection.transaction():
                    outcome = statements.copy(batch)
            outcome = outcome or self._isolating(connection, partial(statements.write, self._action), batch)
            if outcome.written:
                if self._action is not Action.DELETE:
                    statements.move_sequences(outcome.written)
                cursor = connection.cursor(row_factory=psycopg.rows.tuple_row)
                [(transaction,)] = cursor.execute("SELECT pg_current_xact_id()::text")
                encoded = b"".join(outcome.journal)
                self._journal.record(self._plan, self._action, session.address, int(transaction), encoded)
                self._plan.note_writes(int(transaction), outcome.transactions)
        self._plan.account.count_written(self._action, outcome.written)
        return outcome

    def _isolating(
        self, connection: psycopg.Connection[object], write: Callable[[list[Change]], Outcome], batch: list[Change]
    ) -> Outcome:
        """Halves a batch that fails, until the rows at fault are alone."""
        try:
            with connection.transaction():
                outcome = write(batch)
        except (psycopg.Error, RowRefusedError) as error:
            reason = _reason(error)
            if reason is None:
                raise
            if len(batch) == 1 or self.has_given_up:
                self._failures_in_a_row += 1
                reason += f", in a batch after {_MOST_FAILURES_IN_A_ROW} rows in a row had failed" * (len(batch) > 1)
                return Outcome(failed=[(change, reason) for change in batch])
            outcome, half = Outcome(), len(batch) // 2
            for part in (batch[:half], batch[half:]):
                outcome.add(self._isolating(connection, write, part))
        else:
            self._failures_in_a_row = 0
        return outcome


def _reason(error: psycopg.Error | RowRefusedError) -> str | None:
    """None unless a row can be at fault. Postgres' own message may quote values."""
    if isinstance(error, RowRefusedError):
        return str(error)
    if was_raised_by_a_function(error):
        return REFUSED_BY_TRIGGER
    if not (error.sqlstate or "").startswith(_OF_A_ROW):
        return None
    subject = error.diag.constraint_name or error.diag.column_name
    return name_of_error(error) + (f" on {subject}" if subject else "")


def write_plans(pools: Both[Pool], journal: Journal, plans: Sequence[TablePlan], folder: Path) -> None:
    """A row that fails is tried again after all others, for as long as any of those succeed."""
    waiting = {(plan, action): plan.changes[action] for plan, action in steps(plans) if plan.changes[action]}
    while waiting:
        progress = False
        for (plan, action), changes in list(waiting.items()):
            failed = waiting[plan, action] = ChangeList(folder)
            batches = in_batches(() if plan.account.error else changes, plan.batch_size)
            done = attempt(partial(_write_all, pools, Writer(journal, plan, action), plan, action, batches, failed))
            if isinstance(done, Failure):
                plan.account.error = f"{done.message} What was written before is journalled; repair again for the rest."
            progress |= done is True
        waiting = {step: changes for step, changes in waiting.items() if changes}
        if not progress:
            break
    for (plan, action), changes in waiting.items():
        for change in changes:
            plan.account.skip(action, change.key, change.failure)


def _write_all(
    pools: Both[Pool],
    writer: Writer,
    plan: TablePlan,
    action: Action,
    batches: Iterable[list[Change]],
    failed: ChangeList,
) -> bool:
    """Whether any row was written."""
    progress = False
    for batch in batches:
        with pools[plan.account.about.side].session() as session:
            outcome = writer.write(session, batch)
        progress |= bool(outcome.written)
        for change, reason in outcome.skipped:
            plan.account.skip(action, change.key, reason)
        failed.extend(change._replace(failure=reason) for change, reason in outcome.failed)
    return progress
