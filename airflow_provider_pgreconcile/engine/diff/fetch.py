"""Brings the nominated rows from both servers to the local disk."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from ..errors import AuditError
from ..model import Both, Side
from ..postgres.pool import Link
from .cells import Judge
from .comparison import Field
from .large import LARGE_VALUE, LargeValues
from .locate import Located
from .queries import LARGEST_ROW, ROUTES, Queries, Selection
from .spool import LONG_LINE, Spool, row_overhead, with_identities

_PARTS_PER_BATCH = 4
_MOST_SMALL_BYTES = 200_000
_MOST_SMALL_COLUMNS = 40  # each takes blocks of memory of its own, however few the rows


@dataclass(frozen=True)
class _Request:
    fields: Sequence[Field]
    selection: Selection
    rows: int
    unless: Selection | None = None
    is_common: bool = False  # the rows are known to be equal, so the source's serve for both sides


@dataclass(frozen=True)
class Fetched:
    """Rows that are classified together. No key is in two of these."""

    fields: Sequence[Field]
    spools: Both[Spool]

    @property
    def is_large(self) -> bool:
        size = sum(sum(spool.sizes) for spool in self.spools)
        return size > _MOST_SMALL_BYTES or len(self.fields) > _MOST_SMALL_COLUMNS

    @property
    def has_light_rows(self) -> bool:
        """Then two batches fit in memory at once."""
        return len(self.fields) <= _MOST_SMALL_COLUMNS and all(one.longest_line <= LONG_LINE for one in self.spools)


class Fetcher:
    def __init__(
        self, link: Link, queries: Queries, judges: dict[Field, Judge], located: Located, large: LargeValues
    ) -> None:
        self._large = large
        self._link = link
        self._queries = queries
        self._comparison = queries.comparison
        self._judges = judges
        self._located = located
        self._groups = self._plan()
        self.unfetched = located.rows
        self.estimated_rows = sum(request.rows for group in self._groups for request in group)

    @property
    def has_work(self) -> bool:
        return bool(self._groups)

    def fetch(self, folder: Path, batch_bytes: int) -> list[Fetched]:
        fetched = [self._fetch(group, folder / f"rows-{n}", batch_bytes) for n, group in enumerate(self._groups)]
        self._link.end()
        rows, spared = self._located.rows, self._located.spared
        self.unfetched = left = Both.of(lambda side: rows[side] - sum(one.spools[side].rows for one in fetched))
        # Rows that were not fetched are taken to be equal, so there must be as many on each side.
        if left[spared] > left[spared.other] if spared else left.source != left.target:
            raise AuditError(
                "The rows changed from one query to the next, within one snapshot. "
                "Make sure that neither a view nor a filter depends on chance or the clock."
            )
        return fetched

    def fetch_all(self, fields: Sequence[Field], folder: Path, batch_bytes: int) -> Fetched:
        fetched = self._fetch([_Request(fields, self._located.scope, 0)], folder / "rows", batch_bytes)
        self._link.end()
        return fetched

    def _plan(self) -> list[list[_Request]]:
        comparison, located = self._comparison, self._located
        # With one side empty there are no values to compare.
        fields = comparison.fields if min(located.rows) else comparison.key
        nominated = all(sieve.buckets for sieve in located.nominated)
        whole = [_Request(fields, located.scope + located.nominated, located.nominated_rows)] if nominated else []
        rest = _Request([*comparison.key, *located.hot], located.scope, max(located.rows), unless=located.nominated)
        if comparison.needs_every_key and max(located.rows):
            return [[*whole, replace(rest, is_common=not located.hot)]]
        return [[request] for request in (*whole, *([rest] if located.hot else []))]

    def _fetch(self, requests: list[_Request], prefix: Path, batch_bytes: int) -> Fetched:
        fields, table = requests[0].fields, self._comparison.tables.source
        column_bytes = max(table.estimated_bytes / max(table.estimated_rows, 1) / len(table.columns), 16)
        row_bytes = 60 + column_bytes * len(fields) + row_overhead(len(fields))
        expected_bytes = len(Side) * sum(request.rows for request in requests) * row_bytes
        parts = min(1 + int(expected_bytes * _PARTS_PER_BATCH / batch_bytes), ROUTES)

        spools = Both.of(lambda side: Spool(prefix.with_name(f"{prefix.name}-{side}"), parts, len(fields)))

        def spool(request: _Request, side: Side) -> None:
            if request.is_common and side is Side.TARGET:
                return
            for lines in self._lines(request, side, len(fields)):
                for own in spools if request.is_common else [spools[side]]:
                    own.add(lines)

        for request in requests:
            self._link.each(partial(spool, request))
        return Fetched(fields, spools)

    def _lines(self, request: _Request, side: Side, columns: int) -> Iterator[list[bytes]]:
        comparison, queries = self._comparison, self._queries
        select = queries.fetch(side, request.fields, request.selection, request.unless, not request.is_common)
        for chunk in self._link.sessions[side].stream(select, queries.effort(side, request.rows)):
            lines = chunk.splitlines(keepends=True)
            longest = max(map(len, lines), default=0)
            if longest > LARGEST_ROW:
                raise AuditError(
                    f"A row of the {side} that may differ is larger than {LARGEST_ROW // 10**6} MB as text. "
                    'Compare its large column by digest, as in computed: {photo: "md5(photo)"}.'
                )
            if comparison.local_key:
                lines = with_identities(
                    lines, comparison.key, self._judges, len(queries.facts), columns - len(request.fields)
                )
                longest = max(map(len, lines), default=0)
            yield list(map(self._large.set_aside, lines)) if longest > LARGE_VALUE else lines
