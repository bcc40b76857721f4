"""Commands that a report offers, to be pasted into a shell."""

import shlex
from argparse import Namespace

from ..engine.config import Config


def command_line(verb: str, words: list[str], options: Namespace, config: Config) -> str:
    """With the config and the vars that this command was given."""
    shown = (f"--var={name}={value}" for name, value in options.var if name not in config.masked_vars)
    # The shell refuses such a command until its variable is set, whereas a placeholder would be taken for the value.
    masked = (f'--var={name}="${{VAR_{name}:?}}"' for name in dict(options.var) if name in config.masked_vars)
    return " ".join([shlex.join(["pgreconcile", verb, f"--config={options.config}", *shown, *words]), *masked])
