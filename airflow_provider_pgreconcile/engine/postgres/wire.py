"""The two ways in which statements are sent: many in one round trip, and one whose rows stream."""

from __future__ import annotations

import selectors
from collections.abc import Iterator
from typing import Any

import psycopg
from psycopg.pq import ExecStatus
from psycopg.pq.abc import PGconn, PGresult
from psycopg.rows import tuple_row

_CHUNK_BYTES = 2_000_000


def pipelined(connection: psycopg.Connection[Any], statements: list[str]) -> list[psycopg.Cursor[tuple[Any, ...]]]:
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


def copy_out(libpq: PGconn, select: str) -> Iterator[bytes]:
    """psycopg's own iterator is several times slower."""
    with selectors.DefaultSelector() as selector:
        libpq.send_query_params(f"COPY ({select}) TO STDOUT".encode(), None)
        selector.register(libpq.socket, selectors.EVENT_READ | selectors.EVENT_WRITE)
        while libpq.flush():
            selector.select()
        selector.modify(libpq.socket, selectors.EVENT_READ)

        def receive() -> None:
            selector.select()
            libpq.consume_input()

        def next_result() -> PGresult | None:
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
