"""The two ways in which statements are sent: many in one round trip, and one whose rows stream."""

from __future__ import annotations

import selectors
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import psycopg
from psycopg.adapt import Transformer
from psycopg.pq import ExecStatus, Format
from psycopg.pq.abc import PGconn, PGresult

_CHUNK_BYTES = 2_000_000


def pipelined(connection: psycopg.Connection[Any], statements: list[str]) -> list[list[tuple[Any, ...]]]:
    """Raises the first error. psycopg's own pipeline loses the one with which a server ends the session."""
    libpq, results = connection.pgconn, []
    libpq.enter_pipeline_mode()
    try:
        for statement in statements:
            libpq.send_query_params(statement.encode(), None, result_format=Format.BINARY)
        libpq.pipeline_sync()
        with _flushed(libpq) as receive:
            for _ in statements:
                while result := _next_result(libpq, receive):
                    results.append(result)
            _next_result(libpq, receive)  # that of the sync
        libpq.exit_pipeline_mode()
    except psycopg.Error:
        _raise_first_error(results)
        raise
    _raise_first_error(results)
    loader, answers = Transformer(connection), []
    for result in results:
        loader.set_pgresult(result)
        answers.append(loader.load_rows(0, result.ntuples, tuple))
    return answers


def copy_out(libpq: PGconn, select: str) -> Iterator[bytes]:
    """psycopg's own iterator is several times slower."""
    libpq.send_query_params(f"COPY ({select}) TO STDOUT".encode(), None)
    with _flushed(libpq) as receive:
        result = _next_result(libpq, receive)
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
            result = _next_result(libpq, receive)
        assert result is not None
        if result.status != ExecStatus.COMMAND_OK:
            raise psycopg.errors.error_from_result(result)
        _next_result(libpq, receive)


@contextmanager
def _flushed(libpq: PGconn) -> Iterator[Callable[[], None]]:
    """Sends what is queued, and gives a way to wait for more of the answer."""
    with selectors.DefaultSelector() as selector:
        selector.register(libpq.socket, selectors.EVENT_READ | selectors.EVENT_WRITE)
        while libpq.flush():
            selector.select()
        selector.modify(libpq.socket, selectors.EVENT_READ)

        def receive() -> None:
            selector.select()
            libpq.consume_input()

        yield receive


def _next_result(libpq: PGconn, receive: Callable[[], None]) -> PGresult | None:
    while libpq.is_busy():
        receive()
    return libpq.get_result()


def _raise_first_error(results: list[PGresult]) -> None:
    for result in results:
        if result.status == ExecStatus.FATAL_ERROR:
            raise psycopg.errors.error_from_result(result)
