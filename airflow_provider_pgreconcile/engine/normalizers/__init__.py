"""Normalizers by name: tlf-core's, behind guards, and those that other packages register."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

from ..errors import AuditError, did_you_mean
from . import guarded
from .dates import DateOrder, normalize_date
from .guarded import Normalized

ENTRY_POINT_GROUP = "pgreconcile.normalizers"

UserFunction = Callable[[str], object]
Step = Callable[[str], Normalized]

_BUILT_IN: dict[str, Step] = {
    "normalize_casing": guarded.casing,
    "normalize_chrome_symbols": guarded.chrome_symbols,
    "normalize_date": normalize_date,
    "normalize_devanagari_digits": guarded.devanagari_digits,
    "normalize_phone_number": guarded.phone_number,
    "normalize_whitespace_artifacts": guarded.whitespace_artifacts,
}


def name_of(normalizer: str | UserFunction) -> str:
    return normalizer if isinstance(normalizer, str) else getattr(normalizer, "__name__", type(normalizer).__name__)


def find_step(normalizer: str | UserFunction, date_order: DateOrder | None = None) -> Step:
    if not isinstance(normalizer, str):
        return partial(_call_user_function, normalizer, name_of(normalizer))
    if normalizer == "normalize_date":
        return partial(normalize_date, order=date_order)
    if normalizer in _BUILT_IN:
        return _BUILT_IN[normalizer]

    from importlib.metadata import entry_points

    registered = entry_points(group=ENTRY_POINT_GROUP)
    if normalizer not in registered.names:
        known = [*_BUILT_IN, *registered.names]
        raise ValueError(f"'{normalizer}' is unknown.{did_you_mean(normalizer, known, 'Use ' + ', '.join(known))}")
    try:
        return partial(_call_user_function, registered[normalizer].load(), normalizer)
    except Exception as error:
        raise ValueError(f"'{normalizer}' is registered but does not load: {error}") from error


def _call_user_function(function: UserFunction, name: str, text: str) -> Normalized:
    try:
        result = function(text)
    except Exception as error:
        # Its message may quote the value, which must reach neither logs nor XCom.
        raise AuditError(f"The normalizer {name} raised {type(error).__name__}. Make it accept any text.") from None
    # A function that finds nothing to keep must not make all such values equal.
    return Normalized(text if result is None or (result == "" and text.strip()) else str(result))


def chain(normalizers: Sequence[str | UserFunction], date_order: DateOrder | None, synonyms: str | None) -> Step:
    steps = [find_step(normalizer, date_order) for normalizer in normalizers]
    if synonyms:
        steps.append(partial(guarded.synonym, synonyms))
    if len(steps) == 1:
        return steps[0]

    def run(text: str) -> Normalized:
        dropped: list[str | None] = []
        for step in steps:
            result = step(text)
            text = result.text
            dropped.append(result.dropped[0] if result.dropped else None)
        return Normalized(text, tuple(dropped))

    return run
