"""Reads YAML with every scalar as text, so that `no`, `on` and `0123` stay as typed, and keeps each key's line."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from ..errors import ConfigError

Location = tuple[str | int, ...]
Problem = tuple[Location, str]

MAX_BYTES = 5_000_000
MAX_VALUES = 500_000
MAX_CHARACTERS = 20_000_000
MAX_DEPTH = 20
_NULLS = ("", "~", "null", "Null", "NULL")


@dataclass
class Document:
    """Settings, with what is needed to point at one of them."""

    origin: str
    settings: dict[str, Any] = field(default_factory=dict)
    lines: dict[Location, int] = field(default_factory=dict)
    problems: list[Problem] = field(default_factory=list)

    def line_of(self, location: Location) -> int:
        """The line of the setting or else of the section around it; zero if it came from no file."""
        return next((self.lines[location[:n]] for n in range(len(location), 0, -1) if location[:n] in self.lines), 0)


def read_document(path: Path) -> Document:
    document = Document(str(path))
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
        if len(content) > MAX_BYTES:
            raise ConfigError(f"{path}: is larger than {MAX_BYTES // 10**6} MB. Use patterns, or split the audit.")
        _check_depth(path, content)
        root = yaml.compose(content, yaml.CBaseLoader)
    except OSError as error:
        raise ConfigError(f"{path}: {error.strerror}. Check the path, or start one with: pgreconcile init") from None
    except yaml.reader.ReaderError as error:
        raise ConfigError(f"{path}: is not plain UTF-8 text, at position {error.position}. Save it as UTF-8.") from None
    except yaml.MarkedYAMLError as error:
        raise ConfigError(_describe_syntax_error(path, content, error)) from None
    if not isinstance(root, yaml.MappingNode):
        raise ConfigError(f"{path}: holds no settings. It needs the keys databases and tables.")
    document.settings = _Reader(document).read(root, ())
    return document


def _check_depth(path: Path, content: bytes) -> None:
    """Before composing, which recurses in C without a limit."""
    depth = 0
    for event in yaml.parse(content, yaml.CBaseLoader):
        depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
        if depth > MAX_DEPTH:
            raise ConfigError(f"{path}: is nested more than {MAX_DEPTH} levels deep. Check its brackets and indents.")


def _describe_syntax_error(path: Path, content: bytes, error: yaml.MarkedYAMLError) -> str:
    # PyYAML's own message quotes the line, which may hold a password.
    line = error.problem_mark.line + 1 if error.problem_mark else 1
    problem = str(error.problem)
    if "alias" in f"{error.context} {problem}":
        problem, remedy = "a value starts with *", "Put it in quotes."
    elif re.search(rb"[^\"']\$\{", b"".join(content.splitlines()[line - 1 : line])):
        remedy = 'Put quotes around a variable, as in "${NAME}".'
    else:
        remedy = "Indent evenly, with spaces and not tabs, and quote values that hold punctuation."
    return f"{path}:{line}: is not valid YAML: {problem}. {remedy}"


class _Reader:
    def __init__(self, document: Document) -> None:
        self.document = document
        self.values_read = self.characters_read = 0

    def read(self, node: yaml.Node, location: Location) -> Any:
        self.values_read += 1
        self.characters_read += sum(len(text) for text in (*location[-1:], node.value) if isinstance(text, str))
        if self.values_read > MAX_VALUES or self.characters_read > MAX_CHARACTERS or len(location) > MAX_DEPTH:
            limits = f"{MAX_VALUES:,} values, {MAX_CHARACTERS:,} characters or {MAX_DEPTH} levels"
            raise ConfigError(
                f"{self.document.origin}: has more than {limits} once its aliases are expanded. "
                "Use patterns, or split the audit."
            )
        if isinstance(node, yaml.MappingNode):
            return self._read_mapping(node, location)
        if isinstance(node, yaml.SequenceNode):
            self.document.lines |= {(*location, n): item.start_mark.line + 1 for n, item in enumerate(node.value)}
            return [self.read(item, (*location, n)) for n, item in enumerate(node.value)]
        assert isinstance(node, yaml.ScalarNode)
        if not node.tag.startswith("tag:yaml.org"):
            self.document.problems.append((location, "starts with !, which YAML takes for a tag. Put it in quotes."))
        may_be_null = not node.style and isinstance(location[-1], str)  # in a list, `null` is a column's name
        return None if may_be_null and node.value in _NULLS else node.value

    def _read_mapping(self, node: yaml.MappingNode, location: Location) -> dict[str, Any]:
        merged: dict[str, Any] = {}
        own: dict[str, Any] = {}
        for key_node, value_node in node.value:
            if not isinstance(key_node, yaml.ScalarNode):
                self.document.problems.append((location, "has a list or mapping as a key. Put the value in quotes."))
                continue
            key = key_node.value
            if key == "<<":
                merged = self._read_merged(value_node, (*location, key)) | merged
                continue
            if key in own:
                first = self.document.lines[(*location, key)]
                self.document.problems.append(((*location, key), f"is also set on line {first}. Keep one of the two."))
            self.document.lines[(*location, key)] = key_node.start_mark.line + 1
            own[key] = self.read(value_node, (*location, key))
        return merged | own

    def _read_merged(self, node: yaml.Node, location: Location) -> dict[str, Any]:
        value = self.read(node, location)
        mappings = value if isinstance(value, list) else [value]
        if not all(isinstance(mapping, dict) for mapping in mappings):
            self.document.problems.append((location, "must refer to a mapping."))
            return {}
        return {key: item for mapping in reversed(mappings) for key, item in mapping.items()}
