"""Which findings the page has room for: some of every table, and then the most serious."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from datetime import datetime, timezone
from itertools import chain

from ...engine.model import AggregateResult, ChangedOn, Label, Pair, Status, TableResult, Tally
from ...engine.sample import Cell, Finding
from ..report import Report

_MOST_CELLS = 8  # of one finding
_MOST_FINDINGS = 1200
_MOST_CHARACTERS = 2_500_000
_MARKUP_OF_A_FINDING, _MARKUP_OF_A_CELL = 700, 350
_NEVER = datetime.max.replace(tzinfo=timezone.utc)


class Need(Label):
    """How much a finding asks of the reader."""

    FORMATTING = "formatting"
    ACCEPTED = "accepted"
    PENDING = "pending"
    VANISHED = "vanished"
    DRILL_DOWN = "drill_down"
    DUE = "due"
    LOST = "lost"

    @staticmethod
    def of(found: Finding | Tally, part: TableResult | AggregateResult) -> Need:
        if isinstance(found, Finding) and found.gone:
            return Need(found.gone)
        if not found.status.is_real:
            return Need.FORMATTING
        if isinstance(part, AggregateResult):
            return Need.DRILL_DOWN
        if found.accepted:
            return Need.ACCEPTED
        return Need.PENDING if found.in_grace and found.status not in part.without_grace else Need.DUE


@dataclass(frozen=True)
class Shown:
    pair: Pair
    key_names: list[str]
    finding: Finding
    need: Need

    @property
    def is_conflict(self) -> bool:
        return self.finding.changed_on is ChangedOn.BOTH or self.finding.status is Status.DUPLICATE_KEY

    @property
    def cells(self) -> list[Cell]:
        return sorted(self.finding.cells, key=lambda cell: not cell.status.is_real)[:_MOST_CELLS]

    @property
    def order(self) -> tuple[object, ...]:
        finding = self.finding
        return -self.need.rank, -finding.severity.rank, finding.first_seen or _NEVER, not self.is_conflict

    @property
    def characters(self) -> int:
        """At most about this many of the page's. Markup around odd characters can make a value many times longer."""
        parts = [both for cell in self.cells for both in [one.values for one in cell.paths] or [cell.values]]
        texts = [*self.key_names[:6], *self.finding.key[:6], *chain.from_iterable(parts)]
        lengths = (len(text.encode()) * (2 if text.isprintable() else 40) for text in texts if text)
        return _MARKUP_OF_A_FINDING + _MARKUP_OF_A_CELL * len(parts) + sum(lengths)


@dataclass(frozen=True)
class Selection:
    shown: dict[Need, list[Shown]]  # the most pressing first
    totals: Counter[Need]


def select(report: Report) -> Selection:
    totals: Counter[Need] = Counter()
    firsts, others = [], []
    for part in report.result.parts:
        rows = part.rows if isinstance(part, TableResult) else part.outcome.drill_down
        for tally in rows.tallies if rows else ():
            totals[Need.of(tally, part)] += tally.count
        totals.update({Need.VANISHED: rows.vanished, Need.LOST: rows.lost} if rows else {})
        names = (rows.method.key or rows.method.columns) if rows and rows.method else []
        own = sorted((Shown(part.pair, names, one, Need.of(one, part)) for one in report.findings(part)), key=_order)
        # The first of each need, so that no table and no kind of finding goes unseen.
        heads = {one.need: one for one in reversed(own)}
        firsts += [(one is not own[0], one) for one in heads.values()]
        others += [one for one in own if one is not heads[one.need]]

    chosen, room = [], _MOST_CHARACTERS
    firsts.sort(key=lambda first: (first[0], first[1].order))
    for position, one in enumerate([*(one for _, one in firsts), *sorted(others, key=_order)]):
        room -= one.characters
        if room < 0 or position >= max(_MOST_FINDINGS, len(firsts)):
            break
        chosen.append(one)
    chosen.sort(key=_order)
    return Selection(
        {need: [one for one in chosen if one.need is need] for need in reversed(Need) if totals[need]}, totals
    )


def _order(shown: Shown) -> tuple[object, ...]:
    return shown.order
