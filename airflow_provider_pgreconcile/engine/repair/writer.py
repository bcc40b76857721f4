"""Writes batches, each in a transaction of its own that is proved and journalled before it commits."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

import psycopg

from ..lanes import attempt
from ..model import Action, Both, Failure, Triggers
from ..postgres.faults import name_of_error, was_raised_by_a_function
from ..postgres.pool import Pool
from ..postgres.session import Session
from .changes import Change, ChangeList, TablePlan, in_batches
from .effects import SWALLOWED, switch_triggers_off, switch_triggers_on
from .journal import Journal
from .order import steps
from .proof import RowRefusedError
from .statements import Outcome, Statements
from .transaction import Transaction

# Classes of error that one row can cause: its data, a constraint, a trigger, a size.
_OF_A_ROW = ("09", "22", "23", "27", "38", "39", "44", "54")
# Any other that a function meets is the row's too, but for these: the link, rights, locks, cancels and the server.
_NEVER_OF_A_ROW = ("08", "25", "28", "40", "42501", "53", "55P03", "57", "58", "72", "F0", "XX")
_MOST_FAILURES_IN_A_ROW = 1000


class Writer:
    def __init__(self, journal: Journal, plan: TablePlan, action: Action) -> None:
        self._journal = journal
        self._plan = plan
        self._action = action
        self._failures_in_a_row = 0

    @property
    def has_given_up(self) -> bool:
        """Finding each row that fails takes two attempts, which is too slow where all do."""
        return self._failures_in_a_row >= _MOST_FAILURES_IN_A_ROW

    def write(self, session: Session, batch: list[Change], meanwhile: Callable[[], object] = lambda: None) -> Outcome:
        """`meanwhile` may be called while the server is busy with the batch."""
        plan, action = self._plan, self._action
        silences_triggers = plan.triggers is Triggers.OFF and plan.destination.has_triggers
        with Transaction.on(session) as transaction:
            statements, outcome = Statements(transaction, plan), None
            if silences_triggers:
                transaction.run(switch_triggers_off(plan.destination))
            if statements.may_copy(action, batch) and not self.has_given_up:
                with suppress(psycopg.DataError, psycopg.IntegrityError, RowRefusedError), transaction.savepoint():
                    outcome = statements.copy(batch, meanwhile)
            outcome = outcome or self._isolating(transaction, partial(statements.write, action), batch)
            if silences_triggers:
                transaction.run(switch_triggers_on())
            if outcome.written:
                if action is not Action.DELETE:
                    statements.move_sequences(outcome.written)
                [(number,)] = transaction.run("SELECT pg_current_xact_id()::text")
                self._journal.record(plan, action, session.address, int(number), b"".join(outcome.journal))
                plan.note_writes(int(number), outcome.transactions)
        plan.account.count_written(action, outcome.written)
        plan.account.effects += outcome.effects
        return outcome

    def _isolating(
        self, transaction: Transaction, write: Callable[[list[Change]], Outcome], batch: list[Change]
    ) -> Outcome:
        """Halves a batch that fails, until the rows at fault are alone."""
        try:
            with transaction.savepoint():
                outcome = write(batch)
        except (psycopg.Error, RowRefusedError) as error:
            reason = _reason(error)
            if reason is None:
                raise
            if len(batch) == 1 or self.has_given_up:
                self._failures_in_a_row += 1
                reason += f", in a batch after {_MOST_FAILURES_IN_A_ROW:,} rows in a row had failed" * (len(batch) > 1)
                return Outcome(failed=[(change, reason) for change in batch])
            outcome, half = Outcome(), len(batch) // 2
            for part in (batch[:half], batch[half:]):
                outcome.add(self._isolating(transaction, write, part))
        else:
            self._failures_in_a_row = 0
        return outcome


def _reason(error: psycopg.Error | RowRefusedError) -> str | None:
    """None unless a row can be at fault. Postgres' own message may quote values."""
    if isinstance(error, RowRefusedError):
        return str(error)
    if was_raised_by_a_function(error):
        return SWALLOWED
    if not (state := error.sqlstate or "08").startswith(_OF_A_ROW):
        is_the_rows = error.diag.context and not state.startswith(_NEVER_OF_A_ROW)
        return f"{name_of_error(error)} in a trigger or a function" if is_the_rows else None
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
