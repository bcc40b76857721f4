"""Runs many row diffs over a few links, so that tables overlap."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from ..errors import AuditError, ConnectionFailedError
from ..postgres.session import Link

Job = Callable[[Link], None]


def work_through(jobs: Iterable[Job], links: Sequence[Link], stop: Callable[[], None]) -> None:
    waiting = deque(jobs)

    def lane(link: Link) -> None:
        if link is not links[0]:
            try:
                link.each(lambda side: link.sessions[side].open())
            except ConnectionFailedError:
                return  # a server that allows no further connection only makes the audit slower
        while job := _take(waiting):
            job(link)
        # Its last table must not stay locked while the other lanes go on.
        with suppress(AuditError):
            link.each(lambda side: link.sessions[side].end())

    with ThreadPoolExecutor(len(links)) as threads:
        try:
            list(threads.map(lane, links[: len(waiting)]))
        except BaseException:  # Ctrl-C or a task's timeout, which reach only this thread
            waiting.clear()
            stop()
            raise


def _take(waiting: deque[Job]) -> Job | None:
    with suppress(IndexError):
        return waiting.popleft()
    return None
