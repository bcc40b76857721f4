from argparse import Namespace
from datetime import datetime, timezone
from itertools import chain

from ..engine.config import FullConfig, load_config
from ..engine.errors import AuditError
from ..engine.model import on_target
from ..reports.wording import describe_key, visible
from . import print_output


def execute(options: Namespace) -> int:
    config = load_config(options.config, forced_vars=dict(options.var))
    if options.connect:
        _check_databases(config)
    entries = len(config.tables)
    counted = f"{entries} {'entry' if entries == 1 else 'entries'} in tables"
    counted += f", {len(config.aggregates)} in aggregates" if config.aggregates else ""
    print_output(f"Config is valid: {options.config} ({counted})")
    return 0


def _check_databases(config: FullConfig) -> None:
    from ..connections import direct_connectors
    from ..engine.audit import Audit
    from ..engine.store import Store, new_run

    store = Store.at(config.output_dir, config.name)
    with Audit(config.without_databases(), direct_connectors(config), store) as audit:
        plan = audit.plan(new_run(config.name))
        schemas, rehearsals = audit.compare_schemas(plan.units), audit.rehearse(plan.units + plan.checks)
    problems = []
    for failure in filter(None, (plan.failure, *plan.target_failures.values())):
        if config.excuses(failure):
            print_output(visible(f"Offline, so not checked: {failure.message}"))
        else:
            problems.append(failure.message)
    problems += [
        f"{one.pair}: {one.failure.message}" for one in (*plan.unresolved, *schemas, *rehearsals) if one.failure
    ]
    for one in rehearsals:
        if one.method:
            print_output(visible(f"{one.pair}: {len(one.method.columns)} column(s), key {describe_key(one.method)}"))
    accepted = [entry for entry in config.accept if entry.expires >= datetime.now(timezone.utc).date()]
    for item in chain(*plan.drift.values(), *(outcome.drift for outcome in schemas)):
        if item.breaking and not any(entry.covers_drift(item) for entry in accepted):
            subject = on_target(".".join(filter(None, [item.table, item.column])), item.target)
            print_output(visible(f"{subject}: {item.detail}. A run would fail."))
    if problems:
        raise AuditError("\n".join(dict.fromkeys(problems)))
