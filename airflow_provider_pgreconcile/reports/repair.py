"""A repair or an undo as lines of text."""

from __future__ import annotations

from collections.abc import Iterator

from ..engine.model import Action, RepairResult, TableRepair
from .wording import describe_value, visible

_DONE = {Action.INSERT: "inserted", Action.UPDATE: "updated", Action.DELETE: "deleted"}


def render_repair(result: RepairResult, with_keys: bool = True, next_step: str | None = None) -> str:
    return "\n".join(map(visible, [*_lines(result, with_keys), *filter(None, [next_step])]))


def describe_repair(result: RepairResult) -> str:
    failed = sum(bool(table.error) for table in result.tables)
    text = _written(result.applied, {action: result.total(action) for action in Action})
    text += f" {result.skipped:,} row(s) skipped." if result.skipped else ""
    text += f" That leaves out {len(result.uncounted):,} table(s) that cannot be counted yet." * bool(result.uncounted)
    text += f" {failed:,} table(s) refused or stopped." if failed else ""
    return text if result.applied else f"Dry run: nothing was written. {text}"


def _lines(result: RepairResult, with_keys: bool) -> Iterator[str]:
    yield from (f"[{'CREATED' if result.applied else 'WOULD CREATE'}] {statement}" for statement in result.statements)
    if result.statements and not result.applied:
        yield "The rows of new tables, and the values of new columns, are not counted below."
    yield from (f"[NOT COUNTED] {table}: it can be compared only once that is done." for table in result.uncounted)
    for table in result.tables:
        yield f"{table}{f' ({table.mode})' if table.mode else ''}"
        yield from (f"  {line}" for line in _table_lines(table, result.applied, with_keys))
        yield ""
    yield describe_repair(result)
    if result.journal:
        yield f"Journal: {result.journal}"
    if result.listing and result.total():
        yield f"The rows: {result.listing}"


def _table_lines(table: TableRepair, applied: bool, with_keys: bool) -> Iterator[str]:
    if table.error:
        yield f"[{'STOPPED' if table.written else 'REFUSED'}] {table.error}"
        if not table.written:
            return
    for note in sorted(table.examples if with_keys else [], key=lambda note: (note.reason or "", note.action.rank)):
        key = ", ".join(map(describe_value, note.key))
        detail = f" — {note.reason}" if note.reason else f": {', '.join(note.columns)}" if note.columns else ""
        yield f"[{'SKIPPED' if note.reason else note.action.upper()}] {key}{detail}"
    yield _written(applied, table.written)
    if table.edits_overwritten:
        yield f"Of these, {table.edits_overwritten:,} overwrite what was last changed on the {table.side} itself."
    if table.changed_side_unknown:
        yield f"Of these, changed side unknown: {table.changed_side_unknown:,}."
    if table.unsynced_deleted:
        yield f"Of the deletes, {table.unsynced_deleted:,} may be new rows that have not yet synced."
    if table.altered_by_triggers:
        yield f"Triggers changed {table.altered_by_triggers:,} of them, which therefore differ from what was sent."
    for name, count in table.overridden_by_triggers.items():
        yield f"Triggers changed the {name} that was sent in {count:,} row(s). With --triggers off it is kept as sent."
    for verb, counts in (("inserted", table.inserted_by_triggers), ("updated or deleted", table.changed_by_triggers)):
        for name, count in counts.items():
            yield f"Triggers {verb} {count:,} row(s) in {name}. Undo cannot take that back."
    yield from (f"Skipped {count:,}: {reason}" for reason, count in table.skipped.items())
    yield from (f"Left alone: {count:,} {reason}" for reason, count in table.left_alone.items())


def _written(applied: bool, counts: dict[Action, int]) -> str:
    parts = [f"{_DONE[action] if applied else action} {counts[action]:,}" for action in Action if counts.get(action)]
    if not parts:
        return "No row was written." if applied else "No row would be written."
    return f"{', '.join(parts).capitalize()} row(s)." if applied else f"Would {', '.join(parts)} row(s)."
