"""A run's findings as a repair reads them, and as its journal keeps those that it has written."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from pathlib import Path

from ..diff.workbench import Desk
from ..findings.stored import IS_OPEN, MISMATCHING_CELLS, read_findings, read_findings_of_any_age
from ..sqltext import quote_text

_FOR_THE_HISTORY = """key, nth, identity, status, first_seen, state, changed_on, change, was_shared, outside,
    COLUMNS('^(source|target)_(rows|digest|edited)$')"""


def number_findings(desk: Desk, files: Sequence[Path], numbered: Path) -> None:
    desk.run(f"""COPY (
        SELECT row_number() OVER () AS number, {_FOR_THE_HISTORY}, source_xmin, target_xmin, accepted,
               list_transform({MISMATCHING_CELLS}, lambda c: c.column) AS differing
        FROM {read_findings_of_any_age(files)} WHERE {IS_OPEN}) TO {_parquet(numbered)}""")


def list_findings(desk: Desk, numbered: Path, file: Path) -> None:
    """As lines of JSON. Sorted, so that updates of the same columns share batches."""
    desk.run(f"""COPY (
        SELECT number, key, status, accepted, outside, differing, COLUMNS('^(source|target)_(xmin|digest|edited)$')
        FROM {read_findings([numbered])} ORDER BY outside, status, differing, TRY_CAST(key[1] AS DOUBLE), key[1])
        TO {quote_text(str(file))} (FORMAT json)""")


def pick_findings(desk: Desk, numbered: Path, numbers: Iterable[int]) -> Path:
    listed, picked = numbered.with_suffix(".csv"), numbered.with_suffix(".picked")
    with listed.open("w") as file:
        file.writelines(f"{number}\n" for number in numbers)
    wanted = f"read_csv({quote_text(str(listed))}, columns = {{number: BIGINT}}, header = false)"
    desk.run(f"""
        COPY (SELECT {_FOR_THE_HISTORY} FROM {read_findings([numbered])} SEMI JOIN {wanted} USING (number))
        TO {_parquet(picked)}""")
    return picked


def _parquet(file: Path) -> str:
    return f"{quote_text(str(file))} (FORMAT parquet, COMPRESSION zstd, COMPRESSION_LEVEL 1, ROW_GROUP_SIZE 20000)"
