from contextlib import nullcontext

import psycopg
import pytest

from tests.engine.repair.test_guards import t


@pytest.fixture
def script(dbs, command):
    def write():
        command("sync", "--mode", "mirror", "--sql-output", dbs.folder / "fix.sql")
        return (dbs.folder / "fix.sql").read_text()

    return write


@pytest.mark.parametrize(("masked", "parents"), [(False, ["(1,1)"]), (True, ["(1,1)", "(2,2)"])])
def test_a_delete_never_cascades_to_a_row_that_the_script_has_not_moved(dbs, script, masked, parents):
    dbs.load(
        """CREATE TABLE t (id int PRIMARY KEY, boss int REFERENCES t ON DELETE CASCADE); INSERT INTO t VALUES (1, 1);
        CREATE TABLE c (id int PRIMARY KEY, t int REFERENCES t ON DELETE CASCADE, v text)""",
        "INSERT INTO c VALUES (10, 1, 'x')",
        "INSERT INTO t VALUES (2, 2); INSERT INTO c VALUES (10, 2, 'x')",
    ).config_file("t", {"source_table": "c", "column_settings": {"v": {"mask": masked}}})
    with pytest.raises(psycopg.errors.RaiseException, match=r"cascade to public\.c") if masked else nullcontext():
        dbs.target.sql(script())
    assert (dbs.target.contents()["t"], dbs.target.sql("SELECT id FROM c")) == (parents, [(10,)])


def test_an_insert_runs_once_and_in_the_databases_own_zone(dbs, script):
    dbs.load(
        "CREATE TABLE t (id serial PRIMARY KEY, email text, zone text DEFAULT current_setting('TimeZone'))",
        "INSERT INTO t (email) VALUES ('A')",
        "ALTER DATABASE :DBNAME SET TimeZone = 'Asia/Tokyo'",
    ).config_file(t(key_columns="k", computed={"k": "lower(email)"}, exclude_columns=["id", "zone"]))
    text = script()
    for _ in range(2):
        dbs.target.sql(text)
    assert dbs.target.contents() == {"t": ["(1,A,Asia/Tokyo)"]}


def test_an_insert_waits_for_the_delete_that_frees_its_key(dbs, script):
    dbs.load(
        "CREATE TABLE t (id int PRIMARY KEY, v text)",
        "INSERT INTO t VALUES (1, 'new')",
        "INSERT INTO t VALUES (1, 'old')",
    )
    dbs.config_file(t(key_columns=["id", "v"]))
    dbs.target.sql(script())
    assert dbs.target.contents() == {"t": ["(1,new)"]}


@pytest.mark.parametrize("held", ["", "INSERT INTO t VALUES (1, 'x')"])
def test_it_stops_at_a_row_that_would_leave_the_filter_and_at_no_other(dbs, script, held):
    dbs.load("CREATE TABLE t (id int PRIMARY KEY, org text)", "INSERT INTO t VALUES (1, 'it''s $$')", held)
    dbs.config_file(t(target_where="org = 'x'"))
    with pytest.raises(psycopg.errors.RaiseException, match="outside the filter"):
        dbs.target.sql(script())
    dbs.config_file(t(target_where="org <> ''"))
    dbs.target.sql(script())
    assert dbs.target.contents() == dbs.source.contents()


def test_it_passes_over_a_row_that_has_gone_since(dbs, script):
    dbs.load("CREATE TABLE t (id int PRIMARY KEY, v int); INSERT INTO t VALUES (1, 1), (2, 1)", "UPDATE t SET v = 2")
    dbs.config_file(t(target_where="v > 0"))
    text = script()
    dbs.target.sql("DELETE FROM t WHERE id = 1")
    dbs.target.sql(text)
    assert dbs.target.contents() == {"t": ["(2,2)"]}


def test_it_does_not_mix_one_targets_new_tables_with_anothers_rows(make_fleet, command):
    fleet = make_fleet(2)
    fleet["central"].sql("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1)")
    fleet["d2"].sql("CREATE TABLE t (id int PRIMARY KEY)")
    fleet.config_file()
    assert "[WOULD CREATE] On d1: CREATE TABLE" in command("sync", "--create-missing").out
    assert "several databases" in command("sync", "--create-missing", "--sql-output", "fix.sql").err
