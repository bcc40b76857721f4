"""The row diff of one pair of tables, step by step. docs/engine.md explains the method."""

from __future__ import annotations

import secrets
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from ..errors import AuditError
from ..model import Both, Pair, RowOutcome, Side, Unit
from ..postgres.catalog import LAYOUT, Server, Table, oids_of
from ..postgres.session import Link
from ..progress import Progress
from ..store import Store, safe_name
from .cells import Judge
from .classify import Classifier
from .comparison import Comparison, Field
from .locate import Located, Locator, Tuning
from .queries import ROUTES, Queries, Selection, Sieve
from .record import Recorder
from .spool import Spool, batches, with_identities
from .workbench import Workbench

_PARTS_PER_BATCH = 4


@dataclass(frozen=True)
class Tools:
    """What the row diffs of an audit share."""

    store: Store
    bench: Workbench
    progress: Progress
    tuning: Tuning


@dataclass(frozen=True)
class _Fetch:
    fields: Sequence[Field]
    selection: Selection
    rows: int
    unless: Selection | None = None


def scan_cost(table: Table, rows: int) -> float:
    """Nominal seconds for fingerprinting this many of a table's rows."""
    return 0.005 + table.estimated_rows * 1e-7 + rows * len(table.columns) * 6e-8


class RowDiff:
    def __init__(
        self, unit: Unit, pair: Pair, comparison: Comparison, link: Link, servers: Both[Server], tools: Tools
    ) -> None:
        _refuse_comparison_with_itself(comparison, servers)
        self._unit = unit
        self._pair = pair
        self._comparison = comparison
        self._link = link
        self._tools = tools
        self._servers = servers
        self._judges = {field: Judge(field) for field in comparison.fields if field.lenient}
        attempt = f"{unit.run.id}/findings/{safe_name(pair.source_table)}.{secrets.token_hex(4)}"
        self._recorder = Recorder(comparison, pair, tools.store, attempt)
        self._scope = self._shard()
        self._source_keys: int | None = None

    @cached_property
    def _queries(self) -> Queries:
        return Queries(self._comparison, self._servers, self._tools.store.digest_key)

    def rehearse(self) -> RowOutcome:
        """Has both servers check the names, filters and rights of a fetch, without running it."""
        queries = Queries(self._comparison, self._servers, digest_key="")
        self._begin()
        fetch = Both.of(lambda side: queries.fetch(side, self._comparison.fields, (), None))
        self._link.each(lambda side: self._link.sessions[side].query(f"{fetch[side]} LIMIT 0"))
        return RowOutcome(pair=self._pair, method=self._comparison.method())

    def run(self) -> RowOutcome:
        started = time.monotonic()
        self._begin()
        located = Locator(self._link, self._queries, self._scope, self._tools.tuning, self._announce).locate()
        self._check_layout()
        self._count_keys_in_postgres(located)
        if passes := self._passes(located):
            with tempfile.TemporaryDirectory(prefix="pgreconcile-") as folder:
                spools = [self._fetch(fetches, Path(folder) / str(n)) for n, fetches in enumerate(passes)]
                self._link.each(lambda side: self._link.sessions[side].end())
                _check_rows_left(located.rows, spools)
                for fetches, spool in zip(passes, spools, strict=True):
                    self._classify(fetches[0].fields, spool, Path(folder))
        return RowOutcome(
            pair=self._pair,
            shard=self._unit.shard,
            method=self._comparison.method(),
            rows=located.rows,
            same=self._same(located.rows),
            tallies=self._recorder.tallies(),
            mismatches_by_column=self._recorder.mismatches_by_column,
            findings_files=self._recorder.files,
            sample_files=self._recorder.write_sample(),
            seconds=time.monotonic() - started,
        )

    def _shard(self) -> Selection:
        number, of = self._unit.shard
        if self._comparison.local_key:  # the rows of one key may hash apart, so the first shard takes them all
            return (Sieve(0, ROUTES, ()),) if number else ()
        return (Sieve(0, ROUTES, range(number, ROUTES, of)),)

    def _begin(self) -> None:
        for session, table in zip(self._link.sessions, self._comparison.tables, strict=True):
            layout = LAYOUT.format(table=f"({oids_of([table.name])})")
            session.begin(f"SELECT {layout}", lock=table.name if table.lockable else None)

    def _check_layout(self) -> None:
        """The queries were written for the columns that the catalog showed. Under other types a cast could round."""
        for session, table in zip(self._link.sessions, self._comparison.tables, strict=True):
            if session.opening_row[0] != table.layout:
                raise AuditError(f"The {session.database}'s {table.name} was altered during the audit. Run it again.")

    def _count_keys_in_postgres(self, located: Located) -> None:
        if not (self._comparison.local_key or any(map(self._comparison.unique_on, Side))):
            self._announce("counting keys", located.rows.source)
            statement = self._queries.distinct_keys(Side.SOURCE, self._scope)
            [[(self._source_keys,)]] = self._link.sessions.source.query(statement)

    def _passes(self, located: Located) -> list[list[_Fetch]]:
        """What to fetch. The fetches of one pass are classified together, and no key is in two passes."""
        comparison, scope = self._comparison, self._scope
        # With one side empty there are no values to compare.
        slim = [*comparison.key, *located.hot]
        fields = slim + [field for field in comparison.fields if field not in slim and min(located.rows)]
        nominated = all(sieve.buckets for sieve in located.nominated)
        whole = [_Fetch(fields, scope + located.nominated, located.nominated_rows)] if nominated else []
        rest = _Fetch(slim, scope, max(located.rows), unless=located.nominated)
        if comparison.local_key and not comparison.keyless and max(located.rows):
            # A bucket that is equal on both sides may still hold another spelling of a key.
            return [[*whole, rest]]
        return [[fetch] for fetch in (*whole, *([rest] if located.hot else []))]

    def _fetch(self, fetches: list[_Fetch], prefix: Path) -> Both[Spool]:
        rows = sum(fetch.rows for fetch in fetches)
        self._announce("fetching", 3 * rows)
        widest = fetches[0].fields
        table = self._comparison.tables.source
        share_of_row = len(widest) / len(table.columns)
        row_bytes = 60 + max(table.estimated_bytes / max(table.estimated_rows, 1) * share_of_row, 16 * len(widest))
        parts = min(1 + int(2 * rows * row_bytes * _PARTS_PER_BATCH / self._tools.tuning.batch_bytes), ROUTES)

        def fetch_side(side: Side) -> Spool:
            spool = Spool(prefix.with_name(f"{prefix.name}-{side}"), parts)
            for fetch in fetches:
                select = self._queries.fetch(side, fetch.fields, fetch.selection, fetch.unless)
                for chunk in self._link.sessions[side].stream(select, self._queries.effort(side, fetch.rows)):
                    lines = chunk.splitlines(keepends=True)
                    if self._comparison.local_key:
                        lines = with_identities(
                            lines, self._comparison.key, self._judges, len(widest) - len(fetch.fields)
                        )
                    spool.add(lines)
            return spool

        return self._link.each(fetch_side)

    def _classify(self, fields: Sequence[Field], spools: Both[Spool], scratch: Path) -> None:
        self._announce("classifying", 2 * max(spool.rows for spool in spools))
        for batch in batches(spools, self._tools.tuning.batch_bytes):
            with self._tools.bench.desk(self._judges.values(), batch.is_large) as desk:
                classifier = Classifier(desk, self._comparison, fields, self._judges)
                classifier.load(batch)
                if self._comparison.local_key and not self._comparison.keyless:
                    self._source_keys = (self._source_keys or 0) + classifier.source_keys()
                self._recorder.record(desk, classifier.findings(), scratch)

    def _same(self, rows: Both[int]) -> int:
        """A key that is the same is on both sides, so either side can count them."""
        side = next(filter(self._comparison.unique_on, Side), None)
        if side:
            return rows[side] - self._recorder.rows_found[side]
        return (self._source_keys or 0) - self._recorder.source_keys_found

    def _announce(self, activity: str, rows: int) -> None:
        cost = scan_cost(self._comparison.tables.source, rows)
        self._tools.progress.advance((self._pair, self._unit.shard), f"{self._pair}: {activity}", cost)


def _refuse_comparison_with_itself(comparison: Comparison, servers: Both[Server]) -> None:
    source, target = (
        (
            servers[side].identity,
            comparison.tables[side].name,
            comparison.filters[side],
            [field.forms[side] for field in comparison.fields],
        )
        for side in Side
    )
    if source == target:
        raise AuditError("The source and the target are the very same table. Check both connections.")


def _check_rows_left(rows: Both[int], spools: list[Both[Spool]]) -> None:
    """Rows that were not fetched are taken to be equal, so there must be as many on each side."""
    source, target = (rows[side] - sum(spool[side].rows for spool in spools) for side in Side)
    if source != target:
        raise AuditError(
            "The rows changed from one query to the next, within one snapshot. "
            "Make sure that neither a view nor a filter depends on chance or the clock."
        )
