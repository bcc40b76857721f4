"""`settle`: holds the findings of a first look while later looks show which of them persist."""

from __future__ import annotations

from collections.abc import Iterator
from datetime import timedelta
from pathlib import Path

from ..diff.queries import FIRST_ROUTE, ROUTES, Sieve
from ..diff.workbench import Desk
from ..findings.stored import KEY_ID, MISMATCHING_CELLS, REAL, read_findings
from ..model import Both, LeftOut, Side, Status
from ..sqltext import quote_text
from .pace import Pace

# The whole row, and each mismatching cell. A masked cell has no values here, so it seems to stand still.
_PARTS = f"""list_append(
    list_transform({MISMATCHING_CELLS},
                   lambda c: {{'name': c.column, 'source': hash(c.source), 'target': hash(c.target)}}),
    {{'name': NULL, 'source': hash(source_digest), 'target': hash(target_digest)}})"""
_CELLS_PER_SLICE = 150_000


class Settling:
    """A key that agrees in any look has settled. One that does not is reported as it was last seen.

    A busy row may never agree, since each look finds the target a little behind. It is told from a real difference over
    the second half of the time: both its copies keep changing, and so does each cell that always differs.
    """

    def __init__(self, duration: timedelta, scratch: Path, accepted: str, keyless: bool) -> None:
        """`accepted` is SQL for the findings that are not worth waiting for. Without a duration, it looks once more."""
        self.pace = Pace(duration)
        self._late_looks_needed = 2 if duration else 1
        self._scratch = scratch
        self._waits = f"({REAL} AND left_out IS NULL AND NOT {accepted})"
        self._keyless = keyless
        self._first: list[Path] = []
        self._current: list[Path] = []
        self._latest = ""  # the last finding of each key that was waited for, and has differed in every look
        self._late_looks: list[Path] = []
        self._files = 0
        self._slices = 0  # in which the lasting findings fit in memory
        self._routes: list[int] = []
        self.may_be_edits = False  # rows without a key on both sides, which cannot be followed from look to look

    @property
    def is_over(self) -> bool:
        return not self._routes or (self.pace.is_up and len(self._late_looks) >= self._late_looks_needed)

    def begin_look(self) -> Sieve:
        """The routes to look at again."""
        self.pace.begin_look()
        self._current = []
        return Sieve(0, ROUTES, self._routes)

    def add(self, desk: Desk, findings: str) -> None:
        self._current.append(self._save(desk, findings))

    def end_look(self, desk: Desk) -> None:
        files = self._current
        if not self.pace.has_begun:
            self._first = files
        if self._first:
            self._follow(desk, f"SELECT {KEY_ID} AS id, * FROM {read_findings(files or self._first)}", bool(files))
        if self.pace.has_begun:
            self.pace.end_look()
            for file in files:
                file.unlink()

    def give_up(self) -> None:
        """What has lasted so far is kept."""
        self._routes, self._late_looks = [], []

    def gained(self, desk: Desk) -> tuple[Both[int], int]:
        """How many more rows on each side, and keys on the source, the lasting keys have than they had at first."""
        if not self._latest:
            return Both(0, 0), 0
        counts = "SELECT coalesce(sum(source_rows), 0), coalesce(sum(target_rows), 0), count(nullif(source_rows, 0))"
        [now] = desk.run(f"{counts} FROM {self._latest}")
        [then] = desk.run(
            f"{counts} FROM {read_findings(self._first)} WHERE {KEY_ID} IN (SELECT id FROM {self._latest})"
        )
        return Both(now[0] - then[0], now[1] - then[1]), now[2] - then[2]

    def findings(self) -> Iterator[str]:
        """Those of the first look, in which the keys that settled are `same`, and then those that lasted."""
        for file in self._first:
            yield f"""
                SELECT * EXCLUDE (waits)
                REPLACE (if(waits, '{Status.SAME}', status) AS status, if(waits, [], cells) AS cells)
                FROM (SELECT *, {self._waits} AS waits FROM {read_findings([file])})
                WHERE NOT waits OR {KEY_ID} NOT IN (SELECT id FROM {self._latest})"""
        for n in range(self._slices):
            changing, in_slice = "false", f"id % {self._slices} = {n}"
            if self._late_looks:
                still = " OR ".join(f"count(DISTINCT coalesce(part.{side}, 0)) = 1" for side in Side)
                parts = f"SELECT id, unnest({_PARTS}) AS part FROM {read_findings(self._late_looks)} WHERE {in_slice}"
                changing = f"""waits AND id NOT IN (SELECT id FROM ({parts})
                    GROUP BY id, part.name HAVING count(*) >= {len(self._late_looks)} AND ({still}))"""
            left_out = f"if({changing}, '{LeftOut.STILL_CHANGING}', left_out) AS left_out"
            yield f"SELECT * EXCLUDE (id, waits) REPLACE ({left_out}) FROM {self._latest} WHERE {in_slice}"

    def _follow(self, desk: Desk, found: str, found_any: bool) -> None:
        found += f" WHERE {REAL} AND {found_any}"
        [(on_both_sides,)] = (
            desk.run(f"SELECT count(DISTINCT status) > 1 FROM ({found})") if self._keyless else [(False,)]
        )
        if not self._latest:
            self.may_be_edits = on_both_sides
            latest = f"SELECT *, true AS waits FROM ({found}) WHERE {self._waits}"
        elif self.may_be_edits and on_both_sides:
            latest = f"FROM {self._latest}"
        else:
            # A row that has turned fresh since was not too fresh to have synced at first.
            latest = f"""
                FROM {self._latest} WHERE NOT waits UNION ALL BY NAME
                SELECT *, {self._waits} AS waits FROM (SELECT * REPLACE (NULL::VARCHAR AS left_out) FROM ({found}))
                WHERE id IN (SELECT id FROM {self._latest} WHERE waits)"""
        file = self._save(desk, latest)
        self._latest = read_findings([file])
        [(cells,)] = desk.run(f"SELECT coalesce(sum(len(cells)), 0) FROM {self._latest}")
        self._slices = cells // _CELLS_PER_SLICE + 1
        routes = desk.run(f"SELECT DISTINCT route - {FIRST_ROUTE} FROM {self._latest} WHERE waits")
        self._routes = [route for (route,) in routes]
        if self.pace.has_begun and self.pace.is_past_half:
            self._late_looks.append(file)

    def _save(self, desk: Desk, query: str) -> Path:
        self._files += 1
        file = self._scratch / f"look-{self._files}.parquet"
        groups = "ROW_GROUP_SIZE 10000, ROW_GROUP_SIZE_BYTES '4MB'"
        desk.run(f"COPY ({query}) TO {quote_text(str(file))} (FORMAT parquet, {groups})")
        return file
