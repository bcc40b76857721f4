"""Notices a link that has stalled. TCP's keepalives cannot, where a relay or a tunnel answers in the server's place.

A long query is just as silent, so after a silence the server is asked, on another connection, whether it is at work.
"""

from __future__ import annotations

import os
import socket
import struct
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager, suppress
from typing import Any

import psycopg
from psycopg.rows import tuple_row

from .faults import connection_fault

# Which backend of which server a session has. Behind a pooler it is another in each transaction.
BACKEND = "pg_backend_pid(), extract(epoch FROM pg_postmaster_start_time())::int8"
_QUERY = f"SELECT {BACKEND}, (SELECT wait_event_type IS DISTINCT FROM 'Client' FROM pg_stat_activity WHERE pid = %s)"
_LAST_SENT_AND_RECEIVED = struct.Struct("44xI4xI")  # in Linux's tcp_info, in milliseconds


class Watchdog:
    """For one session."""

    def __init__(self, connect: Callable[[], psycopg.Connection[Any]], seconds: float) -> None:
        self._connect = connect
        self._seconds = seconds
        self.backend: tuple[int, int] | None = None  # known only if it stays the same
        self.has_cut = False

    @contextmanager
    def watching(self, connection: psycopg.Connection[Any]) -> Iterator[None]:
        """While the session waits for the server. It cuts a stalled connection, which ends the wait with an error."""
        self.has_cut = False
        if not (self._seconds and hasattr(socket, "TCP_INFO")):
            yield
            return
        finished = threading.Event()
        link = socket.socket(fileno=os.dup(connection.fileno()))
        threading.Thread(target=self._watch, args=(link, finished), daemon=True).start()
        try:
            yield
        finally:
            finished.set()

    def _watch(self, link: socket.socket, finished: threading.Event) -> None:
        with link, suppress(OSError):  # a Unix socket has no such clock, and cannot stall
            while not finished.wait(self._seconds / 2):
                asked = time.monotonic()
                if _silence(link) < self._seconds or self._is_at_work():
                    finished.wait(self._seconds / 2)
                # An answer may have been on its way as the server was asked.
                elif not finished.wait(min(self._seconds, 3)) and _silence(link) > time.monotonic() - asked:
                    self.has_cut = True
                    link.shutdown(socket.SHUT_RDWR)
                    return

    def _is_at_work(self) -> bool:
        """True also where that cannot be told, as long as the server answers."""
        answer: Future[bool] = Future()
        reached = threading.Event()

        def ask() -> None:
            pid, started = self.backend or (0, 0)
            try:
                with self._connect() as connection:
                    reached.set()
                    [(_, this_server, at_work)] = connection.cursor(row_factory=tuple_row).execute(_QUERY, [pid])
                answer.set_result(this_server != started or bool(at_work))
            except psycopg.Error as error:
                answer.set_result(connection_fault("", error).refused)
            except Exception:
                answer.set_result(True)

        threading.Thread(target=ask, daemon=True).start()
        # A pooler that has no backend to spare lets a client in, and then keeps it waiting.
        return answer.result() if wait([answer], timeout=self._seconds).done else reached.is_set()


def _silence(link: socket.socket) -> float:
    info = link.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, _LAST_SENT_AND_RECEIVED.size)
    return float(min(_LAST_SENT_AND_RECEIVED.unpack(info))) / 1000
