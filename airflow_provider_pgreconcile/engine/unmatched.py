"""The columns that only one side has, as schema drift."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from .errors import closest
from .model import Both, Drift, Pair
from .pairing import Pairing
from .postgres.tables import Column


def one_sided_columns(pair: Pair, pairing: Pairing) -> Iterator[Drift]:
    drift = partial(Drift, target=pair.target, table=pair.source_table)
    missing, extra = Both.of(pairing.unmatched)
    for column in missing:
        detail = "exists only on the source, so its values were not compared"
        if renamed := _likely_rename(column, missing, extra):
            detail += f". If it was renamed to {renamed}, say so in column_mapping"
        yield drift(kind="missing_column", column=column.name, detail=detail, breaking=True)
    for column in extra:
        yield drift(kind="extra_column", column=column.name, detail="exists only on the target")


def _likely_rename(column: Column, missing: list[Column], extra: list[Column]) -> str | None:
    if similar := closest(column.name, [other.name for other in extra]):
        return similar
    alike = Both(missing, extra).map(lambda columns: [other.name for other in columns if other.type == column.type])
    return alike.target[0] if len(alike.source) == len(alike.target) == 1 else None
