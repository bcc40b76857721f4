"""Holds a run's findings against the rows as they are now, and plans to write those that are still as it saw them."""

from __future__ import annotations

import json
from collections.abc import Iterator
from contextlib import closing
from functools import partial
from itertools import groupby, islice
from pathlib import Path
from typing import Any, NamedTuple

from ..couple import Couple
from ..diff.cells import Judge
from ..diff.queries import Queries
from ..errors import AuditError
from ..model import Action, Both, Edited, Mode, Side, Status
from ..postgres.pool import again_if_lost
from ..postgres.session import Session
from .changes import Change, TablePlan, in_batches
from .choices import Choices
from .lines import LiveRows, line_of, pick, values_of
from .subscriptions import Subscriptions
from .transfer import Transfer


class Wanted(NamedTuple):
    action: Action
    key: bytes
    columns: tuple[str, ...]
    digests: Both[bytes | None]
    counted_in: tuple[str, ...]
    xmin: bytes | None  # where the write also destroys what was not compared, the row must be untouched
    finding: int
    is_outside: bool


class Row(NamedTuple):
    digest: bytes
    xmin: bytes
    state: bytes
    place: bytes
    line: bytes


class Survey:
    def __init__(
        self,
        couple: Couple,
        queries: Queries,
        choices: Choices,
        plan: TablePlan,
        transfer: Transfer,
        subscriptions: Subscriptions,
    ) -> None:
        self._subscriptions = subscriptions
        self._couple = couple
        self._queries = queries
        self._comparison = queries.comparison
        self._choices = choices
        self._to = choices.to
        self._plan = plan
        self._transfer = transfer
        self._judges = [Judge(field) if field.identified_locally else None for field in self._comparison.key]
        self._updatable = self._comparison.pairing.update_columns
        self._taken: set[bytes] = set()  # of the normalized keys that are wanted
        self.columns_written: set[str] = set()
        self.deletes_known_rows = False  # that the giving side once had, or may have

    def plan(self, file: Path, rows_at_a_time: int) -> None:
        with file.open(encoding="utf-8") as lines:
            wanted = filter(None, (self._wanted(json.loads(line)) for line in lines))
            groups = (group for _, group in groupby(wanted, key=lambda one: one.is_outside))
            for some in (some for group in groups for some in iter(partial(_take, group, rows_at_a_time), [])):
                self._subscriptions.wait()
                live = again_if_lost(partial(self._fetch_both, some))
                with closing(live.source), closing(live.target):
                    for action, alike in groupby(some, key=lambda one: one.action):
                        changes = filter(None, (self._change(one, live) for one in alike))
                        self._plan.changes[action].extend(self._exact(action, changes))

    def _wanted(self, finding: dict[str, Any]) -> Wanted | None:
        account, choices, lacking = self._plan.account, self._choices, Status(finding["status"]).absent_from
        action = Action.UPDATE if lacking is None else Action.INSERT if lacking is self._to else Action.DELETE
        columns = self._to_update(finding["differing"]) if action is Action.UPDATE else self._transfer.columns
        edited = Both.of(lambda side: Edited(finding[f"{side}_edited"]))
        key = line_of(finding["key"])
        if finding["accepted"]:
            account.left_alone["accepted"] += 1
        elif not choices.mode.allows(action):
            account.left_alone[f"for mode {Mode.UPSERT if action is Action.UPDATE else Mode.MIRROR} to {action}"] += 1
        elif not columns and action is Action.UPDATE:
            account.left_alone["differing only in columns that are not updated"] += 1
        elif action is Action.INSERT and (reason := self._subscriptions.why_not_insert):
            account.skip(action, key, reason)
        elif not choices.overwrite_edits and (reason := self._why_to_keep(action, edited)):
            account.skip(action, key, f"{reason}; overwrite_edits would write it")
        else:
            self.deletes_known_rows |= action is Action.DELETE and edited[self._to] in (Edited.NO, Edited.UNKNOWN)
            digests = Both.of(lambda side: _as_field(finding[f"{side}_digest"]))
            uncompared = action is Action.DELETE or not all(one.is_compared for one in self._transfer.copied)
            xmin = _as_field(finding[f"{self._to}_xmin"]) if uncompared else None
            return Wanted(
                action,
                key,
                columns,
                digests,
                _risks(action, edited, self._to),
                xmin,
                finding["number"],
                finding["outside"],
            )
        return None

    def _why_to_keep(self, action: Action, edited: Both[Edited]) -> str | None:
        if edited[self._to] is Edited.YES:
            return f"last changed on {'both sides' if edited[self._to.other] is Edited.YES else f'the {self._to}'}"
        # With no history the source is taken to be right, and an insert replaces nothing.
        is_presumed = edited[self._to] is Edited.NEVER_COMPARED and (self._to is Side.TARGET or action is Action.INSERT)
        return (
            None
            if _is_vouched_for(action, edited, self._to) or is_presumed
            else "history cannot tell which side changed it"
        )

    def _to_update(self, differing: list[str]) -> tuple[str, ...]:
        """A cell that differs only in its formatting is not among them. What is not compared goes along."""
        allowed = [
            one
            for one in self._transfer.copied
            if one.receiver.name not in self._plan.destination.not_updatable
            if not (self._comparison.entry.update_columns and one.is_compared) or one.name in self._updatable
        ]
        mended = any(one.name in differing for one in allowed) or self._comparison.computed.keys() & set(differing)
        return tuple(one.receiver.name for one in allowed if mended and (one.name in differing or not one.is_compared))

    def _fetch_both(self, wanted: list[Wanted]) -> Both[LiveRows]:
        with self._couple.link() as link:
            return link.each(lambda side: self._fetch(link.sessions[side], side, wanted))

    def _fetch(self, session: Session, side: Side, wanted: list[Wanted]) -> LiveRows:
        """Each row's digest, xmin, state, place and values."""
        comparison, destination = self._comparison, self._plan.destination
        if wanted[0].is_outside:
            comparison = comparison.without_filters(Both("true", "true"))
        key = [field.forms[side].text for field in comparison.key]
        clauses = partial(comparison.clauses, side, deleted=None)
        session.begin("SELECT", [comparison.tables[side]])
        keys = {self._identify(one.key) for one in wanted}
        if comparison.local_key:  # only here is it known which spellings are one key
            # A key that an index keeps unique is taken by any spelling, within the filter or not.
            is_unique = side is self._to and comparison.pairing.unique_key(side)
            rows = f"FROM {destination.sql}" if is_unique else clauses([])
            everything = session.stream(f"SELECT {', '.join(key)} {rows}", "SELECT")
            keys = {line for chunk in everything for line in chunk.splitlines() if self._identify(line) in keys}
            if is_unique:
                self._taken = set(map(self._identify, keys))
        own = [destination.place, *destination.fields(destination.columns)]
        selected = [
            self._queries.digest(side),
            destination.column("xmin") if side is self._to and destination.table.has_xmin else "NULL",
            f"CASE WHEN {comparison.is_deleted(side) or 'false'} THEN 'deleted' "
            f"WHEN {self._plan.spared if side is self._to else 'false'} THEN 'shared' ELSE 'live' END",
            *(own if side is self._to else ["''", *(self._transfer.selected() or ["NULL"])]),
        ]
        return LiveRows().fetch(session, key, keys, selected, clauses, self._identify)

    def _identify(self, key: bytes) -> bytes:
        if not self._comparison.local_key:
            return key
        parts = zip(values_of(key), self._judges, strict=True)
        return line_of(judge.identity(part) if judge and part is not None else part for part, judge in parts)

    def _change(self, wanted: Wanted, live: Both[LiveRows]) -> Change | None:
        account, to = self._plan.account, self._to
        held = live.map(lambda rows: [Row(*line.split(b"\t", 4)) for line in rows[self._identify(wanted.key)]])
        alive = held.map(lambda rows: [row for row in rows if row.state != b"deleted"])
        digests = alive.map(lambda rows: [row.digest for row in rows])
        changed = [side for side in Side if digests[side] != list(filter(None, [wanted.digests[side]]))]
        if not changed and wanted.xmin and alive[to][0].xmin != wanted.xmin:
            changed = [to]
        if any(held[side] and not alive[side] for side in Side):
            account.left_alone["soft-deleted"] += 1
        elif not any(held) and any(self._comparison.filters):
            account.left_alone["now outside the filter, or gone"] += 1
        elif changed and digests.source == digests.target:
            account.left_alone["already in agreement"] += 1
        elif changed:
            account.skip(wanted.action, wanted.key, f"changed on the {' and the '.join(changed)} since the audit")
        elif wanted.action is Action.DELETE and alive[to][0].state == b"shared":
            account.skip(wanted.action, wanted.key, "it is in another target's or entry's slice too")
        elif wanted.action is Action.INSERT and self._identify(wanted.key) in self._taken:
            account.skip(wanted.action, wanted.key, self._plan.key_is_taken)
        else:
            place, before = (alive[to][0].place, alive[to][0].line) if alive[to] else (b"", b"")
            values = alive[to.other][0].line if alive[to.other] else b""
            about = wanted.counted_in, int(wanted.digests[to.other] or 0), wanted.finding, wanted.is_outside
            return Change(wanted.key, wanted.columns, values, place.decode(), before, *about)
        return None

    def _exact(self, action: Action, changes: Iterator[Change]) -> Iterator[Change]:
        """Leaves in each only the values that are to be written."""
        if action is Action.DELETE:
            yield from changes
            return
        for batch in in_batches(changes, self._plan.batch_size):
            columns = batch[0].columns
            inexact = self._transfer.inexact(self._couple.pools[self._to], [one.values for one in batch], columns)
            positions = [self._transfer.columns.index(name) for name in columns]
            if not positions:
                raise AuditError("No stored column is compared, so there is nothing to insert. Set copy_columns.")
            for n, change in enumerate(batch):
                if n in inexact:
                    reason = f"the {self._to} would round, cut or refuse its {inexact[n]}"
                    self._plan.account.skip(action, change.key, reason)
                else:
                    self.columns_written.update(columns)
                    yield change._replace(values=pick(change.values, positions))


def _take(wanted: Iterator[Wanted], count: int) -> list[Wanted]:
    return list(islice(wanted, count))


def _is_vouched_for(action: Action, edited: Both[Edited], to: Side) -> bool:
    """A row may be lacking only because of where the filter stands, so a delete needs to be seen as one."""
    return edited[to] is Edited.NO and (action is not Action.DELETE or edited[to.other] is Edited.YES)


def _risks(action: Action, edited: Both[Edited], to: Side) -> tuple[str, ...]:
    if _is_vouched_for(action, edited, to):
        return ()
    if action is Action.DELETE:
        return ("unsynced_deleted",)
    return ("edits_overwritten",) if edited[to] is Edited.YES else ("changed_side_unknown",)


def _as_field(number: int | None) -> bytes | None:
    return None if number is None else b"%d" % number
