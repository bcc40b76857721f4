import json
import threading
import time
from types import SimpleNamespace
from unittest.mock import Mock

import pytest
from airflow.sdk.exceptions import TaskDeferred

from airflow_provider_pgreconcile import api
from airflow_provider_pgreconcile.operators import PgReconcilePlanOperator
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


def pokes(kind, config, mapped):
    """One for the whole config, or one for each of a plan's units."""
    context = {"ti": Mock()}
    if not mapped:
        return [kind(task_id="wait", config=config).poke(context)]
    items = PgReconcilePlanOperator(task_id="plan", config=config).execute(context)
    return [kind(task_id="wait", config=config, units=[unit]).poke(context) for item in items for unit in item]


@pytest.mark.parametrize("mapped", [False, True])
@pytest.mark.parametrize("fail_on", ["low", "never"])
def test_it_waits_for_min_rows(dbs, fail_on, mapped):
    config = dbs.load("CREATE TABLE t (id int PRIMARY KEY)").config_file(TABLES[0] | {"min_rows": 1}, fail_on=fail_on)
    assert pokes(PgTableDiffSensor, config, mapped) == [False]
    dbs.load("INSERT INTO t VALUES (1)")
    assert pokes(PgTableDiffSensor, config, mapped) == [True]


def test_min_rows_is_for_a_table_and_not_for_each_shard(dbs):
    dbs.load("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t SELECT generate_series(1, 20)")

    def config(min_rows):
        return dbs.config_file(TABLES[0] | {"min_rows": min_rows, "shards": 2})

    assert pokes(PgTableDiffSensor, config(20), mapped=True) == [True, True]
    assert [pokes(PgTableDiffSensor, config(rows), mapped=False) for rows in (20, 21)] == [[True], [False]]


@pytest.mark.parametrize("mapped", [False, True])
@pytest.mark.parametrize("kind", [PgTableDiffSensor, PgSchemaDiffSensor])
def test_accepting_one_dropped_column_does_not_accept_the_next(dbs, kind, mapped):
    dbs.load("CREATE TABLE t (id int PRIMARY KEY, v int, w int)", target="ALTER TABLE t DROP v")
    config = dbs.config_file(accept=[{"kind": "missing_column", "reason": "Retired", "expires": "2999-01-01"}])
    assert (api.audit(config).verdict, pokes(kind, config, mapped)) == ("warn", [True])
    dbs.target.sql("ALTER TABLE t DROP w")
    assert (pokes(kind, config, mapped), api.audit(config).verdict) == ([False], "fail")


def test_a_row_within_its_grace_is_waited_for_unless_it_is_accepted(lagging):
    accept = [{"table": "t", "key": "1", "reason": "Known", "expires": "2999-01-01"}]
    assert pokes(PgTableDiffSensor, lagging.config_file(), mapped=False) == [False]
    assert pokes(PgTableDiffSensor, lagging.config_file(accept=accept, strict=True), mapped=False) == [True]
