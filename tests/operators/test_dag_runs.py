import json
import shutil

import pytest

from dev.binaries import ROOT
from dev.demo import demo_databases

both_interfaces = pytest.mark.parametrize("dag_id", ["group", "single"])
CASING = [{"source_table": "t", "column_settings": {"grade": {"normalizer": "normalize_casing"}}}]
TWO_TABLES = "CREATE TABLE a (id int PRIMARY KEY); CREATE TABLE b (id int PRIMARY KEY)"


@both_interfaces
@pytest.mark.parametrize(
    ("change", "state", "verdict"),
    [
        pytest.param("", "success", "pass", id="equal"),
        pytest.param("UPDATE t SET grade = 'CRACKED '", "success", "pass", id="formatting"),
        pytest.param("UPDATE t SET grade = 'collapsed'", "failed", "fail", id="mismatch"),
        pytest.param("DROP TABLE t", "failed", "error", id="absent-table"),
    ],
)
def test_the_run_follows_the_verdict(run_dag, dbs, dag_id, change, state, verdict):
    dbs.load("CREATE TABLE t (id int PRIMARY KEY, grade text); INSERT INTO t VALUES (1, 'cracked')", target=change)
    run = run_dag(dag_id, tables=CASING)
    assert (run.state, run.summary["verdict"]) == (state, verdict)
    assert run.summary["run_id"] in run.xcoms
    for secret in ("cracked", "CRACKED", "collapsed", dbs.source.cluster.password):
        assert secret not in run.xcoms + run.log


def test_each_run_has_its_own_xcoms(run_dag, dbs):
    """Otherwise a check on `xcoms` could be met by an earlier run."""
    dbs.load(TWO_TABLES)
    first, second = (run_dag("single", tables=[{"source_table": table}]) for table in "ab")
    assert [run.summary["run_id"] in second.xcoms for run in (first, second)] == [False, True]
    assert [run.metadata.count('INSERT INTO "dag_run" ') for run in (first, second)] == [1, 2]


def test_wired_by_hand_only_the_report_fails(run_dag, dbs):
    dbs.load(TWO_TABLES, target="INSERT INTO b VALUES (1)")
    run = run_dag("by_hand", tables=[{"source_table": "public.*"}], strict=True)
    mapped = {f"{step} public.{table}": "success" for step in ("schemas", "rows") for table in "ab"}
    assert run.tasks == {"plan": "success", **mapped, "report": "failed"}
    assert [table["verdict"] for table in run.summary["tables"]] == ["pass", "fail"]


def test_a_task_that_left_no_result_is_an_error(run_dag, dbs):
    dbs.load(TWO_TABLES)
    run = run_dag("crashing", tables=[{"source_table": "public.*"}])
    assert run.state == "failed"
    assert [table["verdict"] for table in run.summary["tables"]] == ["pass", "error"]


def test_more_tables_than_airflow_maps_over_share_tasks(run_dag, dbs):
    dbs.load(TWO_TABLES)
    run = run_dag("group", {"AIRFLOW__CORE__MAX_MAP_LENGTH": "1"}, tables=[{"source_table": "public.*"}])
    assert run.tasks["audit.table_diff public.a and 1 more"] == "success"
    assert [table["verdict"] for table in run.summary["tables"]] == ["pass", "pass"]


@pytest.mark.parametrize(
    ("dag_id", "arguments", "cause"),
    [
        ("group", {"tables": [{"source_table": "nowhere.*"}]}, "matches no table"),
        ("group", {"tables": [{"source_tabel": "t"}]}, "Did you mean 'source_table'"),
        ("group", {"tables": CASING, "target_conn_id": "tablet"}, "no connection 'tablet'"),
        ("after_failed_sync", {"tables": CASING}, "There is no plan"),
    ],
)
def test_never_green_without_work(run_dag, dag_id, arguments, cause):
    run = run_dag(dag_id, **arguments)
    assert (run.state, run.summary["verdict"]) == ("failed", "error")
    assert cause in json.dumps(run.summary)


def test_examples(run_dag, airflow):
    def newest_summary(name):
        return json.loads(max(airflow.folder.glob(f"pgreconcile-runs/{name}/*/summary.json")).read_bytes())

    with demo_databases() as connections:
        variables = {**connections, "AIRFLOW__CORE__DAGS_FOLDER": str(ROOT / "dags")}
        dag_ids = ("device_sync", "nightly_audit", "single_task_audit", "payment_totals")
        states = [run_dag(dag_id, variables).state for dag_id in dag_ids]
        repair = run_dag("approved_repair", variables, ["--mark-success-pattern", "approval"])
    assert (repair.state, repair.tasks["audit"], repair.tasks["recheck"]) == ("success", "failed", "success")
    assert "Would insert 3 row(s)" in repair.xcoms
    assert states == ["success", "failed", "success", "failed"]
    [payments] = newest_summary("payment_totals.audit")["aggregates"]
    assert (payments["groups_off"], payments["drill_down"]["counts"]["only_in_source"]) == (1, 3)
    counts = {table["source_table"]: table["counts"] for table in newest_summary("field-audit")["tables"]}
    assert [counts["public.inspections"][status] for status in ("value_mismatch", "only_in_target")] == [1, 3]
    assert newest_summary("buildings")["tables"][0]["counts"]["same_after_normalization"] == 10


@both_interfaces
def test_history_that_is_lost_is_an_error(run_dag, dbs, dag_id):
    dbs.load(TWO_TABLES, source="INSERT INTO a VALUES (1)")
    first = run_dag(dag_id, tables=[{"source_table": "a"}])
    assert first.state == "success"
    shutil.rmtree(first.folder.parent)
    second = run_dag(dag_id, tables=[{"source_table": "a"}])
    assert second.state == "failed"
    assert "Set output_dir to storage that lasts" in second.summary["error"]


def test_a_repair_stays_bound_to_its_dry_run_across_another_audit(run_dag, dbs):
    table = "CREATE TABLE t (id int PRIMARY KEY, v text); INSERT INTO t SELECT generate_series(2, 9), 'a'"
    dbs.load(table, "INSERT INTO t VALUES (1, 'new')", "UPDATE t SET v = 'b' WHERE id = 2")
    run = run_dag("audited_again", tables=[{"source_table": "t"}])
    assert (run.tasks["repair"], dbs.target.sql("SELECT v FROM t WHERE id < 3 ORDER BY id")) == (
        "failed",
        [("new",), ("b",)],
    )


def test_an_approval_does_not_cover_a_dry_run_that_was_cleared(run_dag, dbs):
    dbs.load(
        "CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t SELECT generate_series(2, 9)", "INSERT INTO t VALUES (1)"
    )
    run = run_dag("cleared_dry_run", None, ["--mark-success-pattern", "approval"], tables=[{"source_table": "t"}])
    assert (run.tasks["clear"], run.tasks["repair"]) == ("success", "failed")
    assert dbs.target.sql("SELECT FROM t WHERE id = 1") == []


def test_a_repair_writes_only_what_its_dry_run_showed(run_dag, dbs):
    table = "CREATE TABLE t (id int PRIMARY KEY, v text); INSERT INTO t SELECT generate_series(2, 9), 'a'"
    dbs.load(table, "INSERT INTO t VALUES (1, 'secret')", "UPDATE t SET v = 'b' WHERE id = 2")
    run = run_dag("approved", tables=[{"source_table": "t"}])
    assert (run.tasks["meddle"], run.tasks["repair"]) == ("success", "failed")
    assert dbs.target.sql("SELECT id, v FROM t WHERE v <> 'a' ORDER BY id") == [(1, "secret"), (2, "b")]
    assert ("Skipped 1: the dry run did not show it" in run.xcoms, "secret" in run.xcoms) == (True, False)
    [listing] = run.folder.parent.glob("*/dry-runs/*.jsonl")
    assert (json.loads(listing.read_text())["key"], str(listing) in run.xcoms) == (["1"], True)


def test_nobody_is_asked_to_approve_nothing(run_dag, dbs, tmp_path):
    table = "CREATE SCHEMA finance; CREATE TABLE finance.payments (id int PRIMARY KEY)"
    dbs.load(table, target="INSERT INTO finance.payments VALUES (1)")
    variables = {"AIRFLOW__CORE__DAGS_FOLDER": str(ROOT / "dags"), "AIRFLOW_VAR_PGRECONCILE_OUTPUT_DIR": str(tmp_path)}
    run = run_dag("approved_repair", variables)
    assert (run.state, run.tasks["approval"], run.tasks["recheck"]) == ("failed", "upstream_failed", "failed")


def test_a_skipped_audit_is_skipped_whole(run_dag):
    assert set(run_dag("after_skip", tables=CASING).tasks.values()) == {"skipped"}


def test_a_config_dict_with_templated_arguments_stores_no_password(run_dag, dbs):
    dbs.load(TWO_TABLES, source="INSERT INTO a VALUES (1)")
    arguments = {"source_conn_id": None, "target_conn_id": None, "missing_grace": "{{ 1 - 1 }}"}
    run = run_dag("group", config=dbs.settings("a"), **arguments)
    assert run.summary["verdict"] == "fail"
    assert dbs.source.cluster.password not in run.metadata + run.log


def test_a_fleet_given_as_connections(run_dag, make_fleet):
    fleet = make_fleet(3).load(f"{TWO_TABLES}; CREATE TABLE c AS SELECT unnest(ARRAY['d1', 'd2']) AS device")
    fleet.unplug("d3")
    connections = {f"AIRFLOW_CONN_{name.upper()}": own["url"] for name, own in fleet.databases["targets"].items()}
    tables = [{"source_table": "a"}, {"source_table": "c", "where": "device = :'target'"}]
    audit = {"target_conn_id": None, "tables": tables, "offline_grace": "1d"}
    run = run_dag("group", connections, target_conn_ids=["d1", "d2", "d3"], **audit)
    assert (run.state, [one["verdict"] for one in run.summary["targets"]]) == ("success", ["pass", "pass", "warn"])
    labels = {name.partition(" ")[2] for name in run.tasks if "table_diff" in name}
    assert labels == {"public.a on 2 targets", "public.c on d1", "public.c on d2"}

    run = run_dag("single", connections, target_conn_ids=["d1", "d9"], **audit)
    assert (run.state, [one["verdict"] for one in run.summary["targets"]]) == ("failed", ["pass", "error"])


@pytest.mark.parametrize("dag_id", ["mapped_tasks", "mapped_group"])
def test_each_mapped_repair_follows_its_own_audit(run_dag, make_fleet, dbs, dag_id):
    fleet = make_fleet(2).load(TWO_TABLES)
    fleet["central"].sql("INSERT INTO a VALUES (1)")
    fleet["d2"].sql("INSERT INTO a VALUES (1)")
    connections = {"AIRFLOW_CONN_DEVICE": fleet["d1"].url, "AIRFLOW_CONN_OTHER": fleet["d2"].url}
    run = run_dag(dag_id, connections, tables=[{"source_table": "a"}])
    assert (set(run.tasks.values()), fleet["d1"].sql("TABLE a")) == ({"success"}, [(1,)])
    assert "is gone" not in run.log


@pytest.mark.parametrize("dag_id", ["by_default_args", "single"])
def test_windows_follow_the_runs_date(run_dag, dbs, dag_id):
    dbs.load("CREATE TABLE t (at date, v int)", source="INSERT INTO t VALUES ('2026-03-09', 987654)")
    check = {"source_table": "t", "measures": {"v": "sum(v)"}, "window": {"column": "at", "last": 1}}
    run = run_dag(dag_id, options=["2026-03-10T02:00:00+00:00"], aggregates=[check])
    assert (run.state, run.summary["aggregates"][0]["groups_off"]) == ("failed", 1)
    assert "987654" not in run.xcoms + run.log
