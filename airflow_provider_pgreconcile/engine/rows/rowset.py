"""Which rows of a pair of tables are meant."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from ..model import Both, Side
from ..pairing import Pairing
from ..sqltext import fill_vars, quote_name


class RowSet:
    def __init__(self, pairing: Pairing, variables: Mapping[str, str], within: Both[str] | None = None) -> None:
        """`within` is a further condition for each side, in that side's own names."""
        pairing.raise_problems()
        self.pairing = pairing
        self.tables = pairing.tables
        self.entry = pairing.entry
        self.variables = variables
        self.within = within
        self.filters = Both.of(lambda side: self._all_of(self.entry.conditions(side)))
        self.deleted = Both.of(lambda side: self._all_of([self.entry.deletion(side)]))

    def clauses(self, side: Side, conditions: Iterable[str], deleted: bool | None = False) -> str:
        """FROM and WHERE for the live rows, the soft-deleted ones or, with None, both."""
        relation, own = quote_name(*self.tables[side].name), self.filters[side] or "true"
        if own != "true" and (row := self.pairing.row_in_source_names(side, own)):
            # The planner flattens this, so indexes still serve.
            relation, own = f'{relation}, LATERAL (SELECT FROM {row} WHERE {own}) "the filter"', "true"
        within = [self.within[side]] if self.within else []
        if deleted is not None and (is_deleted := self.is_deleted(side)):
            within.append(f"{is_deleted} IS {'' if deleted else 'NOT '}TRUE")
        return f"FROM {relation} WHERE {' AND '.join([own, *within, *conditions])}"

    def is_deleted(self, side: Side) -> str | None:
        condition = self.deleted[side]
        return condition and self.pairing.expression(side, condition)

    def _all_of(self, conditions: Iterable[str | None]) -> str | None:
        return " AND ".join(f"({fill_vars(text, self.variables).strip()})" for text in conditions if text) or None
