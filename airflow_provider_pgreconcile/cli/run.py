"""`run` and `recheck`."""

import shlex
import sys
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from pathlib import Path

from ..api.job import Job, direct_config
from ..api.results import Result
from ..engine.config import FullConfig, load_config, read_as_of
from ..engine.errors import AuditError, ConfigError
from ..engine.model import AuditResult, Verdict
from ..engine.private import open_private
from ..engine.progress import Estimate, Progress
from ..engine.store import Store, new_run
from ..reports.exports import write_csv, write_parquet
from ..reports.markdown import render_markdown
from ..reports.page import render_html
from ..reports.report import Report
from ..reports.summary import render_summary
from ..reports.terminal import render_terminal
from ..reports.wording import visible
from . import EXIT_CODES, print_error, print_output, write_copy
from .commands import command_line


def execute(options: Namespace) -> int:
    store = None
    try:
        done = _audit(options)
        report, store = done.report, done.store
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


def _audit(options: Namespace) -> Result:
    watch = _progress_bar if sys.stderr.isatty() and not options.quiet else nullcontext
    as_of = read_as_of(options.as_of)
    if not options.config:  # its report offers no commands, since its URLs may hold passwords
        return Job(_config_from_options(options), watch=watch).audit(as_of=as_of)
    config = _config_from_file(options)
    job = Job(config, options.target, watch, partial(_next_commands, options, config))
    return job.recheck(options.table) if options.command == "recheck" else job.audit(options.table, as_of)


def _next_commands(options: Namespace, config: FullConfig, result: AuditResult) -> dict[str, str]:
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
    return direct_config(options.source, options.target[0], options.table, options.key)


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
