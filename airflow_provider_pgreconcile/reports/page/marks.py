"""Splits two values into the pieces that agree and those that differ, and spells out what would not show."""

from __future__ import annotations

import unicodedata
from difflib import SequenceMatcher
from functools import lru_cache
from itertools import groupby
from typing import NamedTuple

from ...engine.model import Both

_LONGEST_TO_ALIGN = 80  # letters; between a longer common start and end, all is marked
_LEAST_LIKENESS = 0.5  # below it, letters agree only by chance
_SIGNS = {" ": "·", "\t": "⇥", "\n": "↵"}
_JOINERS = "\u200c\u200d"  # they shape Devanagari, so they are spelt out only where they differ


class Piece(NamedTuple):
    text: str
    changed: bool
    is_sign: bool  # it stands for a character that would not show


def plain(text: str) -> list[Piece]:
    return _pieces(text, [(0, len(text), False)])


def compare(values: Both[str | None]) -> Both[list[Piece]]:
    if values.source is None or values.target is None:
        return values.map(lambda text: plain(text or ""))
    return _compare(values.source, values.target)


def look_alike(values: Both[str | None]) -> bool:
    """The same letters, encoded in two ways. Of values that were cut, that cannot be told."""
    return (
        not any(text and text.endswith("…") for text in values)
        and len({unicodedata.normalize("NFC", text) if text else text for text in values}) == 1
    )


@lru_cache(maxsize=1024)
def _compare(source: str, target: str) -> Both[list[Piece]]:
    one, other = _letters(source), _letters(target)
    shortest = min(len(one), len(other))
    start = next((n for n in range(shortest) if one[n] != other[n]), shortest)
    end = next((n for n in range(shortest - start) if one[-1 - n] != other[-1 - n]), shortest - start)
    middles = one[start : len(one) - end], other[start : len(other) - end]
    inside = []
    if max(map(len, middles)) <= _LONGEST_TO_ALIGN:
        inside = [block for block in SequenceMatcher(None, *middles).get_matching_blocks() if block.size > 2]
    agreeing = start + end + sum(block.size for block in inside)
    if agreeing < min(shortest, _LEAST_LIKENESS * max(len(one), len(other))):
        start, end, inside = 0, 0, []

    def spans(letters: list[str], side: int) -> list[tuple[int, int, bool]]:
        same = {start + block[side] + n for block in inside for n in range(block.size)}
        found, position = [], 0
        for changed, run in groupby(range(len(letters)), lambda n: start <= n < len(letters) - end and n not in same):
            size = sum(len(letters[n]) for n in run)
            found.append((position, position + size, changed))
            position += size
        return found

    return Both(_pieces(source, spans(one, 0)), _pieces(target, spans(other, 1)))


def _letters(text: str) -> list[str]:
    """As a reader sees them: a mark within a Devanagari syllable would break its shape."""
    if text.isascii():
        return list(text)
    import regex

    return regex.findall(r"\X", text)


def _pieces(text: str, spans: list[tuple[int, int, bool]]) -> list[Piece]:
    first, last = len(text) - len(text.lstrip(" ")), len(text.rstrip(" "))
    pieces = []
    for start, end, changed in spans:
        part = text[start:end]
        if part.isprintable() and first <= start and end <= last and not (changed and " " in part):
            pieces.append(Piece(part, changed, False))
            continue
        only_blanks = changed and part.isspace()
        signs = [_sign(text[n], changed, only_blanks or not first <= n < last) for n in range(start, end)]
        for is_sign, run in groupby(zip(signs, part, strict=True), key=lambda pair: bool(pair[0])):
            pieces.append(Piece("".join(sign or character for sign, character in run), changed, is_sign))
    return pieces


def _sign(character: str, changed: bool, blank_matters: bool) -> str:
    if character == " ":
        return _SIGNS[" "] * blank_matters
    if character.isprintable() or (character in _JOINERS and not changed):
        return ""
    return _SIGNS.get(character) or f"⟨U+{ord(character):04X}⟩"
