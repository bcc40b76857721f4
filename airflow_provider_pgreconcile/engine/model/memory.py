"""What an audit keeps from run to run, beside the baselines of its tables."""

from __future__ import annotations

from datetime import date, datetime, timedelta

from .terms import Record

_PERIODS_KEPT = 30
_MOST_SKEW = timedelta(days=1)
_GAPS_KEPT = timedelta(days=400)


class Pin(Record):
    """Digests of the values that an entry of `accept` stands for."""

    values: list[str]
    expires: date


class Gaps(Record):
    """Roughly how far an aggregate check's measures were off, by the start of each period."""

    updated: datetime
    sizes: dict[datetime, dict[str, float]]

    def merge(self, other: Gaps) -> Gaps:
        older, newer = sorted((self, other), key=lambda gaps: gaps.updated)
        return Gaps(updated=newer.updated, sizes=older.sizes | newer.sizes)

    def latest(self) -> Gaps:
        return Gaps(updated=self.updated, sizes=dict(sorted(self.sizes.items())[-_PERIODS_KEPT:]))


class Memory(Record):
    last_seen: dict[str, datetime] = {}  # by target
    first_attempt: dict[str, datetime] = {}
    pins: dict[str, Pin] = {}
    gaps: dict[str, Gaps] = {}

    def merge(self, later: Memory) -> Memory:
        return Memory.model_construct(
            last_seen=dict(sorted([*self.last_seen.items(), *later.last_seen.items()])),
            first_attempt=dict(sorted([*self.first_attempt.items(), *later.first_attempt.items()], reverse=True)),
            pins=later.pins | self.pins,
            gaps=self.gaps
            | {name: self.gaps.get(name, gaps).merge(gaps).latest() for name, gaps in later.gaps.items()},
        )

    def without_expired(self, now: datetime) -> Memory:
        pins = {name: pin for name, pin in self.pins.items() if pin.expires >= now.date()}
        gaps = {name: own for name, own in self.gaps.items() if now - own.updated < _GAPS_KEPT}
        # A time that a wrong clock has left would otherwise keep a target within its grace until then.
        seen, tried = (
            {name: now if time - now > _MOST_SKEW else time for name, time in times.items()}
            for times in (self.last_seen, self.first_attempt)
        )
        return self.model_copy(update={"pins": pins, "gaps": gaps, "last_seen": seen, "first_attempt": tried})
