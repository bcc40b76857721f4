"""What the reports are made from, and the wording that they share."""

from __future__ import annotations

import unicodedata
from dataclasses import dataclass, field

from ..engine.findings import Finding
from ..engine.model import (
    MISSING,
    AuditResult,
    ChangedOn,
    Drift,
    KeyOrigin,
    Method,
    Pair,
    RowOutcome,
    Status,
    TableResult,
    Verdict,
)

_KEY_ORIGINS = {
    KeyOrigin.CONFIGURED: "from key_columns",
    KeyOrigin.PRIMARY_KEY: "detected: primary key",
    KeyOrigin.UNIQUE: "detected: unique",
    KeyOrigin.SERIAL: "detected: a serial, as no natural key is unique",
}
_HEADLINE_TABLES = 3


@dataclass(frozen=True)
class Report:
    result: AuditResult
    samples: dict[Pair, list[Finding]] = field(default_factory=dict)
    html_location: str | None = None
    summary_location: str | None = None

    def findings(self, table: TableResult) -> list[Finding]:
        """The table's sample, gravest first."""
        found = self.samples.get(table.rows.pair, [])
        return sorted(
            found, key=lambda one: (not one.status.is_real, one.in_grace, -one.severity.rank, -one.status.rank)
        )

    def headline(self) -> str:
        """Why the verdict is what it is."""
        result, verdict = self.result, self.result.verdict
        if verdict is Verdict.PASS and result.run.is_recheck:
            resolved = result.history["resolved"]
            return f"All {resolved:,} flagged key(s) now agree." if resolved else "No key is flagged."
        if verdict is Verdict.PASS:
            agree = "The table agrees" if len(result.tables) == 1 else f"All {len(result.tables):,} tables agree"
            forgiven = result.total(Status.SAME_AFTER_NORMALIZATION)
            return f"{agree}{f', {forgiven:,} row(s) only after normalization' if forgiven else ''}."
        grounds = [reason.text for reason in result.reasons if reason.verdict is verdict]
        tables = [table for table in result.tables if table.verdict is verdict]
        for table in tables[:_HEADLINE_TABLES]:
            texts = (reason.text for reason in table.reasons if reason.verdict is verdict)
            grounds.append(f"{table.rows.pair.source_table}: {'; '.join(texts)}")
        if len(tables) > _HEADLINE_TABLES:
            grounds.append(f"Likewise {len(tables) - _HEADLINE_TABLES:,} more table(s)")
        return " ".join(text if text.endswith((".", "?")) else f"{text}." for text in grounds)


def describe_key(method: Method) -> str:
    if not method.key:
        return "none, so whole rows are compared"
    return f"{', '.join(method.key)} ({_KEY_ORIGINS[method.key_origin]})"


def describe_history(finding: Finding) -> str:
    """The side that changed, if that is known, and the age of a finding that is not new."""
    parts = []
    if finding.changed_on is ChangedOn.BOTH:
        parts.append("deleted on one side, edited on the other" if finding.change else "changed on both sides")
    elif finding.changed_on in (ChangedOn.SOURCE, ChangedOn.TARGET):
        parts.append(f"{finding.change or 'changed'} on the {finding.changed_on}")
    if finding.first_seen and not finding.is_new:
        overdue = finding.status in MISSING and not finding.in_grace
        parts.append(f"{'overdue, ' if overdue else ''}first seen {finding.first_seen:%Y-%m-%d %H:%M} UTC")
    return "; ".join(parts)


def describe_scan(rows: RowOutcome) -> str | None:
    """Only for a table that is to be incremental."""
    if rows.full_scan_because:
        return f"full, because {rows.full_scan_because}"
    return "incremental" if rows.incremental else None


def describe_drift(drift: Drift, with_table: bool = False) -> str:
    subject = " ".join(filter(None, [drift.table if with_table else None, drift.column]))
    return f"{drift.kind.replace('_', ' ')}{f' {subject}' if subject else ''}: {drift.detail}"


def visible(text: str) -> str:
    """Spells out the characters that would not show, or that would steer a terminal."""
    if text.isprintable():
        return text
    hidden = ("Cc", "Cf", "Cs", "Zl", "Zp", "Zs")
    return "".join(ascii(char)[1:-1] if unicodedata.category(char) in hidden else char for char in text)
