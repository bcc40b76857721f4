"""What the row diff of a pair of tables found."""

from __future__ import annotations

from collections import Counter
from datetime import datetime
from typing import Any

from .baselines import Baseline
from .memory import Pin
from .terms import (
    Both,
    ChangedOn,
    KeyOrigin,
    LeftOut,
    Record,
    Severity,
    Side,
    Status,
)
from .work import Drift, Outcome

_ADD_UP = (
    *("keys", "same", "resolved", "vanished", "lost", "shared_primary_keys", "unjudged", "unjudged_overdue"),
    *("settled", "outside", "tallies", "findings_files", "sample_files", "accepts_used"),
)
_COUNTS = ("mismatches_by_column", "left_out", "odd_one_out")
_OF_THE_TABLE = ("method", "drift", "taken_at", "basis", "entry", "kept_from", "full_scan_because", "history_loss")


class Method(Record):
    """How a pair's rows were compared."""

    key: list[str]
    key_origin: KeyOrigin
    columns: list[str]
    serial_columns: list[str]
    normalizers: dict[str, str]
    filters: Both[str | None]
    gravest: Severity  # of the compared columns
    computed: dict[str, Both[str | None]] = {}
    deleted_when: Both[str | None] = Both(None, None)
    allow_missing: list[Side] = []
    until: str | None = None
    masked: list[str] = []
    filters_digest: str | None = None  # where the filters are masked, so that a recheck can still tell them apart

    @property
    def masks_key(self) -> bool:
        return not set(self.masked).isdisjoint(self.key or self.columns)


class Tally(Record):
    """A number of findings that are alike."""

    status: Status
    severity: Severity
    is_new: bool
    changed_on: ChangedOn | None
    in_grace: bool  # by age alone
    accepted: bool = False
    count: int


class RowOutcome(Outcome):
    method: Method | None = None
    drift: list[Drift] = []  # the columns that went uncompared, which a schema diff at another time may not see
    basis: str | None = None  # a repair needs it to be the same as its own
    rows: Both[int] = Both(0, 0)
    taken_at: Both[datetime] | None = None
    lsn: Both[int | None] = Both(None, None)  # of the snapshots
    keys: int = 0  # in the table, also when a recheck counts only some
    same: int = 0
    resolved: int = 0
    vanished: int = 0
    lost: int = 0
    entry: str = ""  # its source_table, as the config has it
    kept_from: str | None = None  # the run that found all this, if tonight's could not look
    shared_primary_keys: int = 0  # among the rows that are on one side
    emptied: list[Side] = []
    still_emptied: list[Side] = []  # those of them that an earlier run found emptied
    tallies: list[Tally] = []
    mismatches_by_column: dict[str, int] = {}
    findings_files: list[str] = []  # these paths are relative to the audit's folder
    sample_files: list[str] = []
    baselines: list[Baseline] = []
    replaced_files: list[str] = []  # of earlier runs, and of no use once this is in the history
    incremental: bool = False
    full_scan_because: str | None = None  # why a table that is to be incremental was not
    history_loss: str | None = None
    left_out: dict[LeftOut, int] = {}
    unjudged: int = 0  # keys that are left out as too fresh, but have differed since an earlier run
    unjudged_overdue: int = 0  # those of them that were reported longer than missing_grace ago
    hints: list[str] = []
    settled: int = 0  # keys that differed at first, and count as the same
    outside: int = 0  # open findings whose rows have left the filter
    odd_one_out: dict[Side, int] = {}  # mismatches in which this side differs from most databases
    accepts_used: list[int] = []  # positions in the config's `accept`
    pins: dict[str, Pin] = {}

    @property
    def accepted(self) -> int:
        return sum(tally.count for tally in self.tallies if tally.accepted)

    def count(self, *statuses: Status) -> int:
        found = sum(tally.count for tally in self.tallies if tally.status in statuses)
        return found + (self.same if Status.SAME in statuses else 0)

    def merge(self, other: RowOutcome) -> RowOutcome:
        """The outcome for the shards of both."""
        failure, rows = self.failure or other.failure, Both.of(lambda side: self.rows[side] + other.rows[side])
        still_emptied = [side for side in Side if side in self.still_emptied + other.still_emptied]
        # One shard may lose its few rows while the table does not.
        emptied = [
            side for side in Side if side in still_emptied or (side in self.emptied + other.emptied and not rows[side])
        ]
        sums = {name: getattr(self, name) + getattr(other, name) for name in _ADD_UP}
        counts = {name: Counter(getattr(self, name)) + Counter(getattr(other, name)) for name in _COUNTS}
        firsts = {name: getattr(self, name) or getattr(other, name) for name in _OF_THE_TABLE}
        fields: dict[str, Any] = sums | counts | firsts
        return RowOutcome(
            **fields,
            pair=self.pair,
            failure=failure,
            lsn=Both.of(lambda side: max(filter(None, [self.lsn[side], other.lsn[side]]), default=None)),
            hints=list(dict.fromkeys(self.hints + other.hints)),
            rows=rows,
            emptied=emptied,
            still_emptied=still_emptied,
            incremental=self.incremental and other.incremental,
            # Just one shard holds an accepted key. If that one failed, its values are not known yet.
            pins={} if failure else self.pins | {name: pin for name, pin in other.pins.items() if pin.values},
        )
