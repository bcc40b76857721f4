from argparse import Namespace

from ..engine.config import FullConfig, load_config
from ..engine.errors import AuditError
from ..engine.model import Verdict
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
    from ..engine.verdict.partial import describe, judge_drift
    from ..engine.verdict.targets import Attendance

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
    failing = [one.text for one in Attendance(audit.config, plan, ()).reasons() if one.verdict is Verdict.FAIL]
    failing += [describe(item) for item, verdict in judge_drift(audit.config, plan, schemas) if verdict is Verdict.FAIL]
    for text in failing:
        print_output(visible(f"{text}. A run would fail."))
    if problems:
        raise AuditError("\n".join(dict.fromkeys(problems)))
