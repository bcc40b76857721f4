"""What real servers do that a plain one does not. Citus and TimescaleDB are played by stand-ins for their catalogs."""

import json
import subprocess
import sys

import pytest

from airflow_provider_pgreconcile.engine.diff import classify
from airflow_provider_pgreconcile.engine.postgres import session
from dev.binaries import NEWEST, OLDEST
from tests.engine.test_cases import CASES, options

TABLE = "CREATE TABLE t (id int PRIMARY KEY, v int); INSERT INTO t SELECT n, n FROM generate_series(1, 10) n"
INCREMENTAL = {"source_table": "t", "incremental": True}
CITUS = """CREATE TABLE pg_dist_partition (logicalrelid regclass); INSERT INTO pg_dist_partition VALUES ('t');
    GRANT SELECT ON pg_dist_partition TO PUBLIC; ALTER TABLE pg_dist_partition SET SCHEMA pg_catalog"""
TIMESCALE = """CREATE SCHEMA timescaledb_information; CREATE SCHEMA _timescaledb_internal; CREATE SCHEMA own_chunks;
    CREATE VIEW timescaledb_information.hypertables AS
        SELECT 'public'::name AS hypertable_schema, 't'::name AS hypertable_name"""
COLUMNAR = (
    "CREATE ACCESS METHOD columnar TYPE TABLE HANDLER heap_tableam_handler; ALTER TABLE t SET ACCESS METHOD columnar"
)


@pytest.mark.parametrize("extension", [CITUS, TIMESCALE, COLUMNAR], ids=["citus", "timescale", "columnar"])
def test_xmin_is_not_read_where_an_extension_keeps_the_rows(dbs, extension):
    dbs.load(f"{TABLE}; CREATE TABLE u (id int PRIMARY KEY)", target=extension)
    entries = INCREMENTAL, INCREMENTAL | {"source_table": "u"}
    dbs.audit(*entries)
    dbs.target.sql("UPDATE t SET v = 0 WHERE id = 1")
    audited = dbs.audit(*entries)
    assert [table.rows.incremental for table in audited.result.tables] == [False, True]
    [finding] = audited.findings
    assert (finding["target_xmin"], finding["changed_on"]) == (None, "unknown")


@pytest.mark.parametrize("entry", [{"source_table": "t"}, {"source_table": "v"}], ids=["table", "view"])
def test_settings_are_made_in_the_way_that_citus_passes_on(dbs, entry, monkeypatch):
    dbs.load(f"{TABLE}; {CITUS}; CREATE VIEW v AS TABLE t")
    trips, send = [], session.pipelined
    monkeypatch.setattr(session, "pipelined", lambda link, sent: trips.append(sent) or send(link, sent))
    assert dbs.audit(entry).counts == {"same": 10}
    scans = [sent for sent in trips if any("sum(hash" in statement for statement in sent)]
    assert len(scans) == 2
    for sent in scans:
        passed_on = sent[sent.index("SET LOCAL citus.propagate_set_commands = 'local'") :]
        for name, value in (session.PRINTING | {"row_security": "off"}).items():
            assert f"SET LOCAL {name} = '{value}'" in passed_on


def test_a_hypertable_is_one_table(dbs):
    chunk = """CREATE TABLE _timescaledb_internal._hyper_1_{n}_chunk () INHERITS (t);
        CREATE TABLE _timescaledb_internal.compress_hyper_2_{n}_chunk (id bytea);
        CREATE VIEW _timescaledb_internal._partial_view_{n} AS SELECT 1;
        CREATE TABLE own_chunks.part_{n} () INHERITS (t); INSERT INTO own_chunks.part_{n} VALUES (11, {n})"""
    audited = dbs.load(f"{TABLE}; {TIMESCALE}", chunk.format(n=1), chunk.format(n=2)).audit("*.*")
    assert audited.counts == {"same": 10, "value_mismatch": 1}
    assert audited.drift == []


def test_a_not_null_that_is_not_valid_makes_no_key_unique(make_databases):
    dbs = make_databases((NEWEST, NEWEST)).load("""CREATE TABLE t (id int UNIQUE, v int);
        INSERT INTO t VALUES (1, 1), (NULL, 2), (NULL, 2), (NULL, 3); ALTER TABLE t ADD NOT NULL id NOT VALID""")
    assert dbs.audit(INCREMENTAL).counts == {"same": 2}
    dbs.target.sql("DELETE FROM t WHERE v = 3")
    dbs.source.sql("DELETE FROM t WHERE ctid = '(0,2)'")
    assert dbs.audit(INCREMENTAL).counts == {"same": 1, "duplicate_key": 1}


def test_a_not_null_that_is_not_valid_is_drift(make_databases):
    dbs = make_databases((NEWEST, NEWEST))
    dbs.load(TABLE, "ALTER TABLE t ADD NOT NULL v NOT VALID", "ALTER TABLE t ADD NOT NULL v")
    assert dbs.audit().drift == [("column_nullability", "v"), ("constraint", "public.t")]


SLOW = {"source_table": "t", "where": "(SELECT pg_sleep(0.6)) IS NOT NULL"}


def test_the_servers_transaction_timeout_ends_no_scan(make_databases):
    dbs = make_databases((NEWEST, NEWEST)).load(TABLE, target="ALTER DATABASE :DBNAME SET transaction_timeout = 500")
    assert dbs.audit(SLOW).counts == {"same": 10}


def test_a_server_that_ends_the_session_is_quoted(make_databases):
    dbs = make_databases((NEWEST, NEWEST)).load(TABLE)
    where = "(SELECT pg_sleep(length(set_config('transaction_timeout', '50', true)))) IS NOT NULL"
    assert "due to transaction timeout" in dbs.audit({"source_table": "t", "where": where}).table.error


@pytest.mark.parametrize("options", ["WITH (security_invoker)", ""], ids=["invoker", "owner"])
def test_a_view_over_column_grants(dbs, options):
    dbs.load(f"{TABLE}; ALTER TABLE t ADD secret text; CREATE VIEW v {options} AS SELECT id, v FROM t")
    dbs.target.sql("UPDATE t SET v = 0 WHERE id = 1")
    grants = "GRANT SELECT (id, v) ON t TO {role}; ALTER VIEW v OWNER TO {role}"
    databases = {side: {"url": getattr(dbs, side).url_for_reader(grants)} for side in ("source", "target")}
    audited = dbs.audit({"source_table": "v", "key_columns": "id"}, databases=databases)
    assert audited.counts == {"same": 9, "value_mismatch": 1}


COLLATION = "CREATE COLLATION loc (provider = icu, locale = 'en')"
OFFICERS = """CREATE TABLE t (id int PRIMARY KEY, officer text {collate}, v int); CREATE INDEX ON t (officer);
    INSERT INTO t SELECT n, 'o' || n % 400, n FROM generate_series(1, 20000) n; CREATE VIEW v AS TABLE t; ANALYZE"""
# Digits now sort as numbers.
UPGRADE = "UPDATE pg_collation SET colliculocale = 'en-u-kn', collversion = '1.0' WHERE collname = 'loc'"
TWO_OFFICERS = {"source_table": "t", "key_columns": "id", "where": "officer IN ('o0', 'o37')"}


@pytest.fixture
def upgraded(dbs):
    both = f"{COLLATION}; {OFFICERS.format(collate='COLLATE loc')}; {UPGRADE}"
    dbs.load(both, target="UPDATE t SET v = -1 WHERE id = 37")
    assert dbs.source.sql(f"SELECT count(*) < 100 FROM t WHERE {TWO_OFFICERS['where']}") == [(True,)]
    return dbs


@pytest.mark.parametrize("table", ["t", "v"])
def test_an_index_under_a_changed_collation_hides_no_row(upgraded, table):
    assert upgraded.audit(TWO_OFFICERS | {"source_table": table}).counts == {"same": 99, "value_mismatch": 1}


def test_nor_from_a_subquery(upgraded):
    upgraded.load("CREATE TABLE u AS SELECT id FROM t")
    entry = {"source_table": "u", "where": f"id IN (SELECT id FROM t WHERE {TWO_OFFICERS['where']})"}
    assert upgraded.audit(entry).counts == {"same": 100}


def test_nor_from_an_aggregate(upgraded):
    check = {"name": "sums", "source_table": "t", "where": TWO_OFFICERS["where"], "measures": {"total": "sum(v)"}}
    upgraded.target.sql("UPDATE t SET v = id; REINDEX TABLE t")
    assert upgraded.audit(aggregates=[check]).verdict == "pass"


def test_nor_from_a_repair(upgraded, pgreconcile):
    config = upgraded.config_file(TWO_OFFICERS)
    assert pgreconcile("run", "--config", config).code == 1
    pgreconcile("repair", "--config", config, "--mode", "upsert", "--apply")
    assert upgraded.target.sql("SELECT v FROM t WHERE id = 37") == [(37,)]


def test_such_an_index_is_reported_and_other_tables_keep_theirs(upgraded):
    upgraded.load("CREATE TABLE u AS SELECT 'x' AS name; CREATE INDEX ON u (name)")
    assert upgraded.audit({"source_table": "u", "where": "current_setting('enable_indexscan')::bool"}).counts == {
        "same": 1
    }
    assert [item["detail"].partition(" was built")[0] for item in upgraded.audit().summary["schema"]] == [
        f"the {side}'s index public.t_officer_idx" for side in ("source", "target")
    ]


def test_the_default_collation_can_change_too(make_databases):
    dbs = make_databases(options=("LOCALE_PROVIDER icu ICU_LOCALE 'en' TEMPLATE template0",) * 2)
    upgrade = "UPDATE pg_database SET daticulocale = 'en-u-kn', datcollversion = '1.0' WHERE datname = ':DBNAME'"
    audited = dbs.load(OFFICERS.format(collate=""), target=upgrade).audit(TWO_OFFICERS)
    assert (audited.counts, audited.drift) == ({"same": 100}, [("index", "public.t")])


def test_such_an_index_keeps_no_key_unique(dbs):
    dbs.load(f"""{COLLATION}; CREATE TABLE t (id text COLLATE loc PRIMARY KEY);
        INSERT INTO t SELECT 'o' || n FROM generate_series(1, 400) n; {UPGRADE}""")
    dbs.load("INSERT INTO t SELECT 'o' || n FROM generate_series(1, 400) n ON CONFLICT DO NOTHING")
    assert dbs.source.sql("SELECT count(*) > 400 FROM t") == [(True,)]
    assert dbs.audit().counts == {"same": 400}


def test_partitions_under_a_changed_collation_hide_no_row(dbs):
    dbs.load(f"""{COLLATION}; CREATE TABLE t (id text COLLATE loc) PARTITION BY RANGE (id);
        CREATE TABLE low PARTITION OF t FOR VALUES FROM (MINVALUE) TO ('o5');
        CREATE TABLE high PARTITION OF t FOR VALUES FROM ('o5') TO (MAXVALUE);
        INSERT INTO t VALUES ('o37'); {UPGRADE}""")
    audited = dbs.audit({"source_table": "t", "where": "id = 'o37'"})
    assert (audited.counts, audited.drift) == ({"same": 1}, [("index", "public.t")] * 2)


def test_the_catalogs_of_the_oldest_and_newest_servers_are_read(make_databases, versions):
    dbs = make_databases(versions).load(f"{TABLE}; {CITUS}; {TIMESCALE}; CREATE VIEW v AS TABLE t")
    assert dbs.audit("t", "v").verdict == "pass"


@pytest.mark.parametrize(
    "case", [case for case in CASES if "error" not in case["expect"]], ids=lambda case: case["name"]
)
def test_packed_rows_give_the_same_findings(make_databases, monkeypatch, case):
    def findings(name):
        audited = dbs.audit(case["table"], name=name)
        columns = ("key", "status", "severity", "cells", "source_rows", "target_rows", "left_out")
        return audited.counts, sorted(repr([row[column] for column in columns]) for row in audited.findings)

    dbs = make_databases(options=options(case)).load(case.get("both"), case.get("source"), case.get("target"))
    expected = findings("apart")
    monkeypatch.setattr(classify, "_MOST_COLUMNS", 0)
    assert findings("packed") == expected


MEASURED = """import sys
from airflow_provider_pgreconcile.cli import main
main(["run", "--quiet", "--config", sys.argv[1]])
print(open("/proc/self/status").read().partition("VmHWM:")[2].split()[0])"""


@pytest.mark.parametrize(
    ("differing", "settings", "counts"),
    [
        (1, {}, {"value_mismatch": 1000}),
        (1599, {}, {"value_mismatch": 1000}),
        pytest.param(1599, {"settle": "0.1s"}, {"value_mismatch": 1000}, marks=pytest.mark.full),
        (1, {"fingerprint": "sha256"}, {"value_mismatch": 1000}),
        (1599, {"key_columns": []}, {"only_in_source": 1000, "only_in_target": 1000}),
    ],
    ids=["one", "all", "settling", "sha256", "keyless"],
)
def test_the_widest_table_fits_in_memory(make_databases, differing, settings, counts):
    def table(changed):
        columns = ", ".join(f"id + {int(n < changed)} AS c{n}" for n in range(1599))
        key = "" if "key_columns" in settings else "ALTER TABLE t ADD PRIMARY KEY (id)"
        return f"CREATE TABLE t AS SELECT id, {columns} FROM generate_series(1, 1000) id; {key}"

    entry = {"source_table": "t"} | {name: value for name, value in settings.items() if value}
    dbs = make_databases((OLDEST, NEWEST))
    config = dbs.load(source=table(0), target=table(differing)).config_file(entry)
    done = subprocess.run([sys.executable, "-c", MEASURED, config], capture_output=True, text=True, check=False)
    assert not done.stderr
    [summary] = dbs.folder.rglob("summary.json")
    [found] = json.loads(summary.read_bytes())["tables"]
    assert not found["error"], found["error"]
    assert found["counts"].items() >= counts.items()
    assert int(done.stdout.split()[-1]) < 512 * 1024
