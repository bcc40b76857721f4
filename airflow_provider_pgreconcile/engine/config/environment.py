"""`${NAME}` in a config's values, and how to keep it from acting in text that the config's author did not write."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from typing import Any

from .document import Location, Problem

VARIABLE = re.compile(r"\$(\$)?\{(\w+)\}")


def escaped(text: str) -> str:
    """What expands to just this text."""
    return VARIABLE.sub(r"$\g<0>", text)


def expand_environment(value: Any, location: Location, problems: list[Problem]) -> Any:
    def substitute(match: re.Match[str]) -> str:
        is_escaped, name = match.groups()
        if is_escaped:
            return match[0][1:]
        if name not in os.environ:
            problems.append((location, f"uses ${{{name}}}, which is not set. Set that environment variable."))
        return os.environ.get(name, "")

    if isinstance(value, Mapping):
        return {key: expand_environment(item, (*location, key), problems) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [expand_environment(item, (*location, n), problems) for n, item in enumerate(value)]
    if isinstance(value, str | os.PathLike):
        if re.search(r"(?<!\$)\$\{\w+:?-", os.fspath(value)):
            problems.append((location, "gives a variable a default, which is not supported. Write ${NAME}."))
        text = VARIABLE.sub(substitute, os.fspath(value))
        if re.search("[\ud800-\udfff]", text):
            problems.append((location, "holds bytes that are not UTF-8. Set it from a UTF-8 terminal or file."))
        return text
    return value
