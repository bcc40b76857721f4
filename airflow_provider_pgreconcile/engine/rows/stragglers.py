"""Looks past a filter that moves with the clock, for the findings that have aged out of it.

Otherwise a lost row would count as resolved, and under a short window before its grace had even ended.
"""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path

from ..model import MISSING, Both, Side, Status
from ..postgres.forms import Carrier
from ..sqltext import quote_text
from .comparison import Field
from .large import LargeValues
from .look import Look
from .past import Past
from .queries import ROUTES, Queries, Selection, Sieve
from .reader import Read, Reader
from .stored import REAL, read_findings
from .tools import Tools
from .workbench import Desk

_MOST_VALUES = 10_000  # of a key column, for them to be looked up
_LONGEST_VALUE = 1000
_READ_BACK_EXACTLY = set(Carrier) - {Carrier.FLOAT8}


class Stragglers:
    """The findings of the last comparison that tonight's did not meet. They agree, or have left the filter."""

    def __init__(
        self, queries: Queries, past: Past, tools: Tools, large: LargeValues, shard: Selection, scratch: Path
    ) -> None:
        self._queries = queries
        self._past = past
        self._tools = tools
        self._large = large
        self._shard = shard
        self._file = scratch / "stragglers.parquet"

    def follow(self, unmet: str, its_id: str, read: Read, found: Callable[[Desk, str], None]) -> None:
        """`unmet` is a query for the `id`, `key` and `status` of each, and `its_id` gives a finding's `id`."""
        comparison = self._queries.comparison
        with self._tools.bench.desk((), large=True) as desk:
            if desk.run(f"COPY ({unmet}) TO {quote_text(str(self._file))}") == [(0,)]:
                return
            # Rows within the filter have been judged, unless all that was seen of their key was allowed to be missing.
            aged = comparison.at_any_time(self._lookup(desk), but_now=not comparison.may_lack)
        routes = {route for baseline in self._past.followed for route in self._past.flagged(baseline).buckets}
        selection = (*self._shard, Sieve(0, ROUTES, routes))

        def keep_stragglers(desk: Desk, findings: str) -> None:
            found(desk, self._among(findings, its_id))

        def look_back(reader: Reader) -> None:
            look = Look(self._queries.for_rows_of(aged), selection, self._tools.tuning, self._large, whole=False)
            if look.locate(reader):
                look.classify(self._tools.bench, lambda: None, keep_stragglers)

        read(look_back)

    def _lookup(self, desk: Desk) -> Both[str]:
        """Conditions that hold for their rows and perhaps others, so that an index can spare a scan of the table."""
        key = self._queries.comparison.key
        values = {field: self._values(desk, n) for n, field in enumerate(key, start=1) if self._can_look_up(field)}

        def conditions(side: Side) -> str:
            return " AND ".join(_is_among(field, side, own) for field, own in values.items() if own) or "true"

        return Both.of(conditions)

    def _among(self, findings: str, its_id: str) -> str:
        # It arrived, and the side that sent it has purged it, as it may outside the filter.
        moved = f"status <> was AND list_has_all({list(map(str, MISSING))}, [status, was])"
        # The filter made the key unique, as in a table of daily snapshots.
        of_other_days = f"source_rows > 1 AND was <> '{Status.DUPLICATE_KEY}'"
        return f"""
            SELECT * FROM ({findings}) SEMI JOIN (SELECT id, status AS was FROM {read_findings([self._file])})
            ON id = {its_id} AND NOT ({moved}) AND NOT ({of_other_days}) WHERE {REAL}"""

    def _can_look_up(self, field: Field) -> bool:
        carrier, servers = field.forms.source.carrier, self._queries.servers
        same_types = all(baseline.hashing == self._past.hashing for baseline in self._past.followed)
        # The other side's encoding may lack a key's characters.
        spellable = carrier is not Carrier.TEXT or servers.source.encoding == servers.target.encoding
        plain = not (field.identified_locally or field.settings.mask)
        return same_types and carrier in _READ_BACK_EXACTLY and spellable and plain

    def _values(self, desk: Desk, position: int) -> list[str]:
        """None at all, unless each of them can be looked up."""
        distinct = f"SELECT DISTINCT left(key[{position}], {_LONGEST_VALUE}) FROM {read_findings([self._file])}"
        values = [value for (value,) in desk.run(f"{distinct} LIMIT {_MOST_VALUES + 1}")]
        whole = all(value is not None and len(value.encode()) < _LONGEST_VALUE for value in values)
        return values if whole and len(values) <= _MOST_VALUES else []


def _is_among(field: Field, side: Side, values: list[str]) -> str:
    form = field.forms[side]
    return f"({form.value}) = ANY (ARRAY[{', '.join(map(quote_text, values))}]::{form.carrier}[])"
