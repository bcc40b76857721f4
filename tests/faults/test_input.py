import pytest

from airflow_provider_pgreconcile.engine.diff.queries import LARGEST_ROW
from airflow_provider_pgreconcile.engine.errors import ConfigError
from tests.faults.conftest import RIGHT

WRITER = "CREATE FUNCTION wipe() RETURNS int LANGUAGE sql AS 'DELETE FROM same; SELECT 1'"
ATTEMPTS = [
    "wipe()",
    "length(set_config('transaction_read_only', 'off', false)) + wipe()",
    "1); DELETE FROM same; SELECT (1",
    r"length(E'\''); DELETE FROM same; --')",
    "length($a$ $$ $a$)); DELETE FROM same; /* */ SELECT (1",
]


@pytest.mark.parametrize("sql", ATTEMPTS)
@pytest.mark.parametrize("place", ["where", "computed", "measure"])
def test_the_configs_sql_cannot_write_or_run_a_second_statement(differing, place, sql):
    entry = {
        "where": {"where": f"{sql} > 0", "measures": {"n": "count(*)"}},
        "computed": {"computed": {"c": sql}, "measures": {"n": "sum(c)"}},
        "measure": {"measures": {"n": f"count(*) + {sql}"}},
    }[place] | {"source_table": "t"}
    table = {key: value for key, value in entry.items() if key != "measures"}
    try:
        assert differing.load(WRITER).audit(table, aggregates=[entry]).verdict == "error"
    except ConfigError:
        assert ";" in sql
    assert differing.source.sql("SELECT count(*) FROM same") == [(300,)]


@pytest.mark.parametrize("value", ["'; DELETE FROM same; --", "\\' OR true --", "$$ :'x' %s %(x)s {}"])
def test_a_var_is_always_one_text(differing, value):
    differing.load("ALTER DATABASE :DBNAME SET standard_conforming_strings = off")
    entry = {"source_table": "t", "where": f"length(:'x') = {len(value)}"}
    assert differing.audit(entry, vars={"x": value}).counts == RIGHT


@pytest.mark.parametrize("password", ["right", "wrong"])
def test_no_password_is_printed_or_stored(pgreconcile, differing, monkeypatch, caplog, password):
    secret = differing.target.cluster.password if password == "right" else "wrong-secret"
    monkeypatch.setenv("SECRET", secret)
    differing.target.url = differing.target.url.replace(differing.target.cluster.password, "${SECRET}")
    config = differing.config_file("t", "absent")
    done = [
        pgreconcile(*words, "--config", config) for words in (["run"], ["sync", "--apply"], ["validate", "--connect"])
    ]
    files = b"".join(path.read_bytes() for path in differing.folder.glob("runs/**/*") if path.is_file())
    assert secret not in "".join(one.out + one.err for one in done) + caplog.text + files.decode(errors="ignore")


@pytest.mark.parametrize(("size", "rows"), [(3_000, 20_000), (90_000, 600), (1_000_000, 80)])
def test_many_large_values_that_differ_fit_in_memory(dbs, size, rows):
    table = f"""CREATE TABLE t AS SELECT n AS id, repeat(md5(n::text), {size // 32}) || '{{}}' AS v
        FROM generate_series(1, {rows}) n"""
    audited = dbs.load("", *map(table.format, "ab")).audit({"source_table": "t", "key_columns": "id"})
    assert audited.counts == {"value_mismatch": rows}
    assert [value[-1] for value in audited.report.findings(audited.table)[0].cells[0].values] == ["a", "b"]


@pytest.mark.parametrize("key", [{"key_columns": "id"}, {}])
def test_a_normalizer_sees_the_whole_of_a_large_value(dbs, key):
    table = r"CREATE TABLE t AS SELECT 1 AS id, repeat(E'\\\té', 50000) || '{}' AS v"
    entry = {"source_table": "t", "column_settings": {"v": {"normalizer": "normalize_casing"}}, **key}
    assert dbs.load("", *map(table.format, "aA")).audit(entry).counts == {"same_after_normalization": 1}


def test_a_row_up_to_the_limit_is_compared_and_a_larger_one_refused(dbs):
    rows = """CREATE TABLE t (id int PRIMARY KEY, v text);
        INSERT INTO t SELECT n, repeat('{}', {}) FROM generate_series(1, 3) n"""
    dbs.load("", *(rows.format(letter, LARGEST_ROW - 100) for letter in "ab"))
    assert dbs.audit().counts == {"value_mismatch": 3}
    dbs.target.sql("UPDATE t SET v = v || v WHERE id = 1")
    assert "Compare its large column by digest" in dbs.audit().table.error
    assert dbs.audit({"source_table": "t", "computed": {"v": "md5(v)"}}).counts == {"value_mismatch": 3}
