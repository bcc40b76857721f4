"""Groups units of work into items, each worth a task of its own."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import chain

from .model import Unit

_FEW = 16  # items; up to this many, each keeps its own task and label
_SMALL_BYTES = 20_000_000  # a table that takes less time to compare than a task takes to start
_BYTES_PER_ITEM, _PAIRS_PER_ITEM = 200_000_000, 200


def in_items(units: Sequence[Unit], is_fleet: bool, most: int) -> list[list[Unit]]:
    """An item is a table or a shard. In a fleet, the tables in which a target has a slice of its own go together."""
    groups: dict[object, list[Unit]] = {}
    for position, unit in enumerate(units):
        by_target = is_fleet and len(unit.targets) == 1 and unit.shard.of == 1
        groups.setdefault(tuple(unit.targets) if by_target else position, []).append(unit)
    items = list(groups.values())
    if len(items) > _FEW:
        items = _small_ones_together(items)
    size = max(math.ceil(len(items) / most), 1)
    return [list(chain(*items[start : start + size])) for start in range(0, len(items), size)]


def _small_ones_together(items: list[list[Unit]]) -> list[list[Unit]]:
    merged: list[list[Unit]] = []
    open_item: list[Unit] = []
    for item in items:
        if _bytes(item) > _SMALL_BYTES or item[0].shard.of > 1:
            merged.append(item)
            continue
        if not open_item or _bytes(open_item) > _BYTES_PER_ITEM or _pairs(open_item) >= _PAIRS_PER_ITEM:
            merged.append(open_item := [])
        open_item += item
    return merged


def _bytes(item: list[Unit]) -> float:
    return sum(math.inf if unit.bytes is None else unit.bytes for unit in item)


def _pairs(item: list[Unit]) -> int:
    return sum(len(unit.targets) for unit in item)
