"""The closed periods of a window. They are worked out here, so no server's settings or zone data can move them."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import date, datetime, time, timedelta, timezone
from zoneinfo import ZoneInfo

from ..config import Window
from ..errors import AuditError
from ..sqltext import quote_text


@dataclass(frozen=True)
class Periods:
    """Numbered from 1, as `width_bucket` numbers them."""

    window: Window
    bounds: list[datetime]  # in the window's zone; one more than there are periods

    @staticmethod
    def closed_at(window: Window, moment: datetime) -> Periods:
        zone = ZoneInfo(window.timezone)
        try:
            local = (moment.astimezone(timezone.utc) - window.delay).astimezone(zone)
            return Periods(window, [_start(window.every, local, back) for back in range(window.last, -1, -1)])
        except (OverflowError, ValueError):
            raise AuditError("The window reaches beyond the calendar. Make last or delay smaller.") from None

    @property
    def numbers(self) -> range:
        return range(1, len(self.bounds))

    def start(self, number: int) -> datetime:
        """In UTC: within one zone, Python takes the two runs of a repeated hour for equal."""
        return self.bounds[number - 1].astimezone(timezone.utc)

    def label(self, number: int) -> str:
        start = self.bounds[number - 1]
        if self.window.every == "hour":
            return start.isoformat(" ", "minutes")  # with the offset, since a clock can show an hour twice
        return f"{start:%Y-%m}" if self.window.every == "month" else start.date().isoformat()

    def describe(self) -> str:
        span = self.label(1) + (f" to {self.label(self.window.last)}" if self.window.last > 1 else "")
        return f"{self.window.column} by {self.window.every}, {span}, in {self.window.timezone}"

    def number(self, column: str, kind: str) -> str:
        """SQL for a row's period. `kind` is the column's type."""
        bounds = ",".join(f'"{self._literal(bound, kind)}"' for bound in self.bounds)
        return f"width_bucket(({column})::{kind}, '{{{bounds}}}'::{kind}[])"

    def within(self, column: str, kind: str, first: int, last: int) -> str:
        """A condition that an index on the column can serve."""
        start, end = (f"{kind} {quote_text(self._literal(self.bounds[n], kind))}" for n in (first - 1, last))
        return f"({column} >= {start} AND {column} < {end})"

    @staticmethod
    def _literal(bound: datetime, kind: str) -> str:
        """A date is a day of the window's own calendar. A timestamp without a zone is in UTC."""
        return bound.date().isoformat() if kind == "date" else bound.astimezone(timezone.utc).isoformat(" ")


def _start(every: str, local: datetime, back: int) -> datetime:
    """Of the period that lies this many before the one that holds `local`."""
    if every == "hour":
        hour = local.replace(minute=0, second=0, microsecond=0).astimezone(timezone.utc)
        return (hour - timedelta(hours=back)).astimezone(local.tzinfo)
    if every == "month":
        year, month = divmod(local.year * 12 + local.month - 1 - back, 12)
        day = date(year, month + 1, 1)
    else:
        day = local.date() - timedelta(days=local.weekday() + 7 * back if every == "week" else back)
    return datetime.combine(day, time(), local.tzinfo)
