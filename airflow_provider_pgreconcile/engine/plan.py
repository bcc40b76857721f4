"""From the config's entries and the two catalogs to units of work."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from .config import Config, TableEntry
from .errors import AuditError, closest, did_you_mean
from .model import Both, Drift, Failure, Outcome, Pair, Plan, Run, Side, TableName, Unit
from .names import TableReference, find_name, fold
from .pairing import named_columns
from .postgres.catalog import RELATION_KINDS, Catalog, Relation
from .postgres.session import Link
from .sqltext import var_names

TARGET = "target"


class Listing:
    """The relations of one database, and what a typed name means there."""

    def __init__(self, side: Side, relations: list[Relation], search_path: list[str]) -> None:
        self.side = side
        self.search_path = search_path
        self.relations = {relation.name: relation for relation in relations}
        self._by_schema: dict[str, set[str]] = {}
        for name in self.relations:
            self._by_schema.setdefault(name.schema, set()).add(name.table)

    def find(self, schema: str | None, table: str) -> TableName | None:
        schemas = [find_name(schema, self._by_schema)] if schema else self.search_path
        present = [(schema, self._by_schema[schema]) for schema in schemas if schema in self._by_schema]
        # An exact name anywhere on the search path comes before a loose one.
        for name, tables in sorted(present, key=lambda candidate: table not in candidate[1]):
            if name and (found := find_name(table, tables)):
                return TableName(name, found)
        return None

    def require(self, typed: str) -> TableName:
        reference = TableReference.parse(typed)
        name = self.find(reference.schema.text if reference.schema else None, reference.table.text)
        if name is None:
            elsewhere = [str(name) for name in self.relations if reference.table.matches(name.table)]
            spelt = {str(name) if reference.schema else name.table for name in self.relations if self.has_rows(name)}
            hint = f" Did you mean '{elsewhere[0]}'?" if elsewhere else did_you_mean(typed, spelt, "Check its name.")
            raise AuditError(f"The {self.side} has no table '{typed}'.{hint}")
        if not self.has_rows(name):
            kind = RELATION_KINDS[self.relations[name].kind]
            raise AuditError(f"The {self.side}'s {name} is of the kind {kind}. Name a table or a view.")
        return name

    def has_rows(self, name: TableName) -> bool:
        return self.relations[name].kind in "rpfvm"

    def matching(self, entry: TableEntry) -> list[TableName]:
        pattern = entry.reference(self.side)
        excluded = [TableReference.parse(typed) for typed in entry.exclude_tables]
        source_pattern = entry.reference(Side.SOURCE)
        return sorted(
            name
            for name, relation in self.relations.items()
            if relation.matched_by_patterns and pattern.matches(name) and source_pattern.table.matches(name.table)
            if pattern.schema or name.schema in self.search_path
            if not any(_excludes(exclusion, name, entry) for exclusion in excluded)
        )


def _excludes(exclusion: TableReference, name: TableName, entry: TableEntry) -> bool:
    """Exclusions use the source's names, also when the target's tables are in another schema."""
    source_schema = entry.reference(Side.SOURCE).schema
    moved = entry.target_table and source_schema and exclusion.schema == source_schema
    return exclusion.table.matches(name.table) if moved else exclusion.matches(name)


@dataclass(frozen=True)
class _Match:
    entry: int
    source: TableName
    target: TableName | None


class Planner:
    def __init__(self, config: Config, link: Link, catalogs: Both[Catalog]) -> None:
        self._config = config
        self._link = link
        self._catalogs = catalogs
        self._failures: list[tuple[int, str]] = []
        self._listings = link.each(self._list)

    def _list(self, side: Side) -> Listing:
        relations = self._catalogs[side].relations({entry.reference(side).table.text for entry in self._config.tables})
        return Listing(side, relations, self._catalogs[side].server.search_path)

    def plan(self, run: Run, only: Sequence[str] = ()) -> Plan:
        """`only` keeps the source tables that these names or patterns match."""
        by_entry = [self._match_entry(position) for position in range(len(self._config.tables))]
        matches = self._without_replaced(by_entry)
        drift = self._one_sided_tables(matches)
        self._link.each(lambda side: self._catalogs[side].describe(_names(by_entry, side)))
        self._check_pattern_options(by_entry)
        # Comparing under a faulty entry could show a column that it meant to mask.
        faulty = {position for position, _ in self._failures}

        repeats: Counter[tuple[TableName, TableName]] = Counter()
        units = []
        for match in matches:
            if match.target and match.entry not in faulty:
                units.append(self._unit(run, match, match.target, repeats[match.source, match.target]))
                repeats[match.source, match.target] += 1
        plan = Plan(run=run, targets=[TARGET], units=units, unresolved=self._unresolved(), drift=drift)
        return _restrict(plan, only) if only else plan

    def _unit(self, run: Run, match: _Match, target: TableName, repeat: int) -> Unit:
        entry = self._config.tables[match.entry]
        used = {name for side in Side for condition in entry.conditions(side) for name in var_names(condition)}
        return Unit(
            run=run,
            entry=match.entry,
            entry_name=entry.source_table,
            source_table=match.source,
            slice={name: self._config.vars[name] for name in sorted(used)},
            targets={TARGET: target},
            repeat=repeat,
        )

    def _unresolved(self) -> list[Outcome]:
        def shown(entry: TableEntry, side: Side) -> str:
            try:
                return entry.table(side) if entry.is_pattern else str(self._listings[side].require(entry.table(side)))
            except AuditError:
                return entry.table(side)

        outcomes = []
        for position, message in self._failures:
            names = [shown(self._config.tables[position], side) for side in Side]
            pair = Pair(target=TARGET, source_table=names[0], target_table=names[1])
            outcomes.append(Outcome(pair=pair, failure=Failure(message=message)))
        return outcomes

    def _match_entry(self, position: int) -> list[_Match]:
        entry = self._config.tables[position]
        source, target = self._listings
        # An entry keeps its table from the patterns even if it fails, since they may not mask what it masks.
        claim: list[_Match] = []
        try:
            if not entry.is_pattern:
                claim = [_Match(position, source.require(entry.source_table), None)]
                return [_Match(position, claim[0].source, target.require(entry.table(Side.TARGET)))]
            names = source.matching(entry)
            if not names:
                raise AuditError(
                    f"The pattern '{entry.source_table}' matches no table on the source. Check its schema."
                )
            return [_Match(position, name, self._counterpart(entry, name)) for name in names]
        except AuditError as error:
            self._failures.append((position, str(error)))
            return claim

    def _counterpart(self, entry: TableEntry, name: TableName) -> TableName | None:
        schema = entry.reference(Side.TARGET).schema
        target = self._listings.target
        found = target.find(None if schema is None else name.schema if schema.is_pattern else schema.text, name.table)
        if (
            found
            and found.table != name.table
            and TableName(name.schema, found.table) in self._listings.source.relations
        ):
            return None  # a table spelt exactly like it has the better claim
        return found if found and target.has_rows(found) else None

    def _without_replaced(self, by_entry: list[list[_Match]]) -> list[_Match]:
        """A named entry replaces a pattern's match, and a longer pattern replaces a shorter one's."""
        entries = self._config.tables
        everything = [match for matches in by_entry for match in matches]
        least: dict[TableName, tuple[bool, int]] = {}
        for match in sorted(everything, key=lambda match: _generality(entries[match.entry])):
            least.setdefault(match.source, _generality(entries[match.entry]))
        return [match for match in everything if _generality(entries[match.entry]) == least[match.source]]

    def _one_sided_tables(self, matches: list[_Match]) -> dict[int, list[Drift]]:
        claimed = {match.target for match in matches}
        drift: dict[int, list[Drift]] = {}
        for position, entry in enumerate(self._config.tables):
            if not entry.is_pattern:
                continue
            extra = [name for name in self._listings.target.matching(entry) if name not in claimed]
            claimed.update(extra)
            missing = [match.source for match in matches if match.entry == position and not match.target]
            drift[position] = [_missing_table(name, extra) for name in missing] + [
                Drift(target=TARGET, kind="extra_table", table=str(name), detail="exists only on the target")
                for name in extra
            ]
        return drift

    def _check_pattern_options(self, by_entry: list[list[_Match]]) -> None:
        for position, (entry, matches) in enumerate(zip(self._config.tables, by_entry, strict=True)):
            if not (entry.is_pattern and matches):
                continue
            source, target = (self._column_names(matches, side) for side in Side)
            for option, typed in named_columns(entry):
                known = source | target if option == "exclude_columns" else source
                if fold(typed) not in map(fold, known):
                    message = f"{option} names '{typed}', but no table that '{entry.source_table}' matches has it."
                    self._failures.append((position, message + did_you_mean(typed, known, "Correct the config.")))

    def _column_names(self, matches: list[_Match], side: Side) -> set[str]:
        tables = self._catalogs[side].tables
        return {column for name in _names([matches], side) if name in tables for column in tables[name].columns}


def _names(by_entry: list[list[_Match]], side: Side) -> list[TableName]:
    return [name for matches in by_entry for match in matches if (name := getattr(match, str(side)))]


def _generality(entry: TableEntry) -> tuple[bool, int]:
    return entry.is_pattern, -len(entry.source_table.replace("*", "")) if entry.is_pattern else 0


def _missing_table(name: TableName, extra: list[TableName]) -> Drift:
    detail = "exists only on the source"
    if similar := closest(name.table, [other.table for other in extra]):
        detail += f". If it was renamed to {similar}, give it an entry with target_table"
    return Drift(target=TARGET, kind="missing_table", table=str(name), breaking=True, detail=detail)


def _restrict(plan: Plan, only: Sequence[str]) -> Plan:
    try:
        wanted = {typed: TableReference.parse(typed) for typed in only}
    except ValueError as error:
        raise AuditError(str(error)) from None
    used: set[str] = set()

    def keep(shown: str | None) -> bool:
        table = TableReference.parse(shown or "*")
        name = TableName(table.schema.text if table.schema else "", table.table.text)
        matching = {typed for typed, reference in wanted.items() if reference.matches(name)}
        used.update(matching)
        # A pattern's own fault, such as a misspelt column to mask, concerns every table that it covers.
        return bool(matching) or table.is_pattern

    kept = {
        "units": [unit for unit in plan.units if keep(str(unit.source_table))],
        "unresolved": [outcome for outcome in plan.unresolved if keep(outcome.pair.source_table)],
        "drift": {entry: [item for item in drift if keep(item.table)] for entry, drift in plan.drift.items()},
    }
    for typed in wanted.keys() - used:
        hint = did_you_mean(typed, [unit.source_table.table for unit in plan.units], "Give a source table's name.")
        raise AuditError(f"The config covers no table '{typed}'.{hint}")
    return plan.model_copy(update=kept)
