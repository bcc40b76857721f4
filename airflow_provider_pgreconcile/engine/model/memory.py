"""What an audit keeps from run to run, beside the baselines of its tables."""

from __future__ import annotations

from datetime import date, datetime

from .terms import Record


class Pin(Record):
    """Digests of the values that an entry of `accept` stands for."""

    values: list[str]
    expires: date


class Memory(Record):
    last_seen: dict[str, datetime] = {}  # by target
    first_attempt: dict[str, datetime] = {}
    pins: dict[str, Pin] = {}

    def merge(self, later: Memory) -> Memory:
        return Memory.model_construct(
            last_seen=dict(sorted([*self.last_seen.items(), *later.last_seen.items()])),
            first_attempt=dict(sorted([*self.first_attempt.items(), *later.first_attempt.items()], reverse=True)),
            pins=later.pins | self.pins,
        )

    def without_expired(self, today: date) -> Memory:
        return self.model_copy(update={"pins": {name: pin for name, pin in self.pins.items() if pin.expires >= today}})
