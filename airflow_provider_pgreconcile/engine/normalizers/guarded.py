"""tlf-core's normalizers, each kept away from the input on which it would discard a fact."""

from __future__ import annotations

import re
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

import yaml


class Normalized(NamedTuple):
    text: str
    # Details that a value may leave unsaid, such as a list number, but that two values must not state differently.
    dropped: tuple[str | None, ...] = ()

    def agrees_with(self, other: Normalized) -> bool:
        return self.text == other.text and all(
            mine is None or theirs is None or mine == theirs
            for mine, theirs in zip(self.dropped, other.dropped, strict=False)
        )


@cache
def tlf() -> Any:
    """tlf-core imports pandas, so it is loaded only once some value needs normalizing."""
    import tlf_core

    return tlf_core


def casing(text: str) -> Normalized:
    return Normalized(tlf().normalize_casing(text))


def devanagari_digits(text: str) -> Normalized:
    return Normalized(tlf().normalize_devanagari_digits(text))


def whitespace_artifacts(text: str) -> Normalized:
    # tlf-core deletes a no-break space, which would join two words or numbers into one.
    return Normalized(tlf().normalize_whitespace_artifacts(text.replace("\xa0", " ")))


# A list marker is set off by punctuation and followed by a word: "1. ", "(a) ", "01 - ". A letter with a dot is an
# initial, and a number joined to a word by a hyphen is a quantity.
_LIST_MARKER = re.compile(r"(?:\(?(\d{1,3}|[a-zA-Z])\)\s*|(\d{1,3})(?:\.\s+|\s+[-_–]\s+))(?=[^\W\d_])")


def chrome_symbols(text: str) -> Normalized:
    text = text.strip()
    marker = _LIST_MARKER.match(text)
    label = text[marker.end() :] if marker else text
    # tlf-core takes any leading letter or number for a marker, so it is handed one to remove.
    cleaned = tlf().normalize_chrome_symbols(f"(1) {label}")
    if not any(character.isalnum() for character in cleaned):
        return Normalized(text)
    number = marker and (marker[1] or marker[2])
    return Normalized(cleaned, (str(int(number)) if number and number.isdigit() else number,))


_ONE_PHONE_NUMBER = re.compile(r"(?![0-9]*\.[0-9]*$)\(?\+?[0-9(][0-9\s().\-–]+")
_PHONE_NUMBER_LENGTHS = range(6, 16)


def phone_number(text: str) -> Normalized:
    # tlf-core keeps only digits, which would drop remarks and extensions.
    written = tlf().normalize_devanagari_digits(text).strip()
    if _ONE_PHONE_NUMBER.fullmatch(written) and sum(map(str.isdigit, written)) in _PHONE_NUMBER_LENGTHS:
        abroad = re.match(r"\(?\+(?!\(?977)", written)
        return Normalized(f"{'+' if abroad else ''}{tlf().normalize_phone_number(written)}")
    return Normalized(text)


def _registry_path() -> Path:
    """Found without importing tlf-core, which would double the time that `validate` takes."""
    spec = find_spec("tlf_core")
    assert spec is not None
    return Path(str(spec.origin)).parent / "data" / "values.yaml"


@cache
def synonym_categories() -> list[str]:
    return list(yaml.load(_registry_path().read_bytes(), yaml.CBaseLoader))


@cache
def _resolver() -> Any:
    return tlf().ValueResolver(_registry_path())


def synonym(category: str, text: str) -> Normalized:
    canonical = _resolver().resolve(text, category)
    return Normalized(text if canonical is None else str(canonical))
