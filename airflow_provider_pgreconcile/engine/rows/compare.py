"""The row diff of one pair of tables, step by step. docs/engine.md explains the method."""

from __future__ import annotations

import secrets
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from datetime import datetime
from pathlib import Path

from ..errors import AuditError
from ..history import History
from ..model import Baseline, Both, Pair, RowOutcome, Side, Snapshot, Unit
from ..postgres.session import Link, Rows
from ..postgres.snapshot import read_snapshot, snapshot_query
from ..postgres.tables import Table
from ..progress import Progress
from ..store import Store, safe_name
from .cells import Judge
from .classify import Classifier
from .comparison import Field
from .fetch import Fetcher
from .ledger import Ledger
from .locate import Located, Locator, Tuning
from .past import Past
from .queries import ROUTES, Queries, Selection, Sieve
from .record import Recorder
from .spool import batches
from .workbench import Workbench


@dataclass(frozen=True)
class Tools:
    """What the row diffs of an audit share."""

    store: Store
    history: History
    bench: Workbench
    progress: Progress
    tuning: Tuning
    now: datetime


def scan_cost(table: Table, rows: int) -> float:
    """Nominal seconds for fingerprinting this many of a table's rows."""
    return 0.005 + table.estimated_rows * 1e-7 + rows * len(table.columns) * 6e-8


class RowDiff:
    def __init__(self, unit: Unit, pair: Pair, queries: Queries, tools: Tools) -> None:
        self.comparison = comparison = queries.comparison
        self._unit = unit
        self._pair = pair
        self._queries = queries
        self._tools = tools
        scope = comparison.scope(queries.servers.map(lambda server: server.address), unit.shard)
        self._past = Past(comparison, scope, queries.hashing, tools.history.baselines(pair))
        attempt = f"{unit.run.id}/findings/{safe_name(pair.source_table)}.{secrets.token_hex(4)}"
        self._recorder = Recorder(comparison, pair, tools.store, attempt, tools.now)
        self._scope = self._shard()
        self._incremental = comparison.entry.incremental
        self._only_flagged = False
        self._source_keys = 0
        self._resolved: int | None = None
        self._full_scan_because: str | None = None
        self._history_loss: str | None = None

    def run(self, link: Link) -> RowOutcome:
        for side in Side:
            link.sessions[side].begin(self._snapshot_query(side), locks=[self.comparison.tables[side]])
        unique = any(map(self.comparison.unique_on, Side))
        if self._counts_keys_in_postgres:
            self._announce("counting keys", self.comparison.tables.source.estimated_rows)
            [[(self._source_keys, unique)]] = link.sessions.source.query(self._queries.distinct_keys(self._scope))
        located = self._locate(link, unique)
        snapshots = self._snapshots(link.sessions.map(lambda session: session.opening_row))
        judges = {field: Judge(field) for field in self.comparison.fields if field.lenient}
        fetcher = Fetcher(link, self._queries, judges, located)
        if fetcher.has_work:
            with tempfile.TemporaryDirectory(prefix="pgreconcile-") as scratch:
                self._fetch_and_classify(fetcher, judges, snapshots, Path(scratch))
        return self._outcome(located.rows, snapshots)

    @property
    def suits_quick_look(self) -> bool:
        """Whether one cheap query can show that the tables are equal, with nothing left to ask."""
        small = all(
            table.stored_here and table.estimated_bytes < self._tools.tuning.small_table_bytes
            for table in self.comparison.tables
        )
        return small and not self.comparison.needs_every_key and not self._incremental

    def quick_look(self, side: Side) -> list[str]:
        fingerprint = self._queries.fingerprint(side, self.comparison.fields)
        statements = [self._snapshot_query(side), self._queries.bucket_sums(side, self._scope, 1, fingerprint)]
        counts_keys = self._counts_keys_in_postgres and side is Side.SOURCE
        return statements + ([self._queries.distinct_keys(self._scope)] if counts_keys else [])

    def outcome_if_equal(self, answers: Both[list[Rows]]) -> RowOutcome | None:
        """From the answers to `quick_look`."""
        sums = answers.map(lambda answer: answer[1][0])
        if sums.source != sums.target:
            return None
        if self._counts_keys_in_postgres:
            [(self._source_keys, _)] = answers.source[2]
        return self._outcome(sums.map(lambda row: row[0]), self._snapshots(answers.map(lambda answer: answer[0][0])))

    def _shard(self) -> Selection:
        number, of = self._unit.shard
        if self.comparison.local_key:  # the rows of one key may hash apart, so the first shard takes them all
            return (Sieve(0, ROUTES, ()),) if number else ()
        return (Sieve(0, ROUTES, range(number, ROUTES, of)),)

    @property
    def _counts_keys_in_postgres(self) -> bool:
        return not (self._only_flagged or self.comparison.local_key or any(map(self.comparison.unique_on, Side)))

    def _snapshot_query(self, side: Side) -> str:
        return snapshot_query(self.comparison.tables[side], self._queries.servers[side])

    def _snapshots(self, rows: Both[tuple[object, ...]]) -> Both[Snapshot]:
        return Both.of(lambda side: read_snapshot(rows[side], self.comparison.tables[side], side))

    def _locate(self, link: Link, unique: bool) -> Located:
        locator = Locator(link, self._queries, self._scope, self._tools.tuning, self._announce)
        if self._incremental:
            link.each(lambda side: link.sessions[side].query())
            snapshots = self._snapshots(link.sessions.map(lambda session: session.opening_row))
            self._full_scan_because = self._past.why_not_incremental(snapshots)
            if (own := self._past.own) and not self._full_scan_because:
                return locator.locate_since(own.snapshots, self._past.flagged(own))
        return locator.locate(unique)

    def _fetch_and_classify(
        self, fetcher: Fetcher, judges: dict[Field, Judge], snapshots: Both[Snapshot], scratch: Path
    ) -> None:
        bench, batch_bytes = self._tools.bench, self._tools.tuning.batch_bytes
        self._announce("fetching", 3 * fetcher.estimated_rows)
        with ThreadPoolExecutor() as meanwhile:
            meanwhile.submit(bench.prepare, with_functions=False)
            fetched = fetcher.fetch(scratch, batch_bytes)

        self._announce("classifying", 2 * fetcher.estimated_rows)
        ledger = Ledger(self._past, snapshots, self._unit.run.id, self._tools.now)
        if self._past.ledgers:
            with bench.desk((), large=True) as desk:
                ledger.load(desk, self._tools.store, scratch)
            self._history_loss = ledger.loss
        for group in fetched:
            for batch in batches(group.spools, batch_bytes):
                with bench.desk(judges.values(), batch.is_large) as desk:
                    classifier = Classifier(desk, self.comparison, group.fields, judges)
                    classifier.load(batch)
                    if self.comparison.needs_every_key:
                        self._source_keys += classifier.source_keys()
                    for findings in classifier.findings():
                        self._recorder.record(desk, ledger.dated(findings, self._only_flagged), scratch)
        if self._past.ledgers and self._recorder.open_files:
            with bench.desk((), large=True) as desk:
                self._resolved = ledger.resolved(desk, list(self._recorder.open_files.values()))

    def _outcome(self, rows: Both[int], snapshots: Both[Snapshot]) -> RowOutcome:
        recorder, same = self._recorder, self._same(rows)
        keys, emptied = same + recorder.count, self._past.emptied(rows, recorder.tallies())
        open_before = max((baseline.open for baseline in self._past.covered), default=0)
        return RowOutcome(
            pair=self._pair,
            shard=self._unit.shard,
            method=self.comparison.method(),
            incremental=self._incremental and not self._full_scan_because,
            full_scan_because=self._full_scan_because,
            history_loss=self._history_loss,
            rows=rows,
            keys=keys,
            same=same,
            resolved=open_before if self._resolved is None else self._resolved,
            emptied=emptied,
            tallies=recorder.tallies(),
            mismatches_by_column=recorder.mismatches_by_column,
            findings_files=recorder.files,
            sample_files=recorder.write_sample(),
            baselines=[self._baseline(rows, keys, emptied, snapshots)],
        )

    def _baseline(self, rows: Both[int], keys: int, emptied: list[Side], snapshots: Both[Snapshot]) -> Baseline:
        return Baseline(
            pair=self._pair,
            run_id=self._unit.run.id,
            taken_at=self._tools.now,
            scope=self._past.scope,
            hashing=self._past.hashing,
            snapshots=snapshots,
            rows=rows,
            keys=keys,
            emptied=emptied,
            open=sum(tally.count for tally in self._recorder.tallies() if tally.status.is_real),
            files=list(self._recorder.open_files),
            routes=Sieve(0, ROUTES, self._recorder.routes).bitmap() if self._recorder.routes else "",
        )

    def _same(self, rows: Both[int]) -> int:
        """A key that is the same is on both sides, so either side can count them."""
        if side := next(filter(self.comparison.unique_on, Side), None):
            return rows[side] - self._recorder.rows_found[side]
        return self._source_keys - self._recorder.source_keys_found

    def _announce(self, activity: str, rows: int) -> None:
        cost = scan_cost(self.comparison.tables.source, rows)
        self._tools.progress.advance((self._pair, self._unit.shard), f"{self._pair}: {activity}", cost)


class RowRecheck(RowDiff):
    """Compares only the keys that the last comparison flagged, and leaves no baseline."""

    def __init__(self, unit: Unit, pair: Pair, queries: Queries, tools: Tools) -> None:
        super().__init__(unit, pair, queries, tools)
        last = self._past.own
        if last is None:
            raise AuditError("No run has compared this table under today's config. Run the audit first.")
        self._last = last
        self._past = replace(self._past, baselines=[last])
        self._incremental = False
        # Without a key, a row that is edited becomes another row, so the whole table is checked again.
        self._only_flagged = not (self.comparison.keyless and last.open)
        if self._only_flagged:
            self._scope = (self._past.flagged(last) if last.open else Sieve(0, ROUTES, ()),)

    def _outcome(self, rows: Both[int], snapshots: Both[Snapshot]) -> RowOutcome:
        changes: dict[str, object] = {"baselines": []}
        if self._only_flagged:
            same, found = self._last.open - self._recorder.count, self._recorder.rows_found
            changes |= {"same": same, "keys": self._last.keys, "rows": Both.of(lambda side: same + found[side])}
            rows = self._last.rows  # that a side lacks every flagged row does not make it emptied
        return super()._outcome(rows, snapshots).model_copy(update=changes)


def look_quickly(diffs: list[RowDiff], link: Link) -> list[RowOutcome | None]:
    """Settles in one round trip those of many small tables that are equal."""

    def ask(side: Side) -> list[list[Rows]]:
        session, statements = link.sessions[side], [diff.quick_look(side) for diff in diffs]
        # A table that is locked is left to its own turn, where its wait holds up no other.
        session.begin("SELECT", locks=[diff.comparison.tables[side] for diff in diffs], impatient=True)
        answers = iter(session.query(*(statement for own in statements for statement in own)))
        return [[next(answers) for _ in own] for own in statements]

    answers = link.each(ask)
    return [diff.outcome_if_equal(Both(*own)) for diff, *own in zip(diffs, *answers, strict=True)]
