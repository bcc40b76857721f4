import json
import threading
import time
from types import SimpleNamespace

import pytest
from airflow.sdk.exceptions import TaskDeferred

from airflow_provider_pgreconcile.sensors import PgSchemaDiffSensor, PgTableDiffSensor

TABLES = [{"source_table": "t", "key_columns": "id"}]


def sensor(**arguments):
    return {"SENSOR": json.dumps({"poke_interval": 0.2, **arguments})}


@pytest.fixture
def lagging(dbs):
    return dbs.load("CREATE TABLE t (id int PRIMARY KEY)", "INSERT INTO t VALUES (1)")


@pytest.mark.parametrize("mode", [{"mode": "poke"}, {"mode": "reschedule"}, {"deferrable": True}], ids=str)
def test_it_waits_until_the_row_has_arrived_and_leaves_no_run(run_dag, lagging, mode):
    def sync_after_the_first_look():
        while not list(lagging.folder.glob("runs/*/keys/*.key")):
            time.sleep(0.1)
        time.sleep(2)
        lagging.target.sql("INSERT INTO t VALUES (1)")

    threading.Thread(target=sync_after_the_first_look, daemon=True).start()
    run = run_dag("table_sensor", sensor(timeout=60, **mode), tables=TABLES)
    assert (run.tasks, list(lagging.folder.glob("runs/*/2*"))) == ({"wait": "success"}, [])
    assert "0 missing" in run.log.rpartition("1 missing")[2] != run.log


@pytest.mark.parametrize(
    ("dag_id", "arguments", "state"),
    [("table_sensor", {"deferrable": True}, "failed"), ("schema_sensor", {"soft_fail": True}, "skipped")],
)
def test_a_timeout_ends_in_a_report(run_dag, lagging, dag_id, arguments, state):
    lagging.target.sql("ALTER TABLE t ADD extra int")
    run = run_dag(dag_id, sensor(timeout=1, **arguments), tables=TABLES)
    assert (run.tasks, run.summary["tables"][0]["counts"]["only_in_source"]) == ({"wait": state}, 1)
    assert "1 row missing on the target" in run.xcoms


@pytest.mark.parametrize("mode", [{"mode": "reschedule"}, {"deferrable": True}], ids=str)
def test_a_group_that_waits_in_vain_judges_its_last_look(run_dag, lagging, mode):
    run = run_dag("waiting_group", sensor(**mode), tables=TABLES, missing_grace=0)
    assert {name.split()[0]: state for name, state in run.tasks.items()} == {
        "audit.plan": "success",
        "audit.schema_diff": "success",
        "audit.table_diff": "skipped",
        "audit.report": "failed",
    }
    assert run.summary["tables"][0]["history"]["new"] == 1
    assert len(list(run.folder.glob("findings/*.parquet"))) == 1


def test_a_group_waits_for_a_column_then_compares_it_and_its_totals(run_dag, lagging):
    lagging.load("", "ALTER TABLE t ADD late int DEFAULT 7", "INSERT INTO t VALUES (1)")
    totals = [{"source_table": "t", "measures": {"late": "sum(late)"}}]
    run = run_dag("migrating_group", tables=[TABLES[0] | {"shards": 2}], aggregates=totals)
    assert (set(run.tasks.values()), run.summary["verdict"]) == ({"success"}, "pass")


@pytest.mark.parametrize(
    ("arguments", "pause"),
    [({}, 10), ({"exponential_backoff": True}, 100), ({"exponential_backoff": True, "max_wait": 60}, 60)],
)
def test_a_deferred_sensor_backs_off(lagging, arguments, pause):
    waiting = PgTableDiffSensor(
        task_id="w", config=lagging.config_file(), deferrable=True, poke_interval=10, **arguments
    )
    instance = SimpleNamespace(map_index=-1, xcom_pull=lambda **_: time.time() - 100)
    with pytest.raises(TaskDeferred) as deferred:
        waiting.execute_complete({"ti": instance})
    assert deferred.value.trigger.moment.timestamp() - time.time() == pytest.approx(pause, abs=5)


@pytest.mark.parametrize("kind", [PgTableDiffSensor, PgSchemaDiffSensor])
def test_it_does_not_succeed_over_what_it_could_not_compare(make_fleet, kind):
    fleet = make_fleet(2).load("CREATE TABLE t (id int PRIMARY KEY, v text)")

    def poke(grace):
        return kind(task_id="wait", config=fleet.config_file(offline_grace=grace)).poke({})

    fleet.unplug("d1")
    assert (poke("1d"), poke(0)) == (True, False)
    fleet["d2"].sql("ALTER TABLE t DROP v")
    assert not poke("1d")
    fleet.unplug("d2")
    assert not poke("1d")


def test_a_kill_ends_it(dbs):
    waiting = PgTableDiffSensor(
        task_id="wait", config=dbs.load("CREATE VIEW t AS SELECT 1 FROM pg_sleep(200)").settings()
    )
    threading.Timer(1, waiting.on_kill).start()
    with pytest.raises(RuntimeError, match="killed"):
        waiting.execute({})
