"""What a comparison leaves for the next."""

from __future__ import annotations

from datetime import datetime

from .terms import Both, Record, Side
from .work import Pair


class Snapshot(Record):
    """Postgres' snapshot, with digests of what must stay the same for its transaction ids to keep their meaning."""

    xmin: int
    xmax: int
    running: list[int]
    database: str
    boot: str
    storage: str
    files: list[int] = []  # the table's, or its newest partitions'

    def has_files_of(self, earlier: Snapshot) -> bool:
        """Else it was rewritten or reloaded, which may give every row a new xmin."""
        return not set(self.files).isdisjoint(earlier.files) or self.storage == earlier.storage


class Scope(Record):
    """What a comparison looked at."""

    place: str  # a digest of the two databases' addresses and the target table
    filters: str  # a digest of the filters and the shard
    key: list[str]
    pairing: str  # a digest of the key with its normalizers
    columns: list[str]
    rules: str  # a digest of all normalizers and tolerances

    def has_rows_of(self, other: Scope) -> bool:
        return (self.place, self.filters) == (other.place, other.filters)

    def covers(self, other: Scope) -> bool:
        return self.has_rows_of(other) and self.pairing == other.pairing and set(self.columns) >= set(other.columns)


class Baseline(Record):
    """What a complete comparison leaves for the next."""

    pair: Pair
    run_id: str
    taken_at: datetime
    scope: Scope
    hashing: str
    snapshots: Both[Snapshot]
    rows: Both[int]
    keys: int
    emptied: list[Side]
    emptied_at: datetime | None = None  # when that was first seen, if before this comparison
    open: int  # real findings that have been reported
    files: list[str]  # those that hold real findings, reported or left out
    moves_with_clock: bool = False  # its filter does
    routes: str  # a bitmap of where all findings lie


class OwnWrite(Record):
    """A transaction, or a subtransaction, in which the repair of a pair wrote. To any other pair that is an edit."""

    pair: Pair
    database: str  # as in a `Snapshot`
    transaction: int
