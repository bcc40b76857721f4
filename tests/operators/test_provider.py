import subprocess
import sys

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
