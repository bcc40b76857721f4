"""Errors keep their own words only where those cannot quote a value."""

import duckdb
import pytest

from airflow_provider_pgreconcile.engine.diff.workbench import Desk
from airflow_provider_pgreconcile.engine.errors import AuditError
from airflow_provider_pgreconcile.engine.lanes import attempt

TABLE = """CREATE TABLE t (id int PRIMARY KEY, note text); INSERT INTO t VALUES (1, 'secret'), (2, 'secret');
    CREATE FUNCTION run(text) RETURNS text LANGUAGE plpgsql AS $$ BEGIN EXECUTE $1; RETURN ''; END $$;
    CREATE FUNCTION setting(text) RETURNS text LANGUAGE sql AS 'SELECT 1; SELECT current_setting($1)';
    CREATE FUNCTION deny(text) RETURNS text LANGUAGE plpgsql AS $$
        BEGIN RAISE insufficient_privilege USING MESSAGE = $1, HINT = $1; END $$;
    CREATE MATERIALIZED VIEW unfilled AS TABLE t WITH NO DATA"""
# Each with the code of its error.
QUOTING = {
    "(note || ' ''')::tsvector": "42601",
    "(note || ' &&')::tsquery": "42601",
    "note::regclass": "42P01",
    "note::regtype": "42704",
    "('int ' || note)::regtype": "42601",
    "(note || '.x')::regclass": "",
    "('$ ' || note)::jsonpath": "42601",
    "current_setting(note)": "42704",
    "set_config('work_mem', note, true)": "22023",
    "('<' || note)::xml": "2200N",
    "date_trunc(note, now())": "22023",
    "pg_read_file(note)": "58P01",
    "query_to_xml('SELECT ' || note, true, true, '')": "42703",
    "run('SELECT ' || note)": "42703",
    "run(note)": "42601",
    "setting(note)": "42704",
    "deny(note)": "42501",
    "id = :'who'": "22P02",
}
ORDINARY = {
    "nte": 'column "nte" does not exist. Perhaps you meant to reference the column "t.note"',
    "id +* ,": "syntax error at or near",
    "id + note": "operator does not exist: integer + text",
    "lowr(note)": "function lowr(text) does not exist",
    "nowhere.f()": 'schema "nowhere" does not exist',
    "(SELECT 1 FROM absent)": 'relation "absent" does not exist',
    "(SELECT id FROM t)": "more than one row returned by a subquery",
    "(SELECT 1 FROM unfilled)": "has not been populated",
    "run('DELETE FROM t')": "cannot execute DELETE in a read-only transaction",
}


def errors(dbs, expressions, **settings):
    entries = [{"source_table": "t", "where": f"({sql})::text <> ''"} for sql in expressions]
    audited = dbs.audit(*entries, **settings)
    return dict(zip(expressions, (table.error for table in audited.result.tables), strict=True))


@pytest.mark.parametrize("version", [13, 18])
@pytest.mark.parametrize("fatal", ["off", "on"])
def test_no_error_quotes_a_value(make_databases, caplog, version, fatal):
    dbs = make_databases((version, version)).load(f"{TABLE}; ALTER DATABASE :DBNAME SET exit_on_error = {fatal}")
    found = errors(dbs, QUOTING, vars={"who": "secret"})
    assert {sql: error for sql, error in found.items() if "secret" in error} == {}
    assert "secret" not in caplog.text
    assert fatal == "on" or {sql: error for sql, error in found.items() if QUOTING[sql] not in error} == {}


@pytest.mark.parametrize("version", [13, 18])
def test_an_ordinary_mistake_is_told_in_postgres_words(make_databases, version):
    dbs = make_databases((version, version)).load(TABLE)
    assert {sql: error for sql, error in errors(dbs, ORDINARY).items() if ORDINARY[sql] not in error} == {}
    [slow] = errors(dbs, ["run('SELECT pg_sleep(60)')"], statement_timeout="2s").values()
    assert "due to statement timeout. If the query ran out of time, raise statement_timeout" in slow


@pytest.mark.parametrize(("value", "code"), [("deny(note)", "42501"), ("setting(note)", "42704")])
def test_nor_does_a_foreign_servers_error(dbs, value, code):
    cluster = dbs.target.cluster
    dbs.load(TABLE).target.sql(f"""CREATE EXTENSION postgres_fdw; CREATE VIEW v AS SELECT id, {value} AS note FROM t;
        CREATE SERVER s FOREIGN DATA WRAPPER postgres_fdw
            OPTIONS (host '127.0.0.1', port '{cluster.port}', dbname ':DBNAME');
        CREATE USER MAPPING FOR postgres SERVER s OPTIONS (user 'postgres', password '{cluster.password}');
        CREATE FOREIGN TABLE far (id int, note text) SERVER s OPTIONS (table_name 'v')""")
    entry = {"source_table": "t", "target_table": "far"}
    error = dbs.audit(entry).table.error
    assert (code in error, "secret" in error) == (True, False)
    dbs.target.sql("ALTER SERVER s OPTIONS (SET dbname 'absent')")
    assert 'could not connect to server "s"' in dbs.audit(entry).table.error


def test_a_bug_is_logged_with_its_place_and_without_its_message(caplog):
    value = "secret"

    def faulty():
        try:
            return int(value)
        except ValueError:
            return {}[value]

    assert "Unexpected KeyError" in attempt(faulty).message
    assert [word in caplog.text for word in ("in faulty", "ValueError", "KeyError", value)] == [True, True, True, False]


def test_duckdb_keeps_its_words_only_about_files_and_memory(tmp_path):
    with duckdb.connect() as connection:
        with pytest.raises(AuditError, match="ConversionException") as raised:
            Desk(connection, []).run("SELECT 'secret'::int")
        assert "secret" not in str(raised.value)
        with pytest.raises(AuditError, match="No files found"):
            Desk(connection, []).run(f"FROM read_parquet('{tmp_path}/absent')")
