import subprocess
import sys
from pathlib import Path

import pytest


def test_the_starter_config_is_valid(pgreconcile):
    assert pgreconcile("init", "--output", "new/audit.yaml").code == 0
    assert pgreconcile("validate", "--config", "new/audit.yaml").code == 0


def test_init_never_overwrites(pgreconcile):
    Path("pgreconcile_config.yaml").write_text("mine")
    assert pgreconcile("init").code == 2
    assert Path("pgreconcile_config.yaml").read_text() == "mine"


def test_validate_loads_nothing_that_could_connect(dbs):
    config = dbs.config_file({"source_table": "t", "column_settings": {"sex": {"synonyms": "sex"}}})
    script = f"""
import sys
from airflow_provider_pgreconcile.cli import main
main(["validate", "--config", {str(config)!r}])
print([name for name in ("psycopg", "duckdb", "pandas", "airflow") if name in sys.modules])"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).splitlines()[1:] == ["[]"]


def test_connect_lists_every_fault_and_stores_nothing(pgreconcile, dbs):
    dbs.load("CREATE TABLE t (id int PRIMARY KEY, grade text); CREATE TABLE secret (id int)")
    reader = dbs.target.url_for_reader("GRANT SELECT ON t TO {role}")
    config = dbs.config_file(
        "t",
        "absent",
        "secret",
        {"source_table": "t", "key_columns": "idd"},
        {"source_table": "t", "where": "grad = 'x'"},
        databases={"source": {"url": dbs.source.url}, "target": {"url": reader}},
    )
    done = pgreconcile("validate", "--config", config, "--connect")
    assert done.code == 2
    assert done.out == "public.t: 2 column(s), key id (detected: primary key)\n"
    causes = ["no table 'absent'", "permission denied", "Did you mean 'id'", 'column "grad" does not exist']
    assert [cause in line for cause, line in zip(causes, done.err.splitlines(), strict=True)] == [True] * 4
    assert not (dbs.folder / "runs").exists()


def foretold(pgreconcile, config):
    out = pgreconcile("validate", "--config", config, "--connect").out
    return [line.partition(":")[0] for line in out.splitlines() if "would fail" in line]


@pytest.mark.parametrize(
    ("change", "settings", "failing"),
    [("DROP v", {"fail_on": "never"}, []), ("ADD w int", {}, []), ("ADD w int", {"strict": True}, ["public.t.w"])],
)
def test_connect_judges_drift_as_a_run_does(pgreconcile, dbs, change, settings, failing):
    config = dbs.load("CREATE TABLE t (id int, v int)", target=f"ALTER TABLE t {change}").config_file(**settings)
    assert (foretold(pgreconcile, config), pgreconcile("run", "--config", config).code) == (failing, len(failing))


def test_connect_accepts_only_the_drift_that_a_run_first_met(pgreconcile, dbs):
    dbs.load("CREATE TABLE t (id int, v int, w int)", target="ALTER TABLE t DROP v")
    config = dbs.config_file(accept=[{"kind": "missing_column", "reason": "Retired", "expires": "2999-01-01"}])
    assert pgreconcile("run", "--config", config).code == 0
    dbs.target.sql("ALTER TABLE t DROP w")
    assert foretold(pgreconcile, config) == ["public.t.w"]
