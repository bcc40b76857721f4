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
from concurrent.futures import wait
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

import psycopg
from psycopg.rows import tuple_row

from .background import in_background
from .faults import connection_fault

# Which backend of which server a session has. Behind a pooler it is another in each transaction.
BACKEND = "pg_backend_pid(), extract(epoch FROM pg_postmaster_start_time())::int8"
_QUERY = f"""SELECT {BACKEND}, extract(epoch FROM now() - pg_postmaster_start_time()),
    (SELECT wait_event_type IS DISTINCT FROM 'Client' FROM pg_stat_activity WHERE pid = %s)"""
_LAST_SENT_AND_RECEIVED = struct.Struct("44xI4xI")  # in Linux's tcp_info, in milliseconds


class Watchdog:
    """For one session."""

    def __init__(self, connect: Callable[[], psycopg.Connection[Any]], seconds: float) -> None:
        self._connect = connect
        self._seconds = seconds
        self.backend: tuple[int, int] | None = None  # known only if it stays the same
        self.has_cut = False
        self._wait: tuple[socket.socket, threading.Event] | None = None
        self._announced_pid, self._opened_at = 0, 0.0

    def meet(self, connection: psycopg.Connection[Any]) -> None:
        """Until its first answer, all that is known is the pid that it announced, which a pooler makes up."""
        self.backend, self._announced_pid, self._opened_at = None, connection.info.backend_pid, time.monotonic()

    @contextmanager
    def watching(self, connection: psycopg.Connection[Any]) -> Iterator[None]:
        """While the session waits for the server. It cuts a stalled connection, which ends the wait with an error."""
        self.has_cut = False
        finished = threading.Event()
        link = socket.socket(fileno=os.dup(connection.fileno()))
        self._wait = link, finished
        threading.Thread(target=self._watch, args=self._wait, daemon=True).start()
        try:
            yield
        finally:
            finished.set()

    def cut_after(self, seconds: float) -> None:
        """Unless the present wait has ended by then."""

        def cut_if_unfinished(link: socket.socket, finished: threading.Event) -> None:
            if not finished.wait(seconds):
                self._cut(link)

        if self._wait:
            in_background(partial(cut_if_unfinished, *self._wait))

    def _cut(self, link: socket.socket) -> None:
        self.has_cut = True
        link.shutdown(socket.SHUT_RDWR)

    def _watch(self, link: socket.socket, finished: threading.Event) -> None:
        with link, suppress(OSError):  # a Unix socket has no such clock, and cannot stall
            is_on = self._seconds and hasattr(socket, "TCP_INFO")
            while not finished.wait(self._seconds / 2 if is_on else None):
                asked = time.monotonic()
                if _silence(link) < self._seconds or self._is_at_work():
                    finished.wait(self._seconds / 2)
                # An answer may have been on its way as the server was asked.
                elif not finished.wait(min(self._seconds, 3)) and _silence(link) > time.monotonic() - asked:
                    self._cut(link)
                    return

    def _is_at_work(self) -> bool:
        """True also where that cannot be told, as long as the server answers."""
        reached = threading.Event()

        def ask() -> bool:
            pid, started = self.backend or (self._announced_pid, None)
            try:
                with self._connect() as connection:
                    reached.set()
                    age = time.monotonic() - self._opened_at
                    cursor = connection.cursor(row_factory=tuple_row)
                    [(_, this_server, uptime, at_work)] = cursor.execute(_QUERY, [pid])
            except psycopg.Error as error:
                return connection_fault("", error).refused
            except Exception:
                return True
            if this_server == started:
                return bool(at_work)
            has_restarted = 0 <= uptime < age
            return not has_restarted and (started is not None or at_work is not False)

        answer = in_background(ask)
        # A pooler that has no backend to spare lets a client in, and then keeps it waiting.
        return answer.result() if wait([answer], timeout=self._seconds).done else reached.is_set()


def _silence(link: socket.socket) -> float:
    info = link.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, _LAST_SENT_AND_RECEIVED.size)
    return float(min(_LAST_SENT_AND_RECEIVED.unpack(info))) / 1000
