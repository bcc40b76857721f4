"""One snapshot of the source for all targets, so that a scan which one has asked for also answers the others."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from datetime import datetime, timezone

from ..errors import AuditError
from .pool import Pool
from .session import Rows


class SharedSnapshot:
    def __init__(self, name: str) -> None:
        self.name = name
        self.taken_at = datetime.now(timezone.utc)
        self._answers: dict[str, Rows] = {}
        self._asking: dict[str, threading.Lock] = {}

    def answers(self, statements: Sequence[str], ask: Callable[[list[str]], list[Rows]]) -> list[Rows]:
        """Asks only for those that nobody has asked for. If another's request fails, this one makes it again."""
        with ExitStack() as locks:
            for statement in sorted(set(statements) - self._answers.keys()):
                locks.enter_context(self._asking.setdefault(statement, threading.Lock()))
            wanted = [statement for statement in statements if statement not in self._answers]
            if wanted:
                self._answers.update(zip(wanted, ask(wanted), strict=True))
        return [self._answers[statement] for statement in statements]


@contextmanager
def share_snapshot(source: Pool) -> Iterator[SharedSnapshot | None]:
    """None if the server has no connection to spare. It locks no table, so that nothing queues behind a slow fleet."""
    session, shared = source.extra_session(), None
    try:
        with suppress(AuditError):
            session.begin("SELECT pg_export_snapshot()")
            session.query()
            shared = SharedSnapshot(session.opening_row[0])
        yield shared
    finally:
        session.close()
