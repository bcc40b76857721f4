import shlex
from argparse import Namespace
from importlib.resources import files

from ..engine.errors import AuditError
from . import print_output


def execute(options: Namespace) -> int:
    path = options.output
    if path.exists():
        raise AuditError(f"{path} exists already. Choose another path with --output.")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("xb") as file:
            file.write(files(__package__).joinpath("starter.yaml").read_bytes())
    except OSError as error:
        raise AuditError(f"Cannot write {path}: {error.strerror}. Choose another path with --output.") from None
    print_output(f"Wrote {path}. Fill in your databases, then:\n  pgreconcile run --config {shlex.quote(str(path))}")
    return 0
