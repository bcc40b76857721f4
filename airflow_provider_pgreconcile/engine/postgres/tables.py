"""A table as the catalog describes it."""

from dataclasses import dataclass

from ..model import TableName
from .types import Type

# A table with its partitions and children.
FAMILY = """(WITH RECURSIVE family (oid) AS (
    SELECT {table}::oid UNION SELECT inhrelid FROM pg_inherits JOIN family ON inhparent = family.oid) TABLE family)"""


@dataclass(frozen=True)
class Column:
    name: str
    type: Type
    declared_type: str
    not_null: bool
    serial: bool
    expression: str | None = None  # of a column that the config computes
    sequences: tuple[TableName, ...] = ()  # whose very numbers a serial holds


@dataclass(frozen=True)
class UniqueKey:
    columns: list[str]
    primary: bool
    enforced: bool  # NULLs and inherited rows escape a unique index
    holds_nulls: bool


@dataclass(frozen=True)
class Table:
    name: TableName
    kind: str
    layout: str
    wholly_granted: bool  # and not just column by column
    estimated_rows: int
    estimated_bytes: int
    stored_here: bool
    columns: dict[str, Column]
    unique_keys: list[UniqueKey]

    @property
    def lockable(self) -> bool:
        return self.wholly_granted and self.kind in "rpv"

    @property
    def has_xmin(self) -> bool:
        return self.wholly_granted and self.stored_here
