"""A transaction that writes, and how a batch's values reach its statements."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import psycopg
from psycopg.rows import tuple_row

from ..postgres.session import Session
from .lines import values_of

SENT = 'jsonb_array_elements($1::jsonb) WITH ORDINALITY "the rows" (sent, n)'
# Our own reads must fail rather than miss a row that a policy hides. After an error, the savepoint restores these.
AS_AUDITOR = "SET LOCAL TimeZone TO 'UTC'; SET LOCAL row_security = off"


def as_application(in_own_time_zone: bool) -> str:
    """Settings for a write, under which its defaults and triggers do what they do for any other."""
    return "SET LOCAL row_security = on" + "; SET LOCAL TimeZone TO DEFAULT" * in_own_time_zone


class Transaction:
    def __init__(self, connection: psycopg.Connection[Any]) -> None:
        self._connection = connection
        self._cursor = psycopg.RawCursor(connection, row_factory=tuple_row)

    @staticmethod
    @contextmanager
    def on(session: Session) -> Iterator[Transaction]:
        session.end()
        connection = session.open()
        with session.errors_explained(), connection.transaction():
            transaction = Transaction(connection)
            # Each statement must see the latest rows, fire all its triggers, and name the constraints that it breaks.
            transaction.run(f"""SET TRANSACTION ISOLATION LEVEL READ COMMITTED READ WRITE;
                SET CONSTRAINTS ALL IMMEDIATE; {session.settings_statement()}""")
            yield transaction

    def run(self, statement: str, *parameters: object) -> list[Any]:
        self._cursor.execute(statement.encode(), parameters or None, binary=bool(parameters))
        return self._cursor.fetchall() if self._cursor.description else []

    def read_only(self, statement: str, *parameters: object) -> list[Any]:
        """For those that hold the user's SQL, which must not be able to write here either."""
        with self._connection.transaction(force_rollback=True):
            self.run("SET LOCAL transaction_read_only = on")
            return self.run(statement, *parameters)

    def copy(self, statement: str) -> AbstractContextManager[psycopg.Copy]:
        return self._cursor.copy(statement.encode())

    def savepoint(self) -> AbstractContextManager[object]:
        return self._connection.transaction()

    def ids(self) -> list[int]:
        """No function gives the id of a subtransaction, but it holds a lock on that."""
        locks = "SELECT transactionid::text FROM pg_locks WHERE locktype = 'transactionid' AND pid = pg_backend_pid()"
        return [int(xid) for (xid,) in self.run(locks)]


def as_json(lines: Iterable[bytes]) -> str:
    """The parameter of `SENT`."""
    return json.dumps(list(map(values_of, lines)), ensure_ascii=False)


def sent_texts(columns: Sequence[str]) -> dict[str, str]:
    """SQL for each value in a row of `SENT`."""
    return {name: f'"the rows".sent ->> {position}' for position, name in enumerate(columns)}
