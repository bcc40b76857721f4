"""The life of a finding, as functions of what was known and what is seen. They know nothing of SQL, files or the time.

A finding closes only when both sides are seen to agree, or a person dismisses it. If its row goes instead, it has
vanished or is lost. Findings that are alike share one call, so the arguments are facts about rows, and never values.
"""

from __future__ import annotations

from dataclasses import dataclass
from enum import IntEnum

from ..model import Both, ChangedOn, Edited, Side, State, Status


class Covered(IntEnum):
    """Which earlier comparisons saw a row or a column."""

    LAST = 0
    PERHAPS = 1
    NONE = 2
    OWN = 3  # only the last one under tonight's filter, which then counts as the last for this row


@dataclass(frozen=True)
class Table:
    """How tonight's comparison stands to the last."""

    is_first: bool = False
    goes_on: Both[bool] = Both(True, True)  # a side has not been replaced, restored or reloaded
    tells_direction: Both[bool] = Both(True, True)  # a side's values have changed only where a row was written
    same_scope: bool = True  # else they tell it only for the rows that the last comparison saw
    knows_findings: bool = True  # so a key that had none agreed
    same_filter: bool = True  # and it does not read the clock
    is_plain: bool = True  # no row enters or leaves the filter without being written
    may_be_new_target: bool = False
    may_lack: Both[bool] = Both(False, False)
    is_strict: bool = False


@dataclass(frozen=True)
class Copy:
    """One side's row of a key. None stands for what cannot be told."""

    exists: bool = True
    written: bool | None = False  # since the last comparison, by other than a repair
    is_repaired: bool = False
    covered: Covered = Covered.LAST
    is_outside: bool = False  # the filter
    is_as_before: bool | None = None  # it has the digest that it had in the previous finding, or is absent as it was
    is_as_other_was: bool | None = None


@dataclass(frozen=True)
class Seen:
    status: Status | None  # None if neither side has the key
    copies: Both[Copy]
    columns: Covered = Covered.LAST  # the least known of those that differ, or that only one side has a row for
    had_agreed: bool | None = None  # both sides had the key at the last comparison
    is_first_of_its_kind: bool = True  # without a key, nothing tells which of several equal rows is the odd one


@dataclass(frozen=True)
class Previous:
    status: Status
    state: State | None  # None if it has only ever been left out, or is dismissed
    changed_on: ChangedOn = ChangedOn.UNKNOWN
    change: str | None = None
    edited: Both[Edited] = Both(Edited.UNKNOWN, Edited.UNKNOWN)
    was_shared: bool = False  # both sides once had the row
    was_outside: bool = False
    is_accepted: bool = False
    is_dismissed: bool = False
    is_of_this_run: bool = False  # an earlier attempt found it
    repaired_on: Side | None = None

    def had(self, side: Side) -> bool:
        return self.status.absent_from is not side


@dataclass(frozen=True)
class Open:
    keeps_age: bool
    state: State | None
    changed_on: ChangedOn
    change: str | None
    edited: Both[Edited]
    was_shared: bool
    is_dismissed: bool = False


@dataclass(frozen=True)
class Fate:
    stays_open: bool = False
    closes_as: State | None = None  # a copy can be lost while its key still differs
    lost_on: tuple[Side, ...] = ()


def reconcile(previous: Previous | None, seen: Seen, table: Table) -> Open:
    """For a key that differs."""
    assert seen.status is not None
    is_shared = seen.status.absent_from is None
    if previous is None:
        changed_on, change = _first_direction(seen, table)
        edited = Both.of(lambda side: _at_least(_edited_since_agreeing(side, seen, table), side, seen))
        is_old = all(one.written is False and one.covered is Covered.LAST for one in seen.copies if one.exists)
        return Open(False, State.NEW, changed_on, change, edited, is_shared or (is_old and not table.is_first))

    moved = Both.of(lambda side: _has_moved(side, previous, seen))
    edited = Both.of(lambda side: _at_least(_edited_since(previous, side, seen, table), side, seen))
    caught_up = next((side for side in Side if _has_caught_up(side, seen)), None)
    if caught_up:
        changed_on = ChangedOn(caught_up.other)
    elif previous.status is seen.status and previous.changed_on is not ChangedOn.UNKNOWN and _digests_tell(seen):
        was = Both.of(lambda side: previous.changed_on in (side, ChangedOn.BOTH))
        changed_on = _named(Both.of(lambda side: was[side] or (moved[side] and not seen.copies[side].is_repaired)))
    else:
        changed_on = ChangedOn.UNKNOWN
    is_dismissed = previous.is_dismissed and not any(moved)
    is_new = previous.state is None or (previous.is_of_this_run and previous.state is State.NEW)
    return Open(
        keeps_age=not caught_up and previous.is_dismissed == is_dismissed,
        state=None if is_dismissed else State.NEW if is_new else State.STILL_OPEN,
        changed_on=changed_on,
        change=previous.change if previous.status is seen.status else None,
        edited=edited,
        was_shared=is_shared or previous.was_shared or previous.status.absent_from is not seen.status.absent_from,
        is_dismissed=is_dismissed,
    )


def fate(previous: Previous, seen: Seen, table: Table) -> Fate:
    """For a finding that was open or lost, given all that both sides hold of its key, within the filter or not."""
    if previous.is_dismissed:
        return Fate()
    differs = _still_differs(previous, seen, table)
    if lost_on := tuple(side for side in Side if _is_lost(side, previous, seen, table)):
        return Fate(differs and previous.state is not State.LOST, State.LOST, lost_on)
    if differs or previous.state is None:
        return Fate(differs)
    lacking = previous.status.absent_from
    never_arrived = lacking and not (seen.copies[lacking].exists or _was_meant_to_go(lacking.other, previous, table))
    is_allowed = lacking and table.may_lack[lacking]
    return Fate(closes_as=State.VANISHED if never_arrived and not is_allowed else State.RESOLVED)


def _still_differs(previous: Previous, seen: Seen, table: Table) -> bool:
    if seen.status is None or not seen.status.is_real:
        return False
    if not (lacking := seen.status.absent_from):
        return True
    held = seen.copies[lacking.other]
    was_sent_and_purged = held.is_outside and not previous.had(lacking.other)
    was_edited_out = held.is_outside and held.written and table.same_filter and not previous.was_outside
    return not (table.may_lack[lacking] or was_sent_and_purged or was_edited_out)


def _is_lost(side: Side, previous: Previous, seen: Seen, table: Table) -> bool:
    """Whether a side had data that the other never got, and that now exists nowhere."""
    own, other = seen.copies[side], seen.copies[side.other]
    is_one_sided = previous.status.absent_from is not None
    if not previous.had(side) or previous.edited[side] is Edited.NO or previous.is_accepted:
        return False
    if own.is_as_before or other.is_as_other_was or (own.exists and own.is_as_before is None):
        return False
    if previous.state is State.LOST:
        return not (other.exists and is_one_sided and own.is_as_before is None)
    if table.is_strict and side is Side.TARGET:
        return False
    if is_one_sided:
        return not (table.goes_on[side] or other.exists or _was_meant_to_go(side, previous, table))
    if own.exists:
        return not table.goes_on[side] and previous.edited[side] is Edited.YES
    return table.may_lack[side] or not table.goes_on[side]


def _was_meant_to_go(holder: Side, previous: Previous, table: Table) -> bool:
    is_extra = table.is_strict and holder is Side.TARGET
    is_deleted = previous.was_shared and (previous.edited[holder] is not Edited.YES or table.goes_on[holder])
    return is_extra or is_deleted or previous.is_accepted or previous.repaired_on is holder


def _first_direction(seen: Seen, table: Table) -> tuple[ChangedOn, str | None]:
    """For a key that did not differ at the last comparison: the side that changed, and how."""
    was_seen = table.same_scope or all(copy.covered is Covered.LAST for copy in seen.copies)
    written = Both.of(lambda side: seen.copies[side].written if table.tells_direction[side] and was_seen else None)
    if seen.status is Status.VALUE_MISMATCH:
        return (ChangedOn.UNKNOWN, "new") if _is_new_on_a_side(seen, table) else (_named(written), None)
    lacking = seen.status.absent_from if seen.status else None
    # Under any other filter, the copy that is lacking may only have left it.
    if (
        lacking
        and table.is_plain
        and table.same_scope
        and seen.is_first_of_its_kind
        and written[lacking.other] is not None
    ):
        return (ChangedOn(lacking.other), "new") if written[lacking.other] else (ChangedOn(lacking), "deleted")
    return ChangedOn.UNKNOWN, None


def _is_new_on_a_side(seen: Seen, table: Table) -> bool:
    """Then the two copies never agreed, so neither is known to be an edit of the other."""
    written = seen.copies.map(lambda copy: copy.written)
    return seen.had_agreed is False and (all(written) or any(table.may_lack[side] and written[side] for side in Side))


def _edited_since_agreeing(side: Side, seen: Seen, table: Table) -> Edited:
    own, other = seen.copies[side], seen.copies[side.other]
    covered = own.covered if own.exists else other.covered
    if table.is_first:
        return Edited.NEVER_COMPARED
    if own.exists and other.exists and _is_new_on_a_side(seen, table):
        return Edited.UNKNOWN
    if own.written:
        return Edited.YES
    if not own.exists and other.written:  # it is new
        return Edited.NO
    if not own.exists and (table.may_be_new_target or covered is Covered.NONE):
        return Edited.NEVER_COMPARED
    if not (table.knows_findings and all(table.goes_on)):
        return Edited.UNKNOWN
    if not own.exists:  # it was deleted, unless it may only have left the filter
        return Edited.YES if table.same_filter and table.is_plain and other.written is False else Edited.UNKNOWN
    if own.written is None or covered is Covered.PERHAPS:
        return Edited.UNKNOWN
    if covered is Covered.NONE:
        return Edited.NEVER_COMPARED
    if not other.exists:
        return Edited.NO
    may_have_lacked = table.may_lack[side.other] and seen.had_agreed is None
    is_unexplained = other.written is False and seen.columns is Covered.LAST  # as after a restore
    return Edited.UNKNOWN if may_have_lacked or is_unexplained else Edited.NO


def _edited_since(previous: Previous, side: Side, seen: Seen, table: Table) -> Edited:
    own, other = seen.copies[side], seen.copies[side.other]
    moved = Both.of(lambda either: _has_moved(either, previous, seen))
    if any(moved[either] is not False and not table.goes_on[either] for either in Side):
        return Edited.UNKNOWN
    # By a repair, or else by a sync after which the other side has moved on.
    if own.is_as_other_was and (previous.repaired_on is side or own.is_repaired or not other.is_as_other_was):
        return Edited.NO
    if not own.is_repaired and (moved[side] or previous.repaired_on is side):
        return Edited.YES
    if not _digests_tell(seen) and (moved[side] is None or own.covered is not Covered.LAST):
        return Edited.UNKNOWN
    return previous.edited[side]


def _has_moved(side: Side, previous: Previous, seen: Seen) -> bool | None:
    own = seen.copies[side]
    if own.is_as_before is not None:
        return not own.is_as_before
    return own.exists != previous.had(side) or (own.exists and own.written)


def _has_caught_up(side: Side, seen: Seen) -> bool:
    """It now holds just what the other side did, by a sync or a repair, and the other has moved on."""
    own, other = seen.copies[side], seen.copies[side.other]
    return bool(own.exists and own.is_as_other_was and not other.is_as_other_was and not other.is_repaired)


def _digests_tell(seen: Seen) -> bool:
    return seen.copies.source.is_as_before is not None


def _at_least(edited: Edited, side: Side, seen: Seen) -> Edited:
    """A cell that the last comparison left out need not have agreed then."""
    least = {Covered.LAST: Edited.NO, Covered.NONE: Edited.NEVER_COMPARED, Covered.PERHAPS: Edited.UNKNOWN}
    return max(edited, least[seen.columns if seen.copies[side].exists else Covered.LAST], key=lambda one: one.rank)


def _named(changed: Both[bool | None]) -> ChangedOn:
    names = {(True, True): ChangedOn.BOTH, (True, False): ChangedOn.SOURCE, (False, True): ChangedOn.TARGET}
    return names.get(tuple(changed), ChangedOn.UNKNOWN)  # type: ignore[arg-type]
