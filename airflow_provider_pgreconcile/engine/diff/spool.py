"""Fetched rows wait on disk, split by key, so that any number of them can be classified a batch at a time."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from ..model import Both
from .cells import Judge
from .comparison import Field
from .copytext import NULL, unescape
from .queries import FIRST_ROUTE, ROUTES

LEADING_COLUMNS = ("route", "xmin", "digest", "mark")
# DuckDB holds 2,048 rows at a time several times over, which for long ones is much of a batch.
LONG_LINE, _WEIGHT_OF_LONG_LINES = 2000, 6
_SUBPARTS = 16


def row_overhead(fields: int) -> int:
    """Bytes, beyond its text. It is what counts in a wide row of short values."""
    return 24 * fields


class Spool:
    """The rows of one side. All rows of a key are in the same part, and it is the same part on both sides."""

    def __init__(self, prefix: Path, parts: int, fields: int, within: int = 1) -> None:
        """`within` is the number of parts of the spool, if any, of which this one splits a part."""
        self.fields = fields
        self.stride = within * parts
        self.files = [prefix.with_name(f"{prefix.name}-{part}.tsv") for part in range(parts)]
        self.sizes = [0] * parts  # as they weigh in memory
        self._row_overhead = row_overhead(fields)
        self.rows = 0
        self.longest_line = 0
        self._waiting: list[list[bytes]] = [[] for _ in range(parts)]
        self._by_route = (
            {b"%d" % (FIRST_ROUTE + n): self._waiting[n // within % parts] for n in range(ROUTES)} if parts > 1 else {}
        )

    def add(self, lines: list[bytes]) -> None:
        self.rows += len(lines)
        self.longest_line = max(self.longest_line, max(map(len, lines), default=0))
        if by_route := self._by_route:
            for line in lines:
                by_route[line[:4]].append(line)
        else:
            self._waiting[0] += lines
        for part, waiting in enumerate(self._waiting):
            if waiting:
                with self.files[part].open("ab") as file:
                    size = file.write(b"".join(waiting))
                weight = _WEIGHT_OF_LONG_LINES if size > LONG_LINE * len(waiting) else 1
                self.sizes[part] += size * weight + len(waiting) * self._row_overhead
                waiting.clear()

    def split(self, part: int) -> Spool:
        finer = Spool(self.files[part], _SUBPARTS, self.fields, within=self.stride)
        if self.sizes[part]:
            with self.files[part].open("rb") as file:
                while lines := file.readlines(2_000_000):
                    finer.add(lines)
            self.files[part].unlink()
        return finer


def with_identities(
    lines: Iterable[bytes], key: Sequence[Field], judges: dict[Field, Judge], facts: int, unfetched: int
) -> list[bytes]:
    """Ends each line with NULLs for the fields not fetched, then its key's identity, and routes it by that identity."""
    first = len(LEADING_COLUMNS) + facts
    end = first + len(key)
    local = [(position, judges[field].identity) for position, field in enumerate(key) if field.identified_locally]
    padding = f"\t{NULL}" * unfetched
    result = []
    for line in lines:
        text = line[:-1].decode()
        parts = text.split("\t", end)[first:end]
        for position, identify in local:
            if parts[position] != NULL:
                parts[position] = ascii(identify(unescape(parts[position])))
        identity = "\v".join(parts)  # both `ascii` and COPY escape this separator
        result.append(f"{FIRST_ROUTE + hash(identity) % ROUTES}{text[4:]}{padding}\t{identity}\n".encode())
    return result


@dataclass(frozen=True)
class Batch:
    files: Both[list[Path]]
    longest_line: int

    def delete(self) -> None:
        for file in self.files.source + self.files.target:
            file.unlink()


def batches(spools: Both[Spool], most_bytes: int) -> Iterator[Batch]:
    """Whole parts, as many at a time as fit."""
    groups: list[list[int]] = []
    room = 0
    for part, sizes in enumerate(zip(spools.source.sizes, spools.target.sizes, strict=True)):
        if (
            sum(sizes) > most_bytes and spools.source.stride < ROUTES
        ):  # the estimate was too low, as for compressed text
            yield from batches(spools.map(partial(Spool.split, part=part)), most_bytes)
        elif size := sum(sizes):
            if size > room:
                groups.append([])
                room = most_bytes
            groups[-1].append(part)
            room -= size
    for group in groups:
        files = Both(*([spool.files[part] for part in group if spool.sizes[part]] for spool in spools))
        yield Batch(files, max(spool.longest_line for spool in spools))
