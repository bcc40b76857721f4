import re
import socket
import subprocess
import sys
from types import SimpleNamespace
from unittest.mock import Mock

import pytest
from airflow.providers.postgres.hooks.postgres import PostgresHook
from airflow.sdk import DAG
from airflow.sdk.exceptions import AirflowFailException

from airflow_provider_pgreconcile.engine.batching import in_items
from airflow_provider_pgreconcile.engine.model import Shard, Unit
from airflow_provider_pgreconcile.engine.store import new_run
from airflow_provider_pgreconcile.operators import PgReconcileOperator
from airflow_provider_pgreconcile.task_group import PgReconcileTaskGroup

ROWS = "CREATE TABLE t (id int PRIMARY KEY, v int); INSERT INTO t SELECT generate_series(1, 100), 1"


def test_shards_are_tasks_whose_results_add_up_and_are_sent_as_metrics(run_dag, dbs):
    dbs.load(ROWS, target="UPDATE t SET v = 2 WHERE id <= 10; DELETE FROM t WHERE id > 95")
    with socket.socket(type=socket.SOCK_DGRAM) as statsd:
        statsd.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 2**22)
        statsd.bind(("127.0.0.1", 0))
        statsd.settimeout(1)
        metrics = {"ON": "true", "HOST": "127.0.0.1", "PORT": str(statsd.getsockname()[1])}
        variables = {f"AIRFLOW__METRICS__STATSD_{name}": value for name, value in metrics.items()}
        variables["AIRFLOW__METRICS__METRICS_ALLOW_LIST"] = "pgreconcile"
        run = run_dag("group", variables, tables=[{"source_table": "t", "shards": 3}], name="a")
        gauges = {statsd.recv(999).decode() for _ in range(9)}
    assert {f"audit.table_diff public.t {n}/3" for n in (1, 2, 3)} <= run.tasks.keys()
    assert list(run.summary["tables"][0]["counts"].values())[:7] == [100, 95, 85, 0, 0, 5, 10]
    assert "airflow.pgreconcile.keys.a.target.public_t.value_mismatch:10|g" in gauges
    assert not re.search(r"airflow_provider_pgreconcile\S+ \w*Deprecat", run.log)


def test_a_timeout_cancels_the_queries_on_both_servers(run_dag, dbs):
    dbs.load("CREATE VIEW t AS SELECT 1 AS id FROM pg_sleep(200)")
    run = run_dag("impatient", tables=[{"source_table": "t"}])
    assert (run.state, "execution_timeout" in run.summary["error"], "markdown" in run.xcoms) == ("failed", True, True)
    for database in (dbs.source, dbs.target):
        assert (
            database.sql("SELECT FROM pg_stat_activity WHERE wait_event = 'PgSleep' AND datname = current_database()")
            == []
        )


@pytest.mark.parametrize(
    ("extras", "verdicts"),
    [
        ([{"target": "d2"}, {"target": "d2"}], {"d2": "pass"}),
        ([{"target": "d2"}, {}], {"d1": "pass", "d2": "pass"}),
        ([], {"d1": "pass", "d2": "pass"}),
        ([{"target": "d1"}, {"target": "source"}], {"d1": "pass", "source (unknown)": "error"}),
    ],
)
def test_events_choose_the_devices(make_fleet, extras, verdicts):
    operator = PgReconcileOperator(task_id="audit", config=make_fleet(2).load(ROWS).config_file())
    result = operator.audit_everything(
        {"triggering_asset_events": {"synced": [SimpleNamespace(extra=one) for one in extras]}}
    )
    assert {name: result.verdict_of(name) for name in result.targets} == verdicts


def test_a_token_is_fetched_for_each_connection(dbs, monkeypatch):
    cluster, tokens = dbs.load(ROWS).target.cluster, []
    monkeypatch.setenv(
        "AIRFLOW_CONN_DEVICE", f"postgresql://postgres@127.0.0.1:{cluster.port}/{dbs.target.name}?iam=true"
    )
    monkeypatch.setattr(
        PostgresHook, "get_iam_token", lambda *_: tokens.append(1) or ("postgres", cluster.password, cluster.port)
    )
    slow = [
        {"source_table": "t", "where": f"(SELECT pg_sleep(0.2)) IS NOT NULL AND id > {n}", "incremental": True}
        for n in (1, 2)
    ]
    operator = PgReconcileOperator(task_id="audit", config=dbs.settings(*slow), target_conn_id="device")
    assert (operator.execute({})["verdict"], len(tokens)) == ("pass", 2)


def test_a_token_that_is_turned_down_is_not_shown(dbs, monkeypatch, caplog):
    port = dbs.load(ROWS).target.cluster.port
    monkeypatch.setenv("AIRFLOW_CONN_DEVICE", f"postgresql://postgres@127.0.0.1:{port}/{dbs.target.name}?iam=true")
    monkeypatch.setattr(PostgresHook, "get_iam_token", lambda *_: ("postgres", "expired-token", port))
    with pytest.raises(Exception, match="password authentication failed") as raised:
        PgReconcileOperator(task_id="audit", config=dbs.settings("t"), target_conn_id="device").execute({})
    files = [path.read_bytes() for path in dbs.folder.rglob("*") if path.is_file()]
    assert files
    assert "expired-token" not in f"{raised.value}{caplog.text}{files}"


def test_lineage_has_both_tables_with_assertions(inspections, inspections_entry):
    operator = PgReconcileOperator(task_id="audit", config=inspections.settings(inspections_entry))
    operator.report_on({}, operator.audit_everything({}))
    source, target = operator.get_openlineage_facets_on_complete(None).inputs
    assert (source.namespace, target.name) == (
        f"postgres://127.0.0.1:{inspections.source.cluster.port}",
        f"{inspections.target.name}.public.inspection_reports",
    )
    by_column = {
        one.column: one.success for one in target.inputFacets["dataQualityAssertions"].assertions if one.column
    }
    assert by_column == {"officer_name": True, "damage_severity": False}


def test_limits_reach_the_mapped_tasks_and_the_report_emits_an_asset():
    from airflow.sdk import DAG

    with DAG("d"):
        group = PgReconcileTaskGroup(config="audit.yaml", retries=3, mapped_args={"pool": "central"})
    pools = {task.task_id.removeprefix("audit."): task.pool for task in group if task.retries == 3}
    assert {name for name, pool in pools.items() if pool == "central"} == {
        "schema_diff",
        "table_diff",
        "aggregate_check",
    }
    assert (len(pools), group.report.outlets[0].name) == (6, "pgreconcile.d.audit.report")


def test_many_small_tables_share_tasks_and_large_ones_do_not():
    def unit(size, shard=(0, 1)):
        names = {"source_table": ("s", "t"), "targets": {"target": ("s", "t")}}
        return Unit(run=new_run("a"), entry=0, entry_name="t", slice={}, bytes=size, shard=Shard(*shard), **names)

    units = [unit(10**9), unit(None), unit(1, (0, 2)), unit(1, (1, 2)), *[unit(8192)] * 1500]
    assert [len(item) for item in in_items(units, False, 1024)] == [1, 1, 1, 1, *[200] * 7, 100]


def test_the_plugin_is_found_and_loads_no_web_library(tmp_path):
    script = """
import sys
from importlib.metadata import entry_points
plugin = entry_points(group="airflow.plugins")["pgreconcile"].load()
print(plugin.external_views[0]["href"], "airflow_provider_pgreconcile.web" in sys.modules)"""
    env = {"AIRFLOW_HOME": str(tmp_path), "AIRFLOW__API__BASE_URL": "https://example.org/airflow/"}
    printed = subprocess.check_output([sys.executable, "-c", script], env=env, text=True)
    assert printed.splitlines()[-1] == "/airflow/pgreconcile/{DAG_ID}/{RUN_ID} False"


def test_the_old_plan_of_a_task_that_did_not_start_again_is_not_believed(dbs):
    settings = {"config": dbs.load("CREATE TABLE t (id int)").config_file()}
    with DAG("cleared"):
        report = PgReconcileTaskGroup(**settings).report
    instance = Mock(dag_id="cleared", run_id="r")
    instance.get_task_states.return_value = {"r": {"audit.plan": "upstream_failed"}}
    with pytest.raises(AirflowFailException, match="There is no plan"):
        report.execute({"ti": instance})
