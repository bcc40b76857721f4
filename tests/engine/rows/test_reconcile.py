"""The life of a finding, as tables of cases. No database is needed."""

import itertools
from dataclasses import replace

import pytest

from airflow_provider_pgreconcile.engine.findings.reconcile import Copy, Covered, Previous, Seen, Table, fate, reconcile
from airflow_provider_pgreconcile.engine.model import Both, ChangedOn, Edited, Side, State, Status

MISMATCH, ON_SOURCE, ON_TARGET = Status.VALUE_MISMATCH, Status.ONLY_IN_SOURCE, Status.ONLY_IN_TARGET
OLD, WRITTEN, UNTOLD, ABSENT = Copy(), Copy(written=True), Copy(written=None), Copy(exists=False)
AS_BEFORE = Copy(is_as_before=True, is_as_other_was=False)
MOVED = Copy(written=True, is_as_before=False, is_as_other_was=False)
CAUGHT_UP = Copy(written=True, is_as_before=False, is_as_other_was=True)
GONE, STILL_ABSENT = replace(MOVED, exists=False, written=False), replace(AS_BEFORE, exists=False)
USUAL, NEW_TARGET = Table(), Table(goes_on=Both(True, False), tells_direction=Both(False, False))
PURGING, MOVING = Table(may_lack=Both(False, True)), Table(same_filter=False, is_plain=False)


def seen(source, target, agree=False, **facts):
    statuses = {(True, True): Status.SAME if agree else MISMATCH, (True, False): ON_SOURCE, (False, True): ON_TARGET}
    return Seen(statuses.get((source.exists, target.exists)), Both(source, target), **facts)


def was(status, changed_on="unknown", edited="unknown unknown", state=State.STILL_OPEN, **facts):
    return Previous(status, state, ChangedOn(changed_on), edited=Both(*map(Edited, edited.split())), **facts)


def outside(copy):
    return replace(copy, is_outside=True)


@pytest.mark.parametrize(
    ("now", "table", "expected"),
    [
        (seen(WRITTEN, OLD), USUAL, "source None yes no"),
        (seen(WRITTEN, WRITTEN), USUAL, "both None yes yes"),
        (seen(WRITTEN, WRITTEN, had_agreed=False), USUAL, "unknown new unknown unknown"),
        (seen(OLD, WRITTEN, had_agreed=False), PURGING, "unknown new unknown unknown"),
        (seen(OLD, WRITTEN), PURGING, "target None unknown yes"),
        (seen(OLD, OLD), USUAL, "unknown None unknown unknown"),
        (seen(OLD, OLD, columns=Covered.NONE), USUAL, "unknown None never_compared never_compared"),
        (seen(WRITTEN, OLD, columns=Covered.PERHAPS), USUAL, "source None yes unknown"),
        (seen(UNTOLD, OLD), USUAL, "unknown None unknown no"),
        (seen(WRITTEN, Copy(covered=Covered.PERHAPS)), Table(same_scope=False), "unknown None yes unknown"),
        (seen(WRITTEN, ABSENT), USUAL, "source new yes no"),
        (seen(WRITTEN, ABSENT), MOVING, "unknown None yes no"),
        (seen(OLD, ABSENT), USUAL, "target deleted no yes"),
        (seen(OLD, ABSENT), MOVING, "unknown None no unknown"),
        (seen(OLD, ABSENT), NEW_TARGET, "unknown None unknown unknown"),
        (seen(OLD, UNTOLD), NEW_TARGET, "unknown None unknown unknown"),
        (seen(OLD, OLD), Table(True, tells_direction=Both(False, False)), "unknown None never_compared never_compared"),
    ],
)
def test_a_new_finding(now, table, expected):
    found = reconcile(None, now, table)
    assert f"{found.changed_on} {found.change} {found.edited.source} {found.edited.target}" == expected
    assert (found.state, found.keeps_age) == (State.NEW, False)


EDIT = was(MISMATCH, "source", "yes no")


@pytest.mark.parametrize(
    ("previous", "now", "table", "expected"),
    [
        (EDIT, seen(AS_BEFORE, AS_BEFORE), USUAL, "still_open True source yes no"),
        (EDIT, seen(AS_BEFORE, AS_BEFORE), NEW_TARGET, "still_open True source yes no"),
        (EDIT, seen(AS_BEFORE, MOVED), USUAL, "still_open True both yes yes"),
        (EDIT, seen(AS_BEFORE, MOVED), NEW_TARGET, "still_open True both unknown unknown"),
        (EDIT, seen(MOVED, CAUGHT_UP), USUAL, "still_open False source yes no"),
        (EDIT, seen(GONE, AS_BEFORE), USUAL, "still_open True unknown yes no"),
        (replace(EDIT, repaired_on=Side.TARGET), seen(AS_BEFORE, AS_BEFORE), USUAL, "still_open True source yes yes"),
        (replace(EDIT, state=None), seen(AS_BEFORE, AS_BEFORE), USUAL, "new True source yes no"),
        (replace(EDIT, is_dismissed=True, state=None), seen(AS_BEFORE, AS_BEFORE), USUAL, "None True source yes no"),
        (replace(EDIT, is_dismissed=True, state=None), seen(MOVED, AS_BEFORE), USUAL, "new False source yes no"),
    ],
)
def test_a_finding_that_stays_open(previous, now, table, expected):
    found = reconcile(previous, now, table)
    assert f"{found.state} {found.keeps_age} {found.changed_on} {found.edited.source} {found.edited.target}" == expected


DRAFT, DELETE = was(ON_TARGET, "target", "no yes"), was(ON_TARGET, "source", "yes no", was_shared=True)
CORRECTION = was(MISMATCH, "target", "no yes")


@pytest.mark.parametrize(
    ("previous", "now", "table", "expected"),
    [
        (DRAFT, seen(CAUGHT_UP, AS_BEFORE, agree=True), USUAL, "resolved"),
        (DRAFT, seen(STILL_ABSENT, AS_BEFORE), USUAL, "open"),
        (DRAFT, seen(STILL_ABSENT, GONE), USUAL, "vanished"),
        (DRAFT, seen(STILL_ABSENT, GONE), NEW_TARGET, "lost"),
        (DRAFT, seen(STILL_ABSENT, MOVED), NEW_TARGET, "open lost"),
        (DRAFT, seen(STILL_ABSENT, AS_BEFORE), NEW_TARGET, "open"),
        (DRAFT, seen(CAUGHT_UP, GONE), PURGING, "resolved"),
        (DRAFT, seen(STILL_ABSENT, GONE), replace(NEW_TARGET, is_strict=True), "resolved"),
        (replace(DRAFT, repaired_on=Side.TARGET), seen(STILL_ABSENT, GONE), USUAL, "resolved"),
        (replace(DRAFT, is_dismissed=True), seen(STILL_ABSENT, GONE), NEW_TARGET, ""),
        (DRAFT, seen(STILL_ABSENT, outside(AS_BEFORE)), USUAL, "open"),
        (DRAFT, seen(STILL_ABSENT, outside(MOVED)), MOVING, "open"),
        (DRAFT, seen(STILL_ABSENT, outside(MOVED)), USUAL, "vanished"),
        (replace(DRAFT, was_outside=True), seen(STILL_ABSENT, outside(MOVED)), USUAL, "open"),
        (DELETE, seen(STILL_ABSENT, GONE), USUAL, "resolved"),
        (DELETE, seen(STILL_ABSENT, GONE), NEW_TARGET, "resolved"),
        (CORRECTION, seen(outside(AS_BEFORE), outside(MOVED)), USUAL, "open"),
        (CORRECTION, seen(AS_BEFORE, GONE), PURGING, "lost"),
        (EDIT, seen(AS_BEFORE, GONE), PURGING, "resolved"),
        (CORRECTION, seen(AS_BEFORE, CAUGHT_UP, agree=True), USUAL, "resolved"),
        (CORRECTION, seen(AS_BEFORE, CAUGHT_UP, agree=True), NEW_TARGET, "lost"),
        (replace(CORRECTION, state=State.LOST), seen(AS_BEFORE, CAUGHT_UP, agree=True), USUAL, "lost"),
        (replace(CORRECTION, state=State.LOST), seen(CAUGHT_UP, GONE), PURGING, "resolved"),
        (replace(DRAFT, state=State.LOST), seen(STILL_ABSENT, GONE), USUAL, "lost"),
    ],
)
def test_the_fate_of_a_finding(previous, now, table, expected):
    found = fate(previous, now, table)
    assert " ".join(["open"] * found.stays_open + [found.closes_as] * bool(found.closes_as)) == expected


def test_no_reported_finding_closes_without_a_word_or_while_two_copies_differ():
    copies = [AS_BEFORE, MOVED, CAUGHT_UP, GONE, STILL_ABSENT, UNTOLD, outside(AS_BEFORE), outside(MOVED)]
    tables = [USUAL, NEW_TARGET, PURGING, MOVING]
    for previous, source, target, table in itertools.product([DRAFT, DELETE, CORRECTION, EDIT], copies, copies, tables):
        found = fate(previous, seen(source, target), table)
        assert found.stays_open if source.exists and target.exists else found.stays_open or found.closes_as
