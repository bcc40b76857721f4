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
    enforced: bool  # NULLs and inherited rows escape a unique index, and so may any row once its collation has changed
    holds_nulls: bool


@dataclass(frozen=True)
class Table:
    name: TableName
    kind: str
    layout: str
    wholly_granted: bool  # and not just column by column
    estimated_rows: int
    estimated_bytes: int
    stored_here: bool  # in this server's own heap, and not behind a view or an extension
    columns: dict[str, Column]
    unique_keys: list[UniqueKey]
    stale_orders: list[str]  # its indexes and partition keys whose collation has changed
    any_stale_order: bool  # in the whole database

    @property
    def lockable(self) -> bool:
        """To LOCK a view takes rights to the whole of each table behind it, which reading it does not."""
        return self.wholly_granted and self.kind in "rp"

    @property
    def has_xmin(self) -> bool:
        return self.wholly_granted and self.stored_here
