"""A dry run's changes as a SQL script, for someone to read and run by hand."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from ..errors import AuditError
from ..model import Action, Side, Triggers
from ..postgres.session import PRINTING, set_locally
from ..sqltext import quote_name, quote_text
from .changes import Change, TablePlan
from .effects import ALTERED, MARK, SWALLOWED, code_block, side_effects, switch_triggers_off, switch_triggers_on
from .lines import checksum, line_sql, pick, values_of
from .order import steps
from .proof import LOST, OUTSIDE
from .statements import move_sequence

_OPENING = f"""\
-- Written by pgreconcile. It changes a row only if that row is as it was when this script was made.
-- If a write does more than was planned, it stops and takes everything back.
-- It neither looks at the other database again, nor keeps a journal.
SET client_encoding = 'UTF8';
SET standard_conforming_strings = on;
BEGIN ISOLATION LEVEL REPEATABLE READ;
{set_locally(PRINTING | {"row_security": "off"})};
-- Keys may wait for the end, but a trigger must fire while its row is checked.
SET CONSTRAINTS ALL IMMEDIATE;
DO $$DECLARE name text; BEGIN
  FOR name IN SELECT format('%s.%I', connamespace::regnamespace, conname) FROM pg_constraint
    WHERE has_schema_privilege(connamespace, 'USAGE') GROUP BY 1 HAVING bool_and(condeferrable AND contype <> 't')
  LOOP EXECUTE format('SET CONSTRAINTS %s DEFERRED', name); END LOOP;
END$$;
"""
_ROW, _OLD, _WRITE, _NEW = map(quote_name, ("the row", "the old row", "the write", "the new row"))
_WRITTEN, _REWRITTEN, _FAULT = map(quote_name, ("rows written", "rows rewritten", "the fault"))


def script_for(plans: Sequence[TablePlan], statements: Mapping[str, Sequence[str]]) -> Iterator[str]:
    """`statements` add tables and columns, by target."""
    databases = {(plan.account.about.target, plan.account.about.side) for plan in plans if any(plan.changes.values())}
    if len(databases | {(target, Side.TARGET) for target in statements}) > 1:
        raise AuditError(
            "The changes are for several databases, and a script is for one. Choose with --target or --table."
        )
    yield _OPENING
    yield from (f"{statement};\n" for own in statements.values() for statement in own)
    written = [plan for plan in plans if any(plan.changes.values()) and not (plan.masked or plan.account.error)]
    silenced = [one.destination for one in written if one.triggers is Triggers.OFF and one.destination.has_triggers]
    yield from (f"{switch_triggers_off(to)};\n" for to in silenced)
    # An insert whose key is held by a row that is to be deleted must wait for that.
    freed = {_key(plan, one.before, plan.destination.columns) for plan in plans for one in plan.changes[Action.DELETE]}
    for plan, action in steps(plans):
        yield from _step(plan, action, freed, waits=False)
    for plan in plans if freed else ():
        yield from _step(plan, Action.INSERT, freed, waits=True)
    if silenced:
        yield f"SET CONSTRAINTS ALL IMMEDIATE;\n{switch_triggers_on()};\n"
    yield "COMMIT;\n"


def _key(plan: TablePlan, line: bytes, columns: Sequence[str]) -> int | None:
    to = plan.destination
    return hash((to.root, pick(line, list(map(columns.index, to.key))))) if set(to.key) <= set(columns) else None


def _step(plan: TablePlan, action: Action, freed: set[int | None], waits: bool) -> Iterator[str]:
    if plan.masked:
        if plan.changes[action] and not waits:
            yield f"-- Left out, as it has masked columns: each {action} in {plan.account.about.table!a}\n"
        return
    for batch in plan.batches(action):
        if action is Action.INSERT:
            batch = [one for one in batch if (_key(plan, one.values, one.columns) in freed) is waits]
        if batch:
            yield f"\n-- {action.capitalize()} {len(batch):,} row(s) of {plan.account.about.table!a}\n"
            yield f"{code_block(_Block(plan, action, batch).body())};\n"
            moves = (move_sequence(counter, batch) for counter in plan.destination.counters)
            yield from (f"{move};\n" for move in moves if move and action is not Action.DELETE)


class _Block:
    """A loop over the rows of a batch, which writes and proves each as a repair does."""

    def __init__(self, plan: TablePlan, action: Action, batch: list[Change]) -> None:
        self._plan = plan
        self._to = plan.destination
        self._action = action
        self._batch = batch
        self._columns = () if action is Action.DELETE else batch[0].columns
        self._sent = {name: f"{_ROW}.column{n}" for n, name in enumerate(self._columns, start=1)}
        # After the values, a row lists what finds its old version, or else the key that the audit knows it by.
        self._rest = len(self._columns) + 1

    def body(self) -> str:
        effects = side_effects(self._to, self._plan.triggers, self._action, self._columns, _WRITTEN, _REWRITTEN)
        rows = ",\n".join(f"    ({', '.join(map(_literal, self._listed(change)))})" for change in self._batch)
        loop = "\n    ".join([*self._find(), *self._write(), *self._read_back()])
        rest = ["the key"] * bool(self._plan.derived_key)
        if self._action is not Action.INSERT:
            rest = [*(f"the old {name}" for name in self._to.identity), "a checksum of the old row"]
        return f"""
#variable_conflict use_column
DECLARE
  {_ROW} record; {_OLD} record; {_WRITE} record; {_NEW} record;
  {_WRITTEN} int := 0; {_REWRITTEN} int := 0; {_FAULT} text;
BEGIN
  PERFORM {MARK};
  FOR {_ROW} IN VALUES  -- {", ".join([*self._columns, *rest])!a}
{rows}
  LOOP
    {loop}
    {_WRITTEN} := {_WRITTEN} + 1;
  END LOOP;
  SELECT fault INTO {_FAULT} FROM ({effects}) effects WHERE fault IS NOT NULL;
  {self._stop_if(f"{_FAULT} IS NOT NULL", _FAULT)}
END"""

    def _listed(self, change: Change) -> list[str | None]:
        values = values_of(change.values) if self._columns else []
        if self._action is Action.INSERT:
            return [*values, *[change.key.decode()] * bool(self._plan.derived_key)]
        identity = values_of(pick(change.before, self._to.positions(self._to.identity)))
        return [*values, *identity, checksum(change.before).decode()]

    def _find(self) -> Iterator[str]:
        """Passes over a row that is no longer as it was."""
        to, sent = self._to, self._sent
        if self._action is Action.INSERT:
            # Where the key is not written, all that is stands in for it.
            has_key = sent.keys() >= set(to.key)
            holds = to.holds({name: sent[name] for name in to.key} if has_key else sent)
            rows = f"FROM {to.sql} WHERE {holds}" if has_key and to.is_unique else to.clauses([holds])
            yield f"CONTINUE WHEN EXISTS (SELECT {rows});"
            return
        holds = to.holds({name: f"{_ROW}.column{n}" for n, name in enumerate(to.identity, start=self._rest)})
        unchanged = f"md5({to.line()}) = {_ROW}.column{self._rest + len(to.identity)}"
        kept = (f"{to.line([name])} AS kept{n}" for n, name in enumerate(self._kept))
        selected = ", ".join([to.column("ctid"), to.column("tableoid"), *kept])
        yield f"SELECT {selected} INTO {_OLD} FROM {to.sql} WHERE {holds} AND {unchanged} FOR UPDATE;"
        yield "CONTINUE WHEN NOT FOUND;"

    def _write(self) -> Iterator[str]:
        to = self._to
        values = {quote_name(name): to.cast(text, name) for name, text in self._sent.items()}
        is_old = f"{to.column('ctid')} = {_OLD}.ctid AND {to.column('tableoid')} = {_OLD}.tableoid"
        statement = {
            Action.INSERT: f"INSERT INTO {to.sql} ({', '.join(values)}) OVERRIDING SYSTEM VALUE "
            f"VALUES ({', '.join(values.values())})",
            Action.UPDATE: f"UPDATE {to.sql} SET {', '.join(map(' = '.join, values.items()))} WHERE {is_old}",
            Action.DELETE: f"DELETE FROM {to.sql} WHERE {is_old}",
        }[self._action]
        key = ", ".join(f"({field})::text AS key{n}" for n, field in enumerate(to.fields(to.identity)))
        yield from ["SET LOCAL TimeZone TO DEFAULT;"] * self._plan.reads_in_any_zone
        yield f"{statement}\n      RETURNING {to.place} AS place, {key} INTO {_WRITE};"
        yield "SET LOCAL TimeZone TO 'UTC';"
        yield self._stop_if(f"{_WRITE}.place IS NULL", quote_text(SWALLOWED))

    def _read_back(self) -> Iterator[str]:
        if self._action is Action.DELETE:
            return
        to, plan = self._to, self._plan
        expected = {name: to.line_from({name: text}) for name, text in self._sent.items() if name in plan.compared}
        expected |= {name: f"{_OLD}.kept{n}" for n, name in enumerate(self._kept)}
        altered = "".join(
            f"WHEN {to.line([name])} <> {line} THEN {quote_text(name)} " for name, line in expected.items()
        )
        is_it = [to.holds({name: f"{_WRITE}.key{n}" for n, name in enumerate(to.identity)}), to.is_just_written]
        yield f"""SELECT count(*), min({to.place}) AS place, min(CASE WHEN false THEN '' {altered}END) AS altered
      INTO {_NEW} FROM {to.sql} WHERE {" AND ".join(is_it)};"""
        yield self._stop_if(f"{_NEW}.count <> 1", quote_text(LOST))
        if plan.triggers is not Triggers.ON:
            yield self._stop_if(f"{_NEW}.altered IS NOT NULL", f"format({quote_text(ALTERED)}, {_NEW}.altered)")
        if key := plan.derived_key if self._action is Action.INSERT else None:
            is_it.append(f"{line_sql(key)} = convert_to({_ROW}.column{self._rest}, 'UTF8')")
        if to.within or key:
            yield self._stop_if(f"NOT EXISTS (SELECT {to.clauses(is_it, deleted=False)})", quote_text(OUTSIDE))
        yield f"{_REWRITTEN} := {_REWRITTEN} + ({_NEW}.place <> {_WRITE}.place)::int;"

    @property
    def _kept(self) -> list[str]:
        """The compared columns that an update must leave as they are."""
        unwritten = (name for name in self._to.columns if name not in self._columns)
        return [name for name in unwritten if name in self._plan.compared and self._action is Action.UPDATE]

    def _stop_if(self, condition: str, reason: str) -> str:
        opening = quote_text(f"Cannot {self._action} a row of {self._plan.account.about.table}: ")
        return f"IF ({condition}) THEN RAISE USING MESSAGE = {opening} || {reason}; END IF;"


def _literal(value: str | None) -> str:
    return "NULL" if value is None else quote_text(value)
