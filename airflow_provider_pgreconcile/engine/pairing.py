"""Which column of the source goes with which of the target, which are in scope, and which form the key."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace

from .config import ColumnSettings, TableEntry
from .errors import AuditError, did_you_mean
from .model import Both, KeyOrigin, Side
from .names import find_name, fold
from .postgres.lineage import Lineage
from .postgres.tables import Column, Table, UniqueKey
from .postgres.types import Kind, Type
from .sqltext import fill_vars, quote_name, tokens, unquote_name

_DEFAULT_SETTINGS = ColumnSettings.model_construct()
_REPAIRED = ("update_columns", "copy_columns")
_UNTYPED = Type(Kind.SCALAR, "text"), "text"

ComputedTypes = Mapping[str, tuple[Type, str]]


@dataclass(frozen=True)
class ColumnPair:
    columns: Both[Column]
    settings: ColumnSettings

    @property
    def name(self) -> str:
        return self.columns.source.name

    @property
    def serial(self) -> bool:
        return any(column.serial for column in self.columns)

    @property
    def computed(self) -> bool:
        return any(column.expression for column in self.columns)


def named_columns(entry: TableEntry) -> Iterator[tuple[str, str]]:
    """Each column that an entry names, with the option that names it."""
    for option in ("key_columns", "columns", "column_mapping", "column_settings", "exclude_columns", *_REPAIRED):
        yield from ((option, name) for name in getattr(entry, option) or ())
    if entry.until and entry.until.column:
        yield "until", entry.until.column


class Pairing:
    """Faults are collected in `problems`, not raised: a schema can be compared even when its rows cannot."""

    def __init__(
        self,
        entry: TableEntry,
        stored: Both[Table],
        types: Both[ComputedTypes] | None = None,
        lineages: Both[Lineage] | None = None,
    ) -> None:
        """Only Postgres knows the `types` of computed columns, and `lineages`. Comparing schemas needs neither."""
        self._lineages = lineages or Both(Lineage(), Lineage())
        self.entry = entry
        self.stored = stored
        self.tables = tables = Both.of(lambda side: self._with_computed(side, types[side] if types else {}))
        self.problems: list[str] = []
        self.counterparts = self._match_columns()
        self._excluded = self._find_excluded()

        listed = self._find_all("columns")
        # A pattern's list does not apply to a table that has none of its columns.
        self._all_in_scope = not entry.columns or (entry.is_pattern and not listed)
        settings = {name: entry.column_settings[typed] for name, typed in self._find_all("column_settings").items()}
        shown = {name for name, own in settings.items() if "mask" in own.model_fields_set and not own.mask}
        shown |= {self.counterparts[name] for name in shown if name in self.counterparts}
        folded = set(map(fold, entry.masked_elsewhere)) - set(map(fold, shown))
        elsewhere = folded | {name for name in entry.masked_elsewhere if fold(name) in folded}
        for name, other in self.counterparts.items():
            if name not in shown and {fold(name), fold(other)} & elsewhere:
                settings[name] = settings.get(name, _DEFAULT_SETTINGS).model_copy(update={"mask": True})
        self.masked = elsewhere | {name for name, own in settings.items() if own.mask}
        self.masked |= {self.counterparts[name] for name in self.masked if name in self.counterparts}
        self._mask_derived(settings)
        self.pairs = {
            name: ColumnPair(
                Both(tables.source.columns[name], tables.target.columns[target_name]),
                settings.get(name, _DEFAULT_SETTINGS),
            )
            for name, target_name in self.counterparts.items()
            if name not in self._excluded.source and target_name not in self._excluded.target
        }
        self._check_computed()
        self.update_columns, self.copy_columns = (list(self._find_all(option)) for option in _REPAIRED)
        self.key, self.key_origin = self._choose_key()
        in_key = {pair.name for pair in self.key}
        self.values = [
            pair
            for name, pair in self.pairs.items()
            if name not in in_key and (self._all_in_scope or name in listed or pair.computed)
        ]

    @property
    def compared(self) -> list[ColumnPair]:
        return self.key + self.values

    def unmatched(self, side: Side) -> list[Column]:
        """The columns in scope that have no counterpart."""
        matched = self.counterparts.keys() if side is Side.SOURCE else set(self.counterparts.values())
        named = [name for option, name in named_columns(self.entry) if option in ("columns", "key_columns")]
        return [
            column
            for name, column in self.tables[side].columns.items()
            if name not in matched and name not in self._excluded[side] and not column.expression
            if self._all_in_scope or fold(name) in map(fold, named)
        ]

    def unique_key(self, side: Side) -> UniqueKey | None:
        """An index that keeps the key from repeating on a side."""
        names = {pair.columns[side].name for pair in self.key}
        return next((key for key in self.tables[side].unique_keys if key.enforced and names >= set(key.columns)), None)

    def value(self, side: Side, column: Column, variables: Mapping[str, str]) -> str:
        """SQL for a column, stored or computed."""
        if not column.expression:
            return quote_name(self.tables[side].name.table, column.name)
        return self.expression(side, fill_vars(column.expression, variables))

    def expression(self, side: Side, sql: str) -> str:
        """The user's SQL, which has the source's names, as a value of a side's row."""
        row = self.row_in_source_names(side, sql)
        return f"(SELECT ({sql}) FROM {row})" if row else f"({sql})"

    def row_in_source_names(self, side: Side, sql: str) -> str | None:
        """A subquery in which the source's names hide the target's. None if there is nothing to rename."""
        source, target = self.stored
        renamed = {
            name: other for name, other in self.counterparts.items() if name != other and other in target.columns
        }
        if side is Side.SOURCE:
            return None
        # Only those that are used, since the role may have no right to others.
        used = self.names_read_by(sql)
        if used.isdisjoint(renamed) and (source.name.table == target.name.table or source.name.table not in used):
            return None
        columns = {name: name for name in target.columns} | renamed
        aliases = (
            f"{quote_name(target.name.table, columns[name])} AS {quote_name(name)}" for name in columns if name in used
        )
        return f"(SELECT {', '.join(aliases)}) {quote_name(source.name.table)}"

    def names_read_by(self, sql: str) -> set[str]:
        """Whatever in it might be a column's name. Where it may use the whole row, all of them."""
        words = [{unquote_name(word), word.lower()} for word in tokens(sql)]
        tables = {table.name.table for table in self.stored}
        if any(
            word & tables and (words[n + 1 : n + 2] != [{"."}] or words[n + 2 : n + 3] == [{"*"}])
            for n, word in enumerate(words)
        ):
            words += [set(table.columns) for table in self.stored]
        return set().union(*words)

    def reads_masked(self, sql: str) -> bool:
        """Also through a subquery, in a column that another table or view makes from a masked one."""
        names = self.names_read_by(sql)
        return bool(self.masked & names) or any(
            self._any_masked(lineage.names_behind(table, names))
            for lineage, own in zip(self._lineages, self.stored, strict=True)
            for table in lineage.tables_among(names) - {own.name}
        )

    def _any_masked(self, names: Iterable[str]) -> bool:
        return not set(map(fold, self.masked)).isdisjoint(map(fold, names))

    def _with_computed(self, side: Side, types: ComputedTypes) -> Table:
        """A computed column takes the place of a stored one of its name."""
        table, computed = self.stored[side], {}
        for typed, expression in self.entry.expressions(side).items():
            name = self.entry.column_mapping.get(typed, typed) if side is Side.TARGET else typed
            name = find_name(name, table.columns) or name
            computed[name] = Column(name, *types.get(name, _UNTYPED), False, False, expression)
        keys = [key for key in table.unique_keys if computed.keys().isdisjoint(key.columns)]
        return replace(table, columns=table.columns | computed, unique_keys=keys) if computed else table

    def _check_computed(self) -> None:
        for side, paired in zip(Side, (set(self.counterparts), set(self.counterparts.values())), strict=True):
            for name, column in self.tables[side].columns.items():
                only_fences = self.entry.until and self.entry.until.column == name
                if column.expression and name not in paired and name not in self._excluded[side] and not only_fences:
                    self.problems.append(
                        f"'{name}' is computed on the {side}, but the {side.other} has no such column. "
                        f"Add it to {side.other}_computed."
                    )

    def _mask_derived(self, settings: dict[str, ColumnSettings]) -> None:
        """What is made from a masked column may give it away, even if it is excluded: a measure can still read it."""
        source_names = {other: name for name, other in self.counterparts.items()}
        columns = [(side, column) for side in Side for column in self.tables[side].columns.values()]
        known: set[str] = set()
        while known != self.masked:  # a column that inherits the mask may pass it on
            known = set(self.masked)
            for side, column in columns:
                name = source_names.get(column.name, column.name) if side is Side.TARGET else column.name
                own = settings.get(name, _DEFAULT_SETTINGS)
                if "mask" not in own.model_fields_set and self._is_made_from_masked(side, column):
                    settings[name] = own.model_copy(update={"mask": True})
                    self.masked |= {name, column.name, self.counterparts.get(name, name)}

    def _is_made_from_masked(self, side: Side, column: Column) -> bool:
        origins = self._lineages[side].names_behind(self.stored[side].name, [column.name])
        if origins and self._any_masked(origins):
            return True
        return column.expression is not None and self.reads_masked(column.expression)

    def _find(self, typed: str, side: Side, option: str) -> str | None:
        table = self.tables[side]
        name = find_name(typed, table.columns)
        if name is None and not (self.entry.is_pattern and side is Side.SOURCE):
            hint = (
                " Put several names in brackets, as in [a, b]."
                if "," in typed
                else did_you_mean(typed, table.columns, "Correct the config.")
            )
            self.problems.append(f"{option} names '{typed}', but the {side}'s {table.name} has no such column.{hint}")
        return name

    def _find_all(self, option: str) -> dict[str, str]:
        """The source columns that an option names, each with its name as typed."""
        found: dict[str, str] = {}
        for typed in getattr(self.entry, option) or ():
            name = self._find(typed, Side.SOURCE, option)
            if name is None:
                continue
            if name in found and option == "column_settings":
                self.problems.append(f"column_settings names the column '{name}' twice. Merge the two.")
            if name not in self.counterparts and typed not in self.entry.column_mapping:
                target = self.tables.target
                hint = did_you_mean(name, target.columns.keys() - self.counterparts.values())
                self.problems.append(
                    f"{option} names '{typed}', but the target's {target.name} has no such column.{hint} "
                    "If it has another name there, say so in column_mapping."
                )
            found[name] = typed
        return found

    def _match_columns(self) -> dict[str, str]:
        source, target = (table.columns for table in self.tables)
        mapped: dict[str, str | None] = {}
        for typed, typed_target in self.entry.column_mapping.items():
            if name := self._find(typed, Side.SOURCE, "column_mapping"):
                mapped[name] = self._find(typed_target, Side.TARGET, "column_mapping")
        mapped |= {name: name for name in source if name not in mapped and name in target.keys() - mapped.values()}
        spare = Both(source.keys() - mapped.keys(), target.keys() - mapped.values()).map(_by_unique_fold)
        mapped |= {name: spare.target[folded] for folded, name in spare.source.items() if folded in spare.target}
        return {name: target_name for name in source if (target_name := mapped.get(name))}

    def _find_excluded(self) -> Both[set[str]]:
        """An excluded column may exist on just one side: that is how its absence is accepted."""
        excluded: Both[set[str]] = Both(set(), set())
        for typed in self.entry.exclude_columns:
            if name := find_name(typed, self.tables.target.columns):
                excluded.target.add(name)
            if source_name := find_name(typed, self.tables.source.columns):
                excluded.source.add(source_name)
                if name in self.counterparts.values():  # it is another column's counterpart, or goes with this one
                    excluded.target.discard(name)
            elif not name:
                self._find(typed, Side.SOURCE, "exclude_columns")
        return excluded

    def _choose_key(self) -> tuple[list[ColumnPair], KeyOrigin]:
        names = self._find_all("key_columns")
        if names and (not self.entry.is_pattern or len(names) == len(set(self.entry.key_columns or ()))):
            for name in names.keys() & self._excluded.source:
                self.problems.append(f"'{name}' is in both key_columns and exclude_columns. Remove it from one.")
            return [self.pairs[name] for name in names if name in self.pairs], KeyOrigin.CONFIGURED

        found = [
            (pairs, key) for side in Side for key in self.tables[side].unique_keys if (pairs := self._pairs(key, side))
        ]
        if not found:
            return [], KeyOrigin.NONE
        pairs, key = min(found, key=lambda candidate: self._drawbacks(*candidate))
        if any(pair.serial for pair in pairs):
            return pairs, KeyOrigin.SERIAL
        return pairs, KeyOrigin.PRIMARY_KEY if key.primary else KeyOrigin.UNIQUE

    def _pairs(self, key: UniqueKey, side: Side) -> list[ColumnPair] | None:
        by_name = {pair.columns[side].name: pair for pair in self.pairs.values() if not pair.settings.tolerates}
        return [by_name[name] for name in key.columns] if by_name.keys() >= set(key.columns) else None

    def _drawbacks(self, pairs: list[ColumnPair], key: UniqueKey) -> tuple[object, ...]:
        # Two databases count independently, so a serial is the key only when nothing natural identifies every row.
        serial = any(pair.serial for pair in pairs)
        return key.holds_nulls, serial, not key.primary, not key.enforced, len(pairs), [pair.name for pair in pairs]

    def raise_problems(self) -> None:
        if self.problems:
            raise AuditError("\n".join(dict.fromkeys(self.problems)))


def _by_unique_fold(names: Iterable[str]) -> dict[str, str]:
    groups: dict[str, list[str]] = {}
    for name in names:
        groups.setdefault(fold(name), []).append(name)
    return {folded: group[0] for folded, group in groups.items() if len(group) == 1}
