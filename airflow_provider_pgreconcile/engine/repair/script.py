"""A dry run's changes as a SQL script, for someone to read and run by hand."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from ..errors import AuditError
from ..model import Action, Side
from ..postgres.session import PRINTING, set_locally
from ..sqltext import quote_name, quote_text
from .changes import Change, TablePlan
from .destination import Destination
from .lines import checksum, pick, values_of
from .order import steps
from .statements import move_sequence

_OPENING = f"""\
-- Written by pgreconcile. It changes a row only if that row is as it was when this script was made.
-- It neither looks at the other database again, nor keeps a journal.
SET client_encoding = 'UTF8';
SET standard_conforming_strings = on;
BEGIN ISOLATION LEVEL REPEATABLE READ;
SET CONSTRAINTS ALL DEFERRED;
{set_locally(PRINTING)};
"""


def script_for(plans: Sequence[TablePlan], statements: Mapping[str, Sequence[str]]) -> Iterator[str]:
    """`statements` add tables and columns, by target."""
    databases = {(plan.account.about.target, plan.account.about.side) for plan in plans if any(plan.changes.values())}
    if len(databases | {(target, Side.TARGET) for target in statements}) > 1:
        raise AuditError(
            "The changes are for several databases, and a script is for one. Choose with --target or --table."
        )
    yield _OPENING
    yield from (f"{statement};\n" for own in statements.values() for statement in own)
    # An insert whose key is held by a row that is to be deleted must wait for that.
    freed = {_key(plan, one.before, plan.destination.columns) for plan in plans for one in plan.changes[Action.DELETE]}
    for plan, action in steps(plans):
        yield from _step(plan, action, freed, waits=False)
    for plan in plans if freed else ():
        yield from _step(plan, Action.INSERT, freed, waits=True)
    yield "COMMIT;\n"


def _key(plan: TablePlan, line: bytes, columns: Sequence[str]) -> int | None:
    to = plan.destination
    return hash((to.root, pick(line, list(map(columns.index, to.key))))) if set(to.key) <= set(columns) else None


def _step(plan: TablePlan, action: Action, freed: set[int | None], waits: bool) -> Iterator[str]:
    to = plan.destination
    if plan.masked:
        if plan.changes[action] and not waits:
            yield f"-- Left out, as it has masked columns: each {action} in {plan.account.about.table!a}\n"
        return
    for batch in plan.batches(action):
        if action is Action.INSERT:
            batch = [one for one in batch if (_key(plan, one.values, one.columns) in freed) is waits]
        if not batch:
            continue
        is_checked = to.may_leave_slice(action, batch[0].columns)
        # Defaults run in the database's own zone, but filters and the printing of rows need UTC.
        runs_filter = is_checked or (to.within and not _has_unique_key(to, batch[0].columns))
        in_own_zone = action is Action.INSERT and plan.reads_in_any_zone and not runs_filter
        yield f"SET LOCAL TimeZone TO {'DEFAULT' if in_own_zone else quote_text('UTC')};\n"
        for change in batch:
            update = change.columns, change.values, change.before
            if action is Action.UPDATE and any(to.sets_off(key, *update) for key in to.children):
                yield "-- Left out: an update that may cascade\n"
            else:
                yield f"{_statement(to, action, change)};\n" + (_check_within(to, change) if is_checked else "")
        moves = (move_sequence(counter, batch) for counter in to.counters if action is not Action.DELETE)
        yield from (f"{move};\n" for move in moves if move)


def _statement(to: Destination, action: Action, change: Change) -> str:
    literals = _literals(change.columns, change.values)
    if action is Action.INSERT:
        holding = _holding(to, _key_after(to, change))
        rows = _anywhere(to, holding) if _has_unique_key(to, change.columns) else to.clauses(holding)
        values = ", ".join(to.cast(literal, name) for name, literal in literals.items())
        columns = ", ".join(map(quote_name, literals))
        selected = f"SELECT {values} WHERE NOT EXISTS (SELECT {rows})"
        return f"INSERT INTO {to.sql} ({columns}) OVERRIDING SYSTEM VALUE\n  {selected}"
    identity = _literals(to.identity, pick(change.before, to.positions(to.identity)))
    unchanged = f"md5({to.line}) = '{checksum(change.before).decode()}'"
    guard = f"WHERE {' AND '.join(_holding(to, identity))}\n  AND {unchanged}"
    if action is Action.DELETE:
        childless = (f"\n  AND {to.has_no_dependent(key)}" for key in to.children if key.acts_on_delete)
        return f"DELETE FROM {to.sql} {guard}{''.join(childless)}"
    assignments = ", ".join(f"{quote_name(name)} = {value}" for name, value in literals.items())
    return f"UPDATE {to.sql} SET {assignments} {guard}"


def _check_within(to: Destination, change: Change) -> str:
    holding = _holding(to, _key_after(to, change))
    is_outside = (
        f"EXISTS (SELECT {_anywhere(to, holding)}) AND NOT EXISTS (SELECT {to.clauses(holding, deleted=False)})"
    )
    body = f"BEGIN IF {is_outside} THEN RAISE 'A row is not within the filter.'; END IF; END"
    return f"DO {quote_text(body)};\n"


def _anywhere(to: Destination, conditions: list[str]) -> str:
    return f"FROM {to.sql} WHERE {' AND '.join(conditions)}"


def _has_unique_key(to: Destination, columns: Sequence[str]) -> bool:
    return to.is_unique and set(to.key) <= set(columns)


def _key_after(to: Destination, change: Change) -> dict[str, str]:
    """Where the key is not written, all that is stands in for it."""
    known = (_literals(to.columns, change.before) if change.place else {}) | _literals(change.columns, change.values)
    return {name: known[name] for name in to.key} if known.keys() >= set(to.key) else known


def _holding(to: Destination, key: dict[str, str]) -> list[str]:
    if to.is_unique and key.keys() == set(to.key):
        return [f"{to.column(name)} = {to.cast(literal, name)}" for name, literal in key.items()]
    # These may be NULL, or of a type without equality.
    return [
        f"{to.column(name)}::text IS NOT DISTINCT FROM {to.cast(literal, name)}::text" for name, literal in key.items()
    ]


def _literals(columns: Sequence[str], line: bytes) -> dict[str, str]:
    texts = ("NULL" if value is None else quote_text(value) for value in values_of(line))
    return dict(zip(columns, texts, strict=False))
