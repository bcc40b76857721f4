"""The report as one page that needs nothing else. These modules choose what it shows; the templates hold its markup."""

from __future__ import annotations

import base64
import hashlib
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from importlib.resources import files
from typing import TYPE_CHECKING

from ... import __version__
from ...engine.model import GroupState, Status, Verdict
from .. import wording
from ..report import Report
from . import charts, marks, overview
from .selection import Need, select

if TYPE_CHECKING:
    import jinja2

_SECONDS_FOR_THE_FIRST_QUERIES = 0.15  # which compiling would hold up
_LIKELIEST_FIRST = ("report", "macros", "coverage", "method", "changes", "needs", "clusters", "findings", "next")


@cache
def _environment() -> jinja2.Environment:
    import jinja2  # so that the databases can be set to work first

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__name__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        optimized=False,  # each is rendered once
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"number": "{:,}".format, "visible": wording.visible, "utc": wording.describe_time}
    environment.globals |= {"wording": wording, "charts": charts, "marks": marks, "overview": overview}
    environment.globals |= {kind.__name__: kind for kind in (GroupState, Need, Status, Verdict)}
    return environment


@contextmanager
def compiling_templates() -> Iterator[None]:
    """Around a wait for the databases. A short wait does not last longer for it."""
    is_over = threading.Event()

    def compile_ahead() -> None:
        is_over.wait(_SECONDS_FOR_THE_FIRST_QUERIES)
        for name in _LIKELIEST_FIRST:
            if not is_over.is_set():
                _environment().get_template(f"{name}.html")

    with ThreadPoolExecutor(1) as meanwhile:
        meanwhile.submit(compile_ahead)
        try:
            yield
        finally:
            is_over.set()


def render_notice(text: str, task_ids: Sequence[str] = ()) -> str:
    """What Airflow's UI shows in place of a report."""
    return _environment().get_template("notice.html").render(text=text, task_ids=task_ids)


def render_html(report: Report) -> str:
    assets = files(__name__) / "templates"
    style, script = (assets.joinpath(name).read_text(encoding="utf-8") for name in ("report.css", "report.js"))
    page = _environment().get_template("report.html")
    return page.render(
        report=report,
        result=report.result,
        selection=select(report),
        style=style,
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        version=__version__,
    )
