"""Read-only transactions that behave the same on every server and cost few round trips."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import wait
from contextlib import contextmanager, suppress
from datetime import timedelta
from typing import Any

import psycopg
from psycopg.pq import TransactionStatus

from ..config import Config
from ..errors import AuditError, ConnectionLostError, StaleSnapshotError
from ..model import database_label
from ..sqltext import quote_name, quote_text
from .background import in_background
from .collations import WITHOUT_STORED_ORDER
from .faults import connection_fault, query_fault
from .rewrites import ANY_READ_REWRITTEN, any_rewritten
from .tables import Table
from .watchdog import BACKEND, Watchdog
from .wire import copy_out, pipelined

Connect = Callable[[], psycopg.Connection[Any]]
Rows = list[tuple[Any, ...]]

_OPEN = (TransactionStatus.INTRANS, TransactionStatus.INERROR)
_SECONDS_TO_CANCEL = 5
PRINTING = {
    "TimeZone": "UTC",
    "DateStyle": "ISO, YMD",
    "IntervalStyle": "postgres",
    "extra_float_digits": "3",
    "bytea_output": "hex",
    "lc_monetary": "C",
    "quote_all_identifiers": "off",
    "xmloption": "content",
    "array_nulls": "on",
}
_SETTINGS = PRINTING | {
    # A policy then raises an error instead of hiding rows.
    "row_security": "off",
    # One side waits, idle, while the other scans.
    "idle_in_transaction_session_timeout": "6h",
    # The planner expects as many buckets as rows, so left alone it would sort, and shun parallel workers.
    "enable_sort": "off",
    "parallel_tuple_cost": "0.001",
    "work_mem": "64MB",
    # Compiling costs more than most queries take. A large scan asks for it: see `Queries.effort`.
    "jit_above_cost": "-1",
    "jit_optimize_above_cost": "0",
    "jit_inline_above_cost": "-1",
}
_NEEDED_TO_LOCK = ("lock_timeout", "transaction_timeout")
# Citus then passes each SET LOCAL on to its workers, though no `set_config`. Other servers ignore these.
_REACH_WORKERS = {"citus.propagate_set_commands": "local", "citus.select_opens_transaction_block": "on"}


class Session:
    """A connection to one database, opened on first use."""

    def __init__(self, database: str, connect: Connect, config: Config) -> None:
        self.database = database
        self.label = database_label(database)
        self._connect = connect
        self._connection: psycopg.Connection[Any] | None = None
        self._stopped = False
        self._checks_rewrites = False
        self._has_subqueries = config.has_subqueries
        self._reads_unlocked_tables = False
        self._queued: list[str] = []
        self.opening_row: tuple[Any, ...] = ()
        self._watchdog = Watchdog(connect, config.stall_timeout.total_seconds())
        self._settings = _SETTINGS | ({"row_security": "on"} if config.allow_row_security else {})
        self._settings["lock_timeout"] = _milliseconds(max(config.lock_timeout, timedelta(milliseconds=1)))  # 0 is none
        if config.statement_timeout is not None:
            self._settings["statement_timeout"] = _milliseconds(config.statement_timeout)
        if config.max_parallel_workers is not None:
            self._settings["max_parallel_workers_per_gather"] = str(config.max_parallel_workers)

    @property
    def is_open(self) -> bool:
        return self._connection is not None and not self._connection.closed

    @property
    def is_beginning(self) -> bool:
        """Whether `begin` has been called, and no query since."""
        return bool(self._queued)

    @property
    def in_transaction(self) -> bool:
        return self._connection is not None and self._connection.info.transaction_status in _OPEN

    def open(self) -> psycopg.Connection[Any]:
        self._check_stopped()
        if self._connection is None or self._connection.closed:
            try:
                self._connection = connection = self._connect_unless_stopped()
                self._watchdog.meet(connection)
                connection.autocommit = True
                connection.prepare_threshold = None  # PgBouncer may hand each transaction to another backend
                for name, value in {"client_encoding": "UTF8", "standard_conforming_strings": "on"}.items():
                    if connection.info.parameter_status(name) != value:
                        with self._watchdog.watching(connection):
                            connection.execute(f"SET {name} = '{value}'")
            except psycopg.Error as error:
                self.close()
                raise connection_fault(self.database, error) from None
        return self._connection

    @property
    def address(self) -> str:
        info = self.open().info
        return f"{info.host}:{info.port}/{info.dbname}"

    @property
    def version(self) -> int:
        return self.open().info.server_version // 10000

    def begin(
        self, opening: str, locks: Iterable[Table] = (), impatient: bool = False, snapshot: str = "", **settings: str
    ) -> None:
        """Starts a transaction with one snapshot in the next query's round trip, which also sets `opening_row`.

        `snapshot` names one that another session has exported.
        """
        locks = list(locks)
        # Any right to a column allows this other way to lock, but it comes after the snapshot.
        late = [table for table in locks if not table.lockable]
        self._checks_rewrites = bool(snapshot or late)
        hides_tables = (self._has_subqueries or not (table.lockable or table.stored_here) for table in locks)
        self._reads_unlocked_tables = any(hides_tables)
        reads_others = any(self._has_subqueries or not table.stored_here for table in locks)
        settings = self._all_settings(settings | ({"lock_timeout": "1"} if impatient else {}))
        if any(table.any_stale_order if reads_others else table.stale_orders for table in locks):
            settings |= WITHOUT_STORED_ORDER
        # A statement for each setting is slower than one call for all, but takes no snapshot.
        early = {name: value for name, value in settings.items() if name in _NEEDED_TO_LOCK}
        early = _REACH_WORKERS | settings if reads_others else early
        locked = ", ".join(quote_name(*table.name) for table in locks if table.lockable)
        self._queued = [
            "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY",
            *(f"SET LOCAL {name} = {quote_text(value)}" for name, value in early.items()),
            # Before the snapshot, so that no rewrite can come between the two.
            *([f"LOCK {locked} IN ACCESS SHARE MODE"] if locked else []),
            *([f"SET TRANSACTION SNAPSHOT {quote_text(snapshot)}"] if snapshot else []),
            set_locally(settings),
            *(f"SELECT FROM {quote_name(*table.name)} LIMIT 0" for table in late),
            *([any_rewritten(locks)] if self._checks_rewrites else []),
            f"SELECT {BACKEND}",
            opening,
        ]

    def settings_statement(self) -> str:
        """For a transaction that writes, in which no policy may hide a row."""
        return set_locally(self._all_settings({"row_security": "off"}))

    def _all_settings(self, own: dict[str, str]) -> dict[str, str]:
        # A server's limit for a whole transaction would also count the wait for the other side.
        return self._settings | ({"transaction_timeout": "0"} if self.version >= 17 else {}) | own

    def query(self, *statements: str) -> list[Rows]:
        """Runs statements in one round trip. A pipeline also makes the server refuse two statements in one text."""
        connection = self.open()
        preamble, self._queued = self._queued, []
        if preamble and connection.info.transaction_status != TransactionStatus.IDLE:
            preamble.insert(0, "ROLLBACK")
        sent = [*preamble, *statements]
        after_reading = len(sent) - (sent[-1:] == ["ROLLBACK"])
        if self._reads_unlocked_tables:
            sent.insert(after_reading, ANY_READ_REWRITTEN)
        with self.errors_explained():
            answers = pipelined(connection, sent)
            checks = [answers.pop(after_reading)] if self._reads_unlocked_tables else []
            checks += [answers[len(preamble) - 3]] if preamble and self._checks_rewrites else []
            if any(checks):
                raise StaleSnapshotError(f"A table of the {self.label} was rewritten during the audit. Run it again.")
            if preamble:
                [backend], [self.opening_row] = answers[len(preamble) - 2 : len(preamble)]
                self._watchdog.backend = backend if backend[0] == connection.info.backend_pid else None
            return answers[len(preamble) :]

    def stream(self, select: str, settings: str) -> Iterator[bytes]:
        """The rows in COPY's text format, in chunks of whole lines."""
        self.query(settings)
        with self.errors_explained():
            yield from copy_out(self.open().pgconn, select)
        if self._reads_unlocked_tables:
            self.query()

    def end(self) -> None:
        """Gives up the snapshot and locks now, instead of when the next transaction begins."""
        if self.in_transaction:
            with self.errors_explained():
                self.open().execute("ROLLBACK")

    def cancel(self) -> None:
        """Asks the server to stop the query. If no answer comes of that, as on a stalled link, it cuts the link."""
        if self._connection and self._is_busy:
            self._watchdog.cut_after(_SECONDS_TO_CANCEL)
            with suppress(psycopg.Error):
                self._connection.cancel_safe(timeout=_SECONDS_TO_CANCEL)

    def refuse(self) -> None:
        """Cancels the running query without waiting for the server, and makes later ones fail."""
        self._stopped = True
        if self._is_busy:
            in_background(self._cancel_until_idle)

    def close(self) -> None:
        if self._connection:
            self._connection.close()

    def close_if_busy(self) -> None:
        """After work that was broken off, as in the middle of a COPY."""
        if self._is_busy:
            self.close()

    @property
    def _is_busy(self) -> bool:
        return self._connection is not None and self._connection.info.transaction_status == TransactionStatus.ACTIVE

    def _cancel_until_idle(self) -> None:
        """A request that arrives between two statements does nothing."""
        while self._is_busy:
            self.cancel()
            time.sleep(0.2)

    def _check_stopped(self) -> None:
        if self._stopped:
            raise AuditError("The audit was stopped.")

    def _connect_unless_stopped(self) -> psycopg.Connection[Any]:
        outcome = in_background(self._connect)
        while not wait([outcome], timeout=0.1).done:
            self._check_stopped()
        return outcome.result()

    @contextmanager
    def errors_explained(self) -> Iterator[None]:
        """Around each wait for the server."""
        try:
            with self._watchdog.watching(self.open()):
                yield
        except psycopg.Error as error:
            fault = query_fault(self.database, error)
            if self._watchdog.has_cut:
                fault = ConnectionLostError(
                    self.database, f"The link to the {self.label} stalled. Run the audit again."
                )
            if isinstance(fault, ConnectionLostError):
                self.close()
            raise fault from None


def set_locally(settings: dict[str, str]) -> str:
    """One statement that changes settings until the transaction ends."""
    calls = (f"set_config({quote_text(name)}, {quote_text(value)}, true)" for name, value in settings.items())
    return f"SELECT ARRAY[{', '.join(calls)}] IS NULL"


def _milliseconds(duration: timedelta) -> str:
    return str(min(round(duration.total_seconds() * 1000), 2**31 - 1))
