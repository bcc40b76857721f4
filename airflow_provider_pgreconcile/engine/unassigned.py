"""Counts the source's rows that are in no target's slice, since nothing audits them."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from .conditions import joined_by_and
from .config import Config
from .diff.rowset import all_of
from .lanes import attempt
from .model import Failure, Side, TableName, Unassigned, Unit
from .postgres.catalog import Catalog
from .sqltext import quote_name, var_names


def count_unassigned(config: Config, units: Sequence[Unit], source: Catalog) -> list[Unassigned]:
    """Every target of the config has its slice, also one that is offline or was not asked for."""
    entries: dict[TableName, set[int]] = {}
    for unit in units:
        entries.setdefault(unit.source_table, set()).add(unit.entry)
    found = []
    for table, positions in entries.items():
        if query := _query(config, table, sorted(positions)):
            answer = attempt(partial(source.ask, query))
            outcome = (
                {"failure": config.without_masked_values(answer)}
                if isinstance(answer, Failure)
                else {"rows": answer[0][0][0]}
            )
            found.append(Unassigned.model_validate({"table": str(table), **outcome}))
    return found


def _query(config: Config, table: TableName, positions: list[int]) -> str | None:
    """A row counts if some entry's conditions without vars let it through, and no entry's slice holds it."""
    meant, is_sliced = [], False
    slices: dict[str, None] = {}  # without repeats
    for entry in (config.tables[position] for position in positions):
        conditions = entry.conditions(Side.SOURCE)
        is_sliced |= any(map(var_names, conditions))
        live = [f"({deleted}\n) IS NOT TRUE" for deleted in filter(None, [entry.deletion(Side.SOURCE)])]
        parts = [part for condition in conditions for part in joined_by_and(condition)]
        meant.append(all_of([text for text in parts + live if not var_names(text)], {}) or "true")
        slices |= dict.fromkeys(all_of(conditions, target.vars) or "true" for target in config.targets.values())
    rows = f"FROM {quote_name(*table)} WHERE ({' OR '.join(meant)}) AND ({' OR '.join(slices)}) IS NOT TRUE"
    return f"SELECT count(*) {rows}" if is_sliced else None
