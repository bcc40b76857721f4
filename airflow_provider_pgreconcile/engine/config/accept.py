"""The config's `accept`."""

from __future__ import annotations

from pydantic import Field, model_validator

from ..model import Drift, Pair, digest
from ..names import TableReference, bare_name
from .section import Section
from .values import Day, Key, Reference, Text


class Accept(Section):
    """A known finding, or a known piece of schema drift."""

    table: Reference | None = Field(None, description="The source table, or a pattern.")
    target: Text | None = Field(None, description="Default: every target.")
    key: Key | None = Field(None, description="The row's key, as the report shows it.")
    kind: Text | None = Field(None, description="For schema drift: its kind, such as column_type.")
    column: Text | None = Field(None, description="For schema drift: its column.")
    detail: Text | None = Field(None, description="For schema drift: a part of its text.")
    reason: Text = Field(min_length=1)
    expires: Day = Field(description="The last day on which it holds, in UTC.")

    @model_validator(mode="after")
    def _check_subject(self) -> Accept:
        if bool(self.key) == bool(self.kind or self.column or self.detail):
            raise ValueError("must name either a row, with key, or schema drift, with kind or column.")
        if self.key and not self.table:
            raise ValueError("has a key, so it needs the table too.")
        return self

    def covers_rows_of(self, pair: Pair) -> bool:
        return bool(self.key) and self.covers(pair.target, pair.source_table)

    def covers_drift(self, drift: Drift) -> bool:
        alike = self.kind in (None, drift.kind) and (not self.column or bare_name(self.column) == drift.column)
        return not self.key and alike and (self.detail or "") in drift.detail and self.covers(drift.target, drift.table)

    def pin_id(self, *place: object) -> str:
        """Changes with any edit of the entry, so that a new reason or date accepts today's values."""
        return digest(
            self.table,
            self.target,
            self.key,
            self.kind,
            self.column,
            self.detail,
            self.reason,
            str(self.expires),
            place,
        )

    def covers(self, target: str, table: str | None) -> bool:
        named = self.table is None or bool(table and TableReference.parse(self.table).matches_shown(table))
        return named and self.target in (None, target)
