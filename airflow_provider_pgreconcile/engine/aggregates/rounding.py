"""Finds where a measure adds floats, whose sum depends on the order of the rows."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from itertools import takewhile

from ..sqltext import pieces

_SPREADS = ("stddev", "stddev_pop", "stddev_samp", "variance", "var_pop", "var_samp")
_ADDS_ONE_ARGUMENT = ("sum", "avg", *_SPREADS)
_ADDS = re.compile("|".join([*_ADDS_ONE_ARGUMENT, "corr", "covar_.*", "regr_.*"]))
_ENDS_A_TERM = re.compile(r"[-+,<>=!|]|case|when|then|else|end|and|or|from")
# What may stand before the brackets around a sum, and leave the result in proportion to it.
_KEEPS_PROPORTION = re.compile(r"\W?|abs|cast|coalesce|greatest|least|nullif|round|trunc|when|then|else")


class Measure:
    def __init__(self, sql: str) -> None:
        self._parts = list(pieces(sql))
        self._spans: list[tuple[int, int]] = []
        self._depths: dict[int, int] = {}  # of the words outside aggregates, by position; a bracket is outside its pair
        self.spreads: set[int] = set()  # the arguments of `stddev` and the like, by position
        words = [(position, part.lower()) for position, part in enumerate(self._parts) if not part.isspace()]
        texts = ["", *(word for _, word in words), ""]
        self.adds = any(map(_ADDS.fullmatch, texts))
        # A numeric's quotient has more or fewer digits, depending on the scale of the column.
        self.divides = "/" in texts or any(_ADDS.fullmatch(word) and word != "sum" for word in texts)
        # Otherwise, as in exp(sum(x)), the measure without its signs says nothing about its error.
        self.is_linear = "^" not in texts

        calls: list[str] = []  # the word before each bracket that is open
        inside, start = 0, None  # `inside` is the depth of the call, filter or subquery that is being passed
        for (position, word), before, after in zip(words, texts, texts[2:], strict=False):
            if start is not None and len(calls) == inside and word in (")", "order"):
                self._spans.append((start, position))
                start = None
            if word == ")":
                inside = 0 if len(calls) == inside else inside
                del calls[-1:]
            if not inside:
                self._depths[position] = len(calls)
            if word != "(":
                continue
            if not inside and (before in (*_ADDS_ONE_ARGUMENT, "filter") or after in ("select", "with")):
                inside = len(calls) + 1
                if before in _ADDS_ONE_ARGUMENT and after not in ("distinct", "all", "select"):
                    start = position + 1
                    self.spreads |= {len(self._spans)} if before in _SPREADS else set()
                    self.is_linear &= all(map(_KEEPS_PROPORTION.fullmatch, calls))
            calls.append(before)

    @property
    def arguments(self) -> list[str]:
        """What each call of `sum`, `avg`, `stddev` and the like adds up."""
        return ["".join(self._parts[start:end]) for start, end in self._spans]

    def with_arguments(self, arguments: Sequence[str], subtracts: bool = True) -> str:
        parts = [part if subtracts or not self._subtracts_sums(n) else "+" for n, part in enumerate(self._parts)]
        for (start, end), argument in reversed(list(zip(self._spans, arguments, strict=True))):
            parts[start:end] = [argument]
        return "".join(parts)

    def _subtracts_sums(self, position: int) -> bool:
        """Other minuses may be between times, or part of an operator such as ->>."""
        if (
            self._parts[position] != "-"
            or position not in self._depths
            or self._parts[position + 1 : position + 2] == [">"]
        ):
            return False
        depth = self._depths[position]

        def term(positions: Iterable[int]) -> set[int]:
            return set(takewhile(lambda n: not self._ends_term(n, depth), positions))

        beside = term(range(position - 1, -1, -1)) | term(range(position + 1, len(self._parts)))
        return any(start in beside for start, _ in self._spans)

    def _ends_term(self, position: int, depth: int) -> bool:
        own = self._depths.get(position, depth + 1)
        return own < depth or (own == depth and bool(_ENDS_A_TERM.fullmatch(self._parts[position].lower())))
