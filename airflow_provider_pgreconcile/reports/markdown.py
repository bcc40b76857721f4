"""A short summary for chat and email. Like `summary.json`, it holds no row values."""

from __future__ import annotations

import re

from ..engine.errors import some_of
from ..engine.model import MISMATCHES, MISSING, Verdict, on_target
from .page.overview import checked, grounds, is_fleet, left_out
from .report import Report
from .wording import TITLES, describe_coverage, describe_left_out, describe_time, describe_totals, visible

_MOST_GROUNDS = 8
# An underscore within a word is no markup. The colon, the dot and @ would make links and mentions.
_MARKUP = re.compile(r"[\\`*\[\]<>|~&#!$@]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.", re.IGNORECASE)


def render_markdown(report: Report) -> str:
    result, history = report.result, report.result.history
    lines = [f"**{TITLES[result.verdict]}: {_text(result.run.name)}** ({describe_time(result.run.started_at)})", ""]
    found = grounds(result, Verdict.ERROR, Verdict.FAIL, Verdict.WARN)
    for verdict, subject, text in found[:_MOST_GROUNDS]:
        lines.append(f"- {TITLES[verdict]}: {_text(f'{subject}: ' * bool(subject) + text)}")
    lines += [f"- And {len(found) - _MOST_GROUNDS:,} more."] * bool(found[_MOST_GROUNDS:])
    lines += [""] * bool(found)

    facts = [f"Checked {checked(result):,} of {result.wanted:,} table(s) and check(s)."]
    if missing := [on_target(str(item.table), item.target) for item in result.missing_tables]:
        facts.append(f"Missing on the target: {some_of(missing)}.")
    if is_fleet(result):
        facts.append(f"{len(result.offline):,} of {len(result.targets):,} target(s) offline.")
    if result.tables:
        facts.append(f"{result.total(*MISMATCHES):,} mismatch(es) and {result.total(*MISSING):,} missing row(s):")
        facts.append(f"{describe_totals(history)}.")
    facts += [f"Left out: {describe_left_out(left_out(result))}."] * bool(left_out(result))
    lines.append(_text(" ".join([*facts, *describe_coverage(result)[:_MOST_GROUNDS]])))
    if location := report.html_location:  # as code, so that it can be copied from plain text too
        lines += ["", f"Report: {_text(location) if '`' in location else f'`{visible(location)}`'}"]
    return "\n".join(lines) + "\n"


def _text(text: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", visible(text))
