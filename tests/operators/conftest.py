import json
import sqlite3
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import pytest

from dev.airflow_home import AirflowHome


@pytest.fixture(scope="session")
def airflow(tmp_path_factory):
    with closing(AirflowHome(tmp_path_factory.mktemp("airflow"), Path(__file__).with_name("dags"))) as home:
        yield home


@pytest.fixture
def metadata_file(airflow):
    """Airflow's database, which is put back afterwards, so that no test sees another's runs."""
    path = airflow.folder / "airflow.db"
    with closing(sqlite3.connect(":memory:")) as unused:
        with closing(sqlite3.connect(path)) as metadata:
            metadata.backup(unused)
        yield path
        with closing(sqlite3.connect(path)) as metadata:
            unused.backup(metadata)


@dataclass
class DagRun:
    state: str
    tasks: dict  # state, by task id and label
    xcoms: str  # those that this run pushed
    metadata: str  # all that this test's runs have stored
    log: str
    folder: Path | None

    @property
    def summary(self):
        return json.loads((self.folder / "summary.json").read_bytes())


@pytest.fixture
def run_dag(airflow, metadata_file, dbs, tmp_path):
    """Runs a DAG under `airflow dags test`, and reads what became of it from Airflow's own database."""
    earlier = set()

    def run(dag_id, variables=None, options=(), **audit):
        output = tmp_path / "runs"
        variables = {
            "AUDIT": json.dumps({"output_dir": str(output), "name": tmp_path.name, **audit}),
            "AIRFLOW_CONN_CENTRAL": dbs.source.url,
            "AIRFLOW_CONN_DEVICE": dbs.target.url,
        } | (variables or {})
        log = airflow.run_warm("dags", "test", dag_id, *options, **variables).stdout
        with closing(sqlite3.connect(metadata_file)) as metadata:
            newest = "SELECT run_id, state FROM dag_run WHERE dag_id = ? ORDER BY id DESC"
            run_id, state = metadata.execute(newest, [dag_id]).fetchone() or pytest.fail(log)
            tasks = (
                "SELECT task_id || coalesce(' ' || rendered_map_index, ''), state FROM task_instance WHERE run_id = ?"
            )
            states = dict(metadata.execute(tasks, [run_id]))
            dump = list(metadata.iterdump())
        # The table's name and its tie to a run depend on Airflow's version. No two runs' rows are equal.
        xcoms = "".join(line for line in dump if line.startswith('INSERT INTO "xcom') and line not in earlier)
        earlier.update(dump)
        for database in (dbs.source, dbs.target):
            assert database.cluster.password not in "".join(dump)
        folder = max((report.parent for report in output.glob("*/*/report.html")), default=None)
        return DagRun(state, states, xcoms, "".join(dump), log, folder)

    return run
