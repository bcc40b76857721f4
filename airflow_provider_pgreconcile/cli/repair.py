"""`repair`, `sync` and `undo`."""

import json
from argparse import Namespace

from ..connections import direct_connectors
from ..engine.audit import Audit
from ..engine.config import Config, load_config
from ..engine.errors import ConfigError
from ..engine.model import Mode, RepairResult, Side, Triggers
from ..engine.repair.choices import Request
from ..engine.repair.run import Repair
from ..engine.store import Store
from ..repairer import sync
from ..reports.repair import render_repair
from ..reports.terminal import render_terminal
from ..reports.wording import visible
from . import EXIT_CODES, print_error, print_output, write_copy
from .commands import command_line


def execute(options: Namespace) -> int:
    if options.apply and options.sql_output:
        raise ConfigError("--sql-output saves a dry run. Leave out --apply.")
    config = load_config(options.config, forced_vars=dict(options.var))
    store, connectors = Store.at(config.output_dir, config.name), direct_connectors(config, options.target)
    mode, to = options.mode and Mode(options.mode), options.to and Side(options.to)
    triggers = options.triggers and Triggers(options.triggers)
    request = Request(options.apply, mode, to, options.overwrite_edits, triggers, options.allow_mass_delete)

    def open_audit() -> Audit:
        return Audit(config.without_databases(), connectors, store)

    report = None
    with Repair(config.name, request, options.table) as repair:
        if options.apply:  # said first, so that a repair that is killed can be undone too
            print_output(f"Repair {repair.id}\n")
        if options.command == "sync":
            result, report = sync(open_audit, repair, options.table, options.create_missing)
        else:
            with open_audit() as audit:
                if options.command == "undo":
                    repair.undo(audit, options.repair)
                else:
                    repair.repair(audit, audit.history.audited(options.run))
                result = repair.finish(audit)
        print_error("\n".join(result.errors))
        print_output(render_repair(result, next_step=_next_step(options, result, config)))
        for table in repair.write_script(options.sql_output) if options.sql_output else ():
            print_output(visible(f"The script leaves out {table}, which has masked columns."))

    summary = result.model_dump(mode="json") | {"verdict": result.verdict}
    write_copy(options.json_output, lambda path: path.write_text(json.dumps(summary, indent=2), encoding="utf-8"))
    if not (report and options.apply):
        return EXIT_CODES[result.verdict]
    print_output(f"\n{render_terminal(report)}")
    return max(EXIT_CODES[result.verdict], EXIT_CODES[report.result.verdict])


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
