"""What it comes to that a target did not answer."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from datetime import datetime

from ..config import Config
from ..model import Failure, Memory, Plan, Reason, Severity, Verdict, database_label
from .reasons import fault, warning


class Attendance:
    def __init__(self, config: Config, plan: Plan, failures: Iterable[Failure | None]) -> None:
        self._config = config
        self._plan = plan
        known = [failure for failure in (plan.failure, *plan.target_failures.values(), *failures) if failure]
        self.unreachable = sorted({one.unreachable for one in known if one.unreachable and not config.excuses(one)})
        self.is_transient = any(one.is_transient and not config.excuses(one) for one in known)
        self.offline = sorted({failure.offline for failure in known if failure.offline})
        # A target is seen when it stays to the end. One that always drops out halfway must not keep its grace for ever.
        tried = [] if plan.failure else plan.targets
        seen = [name for name in tried if name not in (*self.unreachable, *self.offline, *plan.target_failures)]
        self.memory = Memory(last_seen=self._now_for(seen), first_attempt=self._now_for(tried))
        self._known = plan.memory.merge(self.memory)

    @property
    def last_seen(self) -> dict[str, datetime]:
        absences = {name: self._absent_since(name) for name in self._plan.targets}
        return {name: since for name, (since, was_seen) in absences.items() if was_seen}

    def reasons(self) -> Iterator[Reason]:
        for name, failure in self._plan.target_failures.items():
            if not self._config.excuses(failure):
                yield Reason(verdict=Verdict.ERROR, text=failure.message, target=name)
        for name in self.offline:
            if (grace := self._config.offline_grace_of(name)) is not None:
                since, was_seen = self._absent_since(name)
                when = f"{'last seen' if was_seen else 'never seen, first tried'} {since:%Y-%m-%d %H:%M} UTC"
                text = f"The {database_label(name)} is offline ({when})"
                if self._plan.run.started_at - since < grace:
                    reason = warning(self._config, f"{text}, within offline_grace")
                else:
                    reason = fault(self._config, Severity.CRITICAL, f"{text}, for longer than offline_grace")
                yield reason.model_copy(update={"target": name})

    def _now_for(self, targets: list[str]) -> dict[str, datetime]:
        return {one: self._plan.run.started_at for name in targets for one in self._config.identities_of(name)}

    def _absent_since(self, target: str) -> tuple[datetime, bool]:
        """The longest absence under any of its identities, and whether it was seen then or only first tried."""
        seen, tried, now = self._known.last_seen, self._known.first_attempt, self._plan.run.started_at
        return min((seen.get(one) or tried.get(one, now), one in seen) for one in self._config.identities_of(target))
