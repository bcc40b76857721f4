"""Applies the config's `accept` to a table's findings. An entry holds for the values that it first met."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from datetime import date
from pathlib import Path

from ..config import Accept
from ..diff.workbench import Desk
from ..model import Pair, Pin, digest
from ..sqltext import quote_text
from .stored import IS_GONE, REAL, read_findings, values_digest

_KEY = "list_transform(key, lambda part: if(part IS NULL OR part = 'null', 'NULL', part))"


class Acceptances:
    def __init__(
        self, entries: Sequence[Accept], pair: Pair, pins: Mapping[str, Pin], secret: str, today: date
    ) -> None:
        # Of several entries for one key, the last counts.
        by_key = {
            tuple(entry.key or ()): position
            for position, entry in enumerate(entries)
            if entry.covers_rows_of(pair) and entry.expires >= today
        }
        self._entries = {position: entries[position] for position in by_key.values()}
        plain = {position: entry.pin_id(pair.model_dump_json()) for position, entry in self._entries.items()}
        # A masked key could be guessed from its entry's plain id, under which older histories hold the pin.
        self._ids = {position: digest(secret, name) for position, name in plain.items()}
        self._values = {
            position: pin.values
            for position, name in self._ids.items()
            if (pin := pins.get(name) or pins.get(plain[position]))
        }
        self._digest = values_digest(secret)
        self.used: set[int] = set()

    @property
    def pins(self) -> dict[str, Pin]:
        """An entry that met no finding holds for none that comes later."""
        return {
            self._ids[position]: Pin(values=self._values.get(position, []), expires=entry.expires)
            for position, entry in self._entries.items()
        }

    @property
    def would_accept(self) -> str:
        """SQL for whether a finding is as its entry has it pinned."""
        pinned = f"SELECT accepted_key::VARCHAR || unnest(pinned) FROM {self._table()}"
        return f"({_KEY}::VARCHAR || {self._digest} IN ({pinned}))" if self._entries else "false"

    def reason(self, position: int) -> str:
        return self._entries[position].reason

    def pin_earlier(self, desk: Desk, files: list[Path]) -> None:
        """A new entry was written with the last report in view, so it means that run's values."""
        if files and self._entries.keys() - self._values.keys():
            self._pin(desk, f"(FROM {read_findings(files)} WHERE state IS NOT NULL AND NOT {IS_GONE})")

    def pin_the_rest_to_nothing(self) -> None:
        """For when the last run is known to have had no finding for them."""
        self._values = {position: self._values.get(position, []) for position in self._entries}

    def apply(self, desk: Desk, findings: str) -> str:
        """Adds `accept`, the entry's position in the config, and whether the finding is `accepted`."""
        if not self._entries:
            return f"SELECT *, NULL::INTEGER AS accept, false AS accepted FROM ({findings})"
        desk.run(f"CREATE OR REPLACE TEMP TABLE unaccepted AS {findings}")
        self._pin(desk, "(FROM unaccepted WHERE left_out IS NULL)")
        met = f"SELECT DISTINCT accept FROM unaccepted JOIN {self._table()} ON accepted_key = {_KEY} WHERE {REAL}"
        self.used |= {position for (position,) in desk.run(met)}
        return f"""
            SELECT unaccepted.*, accept, coalesce(list_contains(pinned, {self._digest}), false) AS accepted
            FROM unaccepted LEFT JOIN {self._table()}
            ON accepted_key = if({REAL} AND left_out IS NULL, {_KEY}, NULL)"""

    def _pin(self, desk: Desk, findings: str) -> None:
        met = desk.run(f"""
            SELECT entries.accept, list(DISTINCT {self._digest})
            FROM {findings} JOIN {self._table()} ON accepted_key = {_KEY} WHERE {REAL} GROUP BY 1""")
        self._values = dict(met) | self._values

    def _table(self) -> str:
        rows = (
            f"({position}, {_list(entry.key or ())}, {_list(self._values.get(position, ()))})"
            for position, entry in self._entries.items()
        )
        return f"(VALUES {', '.join(rows)}) entries (accept, accepted_key, pinned)"


def _list(texts: Sequence[str]) -> str:
    return f"[{', '.join(map(quote_text, texts))}]::VARCHAR[]"
