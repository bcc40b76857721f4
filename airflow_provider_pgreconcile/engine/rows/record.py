"""Writes a table's findings as Parquet, a file for each batch, and keeps their counts and a sample for the reports."""

from __future__ import annotations

import json
import os
from collections import Counter
from datetime import datetime, timezone
from pathlib import Path
from typing import Any

from ..config import Policy
from ..findings import MASK, Cell, Finding, Sample
from ..model import FORMAT_VERSION, MISSING, Both, Pair, Severity, Side, Status, Tally
from ..sqltext import quote_text
from ..store import Store
from .comparison import Comparison
from .ledger import read_findings, timestamp
from .queries import FIRST_ROUTE
from .workbench import Desk

SAMPLE_SIZE = 200  # for each status
_SHOWN_CHARACTERS = 300
_CELLS_PER_ROW_GROUP = 200_000  # a group is in memory until it is written


class Recorder:
    def __init__(self, comparison: Comparison, pair: Pair, store: Store, prefix: str, now: datetime) -> None:
        self._comparison = comparison
        self._store = store
        self._prefix = prefix
        about = {**pair.model_dump(), "key_columns": [field.name for field in comparison.key]}
        self._metadata = f"{{format_version: '{FORMAT_VERSION}', pgreconcile: {quote_text(json.dumps(about))}}}"
        self._rows_per_group = max(_CELLS_PER_ROW_GROUP // len(comparison.fields), 1)
        self._in_grace = _in_grace(comparison.entry, now)
        self._counts: Counter[Tally] = Counter()
        self._sample: dict[Status, list[Finding]] = {}
        self.files: list[str] = []
        self.open_files: dict[str, Path] = {}  # those with real findings, each with its local copy
        self.routes: set[int] = set()
        self.mismatches_by_column: Counter[str] = Counter()
        self.rows_found: Counter[Side] = Counter()
        self.source_keys_found = 0

    def record(self, desk: Desk, query: str, scratch: Path) -> None:
        file = scratch / f"findings-{len(self.files)}.parquet"
        [(written,)] = desk.run(f"""
            COPY ({query}) TO {quote_text(str(file))}
            (FORMAT parquet, COMPRESSION zstd, COMPRESSION_LEVEL 1, ROW_GROUP_SIZE {self._rows_per_group},
            KV_METADATA {self._metadata});
            """)
        if not written:
            return
        findings = read_findings([file])
        gravest = self._count(desk, findings)
        for status, severity in gravest.items():
            self._extend_sample(desk, findings, status, severity)
        self.files.append(f"{self._prefix}.{len(self.files)}.parquet")
        self._store.upload(file, self.files[-1])
        if any(status.is_real for status in gravest):
            self.open_files[self.files[-1]] = file

    @property
    def count(self) -> int:
        return self._counts.total()

    def tallies(self) -> list[Tally]:
        return [kind.model_copy(update={"count": count}) for kind, count in self._counts.items()]

    def write_sample(self) -> list[str]:
        if not self._sample:
            return []
        sample = Sample(findings=[finding for findings in self._sample.values() for finding in findings])
        self._store.write(f"{self._prefix}.sample.json", sample.model_dump_json())
        return [f"{self._prefix}.sample.json"]

    def _count(self, desk: Desk, findings: str) -> dict[Status, Severity]:
        """Returns the gravest severity for each status that occurs."""
        gravest: dict[Status, Severity] = {}
        for status, severity, is_new, changed_on, in_grace, count, routes, source_keys, *rows in desk.run(f"""
            SELECT status, severity, state IS NOT DISTINCT FROM 'new', changed_on, {self._in_grace}, count(*),
                   list(DISTINCT route - {FIRST_ROUTE}), count_if(source_rows > 0), sum(source_rows), sum(target_rows)
            FROM {findings} GROUP BY 1, 2, 3, 4, 5 ORDER BY {_SEVERITY_RANK}"""):
            kind = Tally(
                status=status, severity=severity, is_new=is_new, changed_on=changed_on, in_grace=in_grace, count=0
            )
            self._counts[kind] += count
            self.routes.update(routes)
            self.source_keys_found += source_keys
            self.rows_found.update(dict(zip(Side, rows, strict=True)))
            gravest[Status(status)] = Severity(severity)
        if Status.VALUE_MISMATCH in gravest:
            cells = f"SELECT unnest(cells) AS cell FROM {findings} WHERE status = '{Status.VALUE_MISMATCH}'"
            by_column = f"SELECT cell.column, count(*) FROM ({cells}) WHERE cell.status = '{Status.VALUE_MISMATCH}'"
            self.mismatches_by_column.update(dict(desk.run(f"{by_column} GROUP BY ALL")))
        return gravest

    def _extend_sample(self, desk: Desk, findings: str, status: Status, gravest: Severity) -> None:
        kept = self._sample.setdefault(status, [])
        if len(kept) == SAMPLE_SIZE and not kept[-1].in_grace and kept[-1].severity.rank >= gravest.rank:
            return
        rows = desk.run(f"""
            SELECT struct_pack(key, status, severity, source_rows, target_rows, cells, first_seen, state, changed_on,
                               change, in_grace := {self._in_grace})
            FROM {findings} WHERE status = '{status}'
            ORDER BY {self._in_grace}, {_SEVERITY_RANK} DESC, first_seen, TRY_CAST(key[1] AS DOUBLE), key[1], key[2]
            LIMIT {SAMPLE_SIZE}""")
        kept += [self._for_display(row) for (row,) in rows]
        kept.sort(key=lambda finding: (finding.in_grace, -finding.severity.rank))
        del kept[SAMPLE_SIZE:]

    def _for_display(self, row: dict[str, Any]) -> Finding:
        masks = (field.settings.mask for field in self._comparison.key)
        shown = {
            "key": [MASK if masked else _excerpt(value, 0) for value, masked in zip(row["key"], masks, strict=True)],
            "rows": Both(row["source_rows"], row["target_rows"]),
            "cells": [Cell.model_validate(cell | {"values": _excerpts(cell)}) for cell in row["cells"]],
            "first_seen": row["first_seen"] and row["first_seen"].replace(tzinfo=timezone.utc),
            "is_new": row["state"] == "new",
        }
        return Finding.model_validate(row | shown)


def _in_grace(policy: Policy, now: datetime) -> str:
    """SQL for whether a finding is young enough to be waited for. A conflict never is."""
    missing = f"status IN {tuple(map(str, MISSING))}"
    one_sided_edit = f"status = '{Status.VALUE_MISMATCH}' AND changed_on IN {tuple(map(str, Side))}"
    graces = {missing: policy.missing_grace, one_sided_edit: policy.mismatch_grace}
    age = f"epoch({timestamp(now)} - first_seen)"
    cases = (f"({kind} AND {age} < {grace.total_seconds()})" for kind, grace in graces.items() if grace)
    return f"({' OR '.join(cases) or 'status IS NULL'})"


_SEVERITY_RANK = f"list_position({[str(severity) for severity in Severity]}, severity)"


def _excerpts(cell: dict[str, Any]) -> Both[str | None]:
    """Long values are cut to the place where they begin to differ."""
    values: Both[str | None] = Both(cell["source"], cell["target"])
    agree_up_to = len(os.path.commonprefix([value or "" for value in values]))  # noqa: RUF071 - these are not paths
    start = agree_up_to - _SHOWN_CHARACTERS // 4 if agree_up_to > _SHOWN_CHARACTERS // 2 else 0
    return values.map(lambda value: _excerpt(value, start))


def _excerpt(value: str | None, start: int) -> str | None:
    if value is None or (not start and len(value) <= _SHOWN_CHARACTERS):
        return value
    end = start + _SHOWN_CHARACTERS
    return f"{'…' if start else ''}{value[start:end]}{'…' if end < len(value) else ''}"
