"""The rows that a mirror must not delete, since another target or another entry may account for them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from ..couple import Couple
from ..diff.rowset import RowSet
from ..model import Side, Unit


def spared_rows(couple: Couple, unit: Unit, units: Sequence[Unit], to: Side) -> str:
    """A condition on the table that is written."""
    slices = {rows.pairing.expression(to, rows.filters[to] or "true") for rows in _neighbours(couple, unit, units, to)}
    return " OR ".join(slices) or "false"


def _neighbours(couple: Couple, unit: Unit, units: Sequence[Unit], to: Side) -> Iterator[RowSet]:
    if to is Side.SOURCE:
        pairing = couple.pairing(unit)
        yield from (RowSet(pairing, own.vars) for name, own in couple.config.targets.items() if name != couple.target)
    for other in units:
        if couple.names(other)[to] == couple.names(unit)[to] and _sends_other_rows(couple, unit, other, to.other):
            yield RowSet(couple.pairing(other), couple.variables(other))


def _sends_other_rows(couple: Couple, unit: Unit, other: Unit, sender: Side) -> bool:
    own, theirs = (getattr(couple.config.entry_for(one), f"{sender}_where") for one in (unit, other))
    return couple.names(unit)[sender] != couple.names(other)[sender] or own not in (None, theirs)
