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


@dataclass
class DagRun:
    state: str
    tasks: dict  # state, by task id and label
    xcoms: str
    metadata: str
    log: str
    folder: Path | None

    @property
    def summary(self):
        return json.loads((self.folder / "summary.json").read_bytes())


@pytest.fixture
def run_dag(airflow, dbs, tmp_path):
    """Runs a DAG under `airflow dags test`, and reads what became of it from Airflow's own database."""

    def run(dag_id, variables=None, options=(), **audit):
        output = tmp_path / "runs"
        variables = {
            "AUDIT": json.dumps({"output_dir": str(output), "name": tmp_path.name, **audit}),
            "AIRFLOW_CONN_CENTRAL": dbs.source.url,
            "AIRFLOW_CONN_DEVICE": dbs.target.url,
        } | (variables or {})
        log = airflow.run_warm("dags", "test", dag_id, *options, **variables).stdout
        with closing(sqlite3.connect(airflow.folder / "airflow.db")) as metadata:
            newest = "SELECT run_id, state FROM dag_run WHERE dag_id = ? ORDER BY id DESC"
            run_id, state = metadata.execute(newest, [dag_id]).fetchone() or pytest.fail(log)
            tasks = (
                "SELECT task_id || coalesce(' ' || rendered_map_index, ''), state FROM task_instance WHERE run_id = ?"
            )
            states = dict(metadata.execute(tasks, [run_id]))
            # The table's name depends on Airflow's version.
            dump = list(metadata.iterdump())
            xcoms = "".join(line for line in dump if line.startswith('INSERT INTO "xcom'))
        folder = max((report.parent for report in output.glob("*/*/report.html")), default=None)
        return DagRun(state, states, xcoms, "".join(dump), log, folder)

    return run
