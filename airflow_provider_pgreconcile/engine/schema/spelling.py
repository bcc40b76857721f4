"""Compares definitions as Postgres prints them, seeing through renamed tables and each version's way of spelling."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import chain

from ..sqltext import tokens, unquote_name

# A token, or what stands between a pair of brackets.
Node = str | list["Node"]

# Postgres 14 began to print these in SQL's own syntax, as in POSITION(a IN b). Before, they were plain calls.
_FUNCTION_OF = {word: word.lower() for word in ("SUBSTRING", "OVERLAY", "POSITION", "NORMALIZE")} | {
    "EXTRACT": "date_part"
}
_TRIMS = {"BOTH": "btrim", "LEADING": "ltrim", "TRAILING": "rtrim"}
_FUNCTIONS = {*_FUNCTION_OF.values(), *_TRIMS.values(), "is_normalized", "overlaps", "timezone"}
_ARGUMENT_WORDS = {"FROM", "FOR", "PLACING", "IN", "SIMILAR", "ESCAPE", ","}
# A plain call has other casts around it than this syntax. EXTRACT gave a double before Postgres 14.
_CASTS_AROUND = {
    "EXTRACT(": ("::numeric", "::double precision", "::timestamp with time zone"),
    " AT TIME ZONE ": ("::timestamp with time zone",),
    " OVERLAPS ": ("::timestamp with time zone",),
}
_INTERNAL_TYPE_NAME = re.compile(r"var(char|bit)|int[248]|float[48]|bool|time(stamp)?(tz)?")
_FIRST_VERSION_WITH_BARE_COLUMNS = 16


@dataclass(frozen=True)
class Spelling:
    versions: tuple[int, int]
    renames: Collection[tuple[str, str]]  # names that may be another on the target
    columns: Mapping[str, str] = field(default_factory=dict)  # the table's own, which must be
    foreign: Collection[tuple[str, str]] = ()  # names that may be another where a foreign key refers to them

    def same(self, source: str, target: str) -> bool:
        if source == target and all(name == renamed for name, renamed in self.columns.items()):
            return True
        respelt = (casts for syntax, casts in _CASTS_AROUND.items() if source.count(syntax) != target.count(syntax))
        idle_casts = tuple(chain(*respelt))
        one, other = _words(source, idle_casts), _words(target, idle_casts)
        # From Postgres 16 on, a view over a single table does not put that table's name before its columns.
        bare = [version >= _FIRST_VERSION_WITH_BARE_COLUMNS for version in self.versions]
        i = j = 0
        while i < len(one) and j < len(other):
            qualified = [one[i + 1 : i + 2] == (".",), other[j + 1 : j + 2] == (".",)]
            if bare[0] != bare[1] and qualified == bare[::-1]:
                i, j = i + 2 * qualified[0], j + 2 * qualified[1]
            elif self._same_word(one, i, other[j]):
                # A view keeps its column's name when the table's column is renamed.
                aliased = one[i + 1 : i + 3] == ("AS", other[j]), other[j + 1 : j + 3] == ("AS", one[i])
                spare = [one[i] != other[j] and own for own in aliased]
                i, j = i + 1 + 2 * spare[0], j + 1 + 2 * spare[1]
            else:
                return False
        return (i, j) == (len(one), len(other))

    def _same_word(self, source: Sequence[str], position: int, target_word: str) -> bool:
        word = source[position]
        names = unquote_name(word), unquote_name(target_word)
        if word == target_word and self.columns.get(names[0], names[0]) == names[0]:
            return True
        if may_be_own_column(source, position) and names[0] in self.columns:
            return self.columns[names[0]] == names[1]
        return (
            word == target_word
            or names in self.renames
            or ("REFERENCES" in source[:position] and names in self.foreign)
        )


def may_be_own_column(words: Sequence[str], position: int) -> bool:
    """Not a type, a function, an index method, a qualifier, or a column that a foreign key refers to."""
    before, after = words[position - 1] if position else "", "".join(words[position + 1 : position + 2])
    return before not in ("::", "time", "USING") and after not in ("(", ".") and "REFERENCES" not in words[:position]


@lru_cache(maxsize=1024)
def _words(definition: str, idle_casts: tuple[str, ...]) -> tuple[str, ...]:
    # Each version has its own keywords, and so quotes other names.
    words = [word.strip('"') if re.fullmatch('"[a-z_]+"', word) else word for word in tokens(definition)]
    words = _without_type_aliases(words)
    for unwanted in (*idle_casts, 'AS "?column?"', "NO INDENT"):
        words = _without(words, tokens(unwanted))
    # While brackets are weighed, a qualified name is one word, as its bare form is. No SQL text holds a NUL.
    text = re.sub(r"(?<=[)\]])\0\0\.\0\0", "\0\0.", "\0\0".join(words))  # but (a).zip keeps its bracket apart
    names_whole = text.replace("\0\0.\0\0", "\0.\0").split("\0\0")
    try:
        return tuple("\0".join(_flatten(_respell(_nest(iter(names_whole))))).split("\0"))
    except (IndexError, ValueError):  # syntax that is not foreseen is at worst reported, and must not stop the audit
        return tuple(words)


def _without_type_aliases(words: list[str]) -> list[str]:
    """Once dumped and restored, an unnamed literal is named after its type, as in `NULL::date AS date`."""
    kept: list[str] = []
    for word in words:
        kept.append(word)
        if kept[-2:-1] == ["AS"]:
            before = [own for own in kept[-10:-2] if own not in ("[", "]")]
            if {"::", "true", "false"} & set(before) and (_INTERNAL_TYPE_NAME.fullmatch(word) or word == before[-1]):
                del kept[-2:]
    return kept


def _without(words: list[str], unwanted: list[str]) -> list[str]:
    kept: list[str] = []
    for word in words:
        kept.append(word)
        if kept[-len(unwanted) :] == unwanted:
            del kept[-len(unwanted) :]
    return kept


def _nest(words: Iterator[str], closing: str | None = None) -> list[Node]:
    nodes: list[Node] = []
    for word in words:
        if word == closing:
            break
        nodes += [["[", *_nest(words, "]")]] if word == "[" else [_nest(words, ")") if word == "(" else word]
    return nodes


def _flatten(nodes: list[Node]) -> Iterator[str]:
    for node in nodes:
        yield from [node] if isinstance(node, str) else ["(", *_flatten(node), ")"]


def _respell(nodes: list[Node]) -> list[Node]:
    """Rewrites to one spelling, innermost brackets first."""
    result: list[Node] = []
    for node in nodes:
        if isinstance(node, str):
            result.append(node)
            continue
        inside, before = _respell(node), result[-1] if result else None
        if before == "TRIM":
            characters, text = _split(inside[1:], {"FROM"})
            result[-1:] = _call(_TRIMS[str(inside[0])], [text, characters] if characters else [text])
        elif isinstance(before, str) and (before in _FUNCTION_OF or before in _FUNCTIONS):
            arguments = _split(inside, _ARGUMENT_WORDS)
            result[-1:] = _call(
                _FUNCTION_OF.get(before, before), arguments[::-1] if before == "POSITION" else arguments
            )
        elif call := _operator_as_call(inside):
            result += call
        else:
            is_call = isinstance(before, str) and (before.islower() or before.endswith('"'))
            result += [inside] if is_call or _needs_brackets(inside) else inside
    return _without_array_casts(_without_nested_chains(result))


def _without_nested_chains(nodes: list[Node]) -> list[Node]:
    """`a BETWEEN b AND c AND d` prints with brackets around its first two parts, but not once dumped and restored."""
    first, word = [*nodes, "", ""][:2]
    return [*first, *nodes[1:]] if word in ("AND", "OR") and isinstance(first, list) and word in first else nodes


def _operator_as_call(inside: list[Node]) -> list[Node] | None:
    if "ZONE" in inside and "AT" in inside:
        instant, *_, zone = _split(inside, {"AT", "TIME", "ZONE"})
        return _call("timezone", [zone, instant])
    if len(inside) == 3 and inside[1] == "OVERLAPS":
        return _call("overlaps", [*_split(list(inside[0]), {","}), *_split(list(inside[2]), {","})])
    if inside[-1:] == ["NORMALIZED"]:
        return _call("is_normalized", [part for part in _split(inside, {"IS", "NORMALIZED"}) if part])
    return None


def _needs_brackets(inside: list[Node]) -> bool:
    """Versions differ in whether they put brackets around a lone value or call, where they mean nothing."""
    lone_call = len(inside) == 2 and isinstance(inside[0], str) and inside[0] in {*_FUNCTIONS, "ARRAY"}
    return inside[:1] == ["["] or not (len(inside) == 1 or lone_call)


def _without_array_casts(nodes: list[Node]) -> list[Node]:
    """`varchar IN ('a')` prints with a cast on the array but, once dumped and restored, with one on each element."""
    for position, node in enumerate(nodes):
        if node == "ARRAY" and nodes[position + 2 : position + 5 : 2] == ["::", ["["]] and nodes[position + 1] != ["["]:
            elements, to = _split(list(nodes[position + 1])[1:], {","}), nodes[position + 3]
            cast = _joined([[element if len(element) > 1 else element[0], "::", to] for element in elements])
            return [*nodes[: position + 1], ["[", *cast], *_without_array_casts(nodes[position + 5 :])]
    return nodes


def _split(nodes: list[Node], separators: Collection[str]) -> list[list[Node]]:
    parts: list[list[Node]] = [[]]
    for node in nodes:
        if isinstance(node, str) and node in separators:
            parts.append([])
        else:
            parts[-1].append(node)
    return parts


def _joined(parts: list[list[Node]]) -> list[Node]:
    return [node for part in parts for node in (",", *part)][1:]


def _call(function: str, arguments: list[list[Node]]) -> list[Node]:
    plain = [_plain_argument(argument) for argument in arguments]
    # One spelling has a keyword, such as year or NFC, where the other has a string.
    keyword = {"date_part": 0, "normalize": 1, "is_normalized": 1}.get(function, len(plain))
    if keyword < len(plain) and len(plain[keyword]) == 1:
        plain[keyword] = [str(plain[keyword][0]).strip("'").lower()]
    return [function, _joined([[argument] for argument in plain])]


def _plain_argument(argument: list[Node]) -> list[Node]:
    if len(argument) == 1 and isinstance(argument[0], list):
        return _plain_argument(argument[0])
    value = argument[:-2]  # only a plain call shows a cast to text on its arguments
    if argument[-2:] == ["::", "text"] and (len(value) == 1 or not _needs_brackets(value)):
        return _plain_argument(value)
    return argument
