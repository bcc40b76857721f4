"""The `pgreconcile` command. Each subcommand imports what it needs, so that `--help` answers at once."""

import argparse
import gc
import os
import signal
import sys
from collections.abc import Callable, Sequence
from importlib import import_module
from pathlib import Path

from .. import __version__
from ..engine.errors import AuditError

EXIT_CODES = {"pass": 0, "warn": 0, "fail": 1, "error": 2}
_INTERRUPTED = 130


def main(arguments: Sequence[str] | None = None) -> int:
    parser = _parser()
    options, unknown = parser.parse_known_args(arguments)
    if unknown:
        parser.error(f"unrecognized arguments: {' '.join('(a URL)' if '://' in word else word for word in unknown)}")
    try:
        # Imports make many objects and no garbage, so collecting meanwhile would only slow them.
        gc.disable()
        command = import_module(f"{__name__}.{getattr(options, 'module', options.command)}")
        gc.freeze()
        gc.enable()
        signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that it too cancels the queries and tidies up
        return int(command.execute(options))
    except AuditError as error:
        print_error(str(error))
        return EXIT_CODES["error"]
    except KeyboardInterrupt:
        print_error("Interrupted.")
        return _INTERRUPTED
    except Exception as error:  # Python's own exit code would read as the verdict `fail`
        from ..engine.lanes import trace_of

        print(f"Traceback of a bug; please report it:\n{trace_of(error)}", file=sys.stderr)
        return EXIT_CODES["error"]


def print_error(message: str) -> None:
    from ..reports.wording import visible

    for line in message.splitlines():
        print(f"Error: {visible(line)}", file=sys.stderr)


def write_copy(path: Path | None, write: Callable[[Path], object]) -> None:
    """A copy that cannot be written is reported, and leaves the exit code as it is."""
    try:
        if path:
            write(path)
    except OSError as error:
        print_error(f"Cannot write {path}: {error.strerror}. Choose a folder that exists and is writable.")
    except AuditError as error:
        print_error(f"Cannot write {path}. {error}")


def print_output(text: str) -> None:
    """Neither a terminal's narrow encoding nor a closed pipe may cost the exit code."""
    if sys.stdout.isatty():
        from ..reports.terminal import coloured

        text = coloured(text)
    try:
        print(text.encode(sys.stdout.encoding, "backslashreplace").decode(sys.stdout.encoding), flush=True)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="pgreconcile",
        description="Check that two Postgres databases agree.",
        epilog="Exit codes: 0 pass or warn, 1 fail, 2 something could not be checked.",
    )
    parser.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    commands = parser.add_subparsers(dest="command", required=True)

    init = commands.add_parser("init", help="write a starter config")
    init.add_argument(
        "--output", type=Path, default=Path("pgreconcile_config.yaml"), metavar="PATH", help="default: %(default)s"
    )

    validate = commands.add_parser("validate", help="check a config")
    _add_config(validate, required=True)
    validate.add_argument("--connect", action="store_true", help="also check tables, columns, keys, filters and rights")

    run = commands.add_parser("run", help="compare the databases")
    _add_config(run, required=False)
    _add_run_options(run)
    run.add_argument("--as-of", metavar="TIME", help="where the windows of aggregates end; default: now")
    direct = run.add_argument_group("without a config, and with no grace for missing rows")
    direct.add_argument("--source", metavar="URL", help="postgresql://user@host:5432/dbname")
    direct.add_argument(
        "--key", action="append", default=[], metavar="COLUMN", help="may be repeated; default: detected"
    )

    recheck = commands.add_parser("recheck", help="compare the schemas, and only the keys that were flagged")
    _add_config(recheck, required=True)
    _add_run_options(recheck)
    recheck.set_defaults(module="run", source=None, key=[], as_of=None)

    repair = commands.add_parser("repair", help="write a run's differences to one side; a dry run without --apply")
    repair.add_argument("--run", metavar="ID", help="default: the latest")
    sync = commands.add_parser("sync", help="run, repair, and check again")
    sync.add_argument("--create-missing", action="store_true", help="add the tables and columns that a target lacks")
    for command in (repair, sync):
        _add_repair_options(command)
    undo = commands.add_parser("undo", help="take a repair back")
    undo.add_argument("--repair", required=True, metavar="ID")
    undo.set_defaults(mode=None, to=None, overwrite_edits=False, allow_mass_delete=False, table=[], sql_output=None)
    for command in (repair, sync, undo):
        _add_config(command, required=True)
        command.add_argument("--target", action="append", default=[], metavar="NAME", help="only these targets")
        command.add_argument(
            "--triggers", choices=("guarded", "on", "off"), help="guarded skips a row whose triggers change other data"
        )
        command.add_argument("--apply", action="store_true", help="write to the database")
        command.add_argument("--json-output", type=Path, metavar="PATH", help="also write the counts here")
        command.set_defaults(module="repair")

    dismiss = commands.add_parser("dismiss", help="close findings that are open or lost, with a reason")
    _add_config(dismiss, required=True)
    dismiss.add_argument("--target", metavar="NAME", help="only this target, which may have left the config")
    dismiss.add_argument("--table", metavar="NAME", help="only this source table")
    dismiss.add_argument("--key", action="append", default=[], help="a value or a JSON object; default: every finding")
    dismiss.add_argument("--reason", required=True, metavar="TEXT", help="kept in the history")

    _add_config(commands.add_parser("history", help="list earlier runs and their trends"), required=True)
    return parser


def _add_run_options(command: argparse.ArgumentParser) -> None:
    command.add_argument("--table", action="extend", nargs="+", default=[], metavar="NAME", help="only these tables")
    command.add_argument(
        "--target", action="append", default=[], metavar="NAME", help="only these targets; without a config, a URL"
    )
    command.add_argument("--html-output", type=Path, metavar="PATH", help="also write the HTML report here")
    command.add_argument("--json-output", type=Path, metavar="PATH", help="also write the summary here")
    command.add_argument("--csv-output", type=Path, metavar="PATH", help="write every finding here, for a spreadsheet")
    command.add_argument("--parquet-output", type=Path, metavar="PATH", help="likewise, for a program")
    command.add_argument("--markdown-output", type=Path, metavar="PATH", help="write a summary for chat or email here")
    command.add_argument("--quiet", action="store_true", help="print nothing but errors")


def _add_repair_options(command: argparse.ArgumentParser) -> None:
    command.add_argument(
        "--mode", choices=("insert", "upsert", "mirror"), help="upsert also updates, mirror also deletes"
    )
    command.add_argument("--to", choices=("target", "source"), help="the side that is written; default: target")
    command.add_argument("--overwrite-edits", action="store_true", help="also write rows that side may have changed")
    command.add_argument("--allow-mass-delete", action="store_true", help="mirror a side that has lost many rows")
    command.add_argument("--table", action="extend", nargs="+", default=[], metavar="NAME", help="only these tables")
    command.add_argument("--sql-output", type=Path, metavar="PATH", help="save a dry run's changes as a script")


def _add_config(command: argparse.ArgumentParser, required: bool) -> None:
    command.add_argument("--config", type=Path, required=required, metavar="PATH", help="a YAML file")
    command.add_argument(
        "--var", type=_var, action="append", default=[], metavar="NAME=VALUE", help="a value for filters"
    )


def _var(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not (name.strip() and equals):
        raise argparse.ArgumentTypeError("write it as NAME=VALUE")
    return name.strip(), value
