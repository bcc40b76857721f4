"""What the findings of one pair of tables come to."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from ..config import RowPolicy, TableEntry
from ..model import (
    MISSING,
    ChangedOn,
    KeyOrigin,
    LeftOut,
    Reason,
    RowOutcome,
    SchemaOutcome,
    Severity,
    Side,
    Status,
    TableResult,
    Tally,
    Verdict,
)
from .drift import drift_reasons
from .reasons import accepted, counted, errors, fault, warning

FEW_MISSING = 100  # rows; up to this many, `max_missing` does not apply


def judge_table(policy: RowPolicy, rows: RowOutcome, schema: SchemaOutcome, is_recheck: bool) -> TableResult:
    counting = rows.model_copy(update={"tallies": [tally for tally in rows.tallies if not tally.accepted]})
    reasons = [*errors([rows.failure, schema.failure])]
    if rows.method:
        reasons += _gone(policy, rows)
        reasons += _row_reasons(policy, counting)
        reasons += _unjudged(policy, rows)
    if not rows.failure:
        reasons += () if is_recheck else _nothing_compared(policy, rows)
        reasons += _too_few_rows(policy, rows) if isinstance(policy, TableEntry) and not is_recheck else ()
        reasons += [accepted(rows.accepted, "finding")] if rows.accepted else ()
    if rows.history_loss:
        reasons.append(Reason(verdict=Verdict.ERROR, text=rows.history_loss))
    reasons += drift_reasons(policy, schema.drift)
    return TableResult(
        rows=rows,
        drift=schema.drift,
        reasons=reasons,
        hints=[*_kept(rows), *_outside(rows), *_hints(rows), *rows.hints],
        overdue=_overdue(policy, counting),
        without_grace=list(Status)
        if policy.strict
        else [one for one in MISSING if _why_no_grace(policy, counting, one)],
    )


def _gone(policy: RowPolicy, rows: RowOutcome) -> Iterator[Reason]:
    if rows.lost:
        text = f"{counted(rows.lost, 'row')} lost before syncing; restore the data, or run `pgreconcile dismiss`"
        yield fault(policy, Severity.CRITICAL, text)
    if rows.vanished:
        yield warning(policy, f"{counted(rows.vanished, 'row')} vanished without ever arriving")


def _too_few_rows(entry: TableEntry, rows: RowOutcome) -> Iterator[Reason]:
    for side in Side:
        if rows.rows[side] < entry.min_rows:
            text = f"{counted(rows.rows[side], 'row')} on the {side}, fewer than min_rows ({entry.min_rows:,})"
            yield fault(entry, Severity.CRITICAL, text)


def _row_reasons(policy: RowPolicy, rows: RowOutcome) -> Iterator[Reason]:
    assert rows.method is not None
    for status, noun in ((Status.VALUE_MISMATCH, "real mismatch"), (Status.DUPLICATE_KEY, "duplicate key")):
        due, waiting = _split_by_grace(rows, status)
        if due:
            conflicts = _total(tally for tally in due if tally.changed_on is ChangedOn.BOTH)
            text = counted(_total(due), noun) + (f" ({conflicts:,} changed on both sides)" if conflicts else "")
            yield fault(policy, _gravest(due), text)
        if waiting:
            yield warning(policy, f"{counted(_total(waiting), 'edit')} on one side, within mismatch_grace")
    if shared := rows.shared_primary_keys:
        text = f"{counted(shared, 'row')} missing on each side under one primary key, which may be an edit of the key"
        yield fault(policy, rows.method.gravest, text)
    for status in MISSING:
        due, waiting = _split_by_grace(rows, status)
        missing = f"missing on the {status.absent_from}"
        if no_grace := _why_no_grace(policy, rows, status):
            severity = rows.method.gravest if _may_be_edits(rows) else _gravest(due + waiting)
            yield fault(policy, severity, f"{counted(rows.count(status), 'row')} {missing}, {no_grace}")
            continue
        if due:
            late = " for longer than missing_grace" if policy.missing_grace else ""
            yield fault(policy, _gravest(due), f"{counted(_total(due), 'row')} {missing}{late}")
        if waiting:
            yield warning(policy, f"{counted(_total(waiting), 'row')} {missing}, within missing_grace")


def _unjudged(policy: RowPolicy, rows: RowOutcome) -> Iterator[Reason]:
    assert rows.method is not None
    if overdue := rows.unjudged_overdue:
        text = f"{counted(overdue, 'finding')} too fresh to judge, but open for longer than missing_grace"
        yield fault(policy, rows.method.gravest, text)
    if waiting := rows.unjudged - overdue:  # a busy row may be on its way in every run, so not even `strict` fails
        text = f"{counted(waiting, 'key')} too fresh to judge, but differing since an earlier run"
        yield Reason(verdict=Verdict.WARN, text=text)
    if changing := rows.left_out.get(LeftOut.STILL_CHANGING):
        yield Reason(verdict=Verdict.WARN, text=f"{counted(changing, 'row')} kept changing, and could not be compared")


def _nothing_compared(policy: RowPolicy, rows: RowOutcome) -> Iterator[Reason]:
    assert rows.method is not None
    if rows.left_out.keys() & {LeftOut.TOO_FRESH, LeftOut.OTHER_ORIGIN} and not rows.count(*Status):
        yield warning(policy, "until leaves out every row")
    elif rows.left_out.keys() & {LeftOut.DELETED_ON_SOURCE, LeftOut.DELETED_ON_TARGET} and not any(rows.rows):
        yield warning(policy, "deleted_when leaves out every row")
    elif LeftOut.ALLOWED_MISSING in rows.left_out and all(rows.rows) and not rows.count(*Status):
        yield warning(policy, "the two sides have no key in common, so allow_missing leaves out every row")
    if any(rows.method.filters) and not (rows.keys or rows.left_out):
        yield warning(policy, "the filter matches no row on either side")


def _split_by_grace(rows: RowOutcome, status: Status) -> tuple[list[Tally], list[Tally]]:
    tallies = [tally for tally in rows.tallies if tally.status is status]
    return [tally for tally in tallies if not tally.in_grace], [tally for tally in tallies if tally.in_grace]


def _why_no_grace(policy: RowPolicy, rows: RowOutcome, status: Status) -> str | None:
    """For all the rows that one side lacks, however young."""
    missing = rows.count(status)
    if _may_be_edits(rows):
        return "which without a key may be an edit"
    if missing and status.absent_from in rows.emptied:
        return "which was emptied"
    return "more than max_missing allows" if is_past_max_missing(policy, missing, rows.keys) else None


def is_past_max_missing(policy: RowPolicy, missing: int, keys: int) -> bool:
    return missing > FEW_MISSING and missing > policy.max_missing * keys


def _may_be_edits(rows: RowOutcome) -> bool:
    return bool(rows.method and not rows.method.key and all(map(rows.count, MISSING)))


def _overdue(policy: RowPolicy, rows: RowOutcome) -> int:
    """Findings of a kind that may be waited for, but no longer."""
    missing = sum(
        rows.count(status) if _why_no_grace(policy, rows, status) else _total(_split_by_grace(rows, status)[0])
        for status in MISSING
    )
    due, _ = _split_by_grace(rows, Status.VALUE_MISMATCH)
    edits = _total(tally for tally in due if tally.changed_on in (ChangedOn.SOURCE, ChangedOn.TARGET))
    return missing + (edits if policy.mismatch_grace else 0)


def _total(tallies: Iterable[Tally]) -> int:
    return sum(tally.count for tally in tallies)


def _gravest(tallies: list[Tally]) -> Severity:
    return max((tally.severity for tally in tallies), key=lambda severity: severity.rank)


def _kept(rows: RowOutcome) -> Iterator[str]:
    if rows.kept_from:
        yield f"Not checked in this run. Its findings are as run {rows.kept_from} left them."


def _outside(rows: RowOutcome) -> Iterator[str]:
    if rows.outside:
        yield f"The rows of {counted(rows.outside, 'finding')} are outside the filter. They are still compared."


def _hints(rows: RowOutcome) -> Iterator[str]:
    """Likely causes. They never change a verdict."""
    method, mismatched = rows.method, rows.count(Status.VALUE_MISMATCH)
    if not method or not mismatched:
        return
    paired = rows.count(Status.SAME, Status.SAME_AFTER_NORMALIZATION, Status.VALUE_MISMATCH)
    cells = mismatched * (len(method.columns) - len(method.key))
    # In a table with one column beside the key, any mismatch is in "most columns", so it takes most rows as well.
    widespread = cells > mismatched or mismatched > paired / 2
    if method.key_origin is KeyOrigin.SERIAL and widespread and sum(rows.mismatches_by_column.values()) > cells / 2:
        yield (
            f"The key ({', '.join(method.key)}) is the likely cause: it is a serial, which each database counts on "
            "its own, and the rows it pairs disagree in most columns. Set key_columns to what identifies a row."
        )
    for column in method.serial_columns:
        if rows.mismatches_by_column.get(column, 0) > paired / 2:
            yield (
                f"{column} is a serial and differs in most rows. "
                "If each database counts on its own, add it to exclude_columns."
            )
