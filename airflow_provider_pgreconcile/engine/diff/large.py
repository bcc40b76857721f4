"""Values too large for DuckDB to hold many of. They wait in files, and a short text stands in for each."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Callable
from pathlib import Path

from .copytext import unescape

LARGE_VALUE = 100_000  # bytes
_BEGINNING = 1000
# COPY never writes this escape, so no fetched value can be taken for a stand-in.
_ENDING = re.compile(r"…\\\[[\d,]+ bytes, sha256 ([0-9a-f]{64})]$")


class LargeValues:
    def __init__(self, folder: Callable[[], Path]) -> None:
        self._folder = folder
        self._digests: set[str] = set()

    def set_aside(self, line: bytes) -> bytes:
        """Two stand-ins are equal just where their values are."""
        if len(line) <= LARGE_VALUE:
            return line
        fields = line[:-1].split(b"\t")
        return b"\t".join(self._stand_in(field) if len(field) > LARGE_VALUE else field for field in fields) + b"\n"

    def whole(self, text: str) -> str:
        match = _ENDING.search(text[-120:]) if self._digests else None
        if not (match and match[1] in self._digests):
            return text
        return unescape((self._folder() / match[1]).read_bytes().decode())

    def _stand_in(self, value: bytes) -> bytes:
        digest = hashlib.sha256(value).hexdigest()
        if digest not in self._digests:
            (self._folder() / digest).write_bytes(value)
            self._digests.add(digest)
        beginning = value[:_BEGINNING].decode(errors="ignore").rstrip("\\")
        return f"{beginning}…\\[{len(value):,} bytes, sha256 {digest}]".encode()
