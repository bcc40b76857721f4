"""Parents before children: among tables, and among the rows of a table that refers to itself."""

from __future__ import annotations

from array import array
from collections.abc import Iterator, Sequence

import numpy as np

from ..model import Action
from .changes import ChangeList, TablePlan
from .destination import ForeignKey
from .lines import pick


def parents_first(plans: Sequence[TablePlan]) -> list[TablePlan]:
    edges = [
        (child, parent)
        for child, one in enumerate(plans)
        for parents in [{key.parent for key in one.destination.parents}]
        for parent, other in enumerate(plans)
        if other.destination.root in parents and other.account.about.side is one.account.about.side
    ]
    return [plans[n] for n in _sorted(len(plans), np.array(edges, np.int64).reshape(-1, 2))]


def steps(plans: Sequence[TablePlan]) -> Iterator[tuple[TablePlan, Action]]:
    """For plans whose parents come first. Deletes are last, once no row refers to theirs any more."""
    yield from ((plan, action) for plan in plans for action in (Action.INSERT, Action.UPDATE))
    yield from ((plan, Action.DELETE) for plan in reversed(plans))


def order_rows(plan: TablePlan) -> None:
    destination = plan.destination
    for action in (Action.INSERT, Action.DELETE):
        changes = plan.changes[action]
        columns = destination.columns if action is Action.DELETE else next((one.columns for one in changes), ())
        keys = [key for key in destination.parents if key.parent == destination.root]
        edges = [
            _edges(changes, columns, key) for key in keys if changes and {*key.columns, *key.referenced} <= set(columns)
        ]
        if edges:
            order = _sorted(len(changes), np.concatenate(edges))
            changes.offsets = array("q", (changes.offsets[n] for n in order[:: -1 if action is Action.DELETE else 1]))


def _edges(changes: ChangeList, columns: Sequence[str], key: ForeignKey) -> np.ndarray:
    """Pairs of positions: a row, and the row that it refers to."""

    def hashes(names: list[str]) -> np.ndarray:
        positions = [columns.index(name) for name in names]
        return np.fromiter((hash(pick(one.before or one.values, positions)) for one in changes), np.int64)

    own, wanted = hashes(key.referenced), hashes(key.columns)
    by_hash = own.argsort()
    parents = by_hash[np.minimum(own.searchsorted(wanted, sorter=by_hash), len(own) - 1)]
    return np.column_stack([np.arange(len(own)), parents])[own[parents] == wanted]  # type: ignore[no-any-return]


def _sorted(count: int, edges: np.ndarray) -> Sequence[int]:
    """Depth first, so that a cycle's members stay together. `graphlib` refuses cycles, and needs more memory."""
    edges = edges[edges[:, 0].argsort()]
    parents = array("q", edges[:, 1].tobytes())
    ends = array("q", edges[:, 0].searchsorted(np.arange(count + 1)).astype(np.int64).tobytes())
    next_edge, seen, order = ends[:-1], bytearray(count), array("q")
    for start in range(count):
        path = array("q", [] if seen[start] else [start])
        while path:
            node = path[-1]
            seen[node] = True
            if next_edge[node] == ends[node + 1]:
                order.append(path.pop())
                continue
            parent = parents[next_edge[node]]
            next_edge[node] += 1
            if not seen[parent]:
                path.append(parent)
    return order
