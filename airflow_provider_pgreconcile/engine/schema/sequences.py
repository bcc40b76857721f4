"""Target sequences that would hand out a value already in use, as after a migration by logical replication."""

from __future__ import annotations

from ..model import Drift, Pair
from ..postgres.catalog import Catalog
from ..postgres.sequences import Counter, counters_of
from ..postgres.tables import Table
from ..sqltext import quote_name


def lagging_sequences(pair: Pair, table: Table, catalog: Catalog) -> list[Drift]:
    counters = counters_of(table, catalog)
    answers = catalog.read(*(_lag_query(table, counter) for counter in counters)) if counters else []
    return [
        Drift(
            target=pair.target,
            kind="sequence",
            table=pair.source_table,
            column=counter.column,
            detail=f"{counter.sequence} on the target is behind the column's values. Move it with setval",
        )
        for counter, [(lags,)] in zip(counters, answers, strict=True)
        if lags
    ]


def _lag_query(table: Table, counter: Counter) -> str:
    furthest = f"{'max' if counter.step > 0 else 'min'}({quote_name(counter.column)})"
    return f"SELECT {counter.is_behind(f'(SELECT {furthest} FROM {quote_name(*table.name)})')} FROM {counter.sequence}"
