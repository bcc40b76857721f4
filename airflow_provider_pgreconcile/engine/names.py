"""Names as users type them, and how they are matched to the names in a database."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass

from .errors import AuditError
from .model import TableName
from .sqltext import unquote_name

_QUOTED = '"(?:[^"]|"")+"'
_PART = rf'\s*({_QUOTED}|[^."]*[^."\s])\s*'
_REFERENCE = re.compile(rf"(?:{_PART}\.)?{_PART}")


def fold(name: str) -> str:
    # NFC, because editors and keyboards differ in whether an accent is a character of its own.
    return bare_name(unicodedata.normalize("NFC", name).strip()).casefold()


def bare_name(name: str) -> str:
    return unquote_name(name) if re.fullmatch(_QUOTED, name) else name


def find_name(wanted: str, names: Iterable[str]) -> str | None:
    """The exact name, else the only one that differs just in case, surrounding blanks and SQL's double quotes."""
    names = set(names)
    if exact := [name for name in (wanted, bare_name(wanted)) if name in names]:
        return exact[0]
    alike = sorted(name for name in names if fold(name) == fold(wanted))
    if len(alike) > 1:
        raise AuditError(f"'{wanted}' could mean {' or '.join(map(repr, alike))}. Spell it exactly.")
    return alike[0] if alike else None


@dataclass(frozen=True)
class NamePart:
    text: str
    quoted: bool

    @staticmethod
    def parse(typed: str) -> NamePart:
        return NamePart(unquote_name(typed), typed.startswith('"'))

    @property
    def is_pattern(self) -> bool:
        return not self.quoted and bool(set("*?") & set(self.text))

    def matches(self, name: str) -> bool:
        if not self.is_pattern:
            return fold(name) == fold(self.text)
        pattern = re.escape(fold(self.text)).replace(r"\*", ".*").replace(r"\?", ".")
        return re.fullmatch(pattern, fold(name), re.DOTALL) is not None


@dataclass(frozen=True)
class TableReference:
    """`name`, `schema.name` or a pattern such as `public.*`."""

    schema: NamePart | None
    table: NamePart

    @staticmethod
    def parse(typed: str) -> TableReference:
        if "://" in typed:  # not quoted in the message, since it may hold a password
            raise ValueError("A URL stands where a table's name should be.")
        return TableReference.of_shown(typed)

    @staticmethod
    def of_shown(typed: str) -> TableReference:
        """For a name that is known to be a table's, however it looks."""
        match = _REFERENCE.fullmatch(typed)
        if not match:
            raise ValueError(f"'{typed}' is not name or schema.name. Put a name that holds a dot in double quotes.")
        return TableReference(NamePart.parse(match[1]) if match[1] else None, NamePart.parse(match[2]))

    @property
    def is_pattern(self) -> bool:
        return self.table.is_pattern or bool(self.schema and self.schema.is_pattern)

    @property
    def covers_whole_schemas(self) -> bool:
        return self.table == NamePart("*", quoted=False)

    def matches(self, name: TableName) -> bool:
        return self.table.matches(name.table) and (self.schema is None or self.schema.matches(name.schema))

    def matches_shown(self, shown: str) -> bool:
        """For a table's name as the reports print it. One that was not found may have no schema, and be in any."""
        other = TableReference.of_shown(shown)
        if other.schema is None:
            return self.table.matches(other.table.text)
        return self.matches(TableName(other.schema.text, other.table.text))
