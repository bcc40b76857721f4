"""The wording that the reports share."""

from __future__ import annotations

import unicodedata
from collections.abc import Mapping
from datetime import datetime, timezone

from ..engine.model import (
    MISSING,
    AuditResult,
    ChangedOn,
    Drift,
    Group,
    KeyOrigin,
    LeftOut,
    Measured,
    Method,
    RowOutcome,
    Side,
    Status,
    Verdict,
    on_target,
)
from ..engine.sample import Finding

TITLES = {Verdict.PASS: "Pass", Verdict.WARN: "Warning", Verdict.FAIL: "Fail", Verdict.ERROR: "Could not check"}
_KEY_ORIGINS = {
    KeyOrigin.CONFIGURED: "from key_columns",
    KeyOrigin.PRIMARY_KEY: "detected: primary key",
    KeyOrigin.UNIQUE: "detected: unique",
    KeyOrigin.SERIAL: "detected: a serial, as no natural key is unique",
}
_LEFT_OUT = {
    LeftOut.DELETED_ON_SOURCE: "soft-deleted on the source (deleted_when)",
    LeftOut.DELETED_ON_TARGET: "soft-deleted on the target (deleted_when)",
    LeftOut.ALLOWED_MISSING: "that a side may lack (allow_missing)",
    LeftOut.TOO_FRESH: "too fresh to have synced (until)",
    LeftOut.OTHER_ORIGIN: "from another origin (until)",
    LeftOut.STILL_CHANGING: "that kept changing on both sides (settle)",
    LeftOut.DISMISSED: "dismissed",
}


def describe_time(moment: datetime, seconds: bool = False) -> str:
    return f"{moment.astimezone(timezone.utc):%Y-%m-%d %H:%M{':%S' * seconds}} UTC"


def describe_status(finding: Finding, is_due: bool) -> str:
    if finding.gone:
        return finding.gone.capitalize()
    if finding.status.absent_from:
        return "Overdue" if is_due and not finding.is_new else "Missing"
    if finding.status is Status.VALUE_MISMATCH:
        return "Conflict" if finding.changed_on is ChangedOn.BOTH else "Mismatch"
    return "Duplicate key" if finding.status.is_real else "Formatting"


def describe_age(finding: Finding, now: datetime) -> str:
    if finding.is_new or not finding.first_seen:
        return "new"
    hours = (now - finding.first_seen).total_seconds() / 3600
    return f"open for {hours / 24:.0f} days" if hours >= 47 else f"open for {max(hours, 1):.0f} h"


def describe_key(method: Method) -> str:
    if not method.key:
        return "none, so whole rows are compared"
    return f"{', '.join(method.key)} ({_KEY_ORIGINS[method.key_origin]})"


def describe_history(finding: Finding, target: str) -> str:
    """The side that changed, if that is known, the age of a finding that is not new, and whether it is accepted."""
    parts = []
    if finding.changed_on is ChangedOn.BOTH:
        parts.append("deleted on one side, edited on the other" if finding.change else "changed on both sides")
    elif finding.changed_on in (ChangedOn.SOURCE, ChangedOn.TARGET):
        parts.append(f"{finding.change or 'changed'} on the {finding.changed_on}")
    elif finding.change:
        parts.append("the two copies never agreed")
    if finding.first_seen and not finding.is_new:
        overdue = finding.status in MISSING and not (finding.gone or finding.in_grace or finding.accepted)
        parts.append(f"{'overdue, ' if overdue else ''}first seen {describe_time(finding.first_seen)}")
    if finding.odd_one_out:
        parts.append(f"odd one out: {'the source' if finding.odd_one_out is Side.SOURCE else target}")
    if finding.accepted:
        parts.append(f"accepted: {finding.accepted}")
    elif finding.acceptance_lapsed:
        parts.append("has an entry in accept, but for other values or columns")
    return "; ".join(parts)


def describe_totals(history: Mapping[str, int]) -> str:
    """Most runs have none that vanished or are lost."""
    names = ["new", "still_open", "overdue", "resolved", *(name for name in ("vanished", "lost") if history[name])]
    return ", ".join(f"{history[name]:,} {name.replace('_', ' ')}" for name in names)


def describe_left_out(left_out: Mapping[LeftOut, int]) -> str:
    return ", ".join(f"{left_out[reason]:,} {text}" for reason, text in _LEFT_OUT.items() if reason in left_out)


def describe_coverage(result: AuditResult) -> list[str]:
    """What was not looked at, beyond any one table."""
    unassigned = (
        f"{rows:,} row(s) of the source's {table} are in no target's slice, so nothing audits them."
        for table, rows in result.unassigned.items()
        if rows
    )
    return [*unassigned, *result.notes]


def describe_group(group: Group) -> str:
    return ", ".join(filter(None, [group.period, *map(describe_value, group.key)])) or "all rows"


def describe_value(value: str | None) -> str:
    """Quoted only where it could not be read without."""
    return value if value and value == value.strip() else quoted(value)


def quoted(value: str | None) -> str:
    return "NULL" if value is None else "'{}'".format(value.replace("\\", "\\\\"))


def describe_gap(measured: Measured) -> str:
    """A share that is too small for three decimals is not shown as zero."""
    if measured.gap in (None, "0"):
        return measured.gap or ""
    gap = f"{'' if str(measured.gap).startswith('-') else '+'}{measured.gap}"
    if measured.share is None:
        return f"{gap} s"
    return f"{gap} ({measured.share:.3%})" if measured.share >= 5e-6 else f"{gap} (under 0.001%)"


def describe_scan(rows: RowOutcome) -> str | None:
    """Only for a table that is to be incremental."""
    if rows.full_scan_because:
        return f"full, because {rows.full_scan_because}"
    return "incremental" if rows.incremental else None


def describe_drift(drift: Drift, with_table: bool = False) -> str:
    subject = " ".join(filter(None, [drift.table if with_table else None, drift.column]))
    subject = on_target(f"{drift.kind.replace('_', ' ')} {subject}".strip(), drift.target if with_table else None)
    return f"{subject}: {drift.detail}{f' (accepted: {drift.accepted})' if drift.accepted else ''}"


def visible(text: str) -> str:
    """Spells out the characters that would not show, or that would steer a terminal."""
    if text.isprintable():
        return text
    hidden = ("Cc", "Cf", "Cs", "Zl", "Zp", "Zs")
    return "".join(ascii(char)[1:-1] if unicodedata.category(char) in hidden else char for char in text)
