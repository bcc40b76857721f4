"""What an aggregate check found. Its groups hold values, so they are in files and not in the outcome."""

from __future__ import annotations

from .memory import Gaps
from .rows import RowOutcome
from .terms import Both, Label, Record
from .work import Outcome


class GroupState(Label):
    EMPTY = "empty"
    SAME = "same"
    WITHIN_TOLERANCE = "within_tolerance"
    OFF = "off"


class Measured(Record):
    name: str
    state: GroupState
    masked: bool
    values: Both[str | None]
    gap: str | None  # the target's value less the source's
    share: float | None  # of the larger value
    allowed: str | None  # the largest gap that would agree


class Group(Record):
    period: str | None
    key: list[str | None]
    state: GroupState
    rows: Both[int]
    measures: list[Measured]


class GroupSample(Record):
    groups: list[Group]


class AggregateMethod(Record):
    measures: dict[str, Both[str]]
    tolerances: dict[str, str]
    group_by: list[str]
    window: str | None
    filters: Both[str | None]
    filters_digest: str | None = None  # where the filters are masked, so that a recheck can still tell them apart


class AggregateOutcome(Outcome):
    method: AggregateMethod | None = None
    groups: dict[GroupState, int] = {}
    one_sided: int = 0  # of those that are off
    trends: list[str] = []
    gaps: dict[str, Gaps] = {}  # for the history
    groups_file: str | None = None
    sample_file: str | None = None
    drill_down: RowOutcome | None = None

    @property
    def groups_checked(self) -> int:
        return sum(self.groups.values())

    @property
    def groups_off(self) -> int:
        return self.groups.get(GroupState.OFF, 0)
