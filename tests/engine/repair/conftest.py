import json
import re

import pytest


@pytest.fixture
def command(pgreconcile, dbs):
    """Runs a subcommand on the config that was last written. `tables` are those of its JSON output."""

    def run(name, *options):
        output = dbs.folder / "output.json"
        output.unlink(missing_ok=True)
        done = pgreconcile(name, "--config", dbs.folder / "audit.yaml", "--json-output", output, *options)
        done.tables = json.loads(output.read_bytes())["tables"] if output.exists() else None
        done.id = "".join(re.findall(r"^Repair (\S+)", done.out))
        return done

    return run
