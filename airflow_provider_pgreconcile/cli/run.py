"""`run` and `recheck`."""

import hashlib
import shlex
import sys
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from pathlib import Path

from ..connections import direct_connectors, without_password
from ..engine.audit import Audit
from ..engine.config import FullConfig, escaped, load_config, read_as_of
from ..engine.errors import AuditError, ConfigError
from ..engine.model import AuditResult, Side, Verdict
from ..engine.private import open_private
from ..engine.progress import Estimate, Progress
from ..engine.store import Store, new_run
from ..recheck import run_recheck
from ..reports.exports import write_csv, write_parquet
from ..reports.markdown import render_markdown
from ..reports.page import render_html
from ..reports.report import Report
from ..reports.summary import render_summary
from ..reports.terminal import render_terminal
from ..reports.wording import visible
from ..runner import publish, run_audit
from . import EXIT_CODES, print_error, print_output, write_copy
from .commands import command_line


def execute(options: Namespace) -> int:
    store = None
    try:
        report, store = _audit(options)
    except AuditError as error:
        report = Report(AuditResult(run=new_run(options.config.stem if options.config else "direct")).with_error(error))

    result = report.result
    errors = [reason.text for reason in result.reasons if reason.verdict is Verdict.ERROR]
    if options.quiet:
        errors += [f"{part.pair}: {part.error}" for part in result.parts if part.error]
    print_error("\n".join(errors))
    if not options.quiet:
        print_output(render_terminal(report))
    _write_copies(report, store, options)
    return EXIT_CODES[result.verdict]


def _audit(options: Namespace) -> tuple[Report, Store]:
    config = _config_from_file(options) if options.config else _config_from_options(options)
    as_of = read_as_of(options.as_of)
    store = Store.at(config.output_dir, config.name)
    with (
        Audit(
            config.without_databases(), direct_connectors(config, options.target if options.config else ()), store
        ) as audit,
        _progress_bar(audit.progress) if sys.stderr.isatty() and not options.quiet else nullcontext(),
    ):
        run = new_run(config.name, is_recheck=options.command == "recheck", as_of=as_of)
        result = (run_recheck if run.is_recheck else run_audit)(
            audit, run, only=options.table if options.config else ()
        )
    return publish(result, store, config.keep_runs, commands=_next_commands(options, result, config)), store


def _next_commands(options: Namespace, result: AuditResult, config: FullConfig) -> dict[str, str]:
    """There are none without a config, since its URLs may hold passwords."""
    if not options.config:
        return {}
    own = [f"--target={name}" for name in options.target]
    chosen = [*own, *(f"--table={name}" for name in options.table)]  # a repair keeps to the tables of its run
    commands = {"Run the audit again": ["run", *chosen, *([f"--as-of={options.as_of}"] if options.as_of else [])]}
    if result.verdict is not Verdict.ERROR and (result.history or result.aggregates):
        commands = {"Check again just what was flagged": ["recheck", *chosen]}
    if result.history["new"] + result.history["still_open"]:
        commands["See what a repair would change; this writes nothing"] = [
            "repair",
            *own,
            f"--run={result.run.id}",
            "--mode=upsert",
        ]
    output_dir = config.output_dir
    from_anywhere = options.config.is_absolute() and (output_dir.startswith(("/", "~")) or "://" in output_dir)
    here = "" if from_anywhere else f"cd {shlex.quote(str(Path.cwd()))} && "
    # Control characters could act as the text is pasted.
    return {
        purpose: line
        for purpose, (verb, *words) in commands.items()
        if (line := here + command_line(verb, words, options, config)).isprintable()
    }


def _config_from_file(options: Namespace) -> FullConfig:
    if options.source or options.key:
        raise ConfigError("--source and --key are for a run without --config. Set them in the config.")
    return load_config(options.config, forced_vars=dict(options.var))


def _config_from_options(options: Namespace) -> FullConfig:
    if not (options.source and len(options.target) == 1 and options.table):
        raise ConfigError("Give --config, or else --source, one --target and --table.")
    urls = {Side.SOURCE: options.source, Side.TARGET: options.target[0]}
    # Each pair of databases gets a history of its own.
    databases = hashlib.sha256(repr([without_password(*item) for item in urls.items()]).encode()).hexdigest()
    key = {"key_columns": list(map(escaped, options.key))} if options.key else {}
    settings = {
        "name": f"direct-{databases[:8]}",
        "missing_grace": 0,
        "databases": {str(side): {"url": escaped(url)} for side, url in urls.items()},
        "tables": [{"source_table": escaped(name), **key} for name in options.table],
    }
    return load_config(settings)


def _write_copies(report: Report, store: Store | None, options: Namespace) -> None:
    write_copy(options.html_output, partial(_write_page, report))
    write_copy(options.json_output, lambda path: path.write_text(render_summary(report), encoding="utf-8"))
    write_copy(options.markdown_output, lambda path: path.write_text(render_markdown(report), encoding="utf-8"))
    write_copy(options.csv_output, partial(write_csv, report.result, store))
    write_copy(options.parquet_output, partial(write_parquet, report.result, store))


def _write_page(report: Report, path: Path) -> None:
    with open_private(path) as file:
        file.write(render_html(report).encode())


@contextmanager
def _progress_bar(progress: Progress) -> Iterator[None]:
    from rich.console import Console
    from rich.progress import BarColumn, TextColumn
    from rich.progress import Progress as Bar

    text = TextColumn("{task.description}", markup=False)
    with Bar(BarColumn(20), text, console=Console(stderr=True), transient=True, auto_refresh=False) as bar:
        task = bar.add_task("Reading the catalogs", total=1)

        def show(estimate: Estimate) -> None:
            if estimate.tables:
                bar.update(task, completed=estimate.share_done, description=visible(str(estimate)), refresh=True)

        with progress.watched(show, every_seconds=0.2):
            yield
