from argparse import Namespace

from ..engine.config import load_config
from ..engine.history import History
from ..engine.store import Store
from ..reports.history import describe_dismissal, render_history
from ..reports.wording import visible
from . import print_output


def execute(options: Namespace) -> int:
    config = load_config(options.config, forced_vars=dict(options.var))
    store = Store.at(config.output_dir, config.name)
    history = History(store)
    results = list(history.results())[::-1]
    print_output(render_history(results) if results else visible(f"There is no run in {store.location()} yet."))
    if repairs := store.repair_ids():
        print_output("\n".join(["", "Repairs, each of which can be undone:", *(f"  {one}" for one in repairs)]))
    if dismissals := history.dismissals():
        print_output("\n".join(["", *(f"{one.id}  {describe_dismissal(one)}" for one in dismissals)]))
    return 0
