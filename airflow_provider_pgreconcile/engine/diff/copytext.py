"""COPY's text format. Fetched values stay escaped, which keeps them comparable, until they are judged or stored."""

import re

NULL = "\\N"
_ESCAPES = {"n": "\n", "r": "\r", "t": "\t", "b": "\b", "f": "\f", "v": "\v", "\\": "\\"}
_TRANSLATION = {ord(character): f"\\{letter}" for letter, character in _ESCAPES.items()}
_ESCAPE = re.compile(r"\\([nrtbfv\\])")


def escape(text: str) -> str:
    return text.translate(_TRANSLATION)


def escape_in_postgres(text: str) -> str:
    for letter, character in reversed(_ESCAPES.items()):  # the backslash first
        text = f"replace({text}, chr({ord(character)}), '\\{letter}')"
    return text


def unescape(text: str) -> str:
    return _ESCAPE.sub(lambda match: _ESCAPES[match[1]], text) if "\\" in text else text


def unescape_sql(text: str) -> str:
    """The same in DuckDB. Escaped backslashes are set aside as NUL, which Postgres' text never holds."""
    plain = f"replace({text}, '\\\\', chr(0))"
    for letter, character in _ESCAPES.items():
        escaped = "chr(0)" if letter == "\\" else f"'\\{letter}'"
        plain = f"replace({plain}, {escaped}, chr({ord(character)}))"
    return f"CASE WHEN contains({text}, '\\') THEN {plain} ELSE {text} END"
