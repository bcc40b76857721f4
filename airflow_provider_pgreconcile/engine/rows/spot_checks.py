"""Row diffs that look at only some of a table's keys, and so leave no baseline."""

from __future__ import annotations

from dataclasses import replace

from ..errors import AuditError
from ..model import Both, Pair, RowOutcome, Unit
from .compare import RowDiff
from .look import Look
from .past import Past
from .queries import ROUTES, Queries, Sieve
from .tools import Tools


class DrillDown(RowDiff):
    """Compares the rows behind an aggregate's groups. It neither reads the table's history nor adds to it."""

    def __init__(self, unit: Unit, pair: Pair, queries: Queries, tools: Tools, runs_old_filters: bool = True) -> None:
        super().__init__(unit, pair, queries, replace(tools, accept=()))

    def _recalled(self, past: Past) -> Past:
        return replace(past, baselines=[], repairs=())

    def _outcome(self) -> RowOutcome:
        return super()._outcome().model_copy(update={"baselines": []})


class RowRecheck(RowDiff):
    """Compares only the keys that the last comparison flagged, and leaves no baseline."""

    def __init__(self, unit: Unit, pair: Pair, queries: Queries, tools: Tools, runs_old_filters: bool = True) -> None:
        super().__init__(unit, pair, queries, tools)
        [last] = self._past.baselines
        self._last = last
        self._incremental = False
        # Without a key, a row that is edited becomes another row, so the whole table is checked again.
        self._only_flagged = not (self.comparison.keyless and last.open)
        if self._only_flagged:
            flagged = self._past.flagged(last) if last.open else Sieve(0, ROUTES, ())
            self.look = Look(self._queries, (flagged,), tools.tuning, self._large, self._announce, whole=False)

    def _recalled(self, past: Past) -> Past:
        if past.own is None:
            raise AuditError("No run has compared this table under today's config. Run the audit first.")
        return replace(past, baselines=[past.own], repairs=())

    def _outcome(self) -> RowOutcome:
        changes: dict[str, object] = {"baselines": []}
        if self._only_flagged:
            recorder = self._recorder
            agree = self._last.open - recorder.count
            changes |= {
                "same": agree + recorder.settled,
                "keys": self._last.keys,
                "rows": Both.of(lambda side: agree + recorder.rows_found[side]),
                "left_out": dict(recorder.left_out),
            }
            self.look.rows = self._last.rows  # that a side lacks every flagged row does not make it emptied
        return super()._outcome().model_copy(update=changes)
