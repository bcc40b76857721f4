import subprocess
import sys
from pathlib import Path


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
