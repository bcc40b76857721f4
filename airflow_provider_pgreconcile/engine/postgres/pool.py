"""The connections to each database, shared by the threads of an audit."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from functools import partial
from queue import LifoQueue
from typing import TypeVar

from ..config import Config
from ..errors import AuditError, ConnectionFailedError, ConnectionLostError, StaleSnapshotError
from ..model import Both, Side
from .session import Connect, Session

T = TypeVar("T")

_RETRIES = 2
_PAUSES_TO_RECONNECT = (0.2, 0.5, 1, 2, 4)  # seconds, in which a server can restart or free a connection


class Pool:
    """Up to `max_connections` sessions, opened as they are needed. Each serves one thread at a time."""

    def __init__(self, database: str, connect: Connect, config: Config) -> None:
        self._new_session = partial(Session, database, connect, config)
        self._sessions = [self._new_session() for _ in range(config.max_connections)]
        self._extra: list[Session] = []
        self._idle: LifoQueue[Session] = LifoQueue()
        self._connecting = threading.Lock()
        self._fault: Exception | None = None
        self._has_connected = False
        for session in self._sessions:
            self._idle.put(session)

    @contextmanager
    def session(self) -> Iterator[Session]:
        while not self._open(session := self._idle.get()):
            pass
        try:
            yield session
        finally:
            if not session.is_open:
                self._close_idle()
            self._idle.put(session)

    def extra_session(self) -> Session:
        """One beyond the limit, which the caller keeps to itself."""
        self._extra.append(session := self._new_session())
        return session

    def stop(self) -> None:
        """Cancels the running queries, and makes later ones fail."""
        for session in self._sessions + self._extra:
            session.refuse()

    def disconnect(self) -> None:
        for session in self._sessions:
            session.close()

    def _close_idle(self) -> None:
        """What ended one connection has likely ended these too, and each would use up a retry to find out."""
        with self._idle.mutex:
            for session in self._idle.queue:
                session.close()

    def _open(self, session: Session) -> bool:
        """False if the session is given up: a server that allows no further connection only makes the audit slower."""
        if session.is_open:
            return True
        with self._connecting:
            try:
                if self._fault:  # so that a hundred tables do not each wait for a server that is gone
                    raise self._fault
                return self._connect(session)
            except Exception as error:
                self._fault = error
                self._idle.put(session)
                raise

    def _connect(self, session: Session) -> bool:
        deadline = time.monotonic() + sum(_PAUSES_TO_RECONNECT)
        pauses = iter(_PAUSES_TO_RECONNECT if self._has_connected else _PAUSES_TO_RECONNECT[:2])
        while True:
            try:
                session.open()
            except ConnectionFailedError as error:
                if any(other.is_open for other in self._sessions):
                    return False
                if error.lasting or not (pause := next(pauses, 0)) or time.monotonic() > deadline:
                    raise
                time.sleep(pause)
            else:
                self._has_connected = True
                return True


class Link:
    """A session on each side, working at the same time."""

    def __init__(self, sessions: Both[Session], threads: ThreadPoolExecutor) -> None:
        self.sessions = sessions
        self._threads = threads

    @staticmethod
    @contextmanager
    def between(pools: Both[Pool]) -> Iterator[Link]:
        # The target first, so that one which does not answer holds none of the source's sessions.
        with pools.target.session() as target, pools.source.session() as source, ThreadPoolExecutor(2) as threads:
            link = Link(Both(source, target), threads)
            try:
                yield link
            finally:
                with suppress(AuditError):
                    link.end()

    def each(self, work: Callable[[Side], T]) -> Both[T]:
        futures = Both.of(lambda side: self._threads.submit(work, side))
        try:
            done, _ = wait(futures, return_when="FIRST_EXCEPTION")
            for future in futures:
                if future in done:
                    future.result()
        except BaseException:
            # Cancel until the work stops: a request that arrives between two statements does nothing.
            while running := [side for side in Side if not futures[side].done()]:
                for side in running:
                    self.sessions[side].cancel()
                wait(futures, timeout=0.2)
            for session in self.sessions:
                session.close_if_busy()
            raise
        return futures.map(lambda future: future.result())

    def end(self) -> None:
        """Gives up the snapshots and locks."""
        if any(session.in_transaction for session in self.sessions):
            self.each(lambda side: self.sessions[side].end())


def again_if_lost(work: Callable[[], T]) -> T:
    """The work must start from a fresh snapshot each time."""
    for _ in range(_RETRIES):
        with suppress(ConnectionLostError, StaleSnapshotError):
            return work()
    return work()


def on_both_sides(work: Callable[[Side], T]) -> Both[T]:
    """At the same time, for work that takes its own sessions. If both fail, the source's fault is raised."""
    with ThreadPoolExecutor(1) as thread:
        source = thread.submit(work, Side.SOURCE)
        try:
            target = work(Side.TARGET)
        finally:
            source.result()
    return Both(source.result(), target)
