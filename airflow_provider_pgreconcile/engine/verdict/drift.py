"""What schema drift comes to, once the config's `accept` has been applied."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from datetime import date

from ..config import Accept, Policy
from ..errors import some_of
from ..model import Drift, Pair, Pin, Reason, Severity, digest
from .reasons import accepted, counted, fault, warning


class AcceptedDrift:
    """On each target, an entry holds for the drift that it first met there."""

    def __init__(self, entries: Sequence[Accept], pins: Mapping[str, Pin], today: date) -> None:
        self._entries = {position: entry for position, entry in enumerate(entries) if entry.expires >= today}
        self._earlier = pins
        self.pins: dict[str, Pin] = {}
        self.used: set[int] = set()

    def mark(self, drift: Sequence[Drift]) -> list[Drift]:
        return [item.model_copy(update={"accepted": self._reason(item)}) for item in drift]

    def close(self, pairs: Sequence[Pair], targets: Collection[str]) -> None:
        """Follows `mark`. An entry holds for no drift that comes later, in these tables or on these targets."""
        for entry in (entry for entry in self._entries.values() if not entry.key):
            places = [(one.target, one.source_table) for one in pairs if entry.covers(one.target, one.source_table)]
            for place in (*places, *((target,) for target in targets)):
                self.pins.setdefault(entry.pin_id(*place), Pin(values=[], expires=entry.expires))

    def _reason(self, item: Drift) -> str | None:
        reason, values = None, digest(item.kind, item.column, item.detail, item.version)
        for position, entry in self._entries.items():
            if entry.covers_drift(item):
                self.used.add(position)
                name = entry.pin_id(item.target, item.table)
                if name not in self._earlier and entry.pin_id(item.target) not in self._earlier:
                    self.pins.setdefault(name, Pin(values=[], expires=entry.expires)).values.append(values)
                if (pin := self._earlier.get(name) or self.pins.get(name)) and values in pin.values:
                    reason = entry.reason
        return reason


def drift_reasons(policy: Policy, drift: Sequence[Drift]) -> Iterator[Reason]:
    counting = [item for item in drift if not item.accepted]
    if breaking := [str(item.column or item.table) for item in counting if item.breaking]:
        text = f"{counted(len(breaking), 'breaking schema difference')} ({some_of(breaking)} missing)"
        yield fault(policy, Severity.CRITICAL, text)
    if harmless := len(counting) - len(breaking):
        yield warning(policy, counted(harmless, "harmless schema difference"))
    if known := len(drift) - len(counting):
        yield accepted(known, "schema difference")
