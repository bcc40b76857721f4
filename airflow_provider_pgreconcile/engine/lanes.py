"""Runs jobs side by side, and turns whatever goes wrong in one into its result."""

from __future__ import annotations

import logging
import traceback
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from .errors import AuditError
from .model import Failure

T = TypeVar("T")
U = TypeVar("U")
log = logging.getLogger(__name__)


def side_by_side(work: Callable[[T], U], items: Sequence[T], lanes: int, stop: Callable[[], None]) -> list[U]:
    with ThreadPoolExecutor(lanes) as threads:
        try:
            return list(threads.map(work, items))
        except BaseException:  # Ctrl-C or a task's timeout, which reach only the main thread
            threads.shutdown(wait=False, cancel_futures=True)
            stop()
            raise


def attempt(work: Callable[[], T]) -> T | Failure:
    try:
        return work()
    except AuditError as error:
        return Failure.of(error)
    except OSError as error:
        return Failure(message=f"Cannot keep temporary files: {error.strerror}. Set TMPDIR to a disk with room.")
    except Exception as error:
        log.error("Unexpected error\n%s", trace_of(error))
        return Failure(message=f"Unexpected {type(error).__name__}. This is a bug: please report it with the log.")


def trace_of(error: BaseException) -> str:
    """A traceback without the errors' messages, which may quote a row."""
    chain = [error]
    while (cause := chain[-1].__cause__ or chain[-1].__context__) and cause not in chain:
        chain.append(cause)
    return "\n".join("".join(traceback.format_tb(one.__traceback__)) + type(one).__name__ for one in reversed(chain))
