"""The row diff of one pair of tables, step by step. docs/engine.md explains the method."""

from __future__ import annotations

import secrets
from collections.abc import Sequence
from contextlib import ExitStack
from copy import copy
from datetime import datetime
from functools import cached_property
from pathlib import Path

from ..config import Accept
from ..errors import AuditError, ConnectionFailedError
from ..model import MISSING, Baseline, Both, LeftOut, Pair, RowOutcome, Shard, Side, Unit, digest
from ..postgres.forms import Carrier
from ..postgres.pool import Link
from ..postgres.tables import Table
from ..scratch import scratch_folder
from ..store import safe_name
from ..unmatched import one_sided_columns
from .accept import Acceptances
from .coverage import covered_sql, filters_to_keep, times_to_keep
from .large import LargeValues
from .ledger import Ledger
from .look import Look
from .past import Past
from .queries import ROUTES, Queries, Selection, Sieve
from .reader import Read, Reader
from .record import Recorder
from .settle import Settling
from .stragglers import Stragglers
from .tools import Tools
from .workbench import Desk


def scan_cost(table: Table, rows: int) -> float:
    """Nominal seconds for fingerprinting this many of a table's rows."""
    return 0.005 + table.estimated_rows * 1e-7 + rows * len(table.columns) * 6e-8


def basis_of(queries: Queries, databases: Both[str], accept: Sequence[Accept], pair: Pair) -> str:
    """A digest of all that findings depend on, beside the rows themselves."""
    comparison = queries.comparison
    scope = comparison.scope(queries.servers.map(lambda server: server.address), Shard())
    accepted = [entry.pin_id() for entry in accept if entry.covers_rows_of(pair)]
    return digest(scope.model_dump(), queries.hashing, tuple(databases), accepted, str(comparison.entry.until))


class RowDiff:
    """Call `run`, then `look_again` for as long as `settling` is not over, and then `finish`."""

    def __init__(self, unit: Unit, pair: Pair, queries: Queries, tools: Tools, runs_old_filters: bool = True) -> None:
        self.comparison = comparison = queries.comparison
        self._unit = unit
        self._pair = pair
        self._tools = tools
        scope = comparison.scope(queries.servers.map(lambda server: server.address), unit.shard)
        history = tools.history.baselines(pair), tools.history.repaired(pair)
        self._past = self._recalled(Past(comparison, pair, scope, queries.hashing, *history))
        self._runs_old_filters = runs_old_filters
        self._queries = queries = copy(queries)
        queries.facts = {"covered": Both.of(lambda side: covered_sql(self._past, side, runs_old_filters))}
        pins, today = tools.history.memory.pins, tools.now.date()
        self._acceptances = Acceptances(tools.accept, pair, pins, tools.store.digest_key, today)
        attempt = f"{unit.run.id}/findings/{safe_name(pair.source_table)}.{secrets.token_hex(4)}"
        self._large = LargeValues(lambda: self._scratch)
        self._recorder = Recorder(comparison, pair, tools.store, attempt, tools.now, self._acceptances, self._large)
        self.look = Look(queries, self._shard(), tools.tuning, self._large, self._announce)
        self.settling: Settling | None = None
        self._incremental = comparison.entry.incremental
        self._only_flagged = False
        self._ledger: Ledger | None = None
        self._aged_out = 0
        self._has_other_rows = Both(False, False)
        self._resources = ExitStack()

    @property
    def suits_a_glance(self) -> bool:
        """Whether one cheap query can show that the tables are equal, with nothing left to ask."""
        small = all(
            table.stored_here and table.estimated_bytes < self._tools.tuning.small_table_bytes
            for table in self.comparison.tables
        )
        return small and not self.comparison.needs_every_key and not self._incremental

    @property
    def has_old_filters(self) -> bool:
        """Whether its queries hold SQL that is no longer in the config."""
        return self._queries.facts["covered"] != Both.of(
            lambda side: covered_sql(self._past, side, runs_old_filters=False)
        )

    def run(self, reader: Reader) -> None:
        if not self.look.locate(reader, self._past if self._incremental else None):
            return
        _ = self._scratch  # before the two sides' threads could each make one
        # A shared snapshot may be minutes old, and what has been written and synced since would look like a finding.
        if self.comparison.entry.settle or reader.shared:
            self.look.classify(self._tools.bench, self._begin_settling, lambda *found: self._settling.add(*found))
            self._end_look()
        else:
            self.look.classify(self._tools.bench, self._open_ledger, self._record)

    def look_again(self, link: Link) -> None:
        assert self._ledger is not None
        self._announce("settling", 0)
        flagged = self._settling.begin_look()
        whole = self.comparison.local_key or self._settling.may_be_edits  # a local key's routes are not Postgres'
        look = Look(self._queries, self._shard() if whole else (flagged,), self._tools.tuning, self._large, whole=False)
        if look.locate(Reader(link)):
            look.classify(self._tools.bench, lambda: None, self._settling.add)
        self._ledger.snapshots = look.snapshots
        self._end_look()

    def finish(self, read: Read) -> RowOutcome:
        if self.settling:
            with self._tools.bench.desk((), large=True) as desk:
                for findings in self.settling.findings():
                    self._record(desk, findings)
                self.look.gain(*self.settling.gained(desk))
        if any(self.comparison.filters):
            self._look_past_the_filter(read)
        return self._outcome()

    def afresh(self, runs_old_filters: bool = True) -> RowDiff:
        self.close()
        return type(self)(
            self._unit, self._pair, self._queries, self._tools, runs_old_filters and self._runs_old_filters
        )

    def close(self) -> None:
        self._resources.close()

    def _recalled(self, past: Past) -> Past:
        """As much of the past as counts for this kind of diff."""
        return past

    @cached_property
    def _scratch(self) -> Path:
        return self._resources.enter_context(scratch_folder())

    @property
    def _settling(self) -> Settling:
        assert self.settling is not None
        return self.settling

    def _begin_settling(self) -> None:
        self._open_ledger()
        settle, accepted = self.comparison.entry.settle, self._acceptances.would_accept
        self.settling = Settling(settle, self._scratch, accepted, self.comparison.keyless)

    def _end_look(self) -> None:
        with self._tools.bench.desk((), large=True) as desk:
            self._settling.end_look(desk)

    def _shard(self) -> Selection:
        number, of = self._unit.shard
        if self.comparison.local_key:  # the rows of one key may hash apart, so the first shard takes them all
            return (Sieve(0, ROUTES, ()),) if number else ()
        return (Sieve(0, ROUTES, range(number, ROUTES, of)),)

    def _open_ledger(self) -> None:
        now = self.look.snapshots
        then = self._past.last.snapshots if self._past.last else now  # a promotion gives the database another digest
        repairs = Both.of(
            lambda side: self._tools.history.repairs_of(self._pair, now[side].database, then[side].database)
        )
        self._ledger = Ledger(self._past, now, repairs, self._unit.run.id, self._tools.now)
        if self._past.ledgers or self._past.repaired:
            with self._tools.bench.desk((), large=True) as desk:
                self._ledger.load(desk, self._tools.store, self._scratch)
                self._acceptances.pin_earlier(desk, self._ledger.latest_files)
        if (own := self._past.own) and self._past.sees_as_tonight(own) and not self._ledger.loss:
            self._acceptances.pin_the_rest_to_nothing()

    def _record(self, desk: Desk, findings: str) -> None:
        assert self._ledger is not None
        dated = self._ledger.dated(findings, self._only_flagged)
        self._recorder.record(desk, self._acceptances.apply(desk, dated), self._scratch)

    def _look_past_the_filter(self, read: Read) -> None:
        try:
            if self.comparison.moves_with_clock:
                self._follow_stragglers(read)
            if self._left_empty():
                read(self._look_for_other_rows)
        except ConnectionFailedError as error:
            if self._recorder.open:  # a target's grace must not make findings vanish
                raise AuditError(f"The link failed after {self._recorder.open:,} finding(s). {error}") from None
            raise

    def _follow_stragglers(self, read: Read) -> None:
        if not self._ledger:
            self._open_ledger()
        assert self._ledger is not None
        recorder = self._recorder
        count, rows, source_keys = recorder.count, recorder.rows_found.copy(), recorder.source_keys_found
        if unmet := self._ledger.unmet(list(recorder.files.values())):
            stragglers = Stragglers(self._queries, self._past, self._tools, self._large, self._shard(), self._scratch)
            stragglers.follow(unmet, self._ledger.tonights_id, read, self._record)
        self._aged_out = recorder.count - count
        gained = Both.of(lambda side: recorder.rows_found[side] - rows[side])
        self.look.gain(gained, recorder.source_keys_found - source_keys)

    def _look_for_other_rows(self, reader: Reader) -> None:
        """A side has not been emptied if its last rows have only left the filter."""
        for side in Side:
            reader.begin(side, "SELECT", [self.comparison.tables[side]])
        answers = reader.ask(lambda side: [self._queries.has_any_row(side)], last=True)
        self._has_other_rows = answers.map(lambda answer: answer[0][0][0])

    def _left_empty(self) -> list[Side]:
        rows = Both.of(lambda side: self.look.rows[side] + self.look.deleted[side] + self._has_other_rows[side])
        return self._past.left_empty(rows)

    def _hints(self) -> list[str]:
        recorder, shard = self._recorder, self._unit.shard
        if shard.number:  # the first is as good a sample as any
            return []
        hints = list(recorder.clues.hints(recorder.mismatches_by_column, shard.of == 1))
        has_text = any(field.forms.source.carrier is Carrier.TEXT for field in self.comparison.key)
        if has_text and {tally.status for tally in recorder.tallies()} >= set(MISSING) and not self.comparison.keyless:
            with self._tools.bench.desk((), large=True) as desk:
                hints += recorder.clues.key_hints(desk, list(recorder.open_files.values()))
        return hints

    def _resolved(self) -> int:
        if self._ledger and self._past.ledgers and self._recorder.open_files:
            with self._tools.bench.desk((), large=True) as desk:
                return self._ledger.resolved(desk, list(self._recorder.open_files.values()))
        return max((baseline.open for baseline in self._past.covered), default=0)

    def _outcome(self) -> RowOutcome:
        look, recorder, unrecorded = self.look, self._recorder, self._unrecorded()
        keys = unrecorded + recorder.count + look.allowed.total()
        still_emptied = self._past.still_emptied(recorder.lacking_since)
        left_empty = self._left_empty()
        emptied = [side for side in Side if side in still_emptied + left_empty]
        left_out = dict(recorder.left_out) | {
            LeftOut.DELETED_ON_SOURCE: look.deleted.source,
            LeftOut.DELETED_ON_TARGET: look.deleted.target,
            LeftOut.ALLOWED_MISSING: look.allowed.total(),
        }
        databases = look.snapshots.map(lambda snapshot: snapshot.database)
        return RowOutcome(
            pair=self._pair,
            shard=self._unit.shard,
            method=self.comparison.method(),
            drift=[item for item in one_sided_columns(self._pair, self.comparison.pairing) if item.breaking],
            incremental=self._incremental and not look.full_scan_because,
            full_scan_because=look.full_scan_because,
            history_loss=self._ledger.loss if self._ledger else None,
            basis=basis_of(self._queries, databases, self._tools.accept, self._pair),
            taken_at=look.taken_at,
            lsn=look.snapshots.map(lambda snapshot: snapshot.lsn),
            hints=self._hints(),
            rows=look.rows,
            keys=keys,
            same=unrecorded + recorder.settled,
            settled=recorder.settled,
            aged_out=self._aged_out,
            left_out={reason: count for reason, count in left_out.items() if count},
            resolved=self._resolved(),
            emptied=emptied,
            still_emptied=still_emptied,
            unjudged=recorder.unjudged,
            unjudged_overdue=recorder.unjudged_overdue,
            tallies=recorder.tallies(),
            mismatches_by_column=recorder.mismatches_by_column,
            findings_files=list(recorder.files),
            sample_files=recorder.write_sample(),
            accepts_used=sorted(self._acceptances.used),
            pins=self._acceptances.pins,
            baselines=[self._baseline(keys, emptied, None if left_empty else self._past.emptied_at)],
        )

    def _baseline(self, keys: int, emptied: list[Side], emptied_at: datetime | None) -> Baseline:
        return Baseline(
            pair=self._pair,
            run_id=self._unit.run.id,
            taken_at=self._tools.now,
            scope=self._past.scope,
            hashing=self._past.hashing,
            snapshots=self.look.snapshots,
            rows=self.look.rows,
            keys=keys,
            emptied=emptied,
            emptied_at=emptied_at,
            open=self._recorder.open,
            files=list(self._recorder.open_files),
            moves_with_clock=self.comparison.moves_with_clock,
            routes=Sieve.of_routes(self._recorder.routes).bitmap() if self._recorder.routes else "",
            filters=filters_to_keep(self.comparison),
            earlier_times=times_to_keep(self._past),
        )

    def _unrecorded(self) -> int:
        """The keys that were the same at first sight. They are on both sides, so either side can count them."""
        look, recorder = self.look, self._recorder
        if side := next(filter(self.comparison.unique_on, Side), None):
            return look.rows[side] - recorder.rows_found[side] - look.allowed[side]
        return look.source_keys - recorder.source_keys_found - look.allowed[Side.SOURCE]

    def _announce(self, activity: str, rows: int) -> None:
        cost = scan_cost(self.comparison.tables.source, rows)
        self._tools.progress.advance((self._pair, self._unit.shard), f"{self._pair}: {activity}", cost)
