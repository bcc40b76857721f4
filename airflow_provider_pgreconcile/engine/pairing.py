"""Which column of the source goes with which of the target, which are in scope, and which form the key."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from .config import ColumnSettings, TableEntry
from .errors import AuditError, did_you_mean
from .model import Both, KeyOrigin, Side
from .names import find_name, fold
from .postgres.tables import Column, Table, UniqueKey

_DEFAULT_SETTINGS = ColumnSettings.model_construct()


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


def named_columns(entry: TableEntry) -> Iterator[tuple[str, str]]:
    """Each column that an entry names, with the option that names it."""
    for option in ("key_columns", "columns", "column_mapping", "column_settings", "exclude_columns"):
        yield from ((option, name) for name in getattr(entry, option) or ())


class Pairing:
    """Faults are collected in `problems`, not raised: a schema can be compared even when its rows cannot."""

    def __init__(self, entry: TableEntry, tables: Both[Table]) -> None:
        self.entry = entry
        self.tables = tables
        self.problems: list[str] = []
        self.counterparts = self._match_columns()
        self._excluded = self._find_excluded()

        listed = self._find_all("columns")
        # A pattern's list does not apply to a table that has none of its columns.
        self._all_in_scope = not entry.columns or (entry.is_pattern and not listed)
        settings = {name: entry.column_settings[typed] for name, typed in self._find_all("column_settings").items()}
        self._candidates = {
            name: ColumnPair(
                Both(tables.source.columns[name], tables.target.columns[target_name]),
                settings.get(name, _DEFAULT_SETTINGS),
            )
            for name, target_name in self.counterparts.items()
            if name not in self._excluded.source and target_name not in self._excluded.target
        }
        self.key, self.key_origin = self._choose_key()
        in_key = {pair.name for pair in self.key}
        self.values = [
            pair
            for name, pair in self._candidates.items()
            if name not in in_key and (self._all_in_scope or name in listed)
        ]
        if not self.key and not self.values and not self.problems:
            self.problems.append("The two tables have no column to compare. Pair their columns with column_mapping.")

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
            if name not in matched and name not in self._excluded[side]
            if self._all_in_scope or fold(name) in map(fold, named)
        ]

    def unique_key(self, side: Side) -> UniqueKey | None:
        """An index that keeps the key from repeating on a side."""
        names = {pair.columns[side].name for pair in self.key}
        return next((key for key in self.tables[side].unique_keys if key.enforced and names >= set(key.columns)), None)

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
            return [self._candidates[name] for name in names if name in self._candidates], KeyOrigin.CONFIGURED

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
        by_name = {pair.columns[side].name: pair for pair in self._candidates.values() if not pair.settings.tolerates}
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
