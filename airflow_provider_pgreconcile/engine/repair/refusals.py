"""The tables that are not safe to repair. Each check raises with the reason."""

from __future__ import annotations

import json
from collections.abc import Collection, Sequence

import numpy as np

from ..couple import Couple
from ..errors import AuditError
from ..model import Action, Both, KeyOrigin, Mode, Side, TableName, Unit
from ..names import fold
from ..pairing import Pairing
from ..postgres.pool import Pool
from ..sqltext import quote_text, tokens, unquote_name
from .changes import TablePlan
from .choices import Choices
from .destination import Destination, foreign_keys
from .transfer import Transfer


def check_key(pairing: Pairing) -> None:
    if pairing.key_origin is KeyOrigin.NONE:
        raise AuditError("The table has no key, so an edit cannot be told from a new row. Set key_columns.")
    if pairing.key_origin is KeyOrigin.SERIAL:
        key = ", ".join(pair.name for pair in pairing.key)
        raise AuditError(
            f"The detected key ({key}) is a serial, which each database may count on its own. "
            f"If it means the same row on both sides, confirm that with key_columns: [{key}]."
        )


def check_slice(couple: Couple, unit: Unit, choices: Choices) -> None:
    slices = [{name: target.vars[name] for name in unit.slice} for target in couple.config.targets.values()]
    if choices.mode is Mode.MIRROR and choices.to is Side.SOURCE and slices.count(unit.slice) > 1:
        raise AuditError(
            "Several targets share these rows, so mirroring one onto the source would delete the others' rows. "
            "Give each target its own slice, or use upsert."
        )


def check_references(couple: Couple, units: Sequence[Unit], pairing: Pairing, transfer: Transfer, to: Side) -> None:
    """A number that each database gives out for itself would point at another parent on the other side."""
    for side in Side:
        written = {(one.receiver if side is to else one.sender).name for one in transfer.copied}
        keys = [key for key in foreign_keys(couple.catalogs[side]) if key.child == pairing.tables[side].name]
        couple.catalogs[side].describe(key.parent for key in keys)
        for key in keys:
            parent = couple.catalogs[side].tables[key.parent]
            for own, referenced in zip(key.columns, key.referenced, strict=True):
                is_local = own in written and parent.columns[referenced].serial
                if is_local and referenced not in _confirmed_key(couple, units, side, key.parent):
                    raise AuditError(
                        f"{own} refers to {key.parent}.{referenced}, a serial that each database may count on its own. "
                        f"If it means the same row on both sides, give {key.parent} key_columns: [{referenced}]."
                    )


def _confirmed_key(couple: Couple, units: Sequence[Unit], side: Side, table: TableName) -> Collection[str]:
    pairings = (couple.pairing(unit) for unit in units if couple.names(unit)[side] == table)
    confirmed = (pairing for pairing in pairings if pairing.key_origin is KeyOrigin.CONFIGURED)
    return [pair.columns[side].name for pairing in confirmed for pair in pairing.key]


def check_computed(pairing: Pairing, transfer: Transfer, to: Side, destination: Destination) -> None:
    """Else an inserted row would lack a value, or get another key and be inserted again by each repair."""
    for pair in (pair for pair in pairing.compared if pair.computed):
        column = pair.columns[to]
        # A generated column may come out otherwise there, which only a key cannot bear.
        unwritten = set(pairing.stored[to].columns if pair in pairing.key else destination.columns) - set(
            transfer.columns
        )
        read = pairing.names_read_by(_without_foreign_names(column.expression or "", pairing))
        if to is Side.TARGET:
            read = {pairing.counterparts.get(name, name) for name in read}
        if lacking := sorted(unwritten & {column.name, *read}):
            raise AuditError(
                f"No row can be inserted: {pair.name} is computed, and {', '.join(lacking)} would not be written. "
                "If both sides store that, and it is no reference to a parent's local serial, add it to copy_columns."
            )


def _without_foreign_names(sql: str, pairing: Pairing) -> str:
    """Drops the names of types, and those that another table's name qualifies."""
    words, own = ["", "", *tokens(sql)], {fold(table.name.table) for table in pairing.stored}
    triples = zip(words, words[1:], words[2:], strict=False)
    return " ".join(
        word for table, mark, word in triples if mark != "::" and (mark != "." or fold(unquote_name(table)) in own)
    )


def check_cascades(pools: Both[Pool], plan: TablePlan, plans: Sequence[TablePlan]) -> None:
    destination, side = plan.destination, plan.account.about.side
    for key in (key for key in destination.children if key.acts_on_delete and plan.changes[Action.DELETE]):
        own = [one for one in plans if (one.account.about.side, one.destination.root) == (side, key.child)]
        planned = np.fromiter(
            (
                hash(change.place)
                for child in own
                for action in (Action.DELETE, Action.UPDATE)
                for batch in child.batches(action)
                for change in batch
                if action is Action.DELETE or not set(key.columns).isdisjoint(change.columns)
            ),
            np.int64,
        )
        beyond = 0
        for batch in plan.batches(Action.DELETE):
            places = quote_text(f"{{{json.dumps([change.place for change in batch])[1:-1]}}}")
            with pools[side].session() as session:
                session.begin("SELECT")
                for chunk in session.stream(destination.dependents(key, places), "SELECT"):
                    found = [hash(line.partition("\t")[2]) for line in chunk.decode().splitlines()]
                    beyond += int(np.isin(found, planned, invert=True).sum())
                session.end()
        if beyond:
            raise AuditError(
                f"Its deletes would cascade through {key.name} to {beyond:,} row(s) of {key.child} that are not in "
                "the plan. Mirror that table too, or delete those rows first."
            )
