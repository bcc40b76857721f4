from pathlib import Path

import pytest
import yaml

from airflow_provider_pgreconcile import api
from airflow_provider_pgreconcile.operators import PgReconcileOperator

ADVICE = "set missing_grace, or set output_dir"


@pytest.fixture
def config_file(dbs, pgreconcile):
    """Without the `output_dir` that the other tests' configs have. The target lacks a row."""
    dbs.load("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1)", "INSERT INTO t VALUES (2)")

    def write(*tables, **settings):
        own = {key: value for key, value in dbs.settings(*tables).items() if key != "output_dir"}
        Path("audit.yaml").write_text(yaml.safe_dump(own | settings))
        return Path("audit.yaml").absolute()

    return write


def test_only_the_first_run_gives_no_grace_and_says_how_to_get_it(pgreconcile, config_file):
    runs = [pgreconcile("run", "--config", config_file()) for _ in range(2)]
    assert [(run.code, ADVICE in run.out) for run in runs] == [(1, True), (0, False)]


@pytest.mark.parametrize(
    ("entry", "settings"),
    [({}, {"missing_grace": "72h"}), ({}, {"output_dir": "pgreconcile-runs"}), ({"missing_grace": "1h"}, {})],
)
def test_a_word_on_either_gives_grace_at_once(pgreconcile, config_file, entry, settings):
    done = pgreconcile("run", "--config", config_file({"source_table": "t", **entry}, **settings))
    assert (done.code, "within missing_grace" in done.out, ADVICE in done.out) == (0, True, False)


def test_the_second_run_of_a_first_sync_gives_none_either(pgreconcile, config_file, dbs):
    dbs.target.sql("INSERT INTO t VALUES (3)")
    done = pgreconcile("sync", "--config", config_file(), "--apply")
    assert (done.code, ADVICE in done.out, dbs.target.sql("SELECT count(*) FROM t")) == (1, True, [(3,)])


def test_it_holds_for_the_api_but_not_in_airflow(config_file):
    with pytest.raises(api.VerdictError, match=ADVICE):
        api.audit(config_file()).raise_for_verdict()
    operator = PgReconcileOperator(task_id="audit", config=config_file(), name="first_run")
    assert operator.execute({})["verdict"] == "warn"


def test_init_writes_both(pgreconcile):
    pgreconcile("init")
    assert yaml.safe_load(Path("pgreconcile_config.yaml").read_text()).keys() >= {"output_dir", "missing_grace"}
