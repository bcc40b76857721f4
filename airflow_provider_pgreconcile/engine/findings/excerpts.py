"""Cuts a cell's values down to the part that a report needs to show how they differ."""

from __future__ import annotations

import json
import os
from collections.abc import Iterator
from itertools import islice
from typing import Any

from ..diff.cells import canonical_json
from ..model import Both
from ..sample import PathChange

_SHOWN_CHARACTERS = 300
_MOST_PATHS = 5
_LONGEST_DOCUMENT = 100_000
_ABSENT = object()


def excerpts(values: Both[str | None]) -> Both[str | None]:
    """Long values are cut to the place where they begin to differ."""
    agree_up_to = len(os.path.commonprefix([value or "" for value in values]))  # noqa: RUF071 - these are not paths
    start = agree_up_to - _SHOWN_CHARACTERS // 4 if agree_up_to > _SHOWN_CHARACTERS // 2 else 0
    return values.map(lambda value: excerpt(value, start))


def excerpt(value: str | None, start: int = 0) -> str | None:
    if value is None or (not start and len(value) <= _SHOWN_CHARACTERS):
        return value
    end = start + _SHOWN_CHARACTERS
    return f"{'…' if start else ''}{value[start:end]}{'…' if end < len(value) else ''}"


class _Number(str):
    """As it is written, since a float would lose digits."""


def changed_paths(values: Both[str | None]) -> list[PathChange]:
    """The first few places at which two JSON documents differ."""
    if not all(value and len(value) < _LONGEST_DOCUMENT for value in values):
        return []
    try:
        documents = values.map(lambda text: json.loads(str(text), parse_float=_Number, parse_int=_Number))
        return [change for change in islice(_changes("$", *documents), _MOST_PATHS) if change.path != "$"]
    except (ValueError, RecursionError):
        return []


def _changes(path: str, source: Any, target: Any) -> Iterator[PathChange]:
    if isinstance(source, dict) and isinstance(target, dict):
        for name in source | target:
            step = f".{name}" if name.isidentifier() else f".{_written(name)}"
            yield from _changes(path + step, source.get(name, _ABSENT), target.get(name, _ABSENT))
    elif isinstance(source, list) and isinstance(target, list):
        for n in range(max(len(source), len(target))):
            yield from _changes(
                f"{path}[{n}]", *(items[n] if n < len(items) else _ABSENT for items in (source, target))
            )
    else:
        texts = Both(source, target).map(lambda value: None if value is _ABSENT else _written(value))
        if len({text and canonical_json(text) for text in texts}) > 1:
            yield PathChange(path=str(excerpt(path)), values=excerpts(texts))


def _written(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_written(name)}: {_written(item)}" for name, item in value.items()) + "}"
    if isinstance(value, list):
        return f"[{', '.join(map(_written, value))}]"
    # The type json lets half of a surrogate pair in.
    text = value if isinstance(value, _Number) else json.dumps(value, ensure_ascii=False)
    return text.encode(errors="backslashreplace").decode()
