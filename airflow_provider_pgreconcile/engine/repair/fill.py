"""The first fill of an empty table, in which rows go from one database to the other without being listed first."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial

from ..diff.queries import Queries
from ..model import Action
from ..postgres.pool import Link
from .changes import Change, TablePlan
from .journal import Journal
from .lines import pick
from .transfer import Transfer
from .writer import Writer

_DIGEST_WIDTH = 20
_SHOWN = 10  # taking out each row's key would cost a second a million
_change = partial(tuple.__new__, Change)  # several times faster than its own constructor


def fill(link: Link, plan: TablePlan, journal: Journal, queries: Queries, transfer: Transfer, key: list[str]) -> None:
    """A row that fails is left for the audit to find."""
    side, writer = plan.account.about.side, Writer(journal, plan, Action.INSERT)
    sender, comparison = link.sessions[side.other], queries.comparison
    selected = ", ".join([f"lpad(({queries.digest(side.other)})::text, {_DIGEST_WIDTH})", *transfer.selected()])
    sender.begin("SELECT", [comparison.tables[side.other]])
    chunks = sender.stream(f"SELECT {selected} {comparison.clauses(side.other, [])}", "SELECT")
    batches = (batch for chunk in chunks for batch in _batches(chunk, plan.batch_size, transfer.columns, key))
    with ThreadPoolExecutor(1) as ahead:
        try:
            batch = next(batches, None)
            while batch and not writer.has_given_up:
                # Any sooner, and the reading would hold up the writer's round trips.
                read_ahead = cache(partial(ahead.submit, next, batches, None))
                writer.write(link.sessions[side], batch, read_ahead)
                batch = read_ahead().result()
        finally:
            sender.cancel()
            ahead.shutdown()
            sender.close_if_busy()


def _batches(chunk: bytes, size: int, columns: tuple[str, ...], key: Sequence[str]) -> Iterator[list[Change]]:
    lines, risks = chunk.splitlines(), ("changed_side_unknown",)
    for start in range(0, len(lines), size):
        batch = [
            _change((b"", columns, line[_DIGEST_WIDTH + 1 :], "", b"", risks, int(line[:_DIGEST_WIDTH]), 0, False, ""))
            for line in lines[start : start + size]
        ]
        batch[:_SHOWN] = [one._replace(key=pick(one.values, list(map(columns.index, key)))) for one in batch[:_SHOWN]]
        yield batch
