"""The report as one page that needs nothing else."""

from __future__ import annotations

from functools import cache
from typing import TYPE_CHECKING

from .. import __version__
from ..engine.model import Status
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

if TYPE_CHECKING:
    import jinja2

_MOST_FINDINGS = 4000  # on a page, shared among the tables that have any


@cache
def load_template() -> jinja2.Template:
    import jinja2  # so that the databases can be set to work first

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "number": "{:,}".format,
        "visible": visible,
        "describe_history": describe_history,
        "describe_scan": describe_scan,
        "describe_coverage": describe_coverage,
        "describe_left_out": describe_left_out,
        "describe_key": describe_key,
        "describe_drift": describe_drift,
    }
    return environment.get_template("report.html")


def render_html(report: Report) -> str:
    return load_template().render(
        report=report,
        result=report.result,
        tables=sorted(report.result.tables, key=lambda table: -table.verdict.rank),
        findings_per_table=max(_MOST_FINDINGS // max(len(report.samples), 1), 1),
        Status=Status,
        version=__version__,
    )
