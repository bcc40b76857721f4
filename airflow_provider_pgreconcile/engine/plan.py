"""From the config's entries and the two catalogs to units of work."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from .config import PairedTables, TableEntry
from .couple import Couple
from .errors import AuditError, closest, did_you_mean
from .listing import Listing
from .model import Both, Drift, Failure, Outcome, Pair, Plan, Run, Shard, Side, TableName, Unit
from .names import TableReference, fold
from .pairing import named_columns
from .postgres.pool import on_both_sides
from .sqltext import var_names


@dataclass(frozen=True)
class _Match:
    entry: int
    source: TableName
    target: TableName | None


class Planner:
    """Plans for one target."""

    def __init__(self, couple: Couple) -> None:
        self._config = couple.config
        self._target = couple.target
        self._catalogs = couple.catalogs
        self._failures: list[tuple[int, str]] = []
        self._listings = on_both_sides(self._list)

    def _list(self, side: Side) -> Listing:
        entries = *self._config.tables, *self._config.aggregates
        relations = self._catalogs[side].relations({entry.reference(side).table.text for entry in entries})
        return Listing(side, relations, self._catalogs[side].server.search_path)

    def plan(self, run: Run) -> Plan:
        by_entry = [self._match_entry(position) for position in range(len(self._config.tables))]
        matches = self._without_replaced(by_entry)
        drift = self._one_sided_tables(matches)
        on_both_sides(lambda side: self._catalogs[side].describe(_names(by_entry, side)))
        self._check_pattern_options(by_entry)
        # Comparing under a faulty entry could show a column that it meant to mask.
        faulty = {position for position, _ in self._failures}

        repeats: Counter[tuple[TableName, TableName]] = Counter()
        units = []
        for match in matches:
            if match.target and match.entry not in faulty:
                entry, names = self._config.tables[match.entry], Both(match.source, match.target)
                unit = self._unit(run, match.entry, entry, names, repeat=repeats[match.source, match.target])
                units += [
                    unit.model_copy(update={"shard": Shard(n, entry.shards)}, deep=n > 0) for n in range(entry.shards)
                ]
                repeats[match.source, match.target] += 1
        units = _ranked(units)
        addresses = {
            str(Side.SOURCE): self._catalogs.source.server.address,
            self._target: self._catalogs.target.server.address,
        }
        plan = Plan(run=run, targets=[self._target], units=units, drift=drift, addresses=addresses)
        plan.unresolved.extend(self._unresolved(self._config.tables[n], message) for n, message in self._failures)
        self._add_checks(plan)
        return plan

    def wishes(self) -> list[tuple[TableEntry, Both[TableName]]]:
        """Each source table that the config covers, with the name that its counterpart has, or else should have."""
        found = []
        for match in self._without_replaced([self._match_entry(n) for n in range(len(self._config.tables))]):
            entry, search_path = self._config.tables[match.entry], self._listings.target.search_path
            typed = entry.reference(Side.TARGET)
            own = typed.schema.text if typed.schema else next(iter(search_path), match.source.schema)
            schema = (
                match.source.schema if typed.schema and (typed.schema.is_pattern or not entry.target_table) else own
            )
            table = typed.table.text if entry.target_table and not entry.is_pattern else match.source.table
            found.append((entry, Both(match.source, match.target or TableName(schema, table))))
        return found

    def _add_checks(self, plan: Plan) -> None:
        for position, check in enumerate(self._config.aggregates):
            try:
                names = Both(*(self._listings[side].require(check.table(side)) for side in Side))
                plan.checks.append(self._unit(plan.run, position, check, names, check=check.name))
            except AuditError as error:
                plan.unresolved.append(self._unresolved(check, str(error), check.name))

    def _unit(
        self,
        run: Run,
        position: int,
        entry: PairedTables,
        names: Both[TableName],
        repeat: int = 0,
        check: str | None = None,
    ) -> Unit:
        used = {name for sql in entry.sql(Side.SOURCE) for name in var_names(sql)}
        # In a fleet the source holds all slices, so the target tells the size of one.
        table = (
            self._catalogs.target.tables.get(names.target) if used else self._catalogs.source.tables.get(names.source)
        )
        return Unit(
            run=run,
            entry=position,
            entry_name=entry.source_table,
            source_table=names.source,
            slice={name: self._config.targets[self._target].vars[name] for name in sorted(used)},
            targets={self._target: names.target},
            bytes=table.estimated_bytes if table and table.stored_here else None,
            repeat=repeat,
            check=check,
        )

    def _unresolved(self, entry: PairedTables, message: str, check: str | None = None) -> Outcome:
        def shown(side: Side) -> str:
            try:
                return entry.table(side) if entry.is_pattern else str(self._listings[side].require(entry.table(side)))
            except AuditError:
                return entry.table(side)

        source, target = map(shown, Side)
        pair = Pair(target=self._target, source_table=source, target_table=target, check=check)
        return Outcome(pair=pair, failure=Failure(message=message))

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
        source, target = self._listings
        found = target.find(None if schema is None else name.schema if schema.is_pattern else schema.text, name.table)
        is_taken = found and found.schema in source.search_path and source.is_for_patterns(found)
        if not schema and is_taken:
            found = target.find(name.schema, name.table)  # each schema on the path may have a table of this name
        if found and found.table != name.table and TableName(name.schema, found.table) in source.relations:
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
            drift[position] = [_missing_table(self._target, name, extra) for name in missing] + [
                Drift(target=self._target, kind="extra_table", table=str(name), detail="exists only on the target")
                for name in extra
            ]
        return drift

    def _check_pattern_options(self, by_entry: list[list[_Match]]) -> None:
        for position, (entry, matches) in enumerate(zip(self._config.tables, by_entry, strict=True)):
            if not (entry.is_pattern and matches):
                continue
            source, target = (self._column_names(matches, side) for side in Side)
            for option, typed in named_columns(entry):
                known = source | target if option in ("exclude_columns", "until") else source
                known = known.union(*map(entry.expressions, Side))
                if fold(typed) not in map(fold, known):
                    message = f"{option} names '{typed}', but no table that '{entry.source_table}' matches has it."
                    self._failures.append((position, message + did_you_mean(typed, known, "Correct the config.")))

    def _column_names(self, matches: list[_Match], side: Side) -> set[str]:
        tables = self._catalogs[side].tables
        return {column for name in _names([matches], side) if name in tables for column in tables[name].columns}


def _ranked(units: list[Unit]) -> list[Unit]:
    entries: dict[TableName, list[int]] = {}
    for unit in (unit for unit in units if not unit.shard.number):
        entries.setdefault(unit.source_table, []).append(unit.entry)
    ranks = ((unit, entries[unit.source_table]) for unit in units)
    return [one.model_copy(update={"rank": (own.index(one.entry), len(own))}) if own[1:] else one for one, own in ranks]


def _names(by_entry: list[list[_Match]], side: Side) -> list[TableName]:
    return [name for matches in by_entry for match in matches if (name := getattr(match, str(side)))]


def _generality(entry: TableEntry) -> tuple[bool, int]:
    return entry.is_pattern, -len(entry.source_table.replace("*", "")) if entry.is_pattern else 0


def _missing_table(target: str, name: TableName, extra: list[TableName]) -> Drift:
    detail = "exists only on the source"
    if similar := closest(name.table, [other.table for other in extra]):
        detail += f". If it was renamed to {similar}, give it an entry with target_table"
    return Drift(target=target, kind="missing_table", table=str(name), breaking=True, detail=detail)


def merge_plans(run: Run, plans: Mapping[str, Plan | Failure]) -> Plan:
    """Targets with the same slice of a source table share a unit."""
    failures = {target: plan for target, plan in plans.items() if isinstance(plan, Failure)}
    if at_source := [failure for failure in failures.values() if failure.unreachable == Side.SOURCE]:
        return Plan(run=run, targets=list(plans), failure=at_source[0])
    merged = Plan(run=run, targets=list(plans), target_failures=failures)
    units: dict[object, Unit] = {}
    for plan in (plan for plan in plans.values() if isinstance(plan, Plan)):
        for unit in plan.units + plan.checks:
            shared = units.setdefault(
                (unit.check, unit.shard, unit.entry, unit.source_table, unit.repeat, *unit.slice.items()), unit
            )
            shared.targets.update(unit.targets)
        merged.addresses.update(plan.addresses)
        merged.unresolved.extend(plan.unresolved)
        for position, drift in plan.drift.items():
            merged.drift.setdefault(position, []).extend(drift)
    for unit in units.values():
        (merged.checks if unit.check else merged.units).append(unit)
    return merged


def restrict(plan: Plan, only: Sequence[str]) -> Plan:
    try:
        wanted = {typed: TableReference.parse(typed) for typed in only}
    except ValueError as error:
        raise AuditError(str(error)) from None
    used: set[str] = set()

    def keep(shown: str | None) -> bool:
        matching = {typed for typed, reference in wanted.items() if reference.matches_shown(shown or "*")}
        used.update(matching)
        # A pattern's own fault, such as a misspelt column to mask, concerns every table that it covers.
        return bool(matching) or TableReference.of_shown(shown or "*").is_pattern

    def is_named(check: str | None) -> bool:
        used.update(typed for typed in wanted if typed == check)
        return check in wanted

    kept = {
        "only": list(only),
        "units": [unit for unit in plan.units if keep(str(unit.source_table))],
        "checks": [unit for unit in plan.checks if is_named(unit.check) or keep(str(unit.source_table))],
        "unresolved": [
            outcome for outcome in plan.unresolved if is_named(outcome.pair.check) or keep(outcome.pair.source_table)
        ],
        "drift": {entry: [item for item in drift if keep(item.table)] for entry, drift in plan.drift.items()},
    }
    # A table may be absent only because the targets that have it are.
    for typed in () if plan.failure or len(plan.target_failures) == len(plan.targets) else wanted.keys() - used:
        hint = did_you_mean(typed, [unit.source_table.table for unit in plan.units], "Give a source table's name.")
        raise AuditError(f"The config covers no table '{typed}'.{hint}")
    return plan.model_copy(update=kept)
