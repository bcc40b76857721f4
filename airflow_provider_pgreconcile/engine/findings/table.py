"""A table's findings tonight. What was seen goes through `reconcile` and `accept`, and is recorded."""

from __future__ import annotations

import secrets
from collections import Counter
from collections.abc import Callable, Collection
from functools import cached_property
from pathlib import Path

from ..diff.large import LargeValues
from ..diff.workbench import Desk
from ..model import MISSING, Both, Edited, LeftOut, Side, Snapshot, State, Status
from ..sqltext import quote_text
from ..store import safe_name
from .accept import Acceptances
from .facts import Facts, answered, as_table
from .previous import PreviousFindings, load_previous
from .reconcile import Copy, Previous, Seen, fate, reconcile
from .record import Recorder
from .spec import TableSpec
from .stored import REAL, read_findings, timestamp
from .tools import Tools

# What the classifier gives of a key, and what is added to that.
_OF_THE_SIDES = [f"{side}_{name}" for side in Side for name in ("rows", "xmin", "digest")]
_SEEN = ("key", "status", "severity", "cells", "route", "nth", "identity", *_OF_THE_SIDES)
_JUDGED = ("first_seen", "changed_on", "change", "was_shared", "outside")
_FOR_FATES = ("status", "nth", *_OF_THE_SIDES)


class Findings:
    def __init__(
        self, spec: TableSpec, now: Both[Snapshot], tools: Tools, scratch: Callable[[], Path], large: LargeValues
    ) -> None:
        self._spec = spec
        self._tools = tools
        self._scratch = scratch
        self.now = now  # of the latest look
        self.large = large
        self.attempt = secrets.token_hex(4)
        self.prefix = f"{spec.unit.run.id}/findings/{safe_name(spec.pair.source_table)}.{self.attempt}"
        self.inherited = spec.past.inherited(now)
        self.resolved = 0
        pins, secret = tools.history.memory.pins, tools.store.digest_key
        self.acceptances = Acceptances(spec.accept, spec.pair, pins, secret, tools.now.date())
        self.recorder = Recorder(
            spec.queries.comparison, spec.pair, tools.store, self.prefix, tools.now, self.acceptances
        )
        self.previous = PreviousFindings(None, "", "", [], None)
        if spec.past.repaired or any(baseline.files for baseline in spec.past.guides):
            with tools.bench.desk((), large=True) as desk:
                self.previous = load_previous(desk, spec, self.inherited, tools, scratch())
                self.acceptances.pin_earlier(desk, self.previous.latest_files)
        if (own := spec.past.own) and spec.past.sees_as_tonight(own) and not self.previous.loss:
            self.acceptances.pin_the_rest_to_nothing()

    def add(self, desk: Desk, differences: str) -> None:
        """Those within the filter. A mismatch whose one copy a moving filter has dropped waits to be looked up."""
        comparison, last = self._spec.queries.comparison, self._spec.past.last
        has_moved = any(comparison.filters) and not self._spec.past.table(self.now, last, True).same_filter
        waits = f"is_own AND was.status = '{Status.VALUE_MISMATCH}' AND status IN {tuple(map(str, MISSING))}"
        wanted = "true" if self._spec.looks_at_all else "was.state IS NOT NULL"
        self._record(desk, differences, self._spec.queries.facts, f"{wanted} AND ({waits} AND {has_moved}) IS NOT TRUE")

    def add_hidden(self, desk: Desk, looked_up: str) -> None:
        both = f"FROM {looked_up} WHERE source_rows > 0 AND target_rows > 0 AND status <> '{Status.SAME}'"
        self._record(desk, both, self._facts_of_lookups, "true" if self._spec.looks_at_all else "was.state IS NOT NULL")

    def unmet(self, desk: Desk) -> str | None:
        """A table of the keys that were open or lost, and that have not been seen to differ."""
        file = self._scratch() / "unmet.parquet"
        [(count,)] = desk.run(f"""COPY (
            SELECT was.key, was.known_route AS route FROM {self.previous.table}
            WHERE is_own AND NOT was.is_dismissed AND id NOT IN (SELECT id FROM ({self._met()})))
            TO {quote_text(str(file))}""")
        return read_findings([file]) if count else None

    def close(self, desk: Desk, looked_up: str | None) -> None:
        """Settles the fate of each finding that was open or lost."""
        previous = self.previous
        table = self._spec.past.table(self.now, self.inherited[0], knows_findings=True)
        seen = f"SELECT *, true AS is_met FROM ({self._met()})"
        if looked_up:
            # Two copies within the filter agreed when it was compared, whatever has been written since.
            agreed = "source_outside + target_outside = 0"
            seen += f""" UNION ALL BY NAME
                SELECT {previous.tonights_id} AS id, {", ".join(_FOR_FATES[1:])}, source_outside, target_outside,
                       if({agreed}, '{Status.SAME}', status) AS status, false AS is_met
                FROM {looked_up} WHERE {previous.tonights_id} NOT IN (SELECT id FROM ({self._met()}))"""
        facts = self._facts(desk).of_seen({"outside"} if looked_up else (), has_previous=True, with_cells=False)

        def answer(was: Previous | None, now: Seen) -> dict[str, object]:
            assert was is not None
            found = fate(was, now, table)
            edited = {f"{side}_is": Edited.YES if side in found.lost_on else Edited.NO for side in Side}
            return {"stays_open": found.stays_open, "closes_as": found.closes_as, **edited}

        columns = "id, is_lost, is_met IS TRUE AS is_met, first_seen, was.filename, was.same_digests"
        query = f"SELECT {columns}, {facts} AS facts FROM {previous.table} LEFT JOIN ({seen}) USING (id) WHERE is_own"
        if not (fates := answered(desk, query, answer)):
            return
        desk.run(f"CREATE OR REPLACE TEMP TABLE fates AS SELECT * EXCLUDE (facts) FROM {fates}")
        kinds = desk.run("SELECT closes_as, stays_open AND NOT is_met, count(*) FROM fates GROUP BY ALL")
        counts: Counter[str | None] = Counter()
        for closes_as, _, count in kinds:
            counts[closes_as] += count
        self.resolved = counts[State.RESOLVED]
        if any(is_outside for _, is_outside, _ in kinds):
            still_open = f"{previous.tonights_id} IN (SELECT id FROM fates WHERE stays_open AND NOT is_met)"
            self._record(desk, f"FROM {looked_up} WHERE {still_open}", self._facts_of_lookups, "true")
        if counts[State.VANISHED] or counts[State.LOST]:
            self.recorder.record(desk, self._gone(), self._scratch(), self.large)

    @property
    def _facts_of_lookups(self) -> set[str]:
        return {*self._spec.queries.facts, "outside"}

    def _record(self, desk: Desk, differences: str, fetched: Collection[str], wanted: str) -> None:
        previous, now = self.previous, timestamp(self._tools.now)
        table = self._spec.past.table(self.now, self._spec.past.last, knows_findings=not previous.loss)

        def answer(was: Previous | None, seen: Seen) -> dict[str, object]:
            found = reconcile(was, seen, table)
            columns = ("keeps_age", "state", "changed_on", "change", "was_shared", "is_dismissed")
            edited = {f"{side}_edited": found.edited[side] for side in Side}
            return {name: getattr(found, name) for name in columns} | edited

        if table.is_first:  # so there is nothing to tell its findings apart by
            kinds = [(status, Both(*(Copy(status.absent_from is not side) for side in Side))) for status in Status]
            answers = [{"status": one, **answer(None, Seen(one, copies))} for one, copies in kinds]
            judged = f"(SELECT *, {now} AS seen FROM ({differences}) JOIN {as_table(answers)} USING (status))"
        else:
            rows = f"SELECT *, {now} AS seen FROM ({differences})"
            if previous.table:
                rows = f"""SELECT found.*, first_seen AS seen, was, repaired_on FROM ({differences}) found
                    LEFT JOIN {previous.table} ON id = {previous.tonights_id} AND NOT is_lost WHERE {wanted}"""
            elif not self._spec.looks_at_all:
                return
            facts = self._facts(desk).of_seen(fetched, bool(previous.table), with_cells=True)
            if not (judged := answered(desk, f"SELECT *, {facts} AS facts FROM ({rows})", answer) or ""):
                return
        outside = "greatest(source_outside, target_outside) > 0" if "outside" in fetched else "false"
        added = {
            "first_seen": f"if(keeps_age, least(seen, {now}), {now})",  # a clock may have been ahead
            "state": f"if(left_out IS NOT NULL AND state = '{State.NEW}', NULL, state)",
            "outside": outside,
            **{name: name for name in ("changed_on", "change", "was_shared", "source_edited", "target_edited")},
        }
        columns = [*_SEEN, f"coalesce(if(is_dismissed AND {REAL}, '{LeftOut.DISMISSED}', NULL), left_out) AS left_out"]
        columns += [f"if({REAL}, {sql}, NULL) AS {name}" for name, sql in added.items()]
        columns += _of_lookups(fetched)
        query = self.acceptances.apply(desk, f"SELECT {', '.join(columns)} FROM {judged}")
        self.recorder.record(desk, query, self._scratch(), self.large, is_looked_up="outside" in fetched)

    def _met(self) -> str:
        """Tonight's findings so far."""
        if not (files := list(self.recorder.files.values())):
            columns = (f"NULL::{'VARCHAR' if name == 'status' else 'BIGINT'} AS {name}" for name in _FOR_FATES)
            return f"SELECT 0::UBIGINT AS id, {', '.join(columns)} LIMIT 0"
        return f"SELECT {self.previous.tonights_id} AS id, {', '.join(_FOR_FATES)} FROM {read_findings(files)}"

    def _gone(self) -> str:
        """The findings that have vanished or are lost, as they were last seen."""
        digests = [f"{side}_digest" for side in Side]
        kept = (f"whole.{name}" for name in (*_SEEN, *_JUDGED) if name not in (*digests, "route"))
        return f"""
            SELECT DISTINCT ON (fates.id, is_lost) {", ".join(kept)}, closes_as AS state, NULL::VARCHAR AS left_out,
                   {", ".join(f"if(fates.same_digests, {name}, NULL) AS {name}" for name in digests)},
                   if(known_route IS NULL, NULL, route) AS route, source_is AS source_edited,
                   target_is AS target_edited, NULL::INTEGER AS accept, false AS accepted,
                   {", ".join(_of_lookups(()))}
            FROM ({self.previous.whole}) whole JOIN fates ON (whole.id, whole.filename) = (fates.id, fates.filename)
            AND is_lost = (whole.state IS NOT DISTINCT FROM '{State.LOST}')
            WHERE closes_as IN ('{State.VANISHED}', '{State.LOST}')"""

    def _facts(self, desk: Desk) -> Facts:
        spec, history = self._spec, self._tools.history
        then = spec.past.last.snapshots if spec.past.last else self.now  # a promotion gives a database another digest
        repairs = Both.of(lambda side: history.repairs_of(spec.pair, self.now[side].database, then[side].database))
        if self._digests:
            desk.cursor.register("agreed", self._digests)
        return Facts(spec.past, self.now, repairs, "agreed" if self._digests else None, spec.keeps_digests_of)

    @cached_property
    def _digests(self) -> dict[str, object] | None:
        past = self._spec.past
        if not (self._spec.keeps_digests_of and past.own is past.last and past.own and past.own.digests):
            return None
        file = self._scratch() / "digests"
        if not (past.sees_as_tonight(past.own) and self._tools.store.download(past.own.digests, file)):
            return None
        import numpy as np  # an audit that finds nothing never needs it

        numbers = np.fromfile(file, ">i8").astype(np.int64)
        return {"key_hash": numbers[::2].copy(), "digest": numbers[1::2].copy()}


def _of_lookups(fetched: Collection[str]) -> list[str]:
    """Every file has these columns, so that all can be read together."""
    names = ((f"{side}_{fact}", fact in fetched) for side in Side for fact in ("primary", "outside"))
    return [f"{name if is_fetched else 'NULL'}::BIGINT AS {name}" for name, is_fetched in names]
