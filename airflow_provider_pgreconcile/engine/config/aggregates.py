"""The config's `aggregates`."""

from __future__ import annotations

from datetime import timedelta
from decimal import Decimal
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from ..model import Side
from .section import Section
from .tables import PairedTables
from .values import Condition, Duration, Flag, Names, Text, Tolerance, Word, Zone


def _share(share: Decimal) -> Decimal:
    if share >= 1:
        raise ValueError("would pass any gap. It is a share: write 0.01 for 1%.")
    return share


Share = Annotated[Tolerance, AfterValidator(_share)]


class Measure(Section):
    sql: Condition | None = Field(None, description="A SQL aggregate, such as sum(amount).")
    source_sql: Condition | None = Field(None, description="In its place, for the source.")
    target_sql: Condition | None = Field(None, description="In its place, for the target.")
    tolerance: Tolerance | None = Field(None, description="Either tolerance replaces both of the check's.")
    relative_tolerance: Share | None = Field(None, description="As a share of the larger value.")

    @model_validator(mode="after")
    def _check_sql(self) -> Measure:
        if not all(map(self.expression, Side)):
            raise ValueError("needs sql, or else both source_sql and target_sql.")
        return self

    def expression(self, side: Side) -> str:
        return getattr(self, f"{side}_sql") or self.sql or ""


def _measure(value: Any) -> Any:
    return {"sql": value} if isinstance(value, str) else value


class Window(Section):
    column: Text = Field(min_length=1, description="A date or a timestamp.")
    every: Annotated[Literal["hour", "day", "week", "month"], Word] = "day"
    last: int = Field(7, ge=1, le=10_000, description="How many closed periods to check.")
    timezone: Zone = Field("UTC", description="Where the periods begin and end, such as Asia/Kathmandu.")
    delay: Duration = Field(timedelta(0), description="How long after its end a period counts as closed.")


class AggregateEntry(PairedTables):
    name: Text = Field("", description="Default: the source table.")
    measures: dict[str, Annotated[Measure, BeforeValidator(_measure, json_schema_input_type=Measure | str)]] = Field(
        min_length=1, description="Name: SQL aggregate."
    )
    window: Window | None = None
    group_by: Names = Field([], description="Columns, stored or computed.")
    tolerance: Tolerance | None = Field(None, description="The largest gap that agrees, for each numeric measure.")
    relative_tolerance: Share | None = Field(None, description="Likewise, as a share of the larger value.")
    drill_down: Flag = Field(False, description="Compare the rows of the groups that are off.")

    @model_validator(mode="after")
    def _check_tables(self) -> AggregateEntry:
        if any(self.reference(side).is_pattern for side in Side):
            raise ValueError("has a pattern as its table. Name one table for each side.")
        self.name = self.name.strip() or self.source_table
        return self

    def sql(self, side: Side) -> list[str]:
        return [*super().sql(side), *(measure.expression(side) for measure in self.measures.values())]
