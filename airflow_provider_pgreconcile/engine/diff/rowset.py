"""Which rows of a pair of tables are meant."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from copy import copy
from datetime import datetime
from functools import cached_property
from typing import TypeVar

from ..conditions import as_at, reads_clock
from ..config import TableEntry
from ..model import Both, Side
from ..pairing import Pairing
from ..sqltext import fill_vars, quote_name

R = TypeVar("R", bound="RowSet")


class RowSet:
    def __init__(
        self,
        pairing: Pairing,
        variables: Mapping[str, str],
        now: datetime | None = None,
        within: Both[str] | None = None,
    ) -> None:
        """`now` replaces the servers' clocks. `within` is a further condition for each side, in its own names."""
        pairing.raise_problems()
        self.pairing = pairing
        self.tables = pairing.tables
        self.entry = pairing.entry
        self.variables = variables
        self.within = within
        self.filters = filters_of(self.entry, variables)
        self.deleted = Both.of(lambda side: all_of([self.entry.deletion(side)], variables))
        self._now = now
        self._applied_filters = self.filters.map(lambda condition: condition or "true")

    @cached_property
    def moves_with_clock(self) -> bool:
        return any(reads_clock(condition) for condition in self.filters if condition)

    def without_filters(self: R, within: Both[str]) -> R:
        wider = copy(self)
        wider._applied_filters, wider.within = Both("true", "true"), within
        return wider

    def is_outside(self, side: Side) -> str:
        return f"({self.pairing.expression(side, self._timed(self.filters[side] or 'true'))} IS NOT TRUE)"

    def clauses(self, side: Side, conditions: Iterable[str], deleted: bool | None = False) -> str:
        """FROM and WHERE for the live rows, the soft-deleted ones or, with None, both."""
        relation, own = quote_name(*self.tables[side].name), self._timed(self._applied_filters[side])
        if own != "true" and (row := self.pairing.row_in_source_names(side, own)):
            # The planner flattens this, so indexes still serve.
            relation, own = f'{relation}, LATERAL (SELECT FROM {row} WHERE {own}) "the filter"', "true"
        within = [self.within[side]] if self.within else []
        if deleted is not None and (is_deleted := self.is_deleted(side)):
            within.append(f"{is_deleted} IS {'' if deleted else 'NOT '}TRUE")
        return f"FROM {relation} WHERE {' AND '.join([own, *within, *conditions])}"

    def is_deleted(self, side: Side) -> str | None:
        condition = self.deleted[side]
        return condition and self.pairing.expression(side, self._timed(condition))

    def _timed(self, condition: str) -> str:
        return as_at(self._now, condition) if self._now else condition


def filters_of(entry: TableEntry, variables: Mapping[str, str]) -> Both[str | None]:
    return Both.of(lambda side: all_of(entry.conditions(side), variables))


def all_of(conditions: Iterable[str | None], variables: Mapping[str, str]) -> str | None:
    return " AND ".join(f"({fill_vars(text, variables).strip()})" for text in conditions if text) or None
