"""A dry run's changes as a SQL script, for someone to read and run by hand."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from ..errors import AuditError
from ..model import Action, Side, Triggers
from ..postgres.session import PRINTING, set_locally
from ..sqltext import quote_name, quote_text
from .changes import Change, TablePlan
from .effects import MARK, SWALLOWED, code_block, dollar_quoted, switch_triggers_off, switch_triggers_on
from .lines import checksum, pick, values_of
from .order import steps
from .proof import Checks
from .statements import move_sequence, write_statement
from .transaction import AS_AUDITOR, SENT, as_application, sent_texts

_OPENING = f"""\
-- Written by pgreconcile. It changes a row only if that row is as it was when this script was made.
-- If a write does more than was planned, it stops and takes everything back.
-- It neither looks at the other database again, nor keeps a journal.
SET client_encoding = 'UTF8';
SET standard_conforming_strings = on;
BEGIN ISOLATION LEVEL REPEATABLE READ;
{set_locally(PRINTING | {"row_security": "off"})};
-- Keys may wait for the end, but a trigger must fire while its batch is checked.
SET CONSTRAINTS ALL IMMEDIATE;
DO $$DECLARE name text; BEGIN
  FOR name IN SELECT format('%s.%I', connamespace::regnamespace, conname) FROM pg_constraint
    WHERE has_schema_privilege(connamespace, 'USAGE') GROUP BY 1 HAVING bool_and(condeferrable AND contype <> 't')
  LOOP EXECUTE format('SET CONSTRAINTS %s DEFERRED', name); END LOOP;
END$$;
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
    """Lists the rows of a batch, and runs the statements with which a repair writes and proves it."""

    def __init__(self, plan: TablePlan, action: Action, batch: list[Change]) -> None:
        self._plan = plan
        self._to = plan.destination
        self._action = action
        self._batch = batch
        self._columns = () if action is Action.DELETE else batch[0].columns

    def body(self) -> str:
        rows = ",\n".join(f"    [{', '.join(map(_literal, self._listed(change)))}]" for change in self._batch)
        # After the values, a row lists what finds its old version, or else the key that the audit knows it by.
        rest = ["the key"] * bool(self._plan.derived_key)
        if self._action is not Action.INSERT:
            rest = [*(f"the old {name}" for name in self._to.identity), "a checksum of the old row"]
        statements = "\n  ".join(self._statements())
        return f"""
DECLARE
  sent jsonb := to_jsonb(ARRAY[  -- {", ".join([*self._columns, *rest])!a}
{rows}
  ]::text[]);
  places text[]; one text; returned text[] := '{{}}'; rewritten int8 := 0; stamped text[]; fault text;
BEGIN
  {statements}
END"""

    def _listed(self, change: Change) -> list[str | None]:
        values = values_of(change.values) if self._columns else []
        if self._action is Action.INSERT:
            return [*values, *[change.key.decode()] * bool(self._plan.derived_key)]
        identity = values_of(pick(change.before, self._to.positions(self._to.identity)))
        return [*values, *identity, checksum(change.before).decode()]

    def _statements(self) -> Iterator[str]:
        plan, action = self._plan, self._action
        checks = Checks(plan, action, self._columns)
        yield f"{_execute(self._still_due())} INTO sent, places USING sent;"
        yield "IF sent IS NULL THEN RETURN; END IF;"
        if notes := checks.notes():
            yield f"{_execute(notes)} USING places;"
        yield f"PERFORM {MARK};"
        yield f"{as_application(plan.reads_in_any_zone)};"
        write = _execute(write_statement(self._to, action, self._columns))
        yield f"FOR one IN {write} USING {'places' if action is Action.DELETE else 'sent, places'}"
        yield "LOOP returned := array_append(returned, one); END LOOP;"
        yield f"{AS_AUDITOR};"
        yield self._check(f"SELECT '{SWALLOWED}' WHERE $1", "cardinality(returned) <> jsonb_array_length(sent)")
        if action is not Action.DELETE:
            yield self._check(checks.whereabouts(), "returned::jsonb[]", "places", "rewritten")
            yield self._check(checks.read_back(), "sent, places", "stamped")
            warning = f"Triggers changed what was sent to {plan.account.about.table}, which --triggers off avoids: "
            names = "(SELECT string_agg(DISTINCT name, ', ') FROM unnest(stamped) name)"
            yield f"IF stamped <> '{{}}' THEN RAISE WARNING USING MESSAGE = {quote_text(warning)} || {names}; END IF;"
        yield self._check(checks.side_effects(), "cardinality(returned), rewritten")
        if action is not Action.DELETE and not self._batch[0].is_outside and (in_sight := checks.in_sight()):
            yield self._check(in_sight, "sent, places")

    def _still_due(self) -> str:
        """The listed rows that are still as they were, and their places."""
        to, sent = self._to, sent_texts(self._columns)
        if self._action is Action.INSERT:
            # Where the key is not written, all that is stands in for it.
            has_key = sent.keys() >= set(to.key)
            holds = to.holds({name: sent[name] for name in to.key} if has_key else sent)
            rows = f"FROM {to.sql} WHERE {holds}" if has_key and to.is_unique else to.clauses([holds])
            return f"SELECT jsonb_agg(sent ORDER BY n), NULL FROM {SENT} WHERE NOT EXISTS (SELECT {rows})"
        holds = to.holds({name: f'"the rows".sent ->> {n}' for n, name in enumerate(to.identity, start=len(sent))})
        return f"""
    SELECT jsonb_agg(sent ORDER BY n), array_agg(place ORDER BY n) FROM (SELECT DISTINCT ON (n) * FROM (
        SELECT "the rows".*, {to.place} AS place FROM {SENT}, {to.sql}
        WHERE {holds} AND md5({to.line()}) = "the rows".sent ->> -1
        FOR UPDATE OF {quote_name(to.table.name.table)}) locked) once"""

    def _check(self, query: str, arguments: str, *results: str) -> str:
        opening = quote_text(f"Cannot {self._action} a row of {self._plan.account.about.table}: ")
        return f"""{_execute(query)} INTO {", ".join(["fault", *results])} USING {arguments};
  IF fault IS NOT NULL THEN RAISE USING MESSAGE = {opening} || fault; END IF;"""


def _execute(statement: str) -> str:
    return f"EXECUTE {dollar_quoted(statement, 'sql')}"


def _literal(value: str | None) -> str:
    return "NULL" if value is None else quote_text(value)
