"""The report as lines of text. Scripts grep for the bracketed tags and for `Summary:`, so those never change."""

from collections import Counter
from collections.abc import Iterator

from ..engine.findings import MASK, Cell, Finding
from ..engine.model import MISMATCHES, MISSING, Drift, RowOutcome, Status, TableResult, Verdict
from .report import (
    Report,
    describe_coverage,
    describe_drift,
    describe_history,
    describe_key,
    describe_left_out,
    describe_scan,
    visible,
)

_SHOWN_FINDINGS = 20  # for each status


def render_terminal(report: Report, with_values: bool = True) -> str:
    return "\n".join(map(visible, _lines(report, with_values)))


def _lines(report: Report, with_values: bool) -> Iterator[str]:
    result = report.result
    for table in result.tables:
        yield f"{table.rows.pair}: {table.verdict.upper()}"
        detailed = table.verdict is not Verdict.PASS or len(result.tables) == 1
        if detailed:
            yield from (f"  {line}" for line in _details(table, report.findings(table) if with_values else []))
        if scan := describe_scan(table.rows):
            yield f"  Scan: {scan}"
        if any(table.history.values()):
            yield f"  History: {', '.join(f'{count:,} {name}' for name, count in table.history.items())}".replace(
                "_", " "
            )
        if table.rows.left_out:
            yield f"  Left out: {describe_left_out(table.rows.left_out)}"
        if table.rows.settled:
            yield f"  Settled: {table.rows.settled:,} key(s) differed at first, and then agreed"
        if table.rows.method:
            yield summary_line(table.rows)
        yield ""
    if result.drift:
        yield from (_drift_line(drift, with_table=True) for drift in result.drift)
        yield ""
    excused = set(result.offline) - set(result.unreachable)
    yield from (f"[OFFLINE] {reason.text}" for reason in result.reasons if reason.target in excused)
    yield from (f"Note: {note}" for note in describe_coverage(result))
    if len(result.targets) > 1:
        verdicts = Counter(map(result.verdict_of, result.targets))
        tally = ", ".join(f"{verdicts[verdict]:,} {verdict}" for verdict in Verdict if verdicts[verdict])
        yield f"Targets: {len(result.targets):,}, of which {len(result.offline):,} offline. {tally}"
    if result.verdict is Verdict.ERROR:  # each cause has been given already, or goes to standard error
        unchecked = sum(table.verdict is Verdict.ERROR for table in result.tables)
        which = f"{unchecked} of {len(result.tables)} table(s)" if unchecked else "The audit"
        yield f"Verdict: ERROR. {which} could not be {'checked' if unchecked else 'completed'}."
    else:
        yield f"Verdict: {result.verdict.upper()}. {report.headline()}"
    if report.html_location:
        yield f"Report: {report.html_location}"


def _details(table: TableResult, findings: list[Finding]) -> Iterator[str]:
    yield from (f"[ERROR] {line}" for line in (table.error or "").splitlines())
    if table.rows.method:
        yield f"Key: {describe_key(table.rows.method)}"
    yield from map(_drift_line, table.drift)
    shown: Counter[Status] = Counter()
    for finding in findings:
        if shown[finding.status] < _SHOWN_FINDINGS:
            shown[finding.status] += 1
            yield from _finding_lines(finding, table.rows.pair.target)
    unshown = sum(tally.count for tally in table.rows.tallies) - shown.total()
    if findings and unshown:
        yield f"... and {unshown:,} more. The run's Parquet files hold them all."
    yield from (f"Hint: {hint}" for hint in table.hints)


def summary_line(rows: RowOutcome) -> str:
    count = rows.count
    return (
        f"Summary: {count(*Status)} rows compared, {count(*MISMATCHES)} real mismatch(es), "
        f"{count(Status.SAME_AFTER_NORMALIZATION)} same after normalization, {count(*MISSING)} missing"
    )


def _drift_line(drift: Drift, with_table: bool = False) -> str:
    return f"[SCHEMA] {'(breaking) ' if drift.breaking else ''}{describe_drift(drift, with_table)}"


def _finding_lines(finding: Finding, target: str) -> Iterator[str]:
    key = ", ".join(value if value and value == value.strip() else _quoted(value) for value in finding.key)
    history = describe_history(finding, target)
    if side := finding.status.absent_from:
        yield f"[MISSING] {key} — exists in {side.other} only{f' ({history})' if history else ''}"
    elif finding.status is Status.DUPLICATE_KEY:
        rows = f"{finding.rows.source} row(s) in source, {finding.rows.target} in target"
        yield f"[MISMATCH] {key} — duplicate key: {rows}{f' ({history})' if history else ''}"
    elif finding.status is Status.VALUE_MISMATCH:
        yield f"[MISMATCH] {key} ({finding.severity}{f'; {history}' if history else ''})"
    else:
        yield f"[SAME AFTER NORMALIZATION] {key}"
    yield from (f"    {_cell_line(cell, finding)}" for cell in finding.cells)


def _cell_line(cell: Cell, finding: Finding) -> str:
    values = MASK if cell.masked else " vs ".join(map(_quoted, cell.values))
    forgiven = finding.status.is_real and not cell.status.is_real
    return f"{cell.column}: {values}{' (same after normalization)' if forgiven else ''}"


def _quoted(value: str | None) -> str:
    return "NULL" if value is None else "'{}'".format(value.replace("\\", "\\\\"))
