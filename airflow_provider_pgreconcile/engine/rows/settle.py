"""`settle`: holds the findings of a first look while later looks show which of them persist."""

from __future__ import annotations

import time
from collections.abc import Iterator
from datetime import timedelta
from pathlib import Path

from ..model import LeftOut, Side, Status
from ..sqltext import quote_text
from .queries import FIRST_ROUTE, ROUTES, Sieve
from .stored import KEY_ID, MISMATCHING_CELLS, REAL, read_findings
from .workbench import Desk

_FIRST_PAUSE = 0.1  # seconds; each is twice as long as the last
_FEWEST_LOOKS = 8  # the pauses stop growing in time for this many


class Settling:
    """A key that agrees in any look has settled.

    A busy row may never agree, since each look finds the target a little behind. It is told from a real difference over
    the second half of the time: both its copies keep changing, and so does each cell that always differs.
    """

    def __init__(self, duration: timedelta, scratch: Path, excused: str) -> None:
        """`excused` is SQL for the findings that are not worth waiting for."""
        self._seconds = duration.total_seconds()
        self._scratch = scratch
        self._suspect = f"({REAL} AND left_out IS NULL AND NOT {excused})"
        self._held: list[Path] = []
        self._current: list[Path] = []
        self._suspects: Path | None = None  # the keys that have differed in every look
        self._late_looks: list[Path] = []
        self._files = 0
        self._pause = _FIRST_PAUSE
        self._started: float | None = None
        self._look_began = 0.0
        self._routes: list[int] = []
        self.due = 0.0  # when to look again

    @property
    def is_over(self) -> bool:
        return not self._routes or (self._look_began >= self._seconds and len(self._late_looks) > 1)

    def begin_look(self) -> Sieve:
        """The routes to look at again. The time counts from the first call."""
        now = time.monotonic()
        self._started = self._started or now
        self._look_began = now - self._started
        return Sieve(0, ROUTES, self._routes)

    def add(self, desk: Desk, findings: str) -> None:
        self._current.append(self._save(desk, findings))

    def end_look(self, desk: Desk) -> None:
        files, self._current = self._current, []
        self._routes = []
        if files:
            earlier = f"SEMI JOIN {read_findings([self._suspects])} USING (id)" if self._suspects else ""
            found = f"SELECT {KEY_ID} AS id, * FROM {read_findings(files)} WHERE {REAL if earlier else self._suspect}"
            self._suspects = self._save(desk, f"SELECT id, route, {_PARTS} AS parts FROM ({found}) {earlier}")
            routes = desk.run(f"SELECT DISTINCT route - {FIRST_ROUTE} FROM {read_findings([self._suspects])}")
            self._routes = [route for (route,) in routes]
            if self._started and self._look_began >= self._seconds / 2:
                self._late_looks.append(self._suspects)
        if self._started:
            for file in files:
                file.unlink()
        else:
            self._held = files
        self.due = min(time.monotonic() + self._pause, (self._started or time.monotonic()) + self._seconds)
        self._pause = min(2 * self._pause, self._seconds / _FEWEST_LOOKS)

    def findings(self) -> Iterator[str]:
        """Those of the first look, in which the keys that settled are `same`."""
        lasting = "SELECT NULL::UBIGINT AS lasting_id, true AS stands_still LIMIT 0"
        if self._routes:
            still = " OR ".join(f"count(DISTINCT coalesce(part.{side}, 0)) = 1" for side in Side)
            lasting = f"""
                SELECT id AS lasting_id, bool_or(stands_still) AS stands_still
                FROM (SELECT id, {still} AS stands_still
                      FROM (SELECT id, unnest(parts) AS part FROM {read_findings(self._late_looks)})
                      GROUP BY id, part.name HAVING count(*) >= {len(self._late_looks)})
                GROUP BY id"""
        settled = f"({self._suspect} AND lasting_id IS NULL)"
        for file in self._held:
            yield f"""
                SELECT found.* REPLACE (
                    if({settled}, '{Status.SAME}', status) AS status, if({settled}, [], cells) AS cells,
                    if(NOT stands_still, '{LeftOut.STILL_CHANGING}', left_out) AS left_out)
                FROM {read_findings([file])} found LEFT JOIN ({lasting}) ON lasting_id = {KEY_ID}"""

    def _save(self, desk: Desk, query: str) -> Path:
        self._files += 1
        file = self._scratch / f"look-{self._files}.parquet"
        desk.run(f"COPY ({query}) TO {quote_text(str(file))} (FORMAT parquet, ROW_GROUP_SIZE 10000)")
        return file


# The whole row, and each mismatching cell. A masked cell has no values here, so the row stands in for it.
_PARTS = f"""list_append(
    list_transform(list_filter({MISMATCHING_CELLS}, lambda c: NOT c.masked),
                   lambda c: {{'name': c.column, 'source': hash(c.source), 'target': hash(c.target)}}),
    {{'name': NULL, 'source': hash(source_digest), 'target': hash(target_digest)}})"""
