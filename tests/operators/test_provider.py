import subprocess
import sys
from datetime import datetime, timezone
from types import SimpleNamespace

import pytest

from airflow_provider_pgreconcile.operators import PgReconcileOperator
from dev.binaries import ROOT


def test_airflow_lists_the_provider(airflow):
    assert "airflow-provider-pgreconcile" in airflow.run("providers", "list", "-o", "plain").stdout


def test_parsing_a_dag_loads_no_database_library(tmp_path):
    script = f"""
import runpy, sys
runpy.run_path({str(ROOT / "tests/operators/dags/audits.py")!r})
print([name for name in ("psycopg", "duckdb", "pandas") if name in sys.modules])"""
    printed = subprocess.check_output([sys.executable, "-c", script], env={"AIRFLOW_HOME": str(tmp_path)}, text=True)
    assert printed.splitlines()[-1] == "[]"


def test_execute_needs_no_metadata_database_and_logs_its_progress(dbs):
    dbs.load("CREATE VIEW t AS SELECT 1 AS id FROM pg_sleep(0.5)")
    script = f"""
from airflow_provider_pgreconcile.operators import PgReconcileOperator, base
base._SECONDS_BETWEEN_LOG_LINES = 0.1
print(PgReconcileOperator(task_id="audit", config={str(dbs.config_file())!r}).execute({{}})["verdict"])"""
    env = {"AIRFLOW_HOME": str(dbs.folder)}
    printed = subprocess.check_output([sys.executable, "-c", script], env=env, text=True, stderr=subprocess.STDOUT)
    assert printed.splitlines()[-1] == "pass"
    assert "0 of 1 tables, about" in printed


@pytest.mark.parametrize(
    ("logical_date", "interval", "expected"),
    [
        pytest.param(1, (1, 2), 2, id="data-interval"),
        pytest.param(3, (3, 3), 3, id="cron"),
        pytest.param(4, (1, 2), 4, id="triggered-with-a-date"),
        pytest.param(None, (None, None), 9, id="asset"),
    ],
)
def test_the_date_that_windows_follow(logical_date, interval, expected):
    days = {"logical_date": logical_date, "data_interval_start": interval[0], "data_interval_end": interval[1]}
    dates = {
        name: day and datetime(2026, 3, day, tzinfo=timezone.utc) for name, day in (days | {"run_after": 9}).items()
    }
    run = PgReconcileOperator(task_id="audit").new_run({"dag_run": SimpleNamespace(**dates)})
    assert run.as_of.day == expected
