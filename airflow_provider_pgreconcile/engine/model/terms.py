"""The words and small containers that everything else is made of."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from enum import Enum
from functools import cached_property
from typing import Generic, NamedTuple, TypeVar

from pydantic import BaseModel, ConfigDict

T = TypeVar("T")
U = TypeVar("U")

FORMAT_VERSION = 1  # of the files that a run stores


class Label(str, Enum):
    """A word that users type or read. Members are declared from the mildest to the gravest."""

    def __str__(self) -> str:
        return str(self.value)

    @cached_property
    def rank(self) -> int:
        return list(type(self)).index(self)


class Side(Label):
    SOURCE = "source"
    TARGET = "target"

    @property
    def other(self) -> Side:
        return Side.TARGET if self is Side.SOURCE else Side.SOURCE


class Status(Label):
    SAME = "same"
    SAME_AFTER_NORMALIZATION = "same_after_normalization"
    ONLY_IN_TARGET = "only_in_target"
    ONLY_IN_SOURCE = "only_in_source"
    VALUE_MISMATCH = "value_mismatch"
    DUPLICATE_KEY = "duplicate_key"

    @property
    def is_real(self) -> bool:
        return self not in (Status.SAME, Status.SAME_AFTER_NORMALIZATION)

    @property
    def absent_from(self) -> Side | None:
        return {Status.ONLY_IN_SOURCE: Side.TARGET, Status.ONLY_IN_TARGET: Side.SOURCE}.get(self)


MISSING = (Status.ONLY_IN_SOURCE, Status.ONLY_IN_TARGET)
MISMATCHES = (Status.VALUE_MISMATCH, Status.DUPLICATE_KEY)


class Severity(Label):
    LOW = "low"
    MEDIUM = "medium"
    HIGH = "high"
    CRITICAL = "critical"


class Verdict(Label):
    PASS = "pass"
    WARN = "warn"
    FAIL = "fail"
    ERROR = "error"


class ChangedOn(Label):
    SOURCE = "source"
    TARGET = "target"
    BOTH = "both"
    UNKNOWN = "unknown"


class Edited(Label):
    """Whether a side has changed its copy of a key since the two last agreed, which a repair of that side asks."""

    NO = "no"
    NEVER_COMPARED = "never_compared"  # so they never agreed; but it has not been written since the last audit
    UNKNOWN = "unknown"
    YES = "yes"


class State(Label):
    """Where a real finding stands in a run. One that is resolved is only counted."""

    NEW = "new"
    STILL_OPEN = "still_open"
    RESOLVED = "resolved"
    VANISHED = "vanished"
    LOST = "lost"


class LeftOut(Label):
    """Why rows were not judged."""

    DELETED_ON_SOURCE = "deleted_on_source"
    DELETED_ON_TARGET = "deleted_on_target"
    ALLOWED_MISSING = "allowed_missing"
    TOO_FRESH = "too_fresh"
    OTHER_ORIGIN = "other_origin"
    STILL_CHANGING = "still_changing"
    DISMISSED = "dismissed"


class KeyOrigin(Label):
    CONFIGURED = "configured"
    PRIMARY_KEY = "primary_key"
    UNIQUE = "unique"
    SERIAL = "serial"
    NONE = "none"


@dataclass(frozen=True)
class Both(Generic[T]):
    """One value for each side."""

    source: T
    target: T

    @staticmethod
    def of(value_for: Callable[[Side], U]) -> Both[U]:
        return Both(value_for(Side.SOURCE), value_for(Side.TARGET))

    def map(self, function: Callable[[T], U]) -> Both[U]:
        return Both(function(self.source), function(self.target))

    def __getitem__(self, side: Side) -> T:
        return self.source if side is Side.SOURCE else self.target

    def __iter__(self) -> Iterator[T]:
        return iter((self.source, self.target))


class TableName(NamedTuple):
    schema: str
    table: str

    def __str__(self) -> str:
        return ".".join('"{}"'.format(part.replace('"', '""')) if set(part) & set('."*?') else part for part in self)


def digest(*parts: object) -> str:
    return hashlib.blake2b(repr(parts).encode(), digest_size=8).hexdigest()


class Record(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)
