"""Finds which rows may differ without fetching any: sum fingerprints by bucket, keep unequal buckets, repeat.

The estimates here steer only how much is scanned and fetched. Whatever they say, a row that differs is nominated.
"""

from __future__ import annotations

import math
import struct
from array import array
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from ..model import Both, Side, Snapshot
from ..postgres.session import Rows
from .comparison import Field
from .queries import LANES, ROUTES, Queries, Selection, Sieve
from .reader import Reader

_BUCKET = struct.Struct(">iq")
_SAMPLE_LEVEL = -1
_MOST_LEVELS = 5


@dataclass(frozen=True)
class Tuning:
    """Where one strategy gives way to another. Tests move these to run every strategy on small tables."""

    first_buckets: int = ROUTES
    most_buckets: int = 2**20
    glimpse_from_rows: int = 200_000
    sample_rows: int = 1000
    saturated_share: float = 0.995  # of buckets; past it their number no longer tells how many rows differ
    hot_share: float = 0.15  # of rows; a column that differs in more is cheaper to fetch for every row
    worthwhile_bytes: int = 200_000  # that a further scan must keep off the link
    small_table_bytes: int = 2_000_000
    batch_bytes: int = 32_000_000  # of fetched text that is classified at once; two batches may be in memory


@dataclass(frozen=True)
class Located:
    scope: Selection
    rows: Both[int]
    nominated: Selection  # rows to fetch whole
    nominated_rows: int  # an estimate
    hot: list[Field]  # fields that were left out of the search, and so are fetched for every row
    spared: Side | None  # rows that this side lacks were not all nominated


@dataclass(frozen=True)
class _Survey:
    """What a sample shows: the hot fields, and the share of rows that differ elsewhere."""

    hot: list[Field]
    share_differing: float


class Locator:
    def __init__(
        self, reader: Reader, queries: Queries, scope: Selection, tuning: Tuning, announce: Callable[[str, int], None]
    ) -> None:
        self._reader = reader
        self._queries = queries
        self._comparison = queries.comparison
        self._scope = scope
        self._tuning = tuning
        self._announce = announce
        self._may_split_columns = False
        self._spared: Side | None = None
        table = self._comparison.tables.source
        self._estimated_rows = table.estimated_rows
        self._row_bytes = max(table.estimated_bytes // max(table.estimated_rows, 1), 16 * len(self._comparison.fields))

    def locate(self, unique_key: Both[bool]) -> Located:
        """Only under a unique key can columns be compared apart: among a key's several rows they could trade values."""
        self._may_split_columns = any(unique_key)
        may_lack = self._comparison.may_lack
        # A bucket that is empty on a side that may lack rows holds no finding, unless a key repeats on the other.
        if len(may_lack) == 1 and unique_key[may_lack[0].other] and not self._comparison.local_key:
            self._spared = may_lack[0]
        expected = self._glimpse() * self._estimated_rows
        survey = (
            self._survey(self._estimated_rows) if expected > self._tuning.hot_share * self._estimated_rows else None
        )
        if survey:
            expected = survey.share_differing * self._estimated_rows
        hot = survey.hot if survey else []
        rows, sieve = self._scan((), self._first_size(expected, self._estimated_rows), hot, self._estimated_rows)
        if not min(rows):
            return Located(self._scope, rows, (sieve,), max(rows), hot, self._spared)
        if sieve.share > self._tuning.saturated_share and not survey:
            survey = self._survey(max(rows))
            expected, hot = survey.share_differing * max(rows), survey.hot
            if hot:
                rows, sieve = self._scan((), self._first_size(expected, max(rows)), hot, max(rows))
        return self._narrow(rows, sieve, hot, expected)

    def locate_since(self, before: Both[Snapshot], flagged: Sieve) -> Located:
        """A key that agreed then can differ now only if a row of it has been written, or it is gone from one side."""
        self._announce("scanning for changes", 0)
        queries, scope = self._queries, self._scope

        def other_keys(size: int, side: Side) -> str:
            return queries.bucket_sums(side, scope, size, queries.key_fingerprint(side, unless=suspect))

        # Parallel workers may not call age(), so they would pass every row to their leader.
        written = self._ask(lambda side: queries.written_sums(side, scope, before[side]), parallel=False)
        routes = {*_unequal_buckets(ROUTES, written.map(lambda rows: rows[0][0]), self._spared), *flagged.buckets}
        # Where only written rows are suspect, their lanes are narrow enough to spare a scan.
        suspect = Sieve(0, ROUTES, routes) if flagged.buckets else _lanes(routes, written.map(lambda rows: rows[0][1]))
        rows, any_deleted = self._compare_sums(partial(other_keys, 1), 1)
        if any_deleted:
            _, unequal = self._compare_sums(partial(other_keys, ROUTES), ROUTES)
            suspect = Sieve(0, ROUTES, {*unequal, *routes})
        return self._narrow(rows, suspect, [], 0)

    def _narrow(self, rows: Both[int], sieve: Sieve, hot: list[Field], expected: float) -> Located:
        selection: Selection = (sieve,)
        scanned = max(rows)
        while True:
            # How many keys must differ to hit this many buckets.
            differing = -sieve.size * math.log(max(1 - sieve.share, 0.5 / sieve.size))
            if sieve.share > self._tuning.saturated_share:
                differing = max(differing, expected)
            differing = min(differing, scanned)
            needless = (scanned - differing) * sieve.share
            remaining = round(differing + needless)
            size = self._size(differing, remaining)
            saved = needless * math.exp(-differing / size)
            worthwhile = saved > remaining / 3 and saved * self._row_bytes > self._tuning.worthwhile_bytes
            if not worthwhile or len(selection) == _MOST_LEVELS:
                return Located(self._scope, rows, selection, remaining, hot, self._spared)
            counted, sieve = self._scan(selection, size, hot, remaining)
            selection, scanned = (*selection, sieve), max(counted)

    def _first_size(self, differing: float, rows: int) -> int:
        return max(self._size(differing, rows), self._tuning.first_buckets) if differing else self._tuning.first_buckets

    def _size(self, differing: float, rows: int) -> int:
        """Balances the bytes of the sums against those of needless rows. Many buckets also slow the scan."""
        lightest = math.sqrt(differing * rows * self._row_bytes / _BUCKET.size)
        wanted = min(lightest, max(6 * differing, 2 * self._tuning.first_buckets))
        return min(1 << math.ceil(math.log2(max(wanted, 2))), self._tuning.most_buckets)

    def _scan(self, selection: Selection, size: int, hot: list[Field], rows: int) -> tuple[Both[int], Sieve]:
        self._announce("narrowing" if selection else "scanning", rows)
        fields = [field for field in self._comparison.fields if field not in hot]
        queries, level = self._queries, len(selection)

        def sums(side: Side) -> str:
            return queries.bucket_sums(side, self._scope + selection, size, queries.fingerprint(side, fields), level)

        counted, unequal = self._compare_sums(sums, size, rows, common=not selection)
        return counted, Sieve(level, size, unequal)

    def _compare_sums(
        self, sums: Callable[[Side], str], size: int, rows: int = 0, common: bool = True
    ) -> tuple[Both[int], Sequence[int]]:
        """Each side's number of rows, and the buckets that differ."""
        answers = self._ask(sums, rows, size, common=common).map(lambda rows: rows[0])
        unequal = _unequal_buckets(size, answers.map(lambda answer: answer[1]), self._spared)
        return answers.map(lambda answer: answer[0]), unequal

    def _glimpse(self) -> float:
        """The share that differs of the first rows by key. It spares a large table a scan too coarse to help."""
        pairing, limit = self._comparison.pairing, self._tuning.sample_rows
        indexes = Both.of(pairing.unique_key)
        if (
            self._estimated_rows < self._tuning.glimpse_from_rows
            or any(self._comparison.filters)
            or self._comparison.within
        ):
            return 0
        order = Both.of(lambda side: index.columns if (index := indexes[side]) else [])
        if not order.source or [pairing.counterparts[name] for name in order.source] != order.target:
            return 0
        source, target = self._hashes_by_key(lambda side: self._queries.first_rows(side, order[side], limit))
        shared = source.keys() & target.keys()
        differing = sum(source[key] != target[key] for key in shared)
        return differing / len(shared) if differing > 1 else 0

    def _survey(self, rows: int) -> _Survey:
        self._announce("sampling", 0)
        one_in = 1 << max(rows // self._tuning.sample_rows, 1).bit_length() - 1
        chosen = (*self._scope, Sieve(_SAMPLE_LEVEL, one_in, [0]))
        source, target = self._hashes_by_key(lambda side: self._queries.sample(side, chosen))
        shared, sampled = source.keys() & target.keys(), len(source.keys() | target.keys()) or 1
        differing = {
            field: {key for key in shared if source[key][position] != target[key][position]}
            for position, field in enumerate(self._comparison.fields)
        }
        values = [field for field in differing if field not in self._comparison.key]
        hot = [
            field
            for field in values
            if self._may_split_columns and len(differing[field]) > self._tuning.hot_share * sampled
        ]
        elsewhere = set().union(
            source.keys() ^ target.keys(), *(differing[field] for field in values if field not in hot)
        )
        return _Survey(hot, len(elsewhere) / sampled)

    def _hashes_by_key(self, statement: Callable[[Side], str]) -> Both[dict[int, list[int]]]:
        return self._ask(statement).map(lambda rows: {row[0]: row[1] for row in rows})

    def _ask(
        self, sql: Callable[[Side], str], rows: int = 0, buckets: int = 1, parallel: bool = True, common: bool = True
    ) -> Both[Rows]:
        def effort(side: Side) -> str:
            return self._queries.effort(side, rows, buckets, parallel)

        return self._reader.ask(lambda side: [sql(side)], effort, common).map(lambda answers: answers[0])


def _lanes(routes: set[int], packed: Both[bytes]) -> Sieve:
    masks = ((route, mask) for own in packed for route, mask in _BUCKET.iter_unpack(own) if route in routes)
    return Sieve(
        0, ROUTES * LANES, {lane * ROUTES + route for route, mask in masks for lane in range(LANES) if mask >> lane & 1}
    )


def _unequal_buckets(size: int, packed: Both[bytes], spared: Side | None) -> Sequence[int]:
    if packed.source == packed.target:
        return []
    sums = packed.map(lambda _: array("q", bytes(8 * size)))
    for side in Side:
        by_bucket = sums[side]
        for bucket, total in _BUCKET.iter_unpack(packed[side]):
            by_bucket[bucket] = total
    unequal = (bucket for bucket, (one, other) in enumerate(zip(*sums, strict=True)) if one != other)
    return array("i", filter(sums[spared].__getitem__, unequal) if spared else unequal)
