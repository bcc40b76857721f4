"""Fetched rows wait on disk, split by key, so that any number of them can be classified a batch at a time."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from ..model import Both
from .cells import Judge
from .comparison import Field
from .copytext import NULL, unescape
from .queries import FIRST_ROUTE, ROUTES

LEADING_COLUMNS = ("route", "xmin", "digest")


class Spool:
    """The rows of one side. All rows of a key are in the same part, and it is the same part on both sides."""

    def __init__(self, prefix: Path, parts: int) -> None:
        self.files = [prefix.with_name(f"{prefix.name}-{part}.tsv") for part in range(parts)]
        self.sizes = [0] * parts
        self.rows = 0
        self.longest_line = 0
        self._waiting: list[list[bytes]] = [[] for _ in range(parts)]
        self._by_route = (
            {b"%d" % (FIRST_ROUTE + n): self._waiting[n % parts] for n in range(ROUTES)} if parts > 1 else {}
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
                    self.sizes[part] += file.write(b"".join(waiting))
                waiting.clear()


def with_identities(
    lines: Iterable[bytes],
    key: Sequence[Field],
    judges: dict[Field, Judge],
    fetched: Sequence[Field],
    wanted: Sequence[Field],
) -> list[bytes]:
    """Ends each line with the identity of its key, and routes it by that. Fields that were not fetched become NULL."""
    first = len(LEADING_COLUMNS)
    local = [(position, judges[field].identity) for position, field in enumerate(key) if field.identified_locally]
    layout = "\t".join(f"{{{first + fetched.index(field)}}}" if field in fetched else NULL for field in wanted)
    rewrite = f"{{route}}\t{{1}}\t{{2}}\t{layout}\t{{identity}}\n".format
    result = []
    for line in lines:
        values = line[:-1].decode().split("\t")
        parts = values[first : first + len(key)]
        for position, identify in local:
            if parts[position] != NULL:
                parts[position] = ascii(identify(unescape(parts[position])))
        identity = hashlib.blake2b("\t".join(parts).encode(), digest_size=16).hexdigest()
        result.append(rewrite(*values, route=FIRST_ROUTE + int(identity[:4], 16) % ROUTES, identity=identity).encode())
    return result


@dataclass(frozen=True)
class Batch:
    files: Both[list[Path]]
    longest_line: int


def batches(spools: Both[Spool], most_bytes: int) -> Iterator[Batch]:
    """Whole parts, as many at a time as fit. A batch's files are deleted when the next is asked for."""
    groups: list[list[int]] = []
    room = 0
    for part, sizes in enumerate(zip(spools.source.sizes, spools.target.sizes, strict=True)):
        if size := sum(sizes):
            if size > room:
                groups.append([])
                room = most_bytes
            groups[-1].append(part)
            room -= size
    for group in groups:
        files = Both(*([spool.files[part] for part in group if spool.sizes[part]] for spool in spools))
        yield Batch(files, max(spool.longest_line for spool in spools))
        for file in files.source + files.target:
            file.unlink()
