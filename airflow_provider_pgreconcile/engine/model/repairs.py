"""What a repair or an undo did, or would do."""

from __future__ import annotations

from pydantic import Field

from .terms import FORMAT_VERSION, Label, Record, Side, Verdict
from .work import on_target


class Action(Label):
    INSERT = "insert"
    UPDATE = "update"
    DELETE = "delete"


class Mode(Label):
    INSERT = "insert"
    UPSERT = "upsert"
    MIRROR = "mirror"

    def allows(self, action: Action) -> bool:
        return action.rank <= self.rank


class Triggers(Label):
    """What the triggers of a table that is written may do."""

    GUARDED = "guarded"
    ON = "on"
    OFF = "off"


class RowNote(Record):
    """A row that is to be written or, with a reason, that is skipped."""

    key: list[str | None]
    action: Action
    columns: list[str] = []
    reason: str | None = None


class TableRepair(Record):
    target: str
    table: str  # the one that is written
    side: Side
    mode: Mode | None = None
    error: str | None = None
    written: dict[Action, int] = {}  # or to be written
    skipped: dict[str, int] = {}  # by reason: rows that should have been written
    left_alone: dict[str, int] = {}  # by reason: rows that were never meant to be
    edits_overwritten: int = 0
    unsynced_deleted: int = 0
    changed_side_unknown: int = 0
    altered_by_triggers: int = 0
    overridden_by_triggers: dict[str, int] = {}  # by uncompared column: rows that do not hold what was sent
    inserted_by_triggers: dict[str, int] = {}  # by table
    changed_by_triggers: dict[str, int] = {}  # updated or deleted
    examples: list[RowNote] = Field(default=[], exclude=True)  # keys are row values

    def __str__(self) -> str:
        if self.side is Side.TARGET:
            return f"{self.table} on {'the target' if self.target == Side.TARGET else self.target}"
        return f"{self.table} on the source" + on_target("", self.target).replace(" on ", ", from ", 1)


class RepairResult(Record):
    format_version: int = FORMAT_VERSION
    id: str
    applied: bool
    run_id: str | None = None
    undoes: str | None = None
    statements: list[str] = []  # that add tables and columns
    uncounted: list[str] = []  # tables that a dry run cannot compare without those
    tables: list[TableRepair] = []
    errors: list[str] = []
    journal: str | None = None
    listing: str | None = None  # of a dry run's rows

    def total(self, *actions: Action) -> int:
        return sum(table.written.get(action, 0) for table in self.tables for action in actions or Action)

    @property
    def skipped(self) -> int:
        return sum(sum(table.skipped.values()) for table in self.tables)

    @property
    def verdict(self) -> Verdict:
        if self.errors or any(table.error for table in self.tables):
            return Verdict.ERROR
        return Verdict.FAIL if self.skipped else Verdict.PASS
