"""When to look again under `settle`."""

import time
from datetime import timedelta

_FIRST_PAUSE = 0.1  # seconds; each is twice as long as the last
_FEWEST_LOOKS = 8  # the pauses stop growing in time for this many


class Pace:
    """The time counts from the first look that is taken again."""

    def __init__(self, duration: timedelta) -> None:
        self._seconds = duration.total_seconds()
        self._pause = _FIRST_PAUSE
        self._started: float | None = None
        self._due = time.monotonic() + self._pause
        self._elapsed = 0.0  # when the latest look began

    @property
    def has_begun(self) -> bool:
        return self._started is not None

    @property
    def is_past_half(self) -> bool:
        return self._elapsed >= self._seconds / 2

    @property
    def is_up(self) -> bool:
        return self._elapsed >= self._seconds

    @property
    def seconds_to_wait(self) -> float:
        return max(self._due - time.monotonic(), 0)

    def begin_look(self) -> None:
        now = time.monotonic()
        self._started = self._started or now
        self._elapsed = now - self._started

    def end_look(self) -> None:
        assert self._started is not None
        self._pause = min(2 * self._pause, self._seconds / _FEWEST_LOOKS)
        self._due = min(time.monotonic() + self._pause, self._started + self._seconds)
