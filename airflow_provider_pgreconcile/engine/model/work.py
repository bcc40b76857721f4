"""What is to be checked."""

from __future__ import annotations

from datetime import datetime
from typing import NamedTuple, TypeVar

from ..errors import AuditError, ConnectionFailedError
from .memory import Memory
from .terms import Record, Side, TableName


class Failure(Record):
    message: str
    unreachable: str | None = None  # the database at fault, if the fault is in the connection
    refused: bool = False  # that database's server itself turned the connection down
    lasting: bool = False

    @staticmethod
    def of(error: AuditError) -> Failure:
        if isinstance(error, ConnectionFailedError):
            return Failure(message=str(error), unreachable=error.database, refused=error.refused, lasting=error.lasting)
        return Failure(message=str(error))

    @property
    def is_transient(self) -> bool:
        """Whether a retry may help."""
        return bool(self.unreachable) and not self.lasting

    @property
    def offline(self) -> str | None:
        """The target that did not answer, if that is the fault."""
        return None if self.refused or self.unreachable == Side.SOURCE else self.unreachable


class Run(Record):
    name: str
    id: str
    started_at: datetime
    is_recheck: bool = False
    owner: list[str] | None = None  # the ids of the DAG and of its run
    as_of: datetime | None = None  # where windows end, if not at the start
    map_index: int | None = None  # of its task


class Shard(NamedTuple):
    """Part `number` of a table's keys, counted from zero, out of `of` parts."""

    number: int = 0
    of: int = 1


class Pair(Record):
    """A source table and its counterpart on one target."""

    target: str
    source_table: str
    target_table: str
    repeat: int = 0  # tells apart entries of the config that name the same two tables
    check: str | None = None  # the name of the aggregate check, if it is for one

    def __str__(self) -> str:
        return on_target(self.check or self.tables, self.target)

    @property
    def tables(self) -> str:
        return self.source_table + ("" if self.source_table == self.target_table else f" -> {self.target_table}")


def database_label(name: str) -> str:
    """What follows "the" in a message."""
    return name if name in tuple(Side) else f"target {name}"


def on_target(subject: str, target: str | None) -> str:
    """Names the target where there are several."""
    return subject if target in (None, Side.TARGET) else f"{subject} on {target}"


class Unit(Record):
    """A unit of work: a shard of a slice of a source table, and its counterpart on each target."""

    run: Run
    entry: int  # position in the config's `tables`
    entry_name: str
    source_table: TableName
    slice: dict[str, str]  # the vars that its SQL for the source uses
    targets: dict[str, TableName]
    shard: Shard = Shard()
    bytes: int | None = None  # an estimate, where there is one
    repeat: int = 0
    rank: tuple[int, int] = (0, 1)  # its place among the entries of its source table, and their number
    check: str | None = None  # then `entry` is a position in the config's `aggregates`

    def pair(self, target: str) -> Pair:
        source, other = str(self.source_table), str(self.targets[target])
        return Pair(target=target, source_table=source, target_table=other, repeat=self.repeat, check=self.check)


class Drift(Record):
    target: str
    kind: str
    table: str | None = None
    column: str | None = None
    breaking: bool = False
    version: str = ""  # a digest of the definitions that differ, where the detail does not hold them
    detail: str
    accepted: str | None = None  # the reason


class Outcome(Record):
    """What one step found about one pair."""

    pair: Pair
    shard: Shard = Shard()
    failure: Failure | None = None

    @classmethod
    def failed(cls: type[AnyOutcome], unit: Unit, failure: Failure) -> list[AnyOutcome]:
        return [cls(pair=unit.pair(target), shard=unit.shard, failure=failure) for target in unit.targets]


AnyOutcome = TypeVar("AnyOutcome", bound=Outcome)


class Unassigned(Record):
    """The rows of a source table that are in no target's slice."""

    table: str
    rows: int = 0
    failure: Failure | None = None


class Plan(Record):
    run: Run
    is_partial: bool = False  # some of the config's tables or targets were not asked for
    targets: list[str] = []
    target_failures: dict[str, Failure] = {}  # of those for which nothing could be planned
    addresses: dict[str, str] = {}  # of the source, and of each target that answered
    memory: Memory = Memory.model_construct()
    only: list[str] = []  # the tables that were asked for, if not all
    unassigned: list[Unassigned] = []
    units: list[Unit] = []
    checks: list[Unit] = []
    unresolved: list[Outcome] = []  # entries of the config that lead to no table
    drift: dict[int, list[Drift]] = {}  # what lies outside every unit, by the entry whose pattern covers it
    failure: Failure | None = None
