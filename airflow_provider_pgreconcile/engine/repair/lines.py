"""A row as a line of COPY's text format: what is fetched, compared, journalled and written back."""

from __future__ import annotations

import hashlib
import tempfile
from collections.abc import Callable, Collection, Iterable, Sequence

from ..diff.copytext import NULL, escape, escape_in_postgres, unescape
from ..postgres.session import Session
from ..postgres.types import Type
from ..sqltext import is_among, quote_name


def values_of(line: bytes) -> list[str | None]:
    if b"\\" not in line:
        return [*line.decode().split("\t")]
    return [None if field == NULL else unescape(field) for field in line.decode().split("\t")]


def line_of(values: Iterable[str | None]) -> bytes:
    return "\t".join(NULL if value is None else escape(value) for value in values).encode()


def pick(line: bytes, positions: Sequence[int]) -> bytes:
    fields = line.split(b"\t", max(positions) + 1)
    return b"\t".join([fields[position] for position in positions])


def pick_each(lines: Iterable[bytes], positions: Sequence[int]) -> list[bytes]:
    if len(positions) > 1:
        return [pick(line, positions) for line in lines]
    [n] = positions
    return [line.split(b"\t", n + 1)[n] for line in lines]


def checksums(lines: Iterable[bytes]) -> list[bytes]:
    return [hashlib.md5(line, usedforsecurity=False).hexdigest().encode() for line in lines]


def checksum(line: bytes) -> bytes:
    return checksums([line])[0]


def exactly(sql: str, kind: Type) -> str:
    """A value that prints just as it is stored. Only xml does not, since it drops or rewrites its declaration."""
    if not any(part.name == "xml" for part in kind.walk()):
        return sql
    if kind.fields:
        fields = (exactly(f"({sql}).{quote_name(name)}", inner) for name, inner in kind.fields)
        return f"CASE WHEN num_nulls({sql}) = 0 THEN ROW({', '.join(fields)})::text END"
    if not kind.element or kind.element.name:
        return f"({sql})::text{'[]' * bool(kind.element)}"
    each = f'SELECT {exactly("element", kind.element)} FROM (SELECT unnest({sql}) AS element) "the elements"'
    is_list = f"array_ndims({sql}) = 1 AND array_lower({sql}, 1) = 1"
    return f"CASE WHEN {is_list} THEN ARRAY({each})::text ELSE ({sql})::text END"


def line_sql(expressions: Iterable[str]) -> str:
    """The bytes that COPY would send for these values. Unlike a cast, `concat` prints a value just as COPY does."""
    fields = (
        f"""CASE WHEN num_nulls({sql}) = 0 THEN {escape_in_postgres(f'concat({sql}) COLLATE "C"')} END"""
        for sql in expressions
    )
    return f"convert_to(array_to_string(ARRAY[{', '.join(fields)}], chr(9), '{NULL}'), 'UTF8')"


class LiveRows:
    """The rows that hold some keys now. They wait in a file, since a row may be of any size."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile(prefix="pgreconcile-")  # noqa: SIM115 - it lives as long as this object
        self._places: dict[bytes, list[tuple[int, int]]] = {}

    def fetch(
        self,
        session: Session,
        key: Sequence[str],
        wanted: Collection[bytes],
        selected: Sequence[str],
        clauses: Callable[[list[str]], str],
        identify: Callable[[bytes], bytes] = bytes,
    ) -> LiveRows:
        """`key` is SQL for the parts of a key, as text, and `wanted` holds their lines."""
        # Joined without escapes, which is cheaper, and lets through at worst a few rows too many.
        plain = ("\t".join(value or "" for value in values_of(line)) for line in wanted)
        texts = ", ".join(f'({sql}) COLLATE "C"' for sql in key)
        is_wanted = is_among(f"array_to_string(ARRAY[{texts}], chr(9), '')", plain)
        for chunk in session.stream(f"SELECT {', '.join([*key, *selected])} {clauses([is_wanted])}", "SELECT"):
            for line in chunk.splitlines():
                *parts, rest = line.split(b"\t", len(key))
                self._places.setdefault(identify(b"\t".join(parts)), []).append((self._file.tell(), len(rest)))
                self._file.write(rest)
        return self

    def __getitem__(self, key: bytes) -> list[bytes]:
        return [self._read(*place) for place in self._places.get(key, ())]

    def close(self) -> None:
        self._file.close()

    def _read(self, offset: int, size: int) -> bytes:
        self._file.seek(offset)
        return self._file.read(size)
