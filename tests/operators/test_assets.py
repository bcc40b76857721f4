import sqlite3
from contextlib import closing

from dev.cluster import free_port


def test_a_run_that_compared_nothing_succeeds_but_emits_no_event(run_dag, airflow, dbs):
    def events():
        with closing(sqlite3.connect(airflow.folder / "airflow.db")) as metadata:
            return metadata.execute("SELECT count(*) FROM asset_event WHERE source_dag_id = 'single'").fetchone()[0]

    dbs.load("CREATE TABLE t (id int PRIMARY KEY)")
    audit, before = {"tables": [{"source_table": "t"}], "offline_grace": "1d"}, events()
    assert (run_dag("single", **audit).state, events()) == ("success", before + 1)
    run = run_dag("single", {"AIRFLOW_CONN_DEVICE": dbs.target.cluster.url(dbs.target.name, free_port())}, **audit)
    assert (run.state, run.summary["verdict"], events()) == ("success", "warn", before + 1)
