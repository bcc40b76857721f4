"""`repair`, `sync` and `undo`."""

import json
from argparse import Namespace

from ..api.job import Job
from ..api.repairs import open_repair, read_request
from ..engine.config import Config, load_config
from ..engine.errors import ConfigError
from ..engine.model import RepairResult
from ..reports.repair import render_repair
from ..reports.terminal import render_terminal
from ..reports.wording import visible
from . import EXIT_CODES, print_error, print_output, write_copy
from .commands import command_line


def execute(options: Namespace) -> int:
    if options.apply and options.sql_output:
        raise ConfigError("--sql-output saves a dry run. Leave out --apply.")
    config = load_config(options.config, forced_vars=dict(options.var))
    job = Job(config, options.target)
    request = read_request(
        options.apply, options.mode, options.to, options.overwrite_edits, options.triggers, options.allow_mass_delete
    )
    with open_repair(config.name, request, options.table) as repair:
        if options.apply:  # said first, so that a repair that is killed can be undone too
            print_output(f"Repair {repair.id}\n")
        if options.command == "sync":
            done = job.sync(repair, options.table, options.create_missing)
        elif options.command == "undo":
            done = job.undo(repair, options.repair)
        else:
            done = job.repair(repair, options.run)
        result = done.details
        print_error("\n".join(result.errors))
        print_output(render_repair(result, next_step=_next_step(options, result, config)))
        for table in repair.write_script(options.sql_output) if options.sql_output else ():
            print_output(visible(f"The script leaves out {table}, which has masked columns."))

    summary = result.model_dump(mode="json") | {"verdict": result.verdict}
    write_copy(options.json_output, lambda path: path.write_text(json.dumps(summary, indent=2), encoding="utf-8"))
    if done.audit and options.apply:
        print_output(f"\n{render_terminal(done.audit.report)}")
    return EXIT_CODES[done.verdict]


def _next_step(options: Namespace, result: RepairResult, config: Config) -> str | None:
    if result.journal and result.total():
        return f"To take it back: {command_line('undo', [f'--repair={result.id}', '--apply'], options, config)}"
    if result.applied or not (result.total() or result.statements):
        return None
    if result.statements or not result.run_id:
        return "To write it, add --apply."
    words = [f"--run={result.run_id}"]
    words += [f"--{name}={one}" for name in ("target", "table") for one in getattr(options, name)]
    words += [f"--{name}={one}" for name in ("mode", "to", "triggers") if (one := getattr(options, name))]
    words += ["--overwrite-edits"] * options.overwrite_edits + ["--allow-mass-delete"] * options.allow_mass_delete
    return f"To write just that: {command_line('repair', [*words, '--apply'], options, config)}"
