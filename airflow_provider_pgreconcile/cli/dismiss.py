from argparse import Namespace

from ..engine.config import load_config
from ..engine.dismiss import dismiss
from ..engine.store import Store
from ..reports.history import describe_dismissal
from . import print_output


def execute(options: Namespace) -> int:
    config = load_config(options.config, forced_vars=dict(options.var))
    store = Store.at(config.output_dir, config.name)
    print_output(describe_dismissal(dismiss(store, options.reason, options.target, options.table, options.key)))
    return 0
