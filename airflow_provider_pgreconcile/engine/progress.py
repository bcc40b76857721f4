"""How far the row comparisons have come. Postgres does not tell how far a scan is, so this is an estimate."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass


@dataclass(frozen=True)
class Estimate:
    tables_done: int
    tables: int
    share_done: float
    seconds_left: float
    activity: str

    def __str__(self) -> str:
        left = f"{self.seconds_left / 60:.0f} min" if self.seconds_left > 90 else f"{max(self.seconds_left, 1):.0f} s"
        return f"{self.tables_done} of {self.tables} tables, about {left} left. {self.activity}".strip()


@dataclass(frozen=True)
class _Stage:
    activity: str
    cost: float
    started: float


class Progress:
    """Costs are seconds on a nominal machine. Finished stages tell how this one compares."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._waiting: dict[Hashable, float] = {}
        self._running: dict[Hashable, _Stage] = {}
        self._tables = 0
        self._cost_done = self._seconds_spent = 0.0

    def expect(self, table: Hashable, cost: float) -> None:
        with self._lock:
            self._tables += 1
            self._waiting[table] = cost

    def advance(self, table: Hashable, activity: str | None, cost: float = 0) -> None:
        """Ends the table's stage and starts the next; without an activity, ends the table."""
        with self._lock:
            self._waiting.pop(table, None)
            if ended := self._running.pop(table, None):
                self._cost_done += ended.cost
                self._seconds_spent += time.monotonic() - ended.started
            if activity:
                self._running[table] = _Stage(activity, cost, time.monotonic())

    def estimate(self) -> Estimate:
        with self._lock:
            slowness = (self._seconds_spent + 1) / (self._cost_done + 1)
            stages = list(self._running.values())
            elapsed = [time.monotonic() - stage.started for stage in stages]
            # A stage that overruns is taken to need a fifth as long again.
            left = sum(
                max(stage.cost * slowness - spent, spent / 5) for stage, spent in zip(stages, elapsed, strict=True)
            )
            left += sum(self._waiting.values()) * slowness
            spent = self._seconds_spent + sum(elapsed)
            return Estimate(
                tables_done=self._tables - len(self._waiting) - len(stages),
                tables=self._tables,
                share_done=spent / (spent + left) if spent else 0,
                seconds_left=left / max(len(stages), 1),
                activity="; ".join(stage.activity for stage in stages),
            )

    @contextmanager
    def watched(self, show: Callable[[Estimate], None], every_seconds: float) -> Iterator[None]:
        finished = threading.Event()

        def watch() -> None:
            while not finished.wait(every_seconds):
                show(self.estimate())

        watcher = threading.Thread(target=watch, daemon=True)
        watcher.start()
        try:
            yield
        finally:
            finished.set()
            watcher.join()
