"""What is to be checked."""

from __future__ import annotations

from datetime import datetime
from typing import NamedTuple, TypeVar

from ..errors import AuditError, ConnectionFailedError
from .terms import (
    Record,
    TableName,
)


class Failure(Record):
    message: str
    unreachable: str | None = None  # the database at fault, if the fault is in the connection

    @staticmethod
    def of(error: AuditError) -> Failure:
        unreachable = error.database if isinstance(error, ConnectionFailedError) else None
        return Failure(message=str(error), unreachable=unreachable)


class Run(Record):
    name: str
    id: str
    started_at: datetime
    is_recheck: bool = False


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

    def __str__(self) -> str:
        return self.source_table if self.source_table == self.target_table else self.arrow

    @property
    def arrow(self) -> str:
        return f"{self.source_table} -> {self.target_table}"


class Unit(Record):
    """A unit of work: a shard of a slice of a source table, and its counterpart on each target."""

    run: Run
    entry: int  # position in the config's `tables`
    entry_name: str
    source_table: TableName
    slice: dict[str, str]  # the vars that its filters use
    targets: dict[str, TableName]
    shard: Shard = Shard()
    repeat: int = 0

    def pair(self, target: str) -> Pair:
        source_table, target_table = str(self.source_table), str(self.targets[target])
        return Pair(target=target, source_table=source_table, target_table=target_table, repeat=self.repeat)


class Drift(Record):
    target: str
    kind: str
    table: str | None = None
    column: str | None = None
    breaking: bool = False
    detail: str


class Outcome(Record):
    """What one step found about one pair."""

    pair: Pair
    shard: Shard = Shard()
    failure: Failure | None = None


AnyOutcome = TypeVar("AnyOutcome", bound=Outcome)


class Plan(Record):
    run: Run
    targets: list[str] = []
    units: list[Unit] = []
    unresolved: list[Outcome] = []  # entries of the config that lead to no table
    drift: dict[int, list[Drift]] = {}  # what lies outside every unit, by the entry whose pattern covers it
    failure: Failure | None = None
