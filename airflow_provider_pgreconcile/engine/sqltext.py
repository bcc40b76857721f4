"""SQL as text. Every name and value enters a query through `quote_name` or `quote_text`."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping

_TOKEN = re.compile(
    r"""
      --[^\n\r]* | /\*.*?\*/ | \s+                      # comments and blanks
    | [eE]'(?:[^'\\]|\\.|'')*' | '(?:[^']|'')*'         # strings
    | (\$(?:[^\W\d]\w*)?\$).*?\1                        # dollar-quoted strings
    | "(?:[^"]|"")*"                                    # quoted names
    | :: | :'\w+'                                       # casts and vars
    | \d+(?:\.\d*)?(?:[eE][+-]?\d+)? | (?:\w|[^\x00-\x7f])(?:[\w$]|[^\x00-\x7f])*
    | /\* | .
    """,
    re.VERBOSE | re.DOTALL,
)
_LITERAL = re.compile(r"[eE]?'|\$.|\d")


def quote_name(*parts: str) -> str:
    return ".".join('"{}"'.format(part.replace('"', '""')) for part in parts)


def quote_text(text: str) -> str:
    """A literal for DuckDB, and for Postgres under `standard_conforming_strings`, which every session sets."""
    return "'{}'".format(text.replace("'", "''"))


def is_among(text: str, values: Iterable[str]) -> str:
    """A condition for Postgres. In hex, since a value may not exist in the server's encoding.

    IS TRUE keeps it a lookup in a hash table, whatever the planner thinks of the sizes.
    """
    listed = ",".join(value.encode().hex() for value in values)
    rows = f"SELECT decode(unnest(regexp_split_to_array('{listed}', ',')), 'hex')"
    return f"(convert_to({text}, 'UTF8') IN ({rows})) IS TRUE"


def unquote_name(token: str) -> str:
    return token[1:-1].replace('""', '"') if token.startswith('"') else token


def pieces(sql: str) -> Iterator[str]:
    """Tokens, with a blank in place of each comment."""
    return (" " if match[0].startswith("--") or _is_comment(match[0]) else match[0] for match in _TOKEN.finditer(sql))


def _is_comment(token: str) -> bool:
    return token.startswith("/*") and token != "/*"


def tokens(sql: str) -> list[str]:
    return [piece for piece in pieces(sql) if not piece.isspace()]


def has_subquery(sql: str) -> bool:
    return bool(re.search(r"\b(select|table)\b", sql, re.IGNORECASE))


def var_names(condition: str) -> list[str]:
    return [token[2:-1] for token in tokens(condition) if token.startswith(":'")]


def strings(sql: str) -> list[str]:
    """The text of those in plain quotes."""
    return [token[1:-1].replace("''", "'") for token in tokens(sql) if token.startswith("'")]


def fill_vars(condition: str, values: Mapping[str, str]) -> str:
    # The blank keeps a value from fusing with what stands before it: after an E, backslashes would be escapes.
    parts = pieces(condition)
    return "".join(f" {quote_text(values[part[2:-1]])}" if part.startswith(":'") else part for part in parts)


def without_literals(sql: str, mask: str, only: Collection[str] | None = None) -> str:
    """With `mask` in place of each string and number, or of just these tokens."""
    shown, is_masked = [], False
    for piece in pieces(sql):
        if is_masked and re.match(r"\w", piece):  # the rest of 0x1F or 1_000
            continue
        is_masked = bool(_LITERAL.match(piece)) and (only is None or piece in only)
        shown.append(mask if is_masked else piece)
    return "".join(shown)


def check_condition(condition: str) -> str:
    """Refuses text that would reach beyond the brackets that a condition is put in."""
    found = tokens(condition)
    if not found:
        raise ValueError("is empty. Write SQL, or remove the key.")
    if found[0].lower() == "where":
        raise ValueError("starts with WHERE. Give only the condition.")
    if ";" in found:
        raise ValueError("holds a semicolon. Give one SQL condition or expression, without it.")
    if {"'", '"', "/*"} & set(found):
        raise ValueError("has a quote or comment that is never closed.")
    depth = 0
    for token in found:
        depth += (token == "(") - (token == ")")
        if depth < 0:
            break
    if depth:
        raise ValueError("has unbalanced brackets.")
    return condition
