"""Read-only transactions that behave the same on every server and cost few round trips."""

from __future__ import annotations

import re
import selectors
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager, suppress
from datetime import timedelta
from typing import Any

import psycopg
from psycopg.pq import ExecStatus, TransactionStatus
from psycopg.rows import tuple_row

from ..config import Config
from ..errors import AuditError, BadValueError, ConnectionFailedError, ConnectionLostError, StaleSnapshotError
from ..model import database_label
from ..sqltext import quote_name, quote_text
from .tables import FAMILY, Table

Connect = Callable[[], psycopg.Connection[Any]]
Rows = list[tuple[Any, ...]]

_OPEN = (TransactionStatus.INTRANS, TransactionStatus.INERROR)
_CHUNK_BYTES = 2_000_000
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
    # The planner expects as many buckets as rows, so left alone it would sort, and shun parallel workers.
    "enable_sort": "off",
    "parallel_tuple_cost": "0.001",
    "work_mem": "64MB",
    # Compiling costs more than most queries take. A large scan asks for it: see `Queries.effort`.
    "jit_above_cost": "-1",
    "jit_optimize_above_cost": "0",
    "jit_inline_above_cost": "-1",
}
# libpq gives no code for a failed connection. A server's own words follow their severity, in any language, and two
# blanks. The rest are logins that libpq gave up, and settings that are wrong wherever the server is.
_REFUSAL = re.compile(
    r"failed: [^\s:]+ ?:  |fe_sendauth|but SSL was required|authentication|channel binding|(session|server) is (not )?"
    r"(read-only|in hot standby)|invalid .*(value|number)|(certificate|key|service) file|definition of service"
    r"|Too many open files"
)
_REMEDIES = {
    "42501": "Grant the role SELECT on it, and to repair, the right to write. "
    "Under row-level security, the role needs BYPASSRLS.",
    "55P03": "Another session holds a lock on the table. Run again later, or raise lock_timeout.",
    "57014": "If the query ran out of time, raise statement_timeout.",
}


class Session:
    """A connection to one database, opened on first use."""

    def __init__(self, database: str, connect: Connect, config: Config) -> None:
        self.database = database
        self.label = database_label(database)
        self._connect = connect
        self._connection: psycopg.Connection[Any] | None = None
        self._stopped = False
        self._imports_snapshot = False
        self._queued: list[str] = []
        self.opening_row: tuple[Any, ...] = ()
        self._lock_timeout = _milliseconds(config.lock_timeout)
        self._settings = dict(_SETTINGS)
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
                connection.autocommit = True
                connection.prepare_threshold = None  # PgBouncer may hand each transaction to another backend
                for name, value in {"client_encoding": "UTF8", "standard_conforming_strings": "on"}.items():
                    if connection.info.parameter_status(name) != value:
                        connection.execute(f"SET {name} = '{value}'")
            except psycopg.Error as error:
                cause = str(error).splitlines()[0].removeprefix("connection failed: ")
                message = f"Cannot connect to the {self.label}: {cause}. Check that it is up, and its settings."
                refused = not isinstance(error, psycopg.OperationalError) or bool(_REFUSAL.search(str(error)))
                raise ConnectionFailedError(self.database, message, refused) from None
        return self._connection

    @property
    def address(self) -> str:
        info = self.open().info
        return f"{info.host}:{info.port}/{info.dbname}"

    def begin(
        self, opening: str, locks: Iterable[Table] = (), impatient: bool = False, snapshot: str = "", **settings: str
    ) -> None:
        """Starts a transaction with one snapshot in the next query's round trip, which also sets `opening_row`.

        `snapshot` names one that another session has exported.
        """
        locks = list(locks)
        self._imports_snapshot = bool(snapshot)
        locked = ", ".join(quote_name(*table.name) for table in locks if table.lockable)
        self._queued = [
            "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY",
            f"SET LOCAL lock_timeout = {1 if impatient else self._lock_timeout}",
            # Before the snapshot: to a snapshot older than a TRUNCATE or a rewrite, the table looks empty.
            *([f"LOCK {locked} IN ACCESS SHARE MODE"] if locked else []),
            *([f"SET TRANSACTION SNAPSHOT {quote_text(snapshot)}"] if snapshot else []),
            set_locally(self._settings | settings),
            *([_any_rewritten(locks)] if snapshot else []),
            opening,
        ]

    def settings_statement(self) -> str:
        """For a transaction that is not begun here."""
        return set_locally(self._settings | {"lock_timeout": self._lock_timeout})

    def query(self, *statements: str) -> list[Rows]:
        """Runs statements in one round trip. A pipeline also makes the server refuse two statements in one text."""
        connection = self.open()
        preamble, self._queued = self._queued, []
        if preamble and connection.info.transaction_status != TransactionStatus.IDLE:
            preamble.insert(0, "ROLLBACK")
        with self.errors_explained():
            cursors = _pipelined(connection, [*preamble, *statements])
            if preamble and self._imports_snapshot and cursors[len(preamble) - 2].fetchall():
                raise StaleSnapshotError(f"A table of the {self.label} was rewritten during the audit. Run it again.")
            if preamble:
                [self.opening_row] = cursors[len(preamble) - 1].fetchall()
            return [
                cursor.fetchall() if cursor.pgresult and cursor.pgresult.ntuples else []
                for cursor in cursors[len(preamble) :]
            ]

    def stream(self, select: str, settings: str) -> Iterator[bytes]:
        """The rows in COPY's text format, in chunks of whole lines. psycopg's own iterator is several times slower."""
        self.query(settings)
        libpq = self.open().pgconn
        with self.errors_explained(), selectors.DefaultSelector() as selector:
            libpq.send_query_params(f"COPY ({select}) TO STDOUT".encode(), None)
            selector.register(libpq.socket, selectors.EVENT_READ | selectors.EVENT_WRITE)
            while libpq.flush():
                selector.select()
            selector.modify(libpq.socket, selectors.EVENT_READ)

            def receive() -> None:
                selector.select()
                libpq.consume_input()

            def next_result() -> psycopg.pq.abc.PGresult | None:
                while libpq.is_busy():
                    receive()
                return libpq.get_result()

            result = next_result()
            if result and result.status == ExecStatus.COPY_OUT:
                chunk, read = bytearray(), libpq.get_copy_data
                while True:
                    size, line = read(1)
                    while size > 0:
                        chunk += line
                        size, line = read(1)
                    if size < 0 or len(chunk) > _CHUNK_BYTES:
                        yield bytes(chunk)
                        chunk.clear()
                    if size < 0:
                        break
                    receive()
                result = next_result()
            assert result is not None
            if result.status != ExecStatus.COMMAND_OK:
                raise psycopg.errors.error_from_result(result)
            next_result()

    def end(self) -> None:
        """Gives up the snapshot and locks now, instead of when the next transaction begins."""
        if self.in_transaction:
            with self.errors_explained():
                self.open().execute("ROLLBACK")

    def cancel(self) -> None:
        if self._connection and self._connection.info.transaction_status == TransactionStatus.ACTIVE:
            with suppress(psycopg.Error):
                self._connection.cancel_safe(timeout=5)

    def refuse(self) -> None:
        """Cancels the running query, and makes later ones fail."""
        self._stopped = True
        self.cancel()

    def close(self) -> None:
        if self._connection:
            self._connection.close()

    def close_if_busy(self) -> None:
        """After work that was broken off, as in the middle of a COPY."""
        if self._connection and self._connection.info.transaction_status == TransactionStatus.ACTIVE:
            self.close()

    def _check_stopped(self) -> None:
        if self._stopped:
            raise AuditError("The audit was stopped.")

    def _connect_unless_stopped(self) -> psycopg.Connection[Any]:
        """Connecting cannot be cancelled, so it is done in a thread that can be left behind."""
        outcome: Future[psycopg.Connection[Any]] = Future()

        def connect() -> None:
            try:
                outcome.set_result(self._connect())
            except Exception as error:
                outcome.set_exception(error)

        threading.Thread(target=connect, daemon=True).start()
        while not wait([outcome], timeout=0.1).done:
            self._check_stopped()
        return outcome.result()

    @contextmanager
    def errors_explained(self) -> Iterator[None]:
        try:
            yield
        except psycopg.Error as error:
            state = error.sqlstate or "08"
            cause = error.diag.message_primary or str(error).splitlines()[0]
            # A foreign table's own connection fails with the same codes, but as a mere error.
            if state.startswith(("08", "57P", "25P03")) and error.diag.severity_nonlocalized != "ERROR":
                self.close()
                message = f"Lost the connection to the {self.label}: {cause}. Run the audit again."
                raise ConnectionLostError(self.database, message) from None
            if self._imports_snapshot and (error.diag.source_function or "").endswith("ImportSnapshot"):
                raise StaleSnapshotError("The session that holds the shared snapshot has gone.") from None
            if state.startswith("22") and not error.diag.statement_position:
                # Postgres' own words would quote the value.
                cause = f"{name_of_error(error)} in a row's value or a filter"
            remedy = _REMEDIES.get(state) or error.diag.message_hint or ""
            if was_raised_by_a_function(error):
                cause, remedy = f"a function raised error {state}", "Its message is in the server's log."
            kind = BadValueError if state.startswith(("22", "23")) else AuditError
            raise kind(f"The {self.label} refused a query: {cause}. {remedy}".strip()) from None


def name_of_error(error: psycopg.Error) -> str:
    return re.sub("(?<=.)(?=[A-Z])", " ", type(error).__name__).lower()


def was_raised_by_a_function(error: psycopg.Error) -> bool:
    """Then its message is the function's own, and may quote a row."""
    return error.diag.source_function == "exec_stmt_raise" or (error.sqlstate or "").startswith("P0")


def _any_rewritten(tables: list[Table]) -> str:
    """The catalog's rows are read as of the snapshot, while the function tells the present."""
    oids = ", ".join(f"{quote_text(quote_name(*table.name))}::regclass" for table in tables)
    return f"""
        SELECT FROM unnest(ARRAY[{oids}]) root, LATERAL {FAMILY.format(table="root")} family
        LEFT JOIN pg_class USING (oid)
        WHERE nullif(relfilenode, 0) IS DISTINCT FROM pg_relation_filenode(oid) OR relname IS NULL"""


def _pipelined(connection: psycopg.Connection[Any], statements: list[str]) -> list[psycopg.Cursor[tuple[Any, ...]]]:
    """Raises the first error. One that passed through the pipeline's exit would have psycopg log the ones it causes."""
    cursors = [connection.cursor(binary=True, row_factory=tuple_row) for _ in statements]
    errors: list[psycopg.Error] = []
    try:
        with connection.pipeline():
            try:
                for cursor, statement in zip(cursors, statements, strict=True):
                    cursor.execute(statement.encode())
            except psycopg.Error as error:
                errors.append(error)
    except psycopg.Error as error:
        errors.append(error)
    if errors:
        raise errors[0]
    return cursors


def set_locally(settings: dict[str, str]) -> str:
    """One statement that changes settings until the transaction ends."""
    calls = (f"set_config('{name}', '{value}', true)" for name, value in settings.items())
    return f"SELECT ARRAY[{', '.join(calls)}] IS NULL"


def _milliseconds(duration: timedelta) -> str:
    return str(min(round(duration.total_seconds() * 1000), 2**31 - 1))
