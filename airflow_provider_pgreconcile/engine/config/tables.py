"""The config's `tables`."""

from __future__ import annotations

from datetime import timedelta
from typing import Annotated, Literal

from pydantic import Field, PrivateAttr, field_validator, model_validator

from ..model import Mode, Severity, Side, Triggers
from ..names import TableReference
from ..normalizers.dates import DateOrder
from .section import Section
from .values import (
    Condition,
    Duration,
    Flag,
    Moment,
    Names,
    Normalizers,
    Reference,
    References,
    Switch,
    SynonymCategory,
    Text,
    Tolerance,
    Word,
)


class ColumnSettings(Section):
    normalizer: Normalizers = Field([], description="One normalizer, or several to apply in order.")
    date_order: Annotated[DateOrder, Word] | None = Field(None, description="How normalize_date reads 05/01/2024.")
    synonyms: SynonymCategory | None = Field(None, description="A value category of tlf-core, such as sex.")
    tolerance: Tolerance | None = Field(None, description="The largest gap that agrees; seconds for times.")
    relative_tolerance: Tolerance | None = Field(None, description="Likewise, as a share of the larger number.")
    severity: Annotated[Severity, Word] | None = Field(None, description="Default: the table's severity.")
    mask: Flag = Field(False, description="Compare the column, but never show it.")

    @model_validator(mode="after")
    def _check_date_order(self) -> ColumnSettings:
        if self.date_order and "normalize_date" not in self.normalizer:
            raise ValueError("has date_order, which needs normalizer: normalize_date.")
        return self

    @property
    def normalizes(self) -> bool:
        return bool(self.normalizer or self.synonyms)

    @property
    def tolerates(self) -> bool:
        return self.tolerance is not None or self.relative_tolerance is not None


class Until(Section):
    """Leaves out the rows that are too fresh to have synced."""

    column: Text | None = Field(None, description="When a row was last written. Omitted: its commit time.")
    age: Duration | None = Field(None, description="Rows younger than this are left out.")
    time: Moment | None = Field(None, description="Rows written after this time are left out.")
    origin: Text | None = Field(None, description="Only rows from this replication origin or subscription count.")

    @model_validator(mode="after")
    def _check_fence(self) -> Until:
        if self.age is not None and self.time:
            raise ValueError("has both age and time. Keep one of the two.")
        if self.age is None and not self.time and (self.column or not self.origin):
            raise ValueError("needs age or time, as in {column: updated_at, age: 2h}.")
        return self


class Policy(Section):
    """Keys that are set for the whole audit and that a table may override."""

    fail_on: Annotated[Literal["low", "medium", "high", "critical", "never"], Word] = Field(
        "low", description="The lowest severity that fails the audit."
    )
    settle: Duration = Field(timedelta(0), description="Recheck findings for this long, and keep those that persist.")
    strict: Flag = Field(False, description="Whatever would warn fails.")
    fingerprint: Annotated[Literal["fast", "sha256"], Word] = Field(
        "fast", description="sha256 is slower, and holds against deliberate tampering."
    )


class RowPolicy(Policy):
    """Likewise, but an aggregate check has no use for them."""

    max_missing: float = Field(
        0.25, ge=0, le=1, description="A side that lacks more than this share of the keys, and over 100, gets no grace."
    )
    missing_grace: Duration = Field(timedelta(hours=72), description="How long a row may stay on one side.")
    mismatch_grace: Duration = Field(timedelta(0), description="How long an edit on one side may wait to sync.")
    check_sequences: Flag | None = Field(None, description="Check the target's sequences. Default: under strict.")

    @property
    def checks_sequences(self) -> bool:
        return self.strict if self.check_sequences is None else self.check_sequences


class RepairPolicy(Section):
    """Likewise, for `repair` and `sync`."""

    mode: Annotated[Mode, Word] = Field(Mode.INSERT, description="upsert also updates, and mirror also deletes.")
    to: Annotated[Side, Word] = Field(Side.TARGET, description="The side that is written.")
    overwrite_edits: Flag = Field(False, description="Also write rows that this side has changed, or may have.")
    triggers: Annotated[Triggers, Switch] = Field(
        Triggers.GUARDED, description="guarded skips a row whose triggers would change other data."
    )
    batch_size: int = Field(10_000, ge=1, le=1_000_000, description="Rows in each transaction.")


class PairedTables(Policy):
    """What an entry of `tables` and one of `aggregates` have in common."""

    source_table: Reference = Field(description="name, schema.name, or a pattern such as public.*")
    target_table: Reference | None = Field(None, description="Default: the same name. For a pattern: schema.*")
    key_columns: Names | None = Field(None, description="The columns that identify a row. Omitted: detected.")
    columns: Names | None = Field(None, description="The columns to compare, beside the key. Omitted: all.")
    exclude_columns: Names = Field([], description="Columns to leave out.")
    column_mapping: dict[str, Text] = Field({}, description="Source name: target name.")
    where: Condition | None = Field(None, description="A SQL condition for both sides. :'name' is a var, quoted.")
    source_where: Condition | None = Field(None, description="A further condition for the source.")
    target_where: Condition | None = Field(None, description="A further condition for the target.")
    computed: dict[str, Condition] = Field({}, description="Name: SQL expression. Extra columns or keys.")
    source_computed: dict[str, Condition] = Field({}, description="Likewise, for the source alone.")
    target_computed: dict[str, Condition] = Field({}, description="Likewise, for the target alone.")
    deleted_when: Condition | None = Field(None, description="A SQL condition. Such a row counts as absent.")
    source_deleted_when: Condition | None = Field(None, description="Likewise, for the source alone.")
    target_deleted_when: Condition | None = Field(None, description="Likewise, for the target alone.")
    severity: Annotated[Severity, Word] = Field(Severity.MEDIUM, description="For missing rows, and columns' default.")
    column_settings: dict[str, ColumnSettings] = Field({}, description="Settings by source column.")

    @field_validator("key_columns", "columns", "update_columns", check_fields=False)
    @classmethod
    def _refuse_empty(cls, names: list[str] | None) -> list[str]:
        if not names:
            raise ValueError("is empty. Name at least one column, or remove the key.")
        return names

    @property
    def is_pattern(self) -> bool:
        return self.reference(Side.SOURCE).is_pattern

    def table(self, side: Side) -> str:
        return self.target_table if side is Side.TARGET and self.target_table else self.source_table

    def reference(self, side: Side) -> TableReference:
        return TableReference.parse(self.table(side))

    def conditions(self, side: Side) -> list[str]:
        return [text for text in (self.where, getattr(self, f"{side}_where")) if text]

    def expressions(self, side: Side) -> dict[str, str]:
        own: dict[str, str] = getattr(self, f"{side}_computed")
        return self.computed | own

    def deletion(self, side: Side) -> str | None:
        return getattr(self, f"{side}_deleted_when") or self.deleted_when

    def sql(self, side: Side) -> list[str]:
        """All that the user wrote for a side."""
        return [*self.conditions(side), *self.expressions(side).values(), *filter(None, [self.deletion(side)])]


class TableEntry(PairedTables, RowPolicy, RepairPolicy):
    exclude_tables: References = Field([], description="Names or patterns that a pattern leaves out.")
    allow_missing: Annotated[Literal["source", "target", "both"], Word] | None = Field(
        None, description="The side that may lack rows, as a device that purges what it has sent."
    )
    until: Until | None = None
    min_rows: int = Field(0, ge=0, description="The table fails if either side has fewer rows.")
    shards: int = Field(1, ge=1, le=1024, description="Parts of the table, each a mapped task of its own in Airflow.")
    incremental: Flag = Field(False, description="Compare the contents of only those rows written since the last run.")
    update_columns: Names | None = Field(None, description="The compared columns that a repair may update.")
    copy_columns: Names = Field([], description="Columns that are not compared, but that a repair writes too.")

    _masked_elsewhere: list[str] = PrivateAttr([])

    def sets(self, key: str) -> bool:
        """Whether the entry itself has the key, and not just the top of the config."""
        return key in self.model_fields_set

    @property
    def masked_elsewhere(self) -> list[str]:
        return self._masked_elsewhere

    @model_validator(mode="after")
    def _check_pattern(self) -> TableEntry:
        source, target = self.reference(Side.SOURCE), self.reference(Side.TARGET)
        if not source.is_pattern and (target.is_pattern or self.exclude_tables):
            raise ValueError("has exclude_tables or a pattern as target_table, so source_table must be a pattern.")
        one_schema = target.schema and not target.schema.is_pattern
        if (
            source.is_pattern
            and target != source
            and not (one_schema and target.table.text in ("*", source.table.text))
        ):
            raise ValueError("has a pattern as source_table, so target_table can only name a schema, as in archive.*")
        return self

    def may_lack_rows(self, side: Side) -> bool:
        return self.allow_missing in (side, "both")
