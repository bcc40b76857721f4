"""The tables that are not safe to repair. A check raises with the reason."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from ..config import TableEntry
from ..couple import Couple
from ..diff.queries import Queries
from ..errors import AuditError, RowSecurityError
from ..model import KeyOrigin, LeftOut, Mode, RowOutcome, Side, TableName, Unit
from ..names import fold
from ..pairing import Pairing
from ..sqltext import tokens, unquote_name
from ..verdict.table import is_past_max_missing
from .choices import Choices
from .destination import Destination, foreign_keys
from .transfer import Transfer

_ANY_LARGE_OBJECT = "SELECT 1 FROM pg_largeobject_metadata LIMIT 1"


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
                if is_local and referenced not in _confirmed_in(couple, units, side, key.parent):
                    raise AuditError(
                        f"{own} refers to {key.parent}.{referenced}, a serial that each database may count on its own. "
                        f"If it means the same row on both sides, give {key.parent} key_columns: [{referenced}]."
                    )


def _confirmed_in(couple: Couple, units: Sequence[Unit], side: Side, table: TableName) -> Collection[str]:
    pairings = (couple.pairing(unit) for unit in units if couple.names(unit)[side] == table)
    return [
        name if side is Side.SOURCE else pairing.counterparts.get(name, name)
        for pairing in pairings
        for name in _confirmed(pairing)
    ]


def _confirmed(pairing: Pairing) -> list[str]:
    """The columns that the config says mean the same on both sides."""
    return [*pairing.copy_columns, *(pair.name for pair in pairing.key if pairing.key_origin is KeyOrigin.CONFIGURED)]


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


def check_policies(couple: Couple, queries: Queries) -> None:
    """A row that a policy hides looks missing. With `row_security` off, Postgres refuses a query under any."""
    for side in Side if couple.config.allow_row_security else ():
        with couple.pools[side].session() as session:
            session.begin("SELECT", row_security="off")
            try:
                session.query(f"{queries.fetch(side, queries.comparison.fields, (), None)} LIMIT 0", "ROLLBACK")
            except RowSecurityError:
                raise AuditError(
                    f"A policy may hide rows on the {side}, which would be taken for missing. "
                    "Audit and repair as a role with BYPASSRLS."
                ) from None


def check_mass_delete(entry: TableEntry, choices: Choices, audited: RowOutcome, deletes_known_rows: bool) -> None:
    """A side that has lost its rows must not take the other side's with it."""
    giver = choices.to.other
    lacking = sum(one.count for one in audited.tallies if one.status.absent_from is giver and not one.accepted)
    has_none = not (audited.rows[giver] or audited.left_out.get(LeftOut(f"deleted_on_{giver}")))
    if choices.mode is not Mode.MIRROR or choices.allow_mass_delete:
        return
    if giver in audited.emptied or (has_none and deletes_known_rows):
        cause = "was emptied"
    elif audited.rows[giver] < entry.min_rows:
        cause = f"has {audited.rows[giver]:,} row(s), fewer than min_rows"
    elif is_past_max_missing(entry, lacking, audited.keys):
        cause = "lacks more of the keys than max_missing allows"
    else:
        return
    raise AuditError(
        f"The {giver} {cause}, and a mirror would delete {lacking:,} row(s) from the {choices.to}. "
        "If that is meant, add --allow-mass-delete."
    )


def why_not_values(couple: Couple, pairing: Pairing, transfer: Transfer, written: Collection[str]) -> str | None:
    """Some values mean something only in their own database."""
    for one in (one for one in transfer.copied if one.receiver.name in written):
        columns = one.sender, one.receiver
        if any(column.serial for column in columns) and one.name not in _confirmed(pairing):
            return (
                f"{one.name} is a serial, which each database may count on its own. If so, add it to exclude_columns. "
                "If it means the same on both sides, confirm that by adding it to copy_columns."
            )
        is_oid = any(part.name == "oid" for column in columns for part in column.type.walk())
        if is_oid and any(catalog.read(_ANY_LARGE_OBJECT)[0] for catalog in couple.catalogs):
            return (
                f"{one.name} may refer to large objects, and a repair would copy the number without the content. "
                "Add it to exclude_columns, and move the objects with pg_dump."
            )
    return None
