"""The local DuckDB database in which fetched rows are classified."""

import os
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from typing import TYPE_CHECKING, Any, TypeVar

from ..errors import AuditError
from ..scratch import scratch_folder
from .cells import Judge
from .copytext import unescape, unescape_sql

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

T = TypeVar("T")

_MEMORY_LIMIT = "220MB"
_MOST_THREADS = 4  # each needs buffers of its own within that limit
_REMEDY = "Unless a file of an earlier run is damaged, this is a bug: please report it."


class Desk:
    """A place for one batch. Its temporary tables are its own, and go when it closes."""

    def __init__(self, cursor: "DuckDBPyConnection", faults: list[AuditError]) -> None:
        """`faults` are raised in place of DuckDB's own errors, which would bury them."""
        self.cursor = cursor
        self.faults = faults

    def run(self, sql: str) -> list[tuple[Any, ...]]:
        import duckdb

        if self.faults:
            raise self.faults[0]
        try:
            return self.cursor.execute(sql).fetchall()
        except duckdb.Error as error:
            # Only a first line about memory or files is sure to quote no row.
            is_safe = isinstance(error, duckdb.OutOfMemoryException | duckdb.IOException)
            cause = str(error).splitlines()[0] if is_safe else f"DuckDB raised {type(error).__name__}. {_REMEDY}"
            raise next(iter(self.faults), AuditError(f"Cannot classify the fetched rows: {cause}")) from None


class Workbench:
    def __init__(self) -> None:
        self._setting_up = threading.Lock()
        self._large_batch = threading.Lock()
        self._resources = ExitStack()
        self._database: DuckDBPyConnection | None = None
        self._has_functions = False
        self._stopped = False
        self._desks: set[Desk] = set()
        self._judges: dict[int, tuple[Judge, Desk]] = {}

    @contextmanager
    def desk(self, judges: Iterable[Judge], large: bool) -> Iterator[Desk]:
        """SQL may call `judge(n, source, target)` and `identity(n, text)`, where n is the `id` of one of the judges.

        Large batches take turns, so that the memory limit holds however many tables are being compared.
        """
        judges = list(judges)
        faults: list[AuditError] = []
        with self._large_batch if large else nullcontext(), self._open_desk(bool(judges), faults) as desk:
            self._judges |= {id(judge): (judge, desk) for judge in judges}
            try:
                yield desk
            finally:
                for judge in judges:
                    del self._judges[id(judge)]

    def beside(self, desk: Desk) -> AbstractContextManager[Desk]:
        """A second desk, for another thread. It shares the first one's turn and judges."""
        return self._open_desk(False, desk.faults)

    def prepare(self, with_functions: bool) -> "DuckDBPyConnection":
        with self._setting_up:
            if self._database is None:
                self._database = self._open()
            if with_functions and not self._has_functions:
                self._add_functions(self._database)
            return self._database

    def stop(self) -> None:
        self._stopped = True
        for desk in list(self._desks):
            desk.faults.append(AuditError("The audit was stopped."))
            desk.cursor.interrupt()

    def close(self) -> None:
        self._resources.close()

    @contextmanager
    def _open_desk(self, with_functions: bool, faults: list[AuditError]) -> Iterator[Desk]:
        with self.prepare(with_functions).cursor() as cursor:
            self._desks.add(desk := Desk(cursor, faults))
            try:
                if self._stopped:
                    self.stop()
                desk.run("SET enable_progress_bar = false")
                yield desk
            finally:
                self._desks.remove(desk)

    def _open(self) -> "DuckDBPyConnection":
        import duckdb  # an audit that finds nothing never needs it

        settings: dict[str, Any] = {
            "memory_limit": _MEMORY_LIMIT,
            "threads": min(os.cpu_count() or 1, _MOST_THREADS),
            "temp_directory": str(self._resources.enter_context(scratch_folder())),
            "preserve_insertion_order": False,
            "autoinstall_known_extensions": False,
        }
        database = self._resources.enter_context(duckdb.connect(config=settings))
        database.execute(f"CREATE MACRO unescape(x) AS {unescape_sql('x')}")
        return database

    def _add_functions(self, database: "DuckDBPyConnection") -> None:
        def judge(number: int, source: str, target: str) -> str:
            return self._ask(number, Judge.compare, unescape(source), unescape(target)).value

        def identity(number: int, text: str) -> str:
            return ascii(self._ask(number, Judge.identity, unescape(text)))

        database.create_function("judge", judge)
        database.create_function("identity", identity)
        self._has_functions = True

    def _ask(self, number: int, method: Callable[..., T], *texts: str) -> T:
        judge, desk = self._judges[number]
        try:
            return method(judge, *texts)
        except AuditError as fault:
            desk.faults.append(fault)
            raise
