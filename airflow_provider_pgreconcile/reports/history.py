"""The runs that are kept, as a table with a line for each trend."""

from collections.abc import Callable, Sequence
from functools import partial

from ..engine.errors import some_of
from ..engine.model import MISMATCHES, MISSING, AuditResult, Dismissal, Verdict
from .wording import visible

_BARS = "▁▂▃▄▅▆▇█"
_TREND_RUNS = 60
_COLUMNS: dict[str, Callable[[AuditResult], int]] = {
    "Mismatches": lambda result: result.total(*MISMATCHES),
    "Missing": lambda result: result.total(*MISSING),
    "New": lambda result: result.history["new"],
    "Still open": lambda result: result.history["still_open"],
    "Overdue": lambda result: result.history["overdue"],
    "Resolved": lambda result: result.history["resolved"],
}


def render_history(results: Sequence[AuditResult]) -> str:
    columns = dict(_COLUMNS)
    for name in ("vanished", "lost"):
        if any(result.history[name] for result in results):
            columns[name.capitalize()] = partial(_in_history, name)
    if any(result.aggregates for result in results):
        columns["Groups off"] = lambda result: sum(check.outcome.groups_off for check in result.aggregates)
    if any(result.not_rechecked for result in results):  # else a device that is away would look like an improvement
        columns["Unchecked"] = lambda result: result.not_rechecked
    lines = [f"{'Run':30}{'Verdict':16}{'Tables':>7}{''.join(f'{name:>12}' for name in columns)}"]
    for result in results:
        checked: list[object] = [table for table in result.tables if table.rows.method and not table.rows.kept_from]
        checked += [check for check in result.aggregates if check.outcome.method]
        verdict = f"{result.verdict}{' (recheck)' if result.run.is_recheck else ' (part)' * result.is_partial}"
        counts = "".join(
            f"{count(result):12,}" if checked or result.history else f"{'-':>12}" for count in columns.values()
        )
        lines.append(f"{result.run.id:30}{verdict:16}{f'{len(checked)}/{result.wanted}':>7}{counts}")

    # A run that could not check everything would look like an improvement.
    audits = [result for result in results if not result.is_partial and result.verdict is not Verdict.ERROR]
    if len(audits := audits[-_TREND_RUNS:]) > 1:
        lines += ["", f"Trend over {len(audits)} whole runs without errors:"]
        shown = [name for name in ("Mismatches", "Missing", "Overdue", "Unchecked") if name in columns]
        lines += [_trend(name, list(map(columns[name], audits))) for name in shown]
    return "\n".join(lines)


def _in_history(name: str, result: AuditResult) -> int:
    return result.history[name]


def describe_dismissal(dismissal: Dismissal) -> str:
    tables = some_of(list(dict.fromkeys(str(one.pair) for one in dismissal.findings))) or "no table"
    count = sum(one.count for one in dismissal.findings)
    return visible(f"Dismissed {count:,} finding(s) of {tables}: {dismissal.reason}")


def _trend(name: str, counts: list[int]) -> str:
    bars = "".join(_BARS[-(-count * (len(_BARS) - 1) // max(*counts, 1))] for count in counts)
    return f"  {name:12}{bars}  {counts[0]:,} -> {counts[-1]:,}"
