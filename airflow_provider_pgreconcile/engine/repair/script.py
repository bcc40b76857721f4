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
    for plan, action in steps(plans):
        if plan.masked and plan.changes[action]:
            yield f"-- Left out, as it has masked columns: each {action} in {plan.account.about.table!a}\n"
            continue
        if plan.changes[action]:
            # Defaults run in the database's own zone. The guards of other statements print rows, which takes UTC.
            zone = "DEFAULT" if action is Action.INSERT and plan.reads_in_any_zone else "'UTC'"
            yield f"SET LOCAL TimeZone TO {zone};\n"
        for batch in plan.batches(action):
            for change in batch:
                to, update = plan.destination, (change.columns, change.values, change.before)
                cascades = action is Action.UPDATE and any(to.sets_off(key, *update) for key in to.children)
                yield (
                    "-- Left out: an update that may cascade\n" if cascades else f"{_statement(to, action, change)};\n"
                )
            moves = (
                move_sequence(counter, batch) for counter in plan.destination.counters if action is not Action.DELETE
            )
            yield from (f"{move};\n" for move in moves if move)
    yield "COMMIT;\n"


def _statement(to: Destination, action: Action, change: Change) -> str:
    literals = dict(zip(change.columns, map(_literal, values_of(change.values)), strict=False))
    if action is Action.INSERT:
        key = {name: literals[name] for name in to.key} if literals.keys() >= set(to.key) else literals
        absent = f" WHERE NOT EXISTS (SELECT {to.clauses(_holding(to, key))})"
        values = ", ".join(to.cast(literal, name) for name, literal in literals.items())
        columns = ", ".join(map(quote_name, literals))
        return f"INSERT INTO {to.sql} ({columns}) OVERRIDING SYSTEM VALUE\n  SELECT {values}{absent}"
    key = dict(zip(to.identity, map(_literal, values_of(pick(change.before, to.positions(to.identity)))), strict=True))
    unchanged = f"md5({to.line}) = '{checksum(change.before).decode()}'"
    guard = f"WHERE {' AND '.join(_holding(to, key))}\n  AND {unchanged}"
    if action is Action.DELETE:
        childless = (f"\n  AND {to.has_no_dependent(key)}" for key in to.children if key.acts_on_delete)
        return f"DELETE FROM {to.sql} {guard}{''.join(childless)}"
    return (
        f"UPDATE {to.sql} SET {', '.join(f'{quote_name(name)} = {value}' for name, value in literals.items())} {guard}"
    )


def _holding(to: Destination, key: dict[str, str]) -> list[str]:
    if to.is_unique and key.keys() == set(to.key):
        return [f"{to.column(name)} = {to.cast(literal, name)}" for name, literal in key.items()]
    # These may be NULL, or of a type without equality.
    return [
        f"{to.column(name)}::text IS NOT DISTINCT FROM {to.cast(literal, name)}::text" for name, literal in key.items()
    ]


def _literal(value: str | None) -> str:
    return "NULL" if value is None else quote_text(value)
