"""From a file or a dict to a checked config, or to one error that lists every problem."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping
from datetime import datetime
from pathlib import Path
from typing import Any, get_args, get_origin

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from ..errors import ConfigError, did_you_mean, some_of
from ..sqltext import var_names
from .document import Document, Location, Problem, read_document
from .environment import expand_environment
from .model import TARGET_VAR, FullConfig
from .section import Section
from .values import read_moment

ConfigSource = str | os.PathLike[str] | Mapping[str, Any]

_TARGET_KEYS = {"target", "targets"}
_EXPECTED = {
    "dict_type": "must hold keys and values.",
    "model_type": "must hold keys and values.",
    "list_type": "must be a list.",
    "string_type": "must be one value.",
    "too_short": "is empty.",
    "string_too_short": "is empty.",
    "missing": "is required.",
}


def load_config(
    source: ConfigSource,
    overrides: Mapping[str, Any] | None = None,
    forced_vars: Mapping[str, str] | None = None,
    **defaults: str,
) -> FullConfig:
    """`overrides` win over the source's settings, and `defaults` yield to them. A file's stem is its default name.

    `forced_vars` win over each target's vars as well. In all but those, `${NAME}` is expanded, so text that the
    config's author did not write must be `escaped`.
    """
    if isinstance(source, Mapping):
        document = Document("config", dict(source))
    else:
        document = read_document(Path(source))
        defaults["name"] = Path(source).stem
    settings: dict[str, Any] = defaults | document.settings
    for key, value in (overrides or {}).items():
        merges = key in ("vars", "databases") and isinstance(settings.get(key), Mapping)
        replaced = _TARGET_KEYS if key == "databases" and _TARGET_KEYS & set(value) else ()
        kept = {name: item for name, item in settings[key].items() if name not in replaced} if merges else {}
        settings[key] = kept | dict(value) if merges else value
    settings = expand_environment(settings, (), document.problems)
    settings["name"] = settings.get("name") or defaults.get("name") or "audit"

    declared: set[str] = set()
    for section in (settings, *_targets(settings).values()) if forced_vars else ():
        if isinstance(own := section.get("vars") or {}, dict):
            declared.update(own)
            section["vars"] = {**own, **(forced_vars or {})}

    problems = document.problems + list(_unset_vars(settings))
    if settings.get("tables") is None and not settings.get("aggregates"):
        problems.append((("tables",), "is required, unless there are aggregates."))
    try:
        config = FullConfig.model_validate(settings)
    except ValidationError as error:
        explained = {location for location, _ in problems}
        problems += [problem for problem in (_describe(one) for one in error.errors()) if problem[0] not in explained]
    if problems:
        problems.sort(key=lambda problem: document.line_of(problem[0]))
        raise ConfigError("\n".join(_format(document, *problem) for problem in problems), settings)
    _check_forced_vars(config, forced_vars or {}, declared)
    return config


def _check_forced_vars(config: FullConfig, forced: Mapping[str, str], declared: set[str]) -> None:
    """A misspelt one would leave the default in force, and so audit other rows than were meant."""
    known = declared.union(*map(var_names, config.sql))
    for name in sorted(forced.keys() - known):
        raise ConfigError(f"The config has no var '{name}'.{did_you_mean(name, known, 'Remove it from --var.')}")


def read_as_of(value: object) -> datetime | None:
    try:
        return None if value is None else read_moment(value)
    except ValueError as error:
        raise ConfigError(f"The as-of time {error}") from None


def _targets(settings: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """From the raw settings, in which anything may be of the wrong shape."""
    databases = settings.get("databases")
    targets = isinstance(databases, dict) and (databases.get("targets") or {"target": databases.get("target")})
    return {name: own for name, own in targets.items() if isinstance(own, dict)} if isinstance(targets, dict) else {}


def _texts(value: Any, location: Location) -> Iterator[tuple[Location, str]]:
    if isinstance(value, str):
        yield location, value
    for key, item in value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ():
        yield from _texts(item, (*location, key))


def _unset_vars(settings: dict[str, Any]) -> Iterator[Problem]:
    """Works on the raw settings, so that these problems are listed together with all others."""
    shared = settings.get("vars") or {}
    own = {name: target.get("vars") or {} for name, target in _targets(settings).items()} or {"target": {}}
    if not all(isinstance(known, dict) for known in (shared, *own.values())):
        return
    for location, text in _texts({key: settings.get(key) for key in ("tables", "aggregates")}, ()):
        for name in (name for name in dict.fromkeys(var_names(text)) if name not in (TARGET_VAR, *shared)):
            lacking = [target for target, known in own.items() if name not in known]
            if len(lacking) == len(own):
                known = {str(key) for known in (shared, *own.values()) for key in known}
                hint = did_you_mean(name, known, "Set it under vars, or with --var.")
                yield location, f"uses the var '{name}', which is not set.{hint}"
            elif lacking:
                yield location, f"uses the var '{name}', which is not set for {some_of(lacking)}. Add it to their vars."


def _describe(error: ErrorDetails) -> Problem:
    location, kind, context = error["loc"], error["type"], error.get("ctx", {})
    if kind == "extra_forbidden":
        key = str(location[-1])
        if location[0] == "databases" and len(location) > 2 and error["input"] is None and ":" not in key:
            # It may be the rest of a password.
            return location[:-1], "has a key without a value. Put quotes around a value that holds a comma."
        return location, _unknown(key, list(_section_at(location[:-1]).model_fields))
    if kind == "value_error":
        return location, str(context["error"])
    if error["input"] is None:
        return location, "has no value. Give one, or remove the key."
    if kind in ("enum", "literal_error"):
        hint = did_you_mean(str(error["input"]), re.findall(r"'(\w+)'", context["expected"]))
        return location, f"must be {context['expected']}.{hint}"
    return location, _EXPECTED.get(kind) or error["msg"].replace("Input should", "must") + "."


def _section_at(location: Location) -> type[Section]:
    kind: Any = FullConfig
    for part in location:
        kind = get_args(kind)[-1] if get_origin(kind) in (list, dict) else kind.model_fields[part].annotation
        while get_args(kind) and get_origin(kind) not in (list, dict):  # optional, or annotated
            kind = get_args(kind)[0]
    return kind  # type: ignore[no-any-return]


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
