"""Sums up the row diff of one pair of tables: its counts, its hints, and the baseline that it leaves."""

from __future__ import annotations

from ..diff.queries import Sieve
from ..findings.coverage import filters_to_keep, times_to_keep
from ..findings.spec import TableSpec, basis_of
from ..findings.stored import IS_OPEN, read_findings
from ..findings.table import Findings
from ..findings.tools import Tools
from ..model import MISSING, Baseline, Both, LeftOut, RowOutcome, Side, State
from ..postgres.forms import Carrier
from ..unmatched import one_sided_columns
from .look import Look


def outcome_of(spec: TableSpec, tools: Tools, look: Look, findings: Findings, has_rows: Both[bool]) -> RowOutcome:
    comparison, past, recorder = spec.queries.comparison, spec.past, findings.recorder
    rows = Both.of(lambda side: look.rows[side] + recorder.rows_outside[side])
    allowed = Both.of(lambda side: look.allowed[side] - recorder.hidden[side] * (side.other in comparison.may_lack))
    # The keys that were the same at first sight. They are on both sides, so either side can count them.
    if unique := next(filter(comparison.unique_on, Side), None):
        same = rows[unique] - recorder.rows_found[unique] - allowed[unique]
    else:
        same = look.source_keys + recorder.rows_outside[Side.SOURCE] - recorder.source_keys_found - allowed.source
    keys, empty = same + recorder.count + sum(allowed), left_empty(spec, look, has_rows)
    left_out = {LeftOut(f"deleted_on_{side}"): look.deleted[side] for side in Side}
    left_out[LeftOut.ALLOWED_MISSING] = sum(allowed)
    if not spec.looks_at_all and past.own:  # the rest is as the last audit saw it
        same, keys, left_out = max(findings.resolved - recorder.settled, 0), past.own.keys, {}
        rows = past.own.rows
    still_emptied = past.still_emptied(recorder.lacking_since)
    shared_primary_keys, hints = _clues(spec, tools, findings)
    outcome = RowOutcome(
        pair=spec.pair,
        shard=spec.unit.shard,
        entry=comparison.entry.source_table,
        method=comparison.method(),
        drift=[item for item in one_sided_columns(spec.pair, comparison.pairing) if item.breaking],
        incremental=comparison.entry.incremental and spec.is_audit and not look.full_scan_because,
        full_scan_because=look.full_scan_because,
        history_loss=findings.previous.loss,
        basis=basis_of(spec.queries, look.snapshots.map(lambda one: one.database), spec.accept, spec.pair),
        taken_at=look.taken_at,
        lsn=look.snapshots.map(lambda snapshot: snapshot.lsn),
        hints=hints,
        rows=rows,
        keys=keys,
        same=same + recorder.settled,
        settled=recorder.settled,
        outside=recorder.outside,
        left_out={reason: count for reason, count in (recorder.left_out | left_out).items() if count},
        resolved=findings.resolved,
        vanished=recorder.gone[State.VANISHED],
        lost=recorder.gone[State.LOST],
        shared_primary_keys=shared_primary_keys,
        emptied=[side for side in Side if side in still_emptied + empty],
        still_emptied=still_emptied,
        unjudged=recorder.unjudged,
        unjudged_overdue=recorder.unjudged_overdue,
        tallies=recorder.tallies(),
        mismatches_by_column=recorder.mismatches_by_column,
        findings_files=list(recorder.files),
        sample_files=recorder.write_sample(),
        accepts_used=sorted(findings.acceptances.used),
        pins=findings.acceptances.pins,
    )
    if not spec.is_audit:
        return outcome
    if look.digests is not None:
        tools.store.write_bytes(f"{findings.prefix}.digests", look.digests)
    baseline = Baseline(
        pair=spec.pair,
        run_id=spec.unit.run.id,
        attempt=findings.attempt,
        taken_at=tools.now,
        scope=past.scope,
        shard=spec.unit.shard,
        owner=past.owner,
        number=max((one.number for one in past.baselines), default=0) + 1,
        inherits=[one.id for one in findings.inherited],
        hashing=spec.queries.hashing,
        routing=spec.queries.routing,
        snapshots=look.snapshots,
        rows=look.rows,
        keys=keys,
        emptied=outcome.emptied,
        emptied_at=None if empty else past.emptied_at,
        open=recorder.open,
        lost=outcome.lost,
        files=list(recorder.open_files),
        digests=None if look.digests is None else f"{findings.prefix}.digests",
        routes=Sieve.of_routes(recorder.routes).bitmap() if recorder.routes else "",
        filters=filters_to_keep(comparison),
        earlier_times=times_to_keep(past),
    )
    replaced = [one.digests for one in findings.inherited if one.digests]
    return outcome.model_copy(update={"baselines": [baseline], "replaced_files": replaced})


def left_empty(spec: TableSpec, look: Look, has_rows: Both[bool]) -> list[Side]:
    rows = Both.of(lambda side: look.rows[side] + look.deleted[side] + has_rows[side])
    return spec.past.left_empty(rows) if spec.looks_at_all else []


def _clues(spec: TableSpec, tools: Tools, findings: Findings) -> tuple[int, list[str]]:
    """How many rows that are on one side share their primary key with one on the other, and the hints."""
    comparison, recorder, shard = spec.queries.comparison, findings.recorder, spec.unit.shard
    if shard.number:  # the first is as good a sample as any
        return 0, []
    shared, hints = 0, list(recorder.clues.hints(recorder.mismatches_by_column, shard.of == 1))
    has_text = not comparison.keyless and any(field.forms.source.carrier is Carrier.TEXT for field in comparison.key)
    if (has_text or comparison.primary_key) and {tally.status for tally in recorder.tallies()} >= set(MISSING):
        files = list(recorder.open_files.values())
        with tools.bench.desk((), large=True) as desk:
            hints += recorder.clues.key_hints(desk, files) if has_text else ()
            alone = (
                f"""SELECT {side}_primary FROM {read_findings(files)}
                    WHERE {IS_OPEN} AND NOT accepted AND {side.other}_rows = 0"""
                for side in Side
            )
            if comparison.primary_key:
                [(shared,)] = desk.run(f"SELECT count(*) FROM ({' INTERSECT '.join(alone)})")
    return shared, hints
