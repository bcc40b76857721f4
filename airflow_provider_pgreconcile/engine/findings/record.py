"""Writes a table's findings as Parquet, a file for each batch, and keeps their counts and a sample for the reports."""

from __future__ import annotations

import json
from collections import Counter
from datetime import datetime, timezone
from pathlib import Path
from typing import Any

from ..diff.comparison import Comparison
from ..diff.large import LargeValues
from ..diff.queries import FIRST_ROUTE, ROUTES
from ..diff.workbench import Desk
from ..model import FORMAT_VERSION, Both, LeftOut, Pair, Severity, Side, State, Status, Tally
from ..sample import MASK, Cell, Finding, Sample
from ..sqltext import quote_text
from ..store import Store
from .accept import Acceptances
from .ages import in_grace_sql, unjudged_counts_sql
from .excerpts import changed_paths, excerpt, excerpts
from .hints import Clues
from .seal import seal
from .stored import KEY_ID, SEALED, read_findings, stored_id

SAMPLE_SIZE = 200  # for each status
_CELLS_IN_SAMPLE = 20_000  # so that the widest table fits in memory
_SEVERITY_RANK = f"list_position({[str(severity) for severity in Severity]}, severity)"
_MADE_FROM_THE_KEY = ("identity", "route", "source_digest", "target_digest", "source_primary", "target_primary")
_CELLS_PER_ROW_GROUP = 200_000  # a group is in memory until it is written


class Recorder:
    def __init__(
        self,
        comparison: Comparison,
        pair: Pair,
        store: Store,
        prefix: str,
        now: datetime,
        acceptances: Acceptances,
    ) -> None:
        self._acceptances = acceptances
        self._comparison = comparison
        self._store = store
        self._prefix = prefix
        about = {**pair.model_dump(), "key_columns": [field.name for field in comparison.key]}
        self._metadata = f"{{format_version: '{FORMAT_VERSION}', pgreconcile: {quote_text(json.dumps(about))}}}"
        self._sample_size = min(SAMPLE_SIZE, _CELLS_IN_SAMPLE // len(comparison.fields))
        self._rows_per_group = max(_CELLS_PER_ROW_GROUP // len(comparison.fields), 1)
        self._masks_key = any(field.settings.mask for field in comparison.key)
        parts = ("NULL" if field.settings.mask else f"key[{n}]" for n, field in enumerate(comparison.key, start=1))
        self._shown_key = f"[{', '.join(parts)}]::VARCHAR[]" if self._masks_key else "key"
        self._in_grace = in_grace_sql(comparison.entry, now)
        self._now = now
        self._counts: Counter[Tally] = Counter()
        self._sample: dict[Status | State, list[Finding]] = {}
        self._documents = {field.name for field in comparison.fields if field.forms.source.is_json}
        self.clues = Clues(comparison)
        self.files: dict[str, Path] = {}  # each with its local copy
        self.open_files: dict[str, Path] = {}  # those with real findings
        self.routes = 0  # a bit for each
        self.mismatches_by_column: Counter[str] = Counter()
        self.rows_found: Counter[Side] = Counter()
        self.source_keys_found = 0
        self.count = 0  # of all that were recorded
        self.open = 0  # real findings that this run or an earlier one reported
        self.lacking_since: dict[Side, datetime] = {}  # of the oldest missing row that is not accepted
        self.settled = 0
        self.gone: Counter[State] = Counter()
        self.outside = 0  # open findings
        self.rows_outside: Counter[Side] = Counter()  # which the comparison within the filter did not count
        self.hidden: Counter[Side] = Counter()  # rows within the filter whose other copy is not
        self.unjudged = self.unjudged_overdue = 0
        self.left_out: dict[LeftOut, int] = Counter()

    def record(self, desk: Desk, query: str, scratch: Path, large: LargeValues, is_looked_up: bool = False) -> None:
        file = scratch / f"findings-{len(self.files)}.parquet"
        if not self._write(desk, query, file):
            return
        findings = read_findings([file])
        gravest, any_real = self._count(desk, findings)
        for kind, severity in gravest.items():
            self._extend_sample(desk, findings, kind, severity, large)
        if is_looked_up:
            self._count_outside(desk, findings)
        path = f"{self._prefix}.{len(self.files)}{SEALED if self._masks_key else '.parquet'}"
        self._store.upload(self._sealed(desk, file) if self._masks_key else file, path)
        self.files[path] = file
        if any_real:
            self.open_files[path] = file

    def tallies(self) -> list[Tally]:
        return [kind.model_copy(update={"count": count}) for kind, count in self._counts.items()]

    def write_sample(self) -> list[str]:
        if not self._sample:
            return []
        sample = Sample(findings=[finding for findings in self._sample.values() for finding in findings])
        self._store.write(f"{self._prefix}.sample.json", sample.model_dump_json())
        return [f"{self._prefix}.sample.json"]

    def _write(self, desk: Desk, query: str, file: Path) -> int:
        [(written,)] = desk.run(f"""
            COPY ({query}) TO {quote_text(str(file))}
            (FORMAT parquet, COMPRESSION zstd, COMPRESSION_LEVEL 1, ROW_GROUP_SIZE {self._rows_per_group},
            KV_METADATA {self._metadata});
            """)
        return int(written)

    def _sealed(self, desk: Desk, file: Path) -> Path:
        """A copy that shows nothing made from the masked key, and carries the whole file encrypted."""
        # Routes and digests come from hashes that are not cryptographic, and the rows' order may be that of their keys.
        hidden = (f"if(false, {name}, NULL) AS {name}" for name in _MADE_FROM_THE_KEY)
        shown = f"SELECT * REPLACE ({self._shown_key} AS key, {', '.join(hidden)}) FROM {read_findings([file])}"
        self._write(desk, f"{shown} ORDER BY random()", cover := file.with_name(f"findings{SEALED}"))
        seal(file, cover, self._store.digest_key)
        return cover

    def _count(self, desk: Desk, findings: str) -> tuple[dict[Status | State, Severity], bool]:
        """Returns the gravest severity for each status that is reported, and whether any finding is real."""
        gravest: dict[Status | State, Severity] = {}
        any_real = False
        unjudged_counts = unjudged_counts_sql(self._comparison.entry, self._now, self._acceptances.would_accept)
        for status, severity, state, changed_on, in_grace, accepted, left_out, *counts in desk.run(f"""
            SELECT status, severity, state, changed_on, {self._in_grace}, accepted, left_out, count(*),
                   bitstring_agg(route, {FIRST_ROUTE}, {FIRST_ROUTE + ROUTES - 1})::VARCHAR,
                   {unjudged_counts}, min(first_seen), count(nullif(source_rows, 0)), sum(source_rows), sum(target_rows)
            FROM {findings} GROUP BY 1, 2, 3, 4, 5, 6, 7"""):
            count, routes, unjudged, unjudged_overdue, first_seen, source_keys, *rows = counts
            if state in (State.VANISHED, State.LOST):
                self.gone[State(state)] += count
                gravest[State(state)], any_real = Severity.CRITICAL, True
                continue
            self.unjudged += unjudged
            self.unjudged_overdue += unjudged_overdue
            self.count += count
            self.open += count if state else 0
            self.routes |= int(routes[::-1], 2)
            self.source_keys_found += source_keys
            self.rows_found.update(dict(zip(Side, rows, strict=True)))
            any_real |= Status(status).is_real
            if left_out:
                self.left_out[LeftOut(left_out)] += count
            elif status == Status.SAME:
                self.settled += count
            else:
                kind = {"status": status, "severity": severity, "changed_on": changed_on, "accepted": accepted}
                self._counts[Tally(**kind, is_new=state == "new", in_grace=in_grace, count=0)] += count
                if (side := Status(status).absent_from) and not accepted:
                    since = first_seen.replace(tzinfo=timezone.utc)
                    self.lacking_since[side] = min(since, self.lacking_since.get(side, since))
                so_far = gravest.get(Status(status), Severity.LOW)
                gravest[Status(status)] = max(so_far, Severity(severity), key=lambda one: one.rank)
        if Status.VALUE_MISMATCH in gravest:
            cells = f"SELECT unnest(cells) AS cell FROM {findings} WHERE {_reported(Status.VALUE_MISMATCH)}"
            by_column = f"SELECT cell.column, count(*) FROM ({cells}) WHERE cell.status = '{Status.VALUE_MISMATCH}'"
            self.mismatches_by_column.update(dict(desk.run(f"{by_column} GROUP BY ALL")))
            self.clues.gather(desk, f"FROM {findings} WHERE {_reported(Status.VALUE_MISMATCH)}")
        return gravest, any_real

    def _count_outside(self, desk: Desk, findings: str) -> None:
        for *sides, count, is_open in desk.run(f"""
            SELECT source_outside, source_rows, target_outside, target_rows, count(*), state IS NOT NULL AND outside
            FROM {findings} GROUP BY ALL"""):
            outside, rows = Both(*sides[::2]), Both(*sides[1::2])
            self.outside += count * bool(is_open)
            self.rows_outside.update({side: rows[side] * count for side in Side if outside[side]})
            self.hidden.update({side: count for side in Side if outside[side] == 0 and outside[side.other]})

    def _extend_sample(
        self, desk: Desk, findings: str, status: Status | State, gravest: Severity, large: LargeValues
    ) -> None:
        kept = self._sample.setdefault(status, [])
        if (
            len(kept) == self._sample_size
            and not (kept[-1].in_grace or kept[-1].accepted)
            and kept[-1].severity.rank >= gravest.rank
        ):
            return
        its_id = stored_id(KEY_ID, self._store.digest_key)
        # A place in the order of a masked key would tell roughly what it is.
        first, second = (f"({self._shown_key})[{n}]" for n in (1, 2))
        order = f"""ORDER BY {self._in_grace}, accepted, {_SEVERITY_RANK} DESC, first_seen,
            TRY_CAST({first} AS DOUBLE), {first}, {second}{f", {its_id}" * self._masks_key}"""
        rows = desk.run(f"""
            SELECT struct_pack(key, status, severity, source_rows, target_rows, cells, first_seen, state, changed_on,
                               change, accept, accepted, in_grace := {self._in_grace}, id := {its_id})
            FROM (FROM {findings} WHERE {_reported(status)} {order} LIMIT {self._sample_size}) {order}""")
        kept += [self._for_display(row, large) for (row,) in rows]
        kept.sort(key=lambda finding: (finding.in_grace, bool(finding.accepted), -finding.severity.rank))
        del kept[self._sample_size :]

    def _cell(self, stored: dict[str, Any], large: LargeValues) -> Cell:
        values: Both[str | None] = Both.of(lambda side: stored[side] and large.whole(stored[side]))
        paths = changed_paths(values) if stored["column"] in self._documents else []
        return Cell.model_validate(stored | {"values": excerpts(values), "paths": paths})

    def _for_display(self, row: dict[str, Any], large: LargeValues) -> Finding:
        masks = (field.settings.mask for field in self._comparison.key)
        shown = {
            "key": [MASK if masked else excerpt(value) for value, masked in zip(row["key"], masks, strict=True)],
            "rows": Both(row["source_rows"], row["target_rows"]),
            "cells": [self._cell(cell, large) for cell in row["cells"]],
            "gone": row["state"] if row["state"] in (State.VANISHED, State.LOST) else None,
            "first_seen": row["first_seen"] and row["first_seen"].replace(tzinfo=timezone.utc),
            "is_new": row["state"] == "new",
            "accepted": self._acceptances.reason(row["accept"]) if row["accepted"] else None,
            "acceptance_lapsed": row["accept"] is not None and not row["accepted"],
        }
        return Finding.model_validate(row | shown)


def _reported(kind: Status | State) -> str:
    return f"state = '{kind}'" if isinstance(kind, State) else f"status = '{kind}' AND left_out IS NULL"
