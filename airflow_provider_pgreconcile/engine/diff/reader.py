"""Queries on both sides of a link, within one snapshot for each."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from datetime import datetime, timezone

from ..model import Both, Side
from ..postgres.pool import Link
from ..postgres.session import Rows
from ..postgres.shared import SharedSnapshot
from ..postgres.tables import Table


@dataclass(frozen=True)
class Reader:
    link: Link
    shared: SharedSnapshot | None = None  # of the source

    def times(self) -> Both[datetime]:
        """Of the snapshots of transactions that begin now."""
        now = datetime.now(timezone.utc)
        return Both(self.shared.taken_at if self.shared else now, now)

    def begin(self, side: Side, opening: str, tables: Iterable[Table], impatient: bool = False) -> None:
        snapshot = self.shared.name if self.shared and side is Side.SOURCE else ""
        self.link.sessions[side].begin(opening, tables, impatient, snapshot)

    def ask(
        self,
        statements: Callable[[Side], list[str]],
        settings: Callable[[Side], str] | None = None,
        common: bool = True,
        last: bool = False,
    ) -> Both[list[Rows]]:
        """`common` says that other targets are likely to send the source the same statements.

        `last` ends the transactions in the same round trip.
        """

        def ask_side(side: Side) -> list[Rows]:
            def send(wanted: list[str]) -> list[Rows]:
                all_statements = [settings(side) if settings else "SELECT", *wanted, *["ROLLBACK"] * last]
                return self.link.sessions[side].query(*all_statements)[1 : len(wanted) + 1]

            if not (wanted := statements(side)):
                return []
            return self.shared.answers(wanted, send) if self.shared and common and side is Side.SOURCE else send(wanted)

        return self.link.each(ask_side)

    def opening_rows(self) -> Both[tuple[object, ...]]:
        sessions = self.link.sessions
        if any(session.is_beginning for session in sessions):
            self.link.each(lambda side: sessions[side].is_beginning and sessions[side].query())
        return sessions.map(lambda session: session.opening_row)
