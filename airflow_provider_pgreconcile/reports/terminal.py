"""The report as lines of text. Scripts grep for the bracketed tags and for `Summary:`, so those never change."""

from collections import Counter
from collections.abc import Iterator
from functools import reduce

from ..engine.model import (
    MISMATCHES,
    MISSING,
    AggregateResult,
    Drift,
    Group,
    GroupState,
    LeftOut,
    Measured,
    RowOutcome,
    Side,
    Status,
    TableResult,
    Verdict,
)
from ..engine.sample import MASK, Cell, Finding
from .report import Report
from .wording import (
    describe_coverage,
    describe_drift,
    describe_gap,
    describe_group,
    describe_history,
    describe_key,
    describe_left_out,
    describe_scan,
    describe_totals,
    describe_value,
    quoted,
    visible,
)

_SHOWN_FINDINGS = 20  # for each status
_FEW_TARGETS = 5  # with more, the tables that pass share one entry
_STYLES = {
    r"(?m)(?<=: )PASS(?=$|\. )|^ *\[(SAME[A-Z ]*|INSERT|UPDATE|CREATED)]": "green",
    r"(?m)(?<=: )WARN(?=$|\. )|^ *\[(MISSING|VANISHED|SCHEMA|OFFLINE|TREND|WITHIN TOLERANCE|SKIPPED)]": "yellow",
    r"(?m)(?<=: )FAIL(?=$|\. )|^ *\[(MISMATCH|LOST|OFF|DELETE)]": "red",
    r"(?m)(?<=: )ERROR(?=$|\. )|^ *\[(ERROR|REFUSED|STOPPED)]": "magenta",
    r"(?m)^(Verdict: \w+|Summary:|Groups:|Targets:)|^ *Hint:": "bold",
}


def render_terminal(report: Report, with_values: bool = True) -> str:
    return "\n".join(map(visible, _lines(report, with_values)))


def coloured(text: str) -> str:
    """For a terminal. rich heeds NO_COLOR and TERM=dumb."""
    from rich.console import Console
    from rich.text import Text

    styled, console = Text(text), Console(soft_wrap=True)
    for pattern, style in _STYLES.items():
        styled.highlight_regex(pattern, style)
    with console.capture() as captured:
        console.print(styled, end="")
    return captured.get()


def _lines(report: Report, with_values: bool) -> Iterator[str]:
    result = report.result
    quiet = [table for table in result.tables if table.verdict is Verdict.PASS and len(result.targets) > _FEW_TARGETS]
    if quiet:
        left_out = sum((Counter(table.rows.left_out) for table in quiet), Counter[LeftOut]())
        yield f"{len(quiet):,} table(s) on {len({table.pair.target for table in quiet}):,} target(s): PASS"
        yield from [f"  Left out: {describe_left_out(left_out)}"] * bool(left_out)
        yield summary_line(
            reduce(RowOutcome.merge, (table.rows.model_copy(update={"baselines": []}) for table in quiet))
        )
        yield ""
    for table in (table for table in result.tables if not (quiet and table.verdict is Verdict.PASS)):
        yield f"{table.rows.pair}: {table.verdict.upper()}"
        detailed = table.verdict is not Verdict.PASS or len(result.tables) == 1
        if detailed:
            yield from (f"  {line}" for line in _details(table, report.findings(table) if with_values else []))
        if scan := describe_scan(table.rows):
            yield f"  Scan: {scan}"
        if any(table.history.values()):
            yield f"  History: {describe_totals(table.history)}"
        if table.rows.left_out:
            yield f"  Left out: {describe_left_out(table.rows.left_out)}"
        if table.rows.settled:
            yield f"  Settled: {table.rows.settled:,} key(s) differed at first, and no longer do"
        if table.rows.method:
            yield summary_line(table.rows)
        yield ""
    for check in result.aggregates:
        yield from _aggregate_lines(report, check, with_values)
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
        unchecked = sum(part.verdict is Verdict.ERROR for part in result.parts)
        which = f"{unchecked} of {len(result.parts)} table(s)" if unchecked else "The audit"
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
    yield from _findings_lines(table.rows, findings)
    yield from (f"Hint: {hint}" for hint in table.hints)


def _aggregate_lines(report: Report, check: AggregateResult, with_values: bool) -> Iterator[str]:
    outcome, method = check.outcome, check.outcome.method
    yield f"{check.pair} ({check.pair.tables}): {check.verdict.upper()}"
    yield from (f"  [ERROR] {line}" for line in (check.error or "").splitlines())
    if not method:
        return
    if method.window:
        yield f"  Window: {method.window}"
    groups = sorted(report.groups.get(check.pair, []) if with_values else [], key=lambda group: -group.state.rank)
    if outcome.groups_checked > _SHOWN_FINDINGS:
        groups = [group for group in groups if group.state is not GroupState.SAME]
    yield from (f"  {_group_line(group)}" for group in groups[:_SHOWN_FINDINGS])
    if groups[_SHOWN_FINDINGS:]:
        yield "  ... and more in the HTML report."
    yield from (f"  [TREND] {trend}" for trend in outcome.trends)
    if (rows := outcome.drill_down) and not rows.failure:
        yield f"  Drill-down: {summary_line(rows).removeprefix('Summary: ')}"
        yield from (f"    {line}" for line in _findings_lines(rows, report.findings(check) if with_values else []))
    states = (f"{outcome.groups[state]:,} {state}" for state in reversed(GroupState) if state in outcome.groups)
    yield f"Groups: {outcome.groups_checked:,} checked, {', '.join(states)}".replace("_", " ")


def _group_line(group: Group) -> str:
    def measure(one: Measured) -> str:
        values = MASK if one.masked else " vs ".join(map(describe_value, one.values))
        return f"{one.name} {values}{f', gap {describe_gap(one)}' if one.gap else ''}"

    line = f"[{group.state.upper().replace('_', ' ')}] {describe_group(group)}"
    if not any(group.rows):
        return line
    only = next((f" — exists in {side.other} only" for side in Side if not group.rows[side]), "")
    return f"{line}{only}: {'; '.join(map(measure, group.measures))}"


def _findings_lines(rows: RowOutcome, findings: list[Finding]) -> Iterator[str]:
    shown: Counter[str] = Counter()
    for finding in findings:
        if shown[kind := finding.gone or finding.status] < _SHOWN_FINDINGS:
            shown[kind] += 1
            yield from _finding_lines(finding, rows.pair.target)
    unshown = sum(tally.count for tally in rows.tallies) + rows.vanished + rows.lost - shown.total()
    if findings and unshown:
        yield f"... and {unshown:,} more. The run's Parquet files hold them all."


def summary_line(rows: RowOutcome) -> str:
    count = rows.count
    return (
        f"Summary: {count(*Status)} rows compared, {count(*MISMATCHES)} real mismatch(es), "
        f"{count(Status.SAME_AFTER_NORMALIZATION)} same after normalization, {count(*MISSING)} missing"
    )


def _drift_line(drift: Drift, with_table: bool = False) -> str:
    return f"[SCHEMA] {'(breaking) ' if drift.breaking else ''}{describe_drift(drift, with_table)}"


def _finding_lines(finding: Finding, target: str) -> Iterator[str]:
    key = ", ".join(map(describe_value, finding.key))
    history = describe_history(finding, target)
    if finding.gone:
        was = f"existed in {side.other} only" if (side := finding.status.absent_from) else "was a mismatch"
        yield f"[{finding.gone.upper()}] {key} — {was}{f' ({history})' if history else ''}"
    elif side := finding.status.absent_from:
        yield f"[MISSING] {key} — exists in {side.other} only{f' ({history})' if history else ''}"
    elif finding.status is Status.DUPLICATE_KEY:
        rows = f"{finding.rows.source} row(s) in source, {finding.rows.target} in target"
        yield f"[MISMATCH] {key} — duplicate key: {rows}{f' ({history})' if history else ''}"
    elif finding.status is Status.VALUE_MISMATCH:
        yield f"[MISMATCH] {key} ({finding.severity}{f'; {history}' if history else ''})"
    else:
        yield f"[SAME AFTER NORMALIZATION] {key}"
    for cell in finding.cells:
        paths = (
            f"{cell.column} {one.path}: {' vs '.join(text or 'absent' for text in one.values)}" for one in cell.paths
        )
        yield from (f"    {line}" for line in (paths if cell.paths else [_cell_line(cell, finding)]))


def _cell_line(cell: Cell, finding: Finding) -> str:
    values = MASK if cell.masked else " vs ".join(map(quoted, cell.values))
    forgiven = finding.status.is_real and not cell.status.is_real
    return f"{cell.column}: {values}{' (same after normalization)' if forgiven else ''}"
