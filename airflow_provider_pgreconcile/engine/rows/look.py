"""One look at a pair of tables: a snapshot of each, and the findings between the two."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from datetime import datetime
from functools import partial
from itertools import chain

from ..diff.cells import Judge
from ..diff.classify import Classifier
from ..diff.comparison import Field
from ..diff.fetch import Fetched, Fetcher
from ..diff.large import LargeValues
from ..diff.locate import Located, Locator, Tuning
from ..diff.queries import Queries, Selection
from ..diff.reader import Reader
from ..diff.spool import Batch, batches
from ..diff.workbench import Desk, Workbench
from ..findings.past import Past
from ..model import Both, Side, Snapshot
from ..postgres.session import Rows
from ..postgres.snapshot import read_snapshot, snapshot_query
from ..scratch import scratch_folder

MOST_DIGESTS = 1_000_000  # rows; each takes 16 bytes on the link and in the store

Announce = Callable[[str, int], None]


class Look:
    def __init__(
        self,
        queries: Queries,
        scope: Selection,
        tuning: Tuning,
        large: LargeValues,
        announce: Announce = lambda *_: None,
        whole: bool = True,
        digests_of: Side | None = None,
    ) -> None:
        """Unless it is `whole`, it only finds what differs, and its counts mean nothing."""
        self._digests_of = digests_of
        self._keeps_all = False
        self.digests: bytes | None = None  # each key's hash and digest on that side
        self._queries = queries
        self._comparison = comparison = queries.comparison
        self._scope = scope
        self._tuning = tuning
        self._large = large
        self._announce = announce
        self._whole = whole
        self._unique = Both.of(comparison.unique_on)
        self._judges = {field: Judge(field, large.whole) for field in comparison.fields if field.lenient}
        self._fetcher: Fetcher
        self._spared: Side | None = None
        self.snapshots: Both[Snapshot]
        self.taken_at: Both[datetime] | None = None
        self.rows = Both(0, 0)
        self.deleted = Both(0, 0)
        self.source_keys = 0  # known only where neither side has a unique key
        self.allowed: Counter[Side] = Counter()  # rows that the other side may lack, by the side that holds them
        self.full_scan_because: str | None = None

    def locate(self, reader: Reader, since: Past | None = None) -> bool:
        """Whether any row may differ. With `since`, rows that have not been written since are left unread if can be."""
        self.taken_at = reader.times()
        for side in Side:
            reader.begin(side, self._snapshot_query(side), [self._comparison.tables[side]])
        if any(map(self._census, Side)):
            self._announce("counting", self._comparison.tables.source.estimated_rows)
            self._take_census(reader.ask(self._census))
        located = self._locate(reader, since)
        self._take_snapshots(reader.opening_rows())
        self.rows = located.rows
        if (own := self._digests_of) and self.rows[own] <= MOST_DIGESTS:
            [[(self.digests,)]] = reader.ask(self._digests)[own]
        self._fetcher = Fetcher(reader.link, self._queries, self._judges, located, self._large)
        self._spared = located.spared
        self._count_spared()
        return self._fetcher.has_work

    def classify(self, bench: Workbench, found: Callable[[Desk, str], None]) -> None:
        """Follows `locate`. Calls `found` with each query for findings."""
        with scratch_folder() as scratch:
            self._announce("fetching", 3 * self._fetcher.estimated_rows)
            with ThreadPoolExecutor() as meanwhile:
                meanwhile.submit(bench.prepare, with_functions=False)
                groups = self._fetcher.fetch(scratch, self._tuning.batch_bytes)
            self._count_spared()

            self._announce("classifying", 2 * self._fetcher.estimated_rows)
            for group in groups:
                self._classify(bench, group, found)

    def at_all(
        self, reader: Reader, fields: Sequence[Field], bench: Workbench, found: Callable[[Desk, str], None]
    ) -> None:
        """In place of `locate` and `classify`: fetches these fields of every row, and keeps the keys that agree too."""
        for side in Side:
            reader.begin(side, "SELECT", [self._comparison.tables[side]])
        self._keeps_all = True
        located = Located(self._scope, Both(0, 0), (), 0, [], None)
        with scratch_folder() as scratch:
            fetcher = Fetcher(reader.link, self._queries, self._judges, located, self._large)
            self._classify(bench, fetcher.fetch_all(fields, scratch, self._tuning.batch_bytes), found)

    def gain(self, rows: Both[int], source_keys: int) -> None:
        """Keeps the counts in step with findings that come from a later look."""
        self.rows = Both.of(lambda side: self.rows[side] + rows[side])
        self.source_keys += source_keys

    def _classify(self, bench: Workbench, group: Fetched, found: Callable[[Desk, str], None]) -> None:
        """DuckDB gives a batch hardly more than one thread, so the next is paired while this one is recorded."""
        waiting = list(batches(group.spools, self._tuning.batch_bytes))
        overlaps = len(waiting) > 1 and group.has_light_rows
        with (
            bench.desk(self._judges.values(), group.is_large) as desk,
            bench.beside(desk) if overlaps else nullcontext(desk) as spare,
            ThreadPoolExecutor(1) as ahead,
        ):
            findings = self._pair(desk, group, waiting[0]) if waiting else []
            for batch in [*waiting[1:], None]:
                pair_next = partial(self._pair, spare, group, batch) if batch else None
                following = ahead.submit(pair_next).result if pair_next and overlaps else pair_next
                for query in findings:
                    found(desk, query)
                if following:
                    desk.run("DROP TABLE pairs")
                    findings, desk, spare = following(), spare, desk

    def _pair(self, desk: Desk, group: Fetched, batch: Batch) -> list[str]:
        """Returns the queries for the batch's findings."""
        classifier = Classifier(
            desk, self._comparison, group.fields, self._judges, list(self._queries.facts), self._keeps_all
        )
        classifier.load(batch)
        batch.delete()
        if self._comparison.needs_every_key:
            self.source_keys += classifier.source_keys()
        findings = classifier.findings()
        self.allowed += classifier.allowed
        return findings

    def _locate(self, reader: Reader, since: Past | None) -> Located:
        locator = Locator(reader, self._queries, self._scope, self._tuning, self._announce)
        if since:
            self._take_snapshots(reader.opening_rows())
            self.full_scan_because = since.why_not_incremental(self.snapshots)
            if (own := since.own) and not self.full_scan_because:
                return locator.locate_since(own.snapshots, since.flagged(own))
        return locator.locate(self._unique)

    def _count_spared(self) -> None:
        if spared := self._spared:
            self.allowed[spared.other] = self._fetcher.unfetched[spared.other] - self._fetcher.unfetched[spared]

    @property
    def _counts_keys(self) -> bool:
        return self._whole and not (self._comparison.local_key or any(map(self._comparison.unique_on, Side)))

    def _counts_deleted(self, side: Side) -> bool:
        return self._whole and bool(self._comparison.deleted[side])

    def _census(self, side: Side) -> list[str]:
        """The counts that the sums of fingerprints do not give."""
        return [
            *([self._queries.distinct_keys(self._scope)] if self._counts_keys and side is Side.SOURCE else []),
            *([self._queries.deleted_rows(side, self._scope)] if self._counts_deleted(side) else []),
        ]

    def _take_census(self, answers: Both[list[Rows]]) -> None:
        if self._counts_keys:
            [(self.source_keys, unique)] = answers.source[0]
            self._unique = Both(bool(unique), False)
        self.deleted = Both.of(lambda side: answers[side][-1][0][0] if self._counts_deleted(side) else 0)

    def _snapshot_query(self, side: Side) -> str:
        return snapshot_query(self._comparison.tables[side], self._queries.servers[side])

    def _take_snapshots(self, rows: Both[tuple[object, ...]]) -> None:
        self.snapshots = Both.of(lambda side: read_snapshot(rows[side], self._comparison.tables[side], side))

    def _digests(self, side: Side) -> list[str]:
        values = self._queries.hash_of(self._comparison.key, side), self._queries.digest(side)
        return [self._queries.packed(side, values, self._scope)] if side is self._digests_of else []

    def _glance(self, side: Side) -> list[str]:
        fingerprint = self._queries.fingerprint(side, self._comparison.fields)
        sums = self._queries.bucket_sums(side, self._scope, 1, fingerprint)
        return [self._snapshot_query(side), sums, *self._census(side), *self._digests(side)]

    def _take_if_equal(self, answers: Both[list[Rows]]) -> bool:
        sums = answers.map(lambda answer: answer[1][0])
        if sums.source != sums.target:
            return False
        self._take_snapshots(answers.map(lambda answer: answer[0][0]))
        if own := self._digests_of:
            [(self.digests,)] = answers[own].pop()
        self._take_census(answers.map(lambda answer: answer[2:]))
        self.rows = sums.map(lambda row: row[0])
        return True

    @staticmethod
    def glance_at(looks: Sequence[Look], reader: Reader) -> list[bool]:
        """Completes in one round trip those of many looks at small tables that find them equal."""
        for look in looks:
            look.taken_at = reader.times()
        statements = Both.of(lambda side: [look._glance(side) for look in looks])
        for side in Side:
            # A table that is locked is left to its own turn, where its wait holds up no other.
            reader.begin(side, "SELECT", [look._comparison.tables[side] for look in looks], impatient=True)
        answers = reader.ask(lambda side: [*chain(*statements[side])], last=True).map(iter)
        by_look = Both.of(lambda side: [[next(answers[side]) for _ in own] for own in statements[side]])
        return [look._take_if_equal(Both(*own)) for look, *own in zip(looks, *by_look, strict=True)]
