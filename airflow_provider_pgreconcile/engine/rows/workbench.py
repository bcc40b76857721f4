"""The local DuckDB database in which fetched rows are classified."""

import os
import tempfile
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, TypeVar

from ..errors import AuditError
from .cells import Judge
from .copytext import unescape, unescape_sql

if TYPE_CHECKING:
    import duckdb

T = TypeVar("T")

_MEMORY_LIMIT = "220MB"
_MOST_THREADS = 4  # each needs buffers of its own within that limit


class Workbench:
    """One table at a time may use it, so the memory limit holds however many are being compared."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._connection: duckdb.DuckDBPyConnection | None = None
        self._spill: tempfile.TemporaryDirectory[str] | None = None
        self._judges: Sequence[Judge] = ()
        self._has_functions = False
        self._stopped = False
        self._fault: AuditError | None = None

    @contextmanager
    def reserved(self, judges: Sequence[Judge]) -> Iterator[None]:
        """Within this, SQL may call `judge(n, source, target)` and `identity(n, text)` for the nth of the judges."""
        with self._lock:
            if self._connection is None:
                self._connection = self._open()
            if judges and not self._has_functions:
                self._add_functions(self._connection)
            self._judges, self._fault = judges, None
            yield

    def run(self, sql: str) -> list[tuple[Any, ...]]:
        import duckdb

        assert self._connection is not None
        if self._stopped:
            raise AuditError("The audit was stopped.")
        try:
            return self._connection.execute(sql).fetchall()
        except duckdb.Error as error:
            # Later lines of DuckDB's message may quote rows.
            cause = str(error).splitlines()[0]
            raise self._fault or AuditError(f"Cannot classify the fetched rows: {cause}") from None

    def stop(self) -> None:
        self._stopped = True
        if self._connection:
            self._connection.interrupt()

    def close(self) -> None:
        if self._connection and self._spill:
            self._connection.close()
            self._spill.cleanup()

    def _open(self) -> "duckdb.DuckDBPyConnection":
        import duckdb  # an audit that finds nothing never needs it

        self._spill = tempfile.TemporaryDirectory(prefix="pgreconcile-")
        connection = duckdb.connect(
            config={
                "memory_limit": _MEMORY_LIMIT,
                "threads": min(os.cpu_count() or 1, _MOST_THREADS),
                "temp_directory": self._spill.name,
                "preserve_insertion_order": False,
                "autoinstall_known_extensions": False,
            }
        )
        connection.execute(f"SET enable_progress_bar = false; CREATE MACRO unescape(x) AS {unescape_sql('x')}")
        return connection

    def _add_functions(self, connection: "duckdb.DuckDBPyConnection") -> None:
        def judge(position: int, source: str, target: str) -> str:
            return self._noting_faults(self._judges[position].compare, unescape(source), unescape(target)).value

        def identity(position: int, text: str) -> str:
            return ascii(self._noting_faults(self._judges[position].identity, unescape(text)))

        connection.create_function("judge", judge)
        connection.create_function("identity", identity)
        self._has_functions = True

    def _noting_faults(self, function: Callable[..., T], *texts: str) -> T:
        try:
            return function(*texts)
        except AuditError as fault:  # DuckDB would bury it in an error of its own
            self._fault = fault
            raise
