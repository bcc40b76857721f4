"""Finds where a measure adds floats, whose sum depends on the order of the rows."""

from __future__ import annotations

import re
from collections.abc import Sequence

from ..sqltext import pieces

_SPREADS = ("stddev", "stddev_pop", "stddev_samp", "variance", "var_pop", "var_samp")
_ADDS_ONE_ARGUMENT = ("sum", "avg", *_SPREADS)
_ADDS = re.compile("|".join([*_ADDS_ONE_ARGUMENT, "corr", "covar_.*", "regr_.*"]))


class Measure:
    def __init__(self, sql: str) -> None:
        self._parts = list(pieces(sql))
        self._spans: list[tuple[int, int]] = []
        self.spreads: set[int] = set()  # the arguments of `stddev` and the like, by position
        self._minuses: list[int] = []  # between aggregates
        words = [(position, part.lower()) for position, part in enumerate(self._parts) if not part.isspace()]
        texts = ["", *(word for _, word in words), ""]
        self.adds = any(map(_ADDS.fullmatch, texts))
        # A numeric's quotient has more or fewer digits, depending on the scale of the column.
        self.divides = "/" in texts or any(_ADDS.fullmatch(word) and word != "sum" for word in texts)

        depth, inside, start = 0, 0, None  # `inside` is the depth of the call, filter or subquery that is being passed
        for (position, word), before, after in zip(words, texts, texts[2:], strict=False):
            if start is not None and depth == inside and word in (")", "order"):
                self._spans.append((start, position))
                start = None
            inside = 0 if depth == inside and word == ")" else inside
            depth += (word == "(") - (word == ")")
            if inside:
                continue
            if word == "-":
                self._minuses.append(position)
            elif word == "(" and (before in (*_ADDS_ONE_ARGUMENT, "filter") or after in ("select", "with")):
                inside = depth
                is_plain = before in _ADDS_ONE_ARGUMENT and after not in ("distinct", "all", "select")
                start = position + 1 if is_plain else None
                if is_plain and before in _SPREADS:
                    self.spreads.add(len(self._spans))

    @property
    def arguments(self) -> list[str]:
        """What each call of `sum`, `avg`, `stddev` and the like adds up."""
        return ["".join(self._parts[start:end]) for start, end in self._spans]

    def with_arguments(self, arguments: Sequence[str], subtracts: bool = True) -> str:
        parts = [part if subtracts or n not in self._minuses else "+" for n, part in enumerate(self._parts)]
        for (start, end), argument in reversed(list(zip(self._spans, arguments, strict=True))):
            parts[start:end] = [argument]
        return "".join(parts)
