"""Plans the changes that take a journal's rows back to what they were, where nothing has touched them since."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import closing
from functools import cache
from itertools import islice
from pathlib import Path

from ..couple import Couple
from ..errors import AuditError
from ..model import Action, Both, Triggers
from .changes import Account, Change, TablePlan
from .destination import Destination
from .journal import Entry, Header, Journal
from .lines import LiveRows, checksum, pick
from .subscriptions import Subscriptions
from .tables import database_of

_OPPOSITES = {Action.INSERT: Action.DELETE, Action.UPDATE: Action.UPDATE, Action.DELETE: Action.INSERT}
_ROWS_AT_A_TIME = 50_000
_BYTES_AT_A_TIME = 30_000_000


def plan_undo(
    couple: Couple,
    journal: Journal,
    batches: Mapping[str, Header],
    account: Account,
    folder: Path,
    triggers: Triggers | None,
) -> TablePlan:
    """For the batches of one table. By default, `triggers` are as they were for the repair."""
    header = next(iter(batches.values()))
    catalog, pool = couple.catalogs[header.side], couple.pools[header.side]
    catalog.describe([header.table])
    if header.table not in catalog.tables:
        raise AuditError(f"The {header.side} no longer has {header.table}.")
    table = catalog.tables[header.table]
    destination = Destination(catalog, table, header.identity, exact_xml=header.exact_xml)
    alike = all(one.triggers is header.triggers for one in batches.values())
    triggers = triggers or (header.triggers if alike else Triggers.GUARDED)
    plan = TablePlan(account, destination, folder, couple.config.batch_size, triggers)
    plan.compared = {name for one in batches.values() for name in (*one.identity, *one.compared)}
    repaired = {one.file: one for own in batches.values() for one in own.repaired}
    plan.repaired = [one.model_copy(update={"is_undone": True}) for one in repaired.values()]
    plan.database, plan.masked = database_of(catalog, table, header.side), header.masked
    account.masked_key = [n for n, name in enumerate(header.identity) if name in header.masked]
    if plan.database != header.database and catalog.server.address != header.address:
        raise AuditError(f"The {header.side} is not the database that was repaired. Use the config of that repair.")
    if [(name, table.columns[name].declared_type) for name in plan.destination.columns] != [*header.columns.items()]:
        raise AuditError("The table's columns have changed since the repair. The journal still holds the old values.")

    committed = _committed(couple, batches) if plan.database == header.database else batches
    # Only asked for once the undoing of the inserts, which come first, has been planned.
    leaving = cache(lambda: {hash(change.place) for change in plan.changes[Action.DELETE]})
    for action in Action:
        entries = (one for path, own in committed.items() if own.action is action for one in journal.entries(path, own))
        while some := list(_up_to_limits(entries)):
            with pool.session() as session:
                session.begin("SELECT", [table], row_security="off")
                to = plan.destination
                key = [f"CASE WHEN num_nulls({sql}) = 0 THEN concat({sql}) END" for sql in to.fields(header.identity)]
                selected = [to.place, *to.fields(to.columns)]
                live = LiveRows().fetch(session, key, [entry.identity for entry in some], selected, to.clauses)
                session.end()
            with closing(live):
                changes = filter(None, (_change(plan, action, entry, live[entry.identity], leaving) for entry in some))
                plan.changes[_OPPOSITES[action]].extend(
                    sorted(changes, key=_columns) if action is Action.UPDATE else changes
                )
    if plan.changes[Action.INSERT]:  # the key may have been given out again since
        Subscriptions(couple, Both(table.name, table.name), header.side, lsn=None).wait()
    return plan


def _committed(couple: Couple, batches: Mapping[str, Header]) -> Mapping[str, Header]:
    """A repair that was killed may have journalled a batch that it never committed."""
    side = next(iter(batches.values())).side
    [aborted] = couple.catalogs[side].read(f"""
        SELECT id::text FROM unnest('{{{",".join(str(header.transaction) for header in batches.values())}}}'::xid8[]) id
        WHERE CASE WHEN id < pg_snapshot_xmax(pg_current_snapshot()) THEN pg_xact_status(id) = 'aborted' END""")
    return {path: header for path, header in batches.items() if (str(header.transaction),) not in aborted}


def _columns(change: Change) -> tuple[str, ...]:
    return change.columns


def _up_to_limits(entries: Iterator[Entry]) -> Iterator[Entry]:
    size = 0
    for entry in islice(entries, _ROWS_AT_A_TIME):
        yield entry
        if (size := size + len(entry.before)) > _BYTES_AT_A_TIME:
            return


def _is_as_before(plan: TablePlan, line: bytes, entry: Entry) -> bool:
    """But for a stamp that a trigger gave it, as an earlier undo put it back."""
    compared = plan.destination.positions([name for name in plan.destination.columns if name in plan.compared])
    tells = plan.destination.has_triggers and len(compared) > len(plan.destination.identity) and entry.before
    return bool(tells) and pick(line, compared) == pick(entry.before, compared)


def _change(
    plan: TablePlan, done: Action, entry: Entry, rows: list[bytes], leaving: Callable[[], set[int]]
) -> Change | None:
    columns, now = plan.destination.columns, {line: place for place, line in (row.split(b"\t", 1) for row in rows)}
    as_repaired = next((line for line in now if checksum(line) == entry.after), None)
    is_back = entry.before in now or (as_repaired is None and any(_is_as_before(plan, line, entry) for line in now))
    if not now if done is Action.INSERT else is_back:
        plan.account.left_alone["already as before the repair"] += 1
    elif done is Action.DELETE and all(hash(place.decode()) in leaving() for place in now.values()):
        return Change(entry.identity, columns, entry.before)
    elif done is Action.DELETE or as_repaired is None:
        plan.account.skip(_OPPOSITES[done], entry.identity, "changed since the repair")
    elif done is Action.INSERT:
        return Change(entry.identity, (), b"", now[as_repaired].decode(), as_repaired)
    else:
        fields = zip(entry.before.split(b"\t"), as_repaired.split(b"\t"), strict=True)
        differing = [n for n, (old, new) in enumerate(fields) if old != new]
        names = tuple(columns[n] for n in differing)
        return Change(entry.identity, names, pick(entry.before, differing), now[as_repaired].decode(), as_repaired)
    return None
