import pytest

from airflow_provider_pgreconcile.connections import direct_connectors
from airflow_provider_pgreconcile.engine.audit import Audit
from airflow_provider_pgreconcile.engine.config import load_config
from airflow_provider_pgreconcile.engine.store import Store, new_run
from airflow_provider_pgreconcile.engine.verdict import conclude

ROWS = """CREATE TABLE t (id int PRIMARY KEY, grade text, note text);
          INSERT INTO t SELECT n, 'minor', '' FROM generate_series(1, 400) n"""
SEVERITIES = {"source_table": "t", "column_settings": {"grade": {"severity": "high"}, "note": {"severity": "low"}}}


@pytest.mark.parametrize(
    ("change", "settings", "verdict"),
    [
        ("", {"strict": True}, "pass"),
        ("UPDATE t SET note = 'x' WHERE id = 1", {}, "fail"),
        ("UPDATE t SET note = 'x' WHERE id = 1", {"fail_on": "medium"}, "warn"),
        ("UPDATE t SET note = 'x' WHERE id = 1", {"fail_on": "medium", "strict": True}, "fail"),
        ("UPDATE t SET note = 'x', grade = 'x' WHERE id = 1", {"fail_on": "high"}, "fail"),
        ("UPDATE t SET grade = 'x'", {"fail_on": "critical"}, "warn"),
        ("UPDATE t SET grade = 'x'", {"fail_on": "never"}, "warn"),
        ("DELETE FROM t WHERE id = 1", {}, "warn"),
        ("DELETE FROM t WHERE id = 1", {"strict": True}, "fail"),
        ("DELETE FROM t WHERE id = 1", {"missing_grace": 0}, "fail"),
        ("DELETE FROM t WHERE id <= 100", {"max_missing": 0}, "warn"),
        ("DELETE FROM t WHERE id <= 101", {}, "fail"),
        ("DELETE FROM t WHERE id <= 101", {"max_missing": 0.26}, "warn"),
        ("ALTER TABLE t ADD extra int", {}, "warn"),
        ("ALTER TABLE t ADD extra int", {"strict": True}, "fail"),
        ("ALTER TABLE t DROP note", {"fail_on": "never"}, "error"),
    ],
)
def test_verdict(dbs, change, settings, verdict):
    assert dbs.load(ROWS, target=change).audit(SEVERITIES, **settings).verdict == verdict


def test_a_table_may_override_the_policy(dbs):
    dbs.load(ROWS, target="DELETE FROM t WHERE id = 1")
    assert dbs.audit({"source_table": "t", "strict": False}, strict=True).verdict == "warn"


def test_a_column_that_went_unchecked_fails(dbs):
    audited = dbs.load(ROWS, target="ALTER TABLE t DROP note").audit(fail_on="critical")
    assert (audited.counts, audited.table.verdict) == ({"same": 400}, "fail")


def test_a_filter_that_matches_nothing_warns(dbs):
    assert dbs.load(ROWS).audit({"source_table": "t", "where": "id < 0"}).verdict == "warn"


def test_without_a_key_rows_missing_on_both_sides_get_no_grace(dbs):
    dbs.load("CREATE TABLE t (n int); INSERT INTO t VALUES (1)", source="INSERT INTO t VALUES (1), (1)")
    late = dbs.audit()
    assert (late.counts, late.verdict) == ({"same": 1, "only_in_source": 2}, "warn")
    assert dbs.load(target="INSERT INTO t VALUES (2)").audit().verdict == "fail"


def test_a_duplicate_key_is_as_grave_as_the_gravest_column(dbs):
    dbs.load(ROWS, target="ALTER TABLE t DROP CONSTRAINT t_pkey; INSERT INTO t VALUES (1, 'major', '')")
    assert dbs.audit(SEVERITIES, fail_on="high").verdict == "fail"


def test_a_column_that_arrives_between_the_two_diffs_does_not_pass_unchecked(dbs):
    config = load_config(dbs.load("CREATE TABLE t (id int)", source="ALTER TABLE t ADD late int").settings())
    store, run = Store.at(config.output_dir, config.name), new_run(config.name)
    store.start(run)
    with Audit(config, direct_connectors(config), store) as audit:
        plan = audit.plan(run)
        rows = audit.compare_rows(plan.units)
    dbs.target.sql("ALTER TABLE t ADD late int")
    with Audit(config, direct_connectors(config), store) as audit:
        assert conclude(config, plan, audit.compare_schemas(plan.units), rows).verdict == "fail"
