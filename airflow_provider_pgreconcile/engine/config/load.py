"""From a file or a dict to a checked config, or to one error that lists every problem."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from ..errors import ConfigError, did_you_mean
from ..sqltext import var_names
from .document import Document, Location, Problem, read_document
from .model import LIBPQ_KEYWORDS, ColumnSettings, Databases, FullConfig, Section, TableEntry

ConfigSource = str | os.PathLike[str] | Mapping[str, Any]

# Keys that later releases will have. Ignoring one would leave something unchecked.
_NOT_BUILT: dict[type[Section], set[str]] = {
    FullConfig: {"accept", "aggregates", "settle"},
    Databases: {"targets"},
    TableEntry: {"allow_missing", "deleted_when", "min_rows", "settle", "until"}
    | {"computed", "source_computed", "target_computed"},
}
_NOT_BUILT_MESSAGE = "is not supported by this version. Remove it."
_ENVIRONMENT_VARIABLE = re.compile(r"\$(\$)?\{(\w+)\}")
_EXPECTED = {
    "dict_type": "must hold keys and values.",
    "model_type": "must hold keys and values.",
    "list_type": "must be a list.",
    "string_type": "must be one value.",
    "too_short": "is empty.",
    "string_too_short": "is empty.",
    "missing": "is required.",
}


def load_config(source: ConfigSource, overrides: Mapping[str, Any] | None = None, **defaults: str) -> FullConfig:
    """`overrides` win over the source's settings, and `defaults` yield to them. A file's stem is its default name."""
    if isinstance(source, Mapping):
        document = Document("config", dict(source))
    else:
        document = read_document(Path(source))
        defaults["name"] = Path(source).stem
    settings: dict[str, Any] = defaults | document.settings
    for key, value in (overrides or {}).items():
        merges = key in ("vars", "databases") and isinstance(settings.get(key), Mapping)
        settings[key] = {**settings[key], **value} if merges else value
    settings = _expand_environment(settings, (), document.problems)
    settings["name"] = settings.get("name") or defaults.get("name") or "audit"

    problems = document.problems + list(_unset_vars(settings))
    try:
        config = FullConfig.model_validate(settings)
    except ValidationError as error:
        explained = {location for location, _ in problems}
        problems += [
            problem for problem in (_describe(one, settings) for one in error.errors()) if problem[0] not in explained
        ]
    if problems:
        problems.sort(key=lambda problem: document.line_of(problem[0]))
        raise ConfigError("\n".join(_format(document, *problem) for problem in problems), settings)
    return config


def _expand_environment(value: Any, location: Location, problems: list[Problem]) -> Any:
    def substitute(match: re.Match[str]) -> str:
        escaped, name = match.groups()
        if escaped:
            return match[0][1:]
        if name not in os.environ:
            problems.append((location, f"uses ${{{name}}}, which is not set. Set that environment variable."))
        return os.environ.get(name, "")

    if isinstance(value, Mapping):
        return {key: _expand_environment(item, (*location, key), problems) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_expand_environment(item, (*location, n), problems) for n, item in enumerate(value)]
    if isinstance(value, str | os.PathLike):
        if re.search(r"(?<!\$)\$\{\w+:?-", os.fspath(value)):
            problems.append((location, "gives a variable a default, which is not supported. Write ${NAME}."))
        text = _ENVIRONMENT_VARIABLE.sub(substitute, os.fspath(value))
        if re.search("[\ud800-\udfff]", text):
            problems.append((location, "holds bytes that are not UTF-8. Set it from a UTF-8 terminal or file."))
        return text
    return value


def _unset_vars(settings: dict[str, Any]) -> Iterator[Problem]:
    """Works on the raw settings, so that these problems are listed together with all others."""
    known, tables = settings.get("vars") or {}, settings.get("tables")
    if not (isinstance(known, dict) and isinstance(tables, list)):
        return
    for position, entry in enumerate(tables):
        for key in ("where", "source_where", "target_where") if isinstance(entry, dict) else ():
            for name in var_names(str(entry.get(key))):
                if name not in known:
                    hint = did_you_mean(name, map(str, known), "Set it under vars, or with --var.")
                    yield ("tables", position, key), f"uses the var '{name}', which is not set.{hint}"


def _describe(error: ErrorDetails, settings: dict[str, Any]) -> Problem:
    location, kind, context = error["loc"], error["type"], error.get("ctx", {})
    if location[-1:] == ("[key]",) and location[0] == "databases":
        key = str(location[-2])
        if settings["databases"][location[1]].get(key) is None and ":" not in key:  # it may be the rest of a password
            return location[:2], "has a key without a value. Put quotes around a value that holds a comma."
        unbuilt = key in ("vars", "offline_grace")
        return location[:-1], _NOT_BUILT_MESSAGE if unbuilt else _unknown(key, ["url", "conn_id", *LIBPQ_KEYWORDS])
    if kind == "extra_forbidden":
        section, key = _section_of(location), str(location[-1])
        unbuilt = key in _NOT_BUILT.get(section, ())
        return location, _NOT_BUILT_MESSAGE if unbuilt else _unknown(key, list(section.model_fields))
    if kind == "value_error":
        return location, str(context["error"])
    if error["input"] is None:
        return location, "has no value. Give one, or remove the key."
    if kind in ("enum", "literal_error"):
        hint = did_you_mean(str(error["input"]), re.findall(r"'(\w+)'", context["expected"]))
        return location, f"must be {context['expected']}.{hint}"
    return location, _EXPECTED.get(kind) or error["msg"].replace("Input should", "must") + "."


def _section_of(location: Location) -> type[Section]:
    by_depth: dict[int, type[Section]] = {1: FullConfig, 2: Databases, 3: TableEntry, 5: ColumnSettings}
    return by_depth[len(location)]


def _unknown(key: str, known: list[str]) -> str:
    if ":" in key:
        return "is not a known key. Put a space after the colon."
    if "\xa0" in key:
        return "has a no-break space in or before it, as text copied from a web page does. Type ordinary spaces."
    return f"is not a known key.{did_you_mean(key, known, 'See docs/config.md for the keys.')}"


def _format(document: Document, location: Location, message: str) -> str:
    # In `{password:secret}` YAML takes the value for a part of the key, so a key is shown only up to a colon.
    path = "".join(f"[{part}]" if isinstance(part, int) else f".{part.partition(':')[0]}" for part in location)
    line = document.line_of(location)
    return f"{document.origin}{f':{line}' if line else ''}: {path.removeprefix('.')} {message}"
