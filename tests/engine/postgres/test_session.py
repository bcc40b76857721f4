import psycopg
import pytest

TABLE = "CREATE TABLE t (id int PRIMARY KEY, grade text, note text); INSERT INTO t VALUES (1, 'minor', 'private')"


def as_reader(dbs, **how):
    return {"source": {"url": dbs.source.url_for_reader(**how)}, "target": {"url": dbs.target.url_for_reader(**how)}}


def test_select_is_the_only_right_needed(dbs):
    dbs.load(TABLE, target="UPDATE t SET grade = 'major'")
    assert dbs.audit("public.*", databases=as_reader(dbs)).counts == {"value_mismatch": 1}


def test_column_grants_are_enough(dbs):
    dbs.load(TABLE, target="UPDATE t SET grade = 'major'")
    databases = as_reader(dbs, grants="GRANT SELECT (id, grade) ON t TO {role}")
    assert dbs.audit({"source_table": "t", "columns": "grade"}, databases=databases).counts == {"value_mismatch": 1}
    assert "permission denied" in dbs.audit("public.*", databases=databases).table.error


def test_rows_hidden_by_a_policy_are_an_error(dbs):
    dbs.load(f"{TABLE}; ALTER TABLE t ENABLE ROW LEVEL SECURITY")
    assert "row-level security" in dbs.audit(databases=as_reader(dbs)).table.error


def test_a_role_limited_to_one_connection_gets_through_all_tables(dbs):
    dbs.load("CREATE TABLE a (id int); CREATE TABLE b (id int); CREATE TABLE c (id int)")
    assert dbs.audit("public.*", databases=as_reader(dbs, options="CONNECTION LIMIT 1")).verdict == "pass"


def test_a_filter_cannot_write(dbs):
    dbs.load(f"{TABLE}; CREATE SEQUENCE s")
    assert "read-only" in dbs.audit({"source_table": "t", "where": "nextval('s') > 0"}).table.error


def test_an_error_quotes_no_row_value(dbs):
    error = dbs.load(TABLE).audit({"source_table": "t", "where": "note::int > 0"}).table.error
    assert "invalid text representation" in error
    assert "private" not in error


def test_a_locked_table_times_out_alone(dbs):
    dbs.load(f"{TABLE}; ALTER TABLE t ALTER note SET DEFAULT 'x'; CREATE TABLE u (id int)")
    with psycopg.connect(dbs.target.url) as other:
        other.execute("LOCK t")
        locked, free = dbs.audit("public.*", lock_timeout="0.1s").result.tables
    assert "raise lock_timeout" in locked.error
    assert free.verdict == "pass"


@pytest.mark.parametrize(
    ("setting", "value"), [("max_parallel_workers_per_gather", "1"), ("statement_timeout", "1min")]
)
def test_caps_reach_the_server(dbs, setting, value):
    entry = {"source_table": "t", "where": f"current_setting('{setting}') = '{value}'"}
    assert dbs.load(TABLE).audit(entry, max_parallel_workers=1, statement_timeout="60s").counts == {"same": 1}


def test_an_error_in_mid_fetch_is_an_error(dbs):
    # The function fails only once the rows are being fetched.
    dbs.load("""CREATE FUNCTION grade() RETURNS text LANGUAGE plpgsql AS $$
        BEGIN IF current_query() LIKE 'COPY%' THEN RAISE 'disk on fire'; END IF; RETURN current_database(); END $$;
        CREATE VIEW t AS SELECT 1 AS id, grade(); CREATE TABLE u (id int)""")
    broken, fine = dbs.audit("t", "u", max_connections=1).result.tables
    assert "a function raised error P0001" in broken.error
    assert fine.verdict == "pass"


def test_a_foreign_table(dbs):
    dbs.load(TABLE, source="UPDATE t SET grade = 'major'")
    cluster = dbs.target.cluster
    dbs.target.sql(f"""CREATE EXTENSION postgres_fdw;
        CREATE SERVER s FOREIGN DATA WRAPPER postgres_fdw
            OPTIONS (host '127.0.0.1', port '{cluster.port}', dbname ':DBNAME');
        CREATE USER MAPPING FOR postgres SERVER s OPTIONS (user 'postgres', password '{cluster.password}');
        CREATE FOREIGN TABLE far (id int, grade text, note text) SERVER s OPTIONS (table_name 't')""")
    assert dbs.audit({"source_table": "t", "target_table": "far"}).counts == {"value_mismatch": 1}


def test_an_error_among_many_statements_is_not_also_logged(dbs, caplog):
    dbs.load(";".join(f"CREATE TABLE t{n} (id int); INSERT INTO t{n} VALUES ({n})" for n in range(40)))
    audited = dbs.audit({"source_table": "t*", "where": "1 / id >= 0"})
    assert [table.verdict for table in audited.result.tables].count("error") == 1
    assert caplog.text == ""


def test_a_finished_table_is_not_left_locked(dbs):
    # The view has its row once no session holds a lock on the table.
    dbs.load(f"""{TABLE}; CREATE FUNCTION unlocked() RETURNS int LANGUAGE plpgsql AS $$ BEGIN
            PERFORM pg_sleep(0.2);
            WHILE EXISTS (SELECT FROM pg_locks WHERE relation = 't'::regclass) LOOP PERFORM pg_sleep(0.05); END LOOP;
            RETURN 1;
        END $$; CREATE VIEW v AS SELECT unlocked()""")
    assert dbs.audit("v", {"source_table": "t", "incremental": True}, statement_timeout="20s").verdict == "pass"
