"""What a comparison leaves for the next."""

from __future__ import annotations

from datetime import datetime
from functools import cached_property

from .terms import FORMAT_VERSION, Both, Record, Side, digest
from .work import Pair, Shard

_HALF_OF_ALL_XIDS = 2**31 - 10_000_000  # beyond it Postgres cannot order them; less a margin for the scan itself


class Snapshot(Record):
    """Postgres' snapshot, with digests of what must stay the same for its transaction ids to keep their meaning."""

    xmin: int
    xmax: int
    running: list[int]
    database: str
    boot: str
    storage: str
    file_of: dict[int, int] = {}  # by the oid of the table, or of each partition
    table: int | None = None  # its oid
    old_row: int | None = None  # the oldest xmin among the table's first rows
    lineage: str | None = None  # like `database`, but the same on every timeline
    timeline: int | None = None
    lsn: int | None = None
    replayed: int | None = None  # the LSN up to which the server has followed another, or recovered

    def follows(self, earlier: Snapshot) -> bool:
        """Whether transaction ids have gone on from there."""
        same = self.database == earlier.database
        if self.lsn and earlier.lsn:
            # A standby that was promoted before it had got that far hands out the same ids again.
            missed_nothing = self.timeline == earlier.timeline or (self.replayed or 0) >= earlier.lsn
            same = self.lineage == earlier.lineage and missed_nothing
        return same and earlier.xmax <= self.xmax < earlier.xmin + _HALF_OF_ALL_XIDS

    def has_rows_of(self, earlier: Snapshot) -> bool:
        """Whether xmin tells which rows were written since. A reload gives each a new one, but VACUUM FULL none."""
        kept = {file == earlier.file_of[oid] for oid, file in self.file_of.items() if oid in earlier.file_of}
        same_files = kept == {True} or self.storage == earlier.storage
        kept_a_row = self.old_row is not None and (self.old_row - earlier.xmin) % 2**32 >= self.xmax - earlier.xmin
        return self.follows(earlier) and (same_files or (self.table == earlier.table and kept_a_row))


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


class Owner(Record):
    """Whose findings a baseline holds, beyond the names of the target and the source table."""

    database: str  # tells apart the lone targets of one audit
    entry: str  # a digest of the entry's filters and columns, as they are written
    position: int  # among the entries of that table
    map_index: int | None = None
    dag_run: list[str] | None = None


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
    routes: str  # a bitmap of where all findings lie
    filters: Both[str] | None = None  # as SQL, unless they may hold a masked value or depend on other rows
    earlier_times: list[datetime] = []  # of the comparisons before it, if its filter moves with the clock
    lost: int = 0
    routing: str = ""  # a digest of how keys are routed
    digests: str | None = None  # the file with one for each key
    shard: Shard = Shard()
    owner: Owner | None = None
    attempt: str = ""
    number: int = 0  # higher than that of each one that it follows, whatever the clock said
    inherits: list[str] = []  # the ids of those whose findings it has taken over
    is_live: bool = True  # until another does that

    @cached_property
    def id(self) -> str:
        return digest(self.run_id, self.attempt, self.pair.model_dump_json(), self.scope.model_dump_json())


class OwnWrite(Record):
    """A transaction, or a subtransaction, in which the repair of a pair wrote. To any other pair that is an edit."""

    pair: Pair
    database: str  # as in a `Snapshot`
    transaction: int


class Repaired(Record):
    """The findings whose rows a repair wrote. A later audit needs them to see an edit, or after an undo their ages."""

    pair: Pair
    side: Side
    scope: Scope
    hashing: str
    file: str
    at: datetime  # of the repair, or of its undo
    is_undone: bool = False


class Closed(Record):
    """Some findings of one baseline."""

    baseline: str
    pair: Pair
    count: int
    ids: list[str] | None  # None stands for all


class Dismissal(Record):
    format_version: int = FORMAT_VERSION
    id: str
    reason: str
    findings: list[Closed]
