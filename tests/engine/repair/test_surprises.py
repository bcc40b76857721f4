"""Ways in which a database can turn a plain write into a loss."""

import pytest

from tests.engine.repair.test_guards import MIRROR, ROWS, t


def test_a_move_to_another_partition_does_not_cascade(dbs, command):
    dbs.load(
        """CREATE TABLE t (id int, r int, PRIMARY KEY (id, r)) PARTITION BY LIST (r);
        CREATE TABLE one PARTITION OF t FOR VALUES IN (1); CREATE TABLE two PARTITION OF t DEFAULT;
        CREATE TABLE c (id int, r int, FOREIGN KEY (id, r) REFERENCES one ON DELETE CASCADE)""",
        "INSERT INTO t VALUES (1, 2)",
        "INSERT INTO t VALUES (1, 1); INSERT INTO c VALUES (1, 1)",
    ).config_file(t(key_columns="id"))
    assert (command("sync", *MIRROR).code, dbs.target.contents("c")) == (1, {"c": ["(1,1)"]})


def test_a_narrower_domain_of_the_same_name_cuts_nothing(dbs, command):
    table = "CREATE DOMAIN d AS varchar({}); CREATE TABLE t (id int PRIMARY KEY, v d);"
    dbs.load("", table.format(9) + "INSERT INTO t VALUES (1, 'abcd')", table.format(3)).config_file()
    assert (command("sync", *MIRROR).code, dbs.target.contents()) == (1, {"t": []})


def test_an_edit_stays_guarded_after_a_column_is_added(dbs, command):
    dbs.load(ROWS).config_file(mode="upsert")
    command("run")
    dbs.target.sql("UPDATE t SET v = 'mine' WHERE id = 1; DELETE FROM t WHERE id = 2")
    command("run")
    dbs.source.sql("ALTER TABLE t ADD x int")
    for _ in range(2):
        assert command("sync", "--create-missing", "--apply").tables[0]["written"] == {}


def test_a_row_that_prints_as_nothing_is_restored(dbs, command):
    dbs.load("CREATE TABLE t (id text PRIMARY KEY)", target="INSERT INTO t VALUES ('')").config_file()
    command("undo", "--repair", command("sync", *MIRROR).id, "--apply")
    assert dbs.target.sql("TABLE t") == [("",)]


def test_a_triggers_own_words_are_never_shown(dbs, command):
    dbs.load(
        ROWS,
        "UPDATE t SET v = CASE id WHEN 1 THEN 'secret' ELSE 'b' END",
        """CREATE FUNCTION no() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
            IF NEW.id = 1 THEN RAISE 'bad %', NEW.v USING ERRCODE = 'insufficient_privilege'; END IF;
            RETURN NEW; END $$;
        CREATE TRIGGER no BEFORE UPDATE ON t FOR EACH ROW EXECUTE FUNCTION no()""",
    ).config_file(t(column_settings={"v": {"mask": True}}))
    done = command("sync", *MIRROR)
    assert (done.tables[0]["written"], "secret" in done.out + done.err) == ({"update": 4}, False)


def test_a_row_is_not_inserted_outside_the_filter(dbs, command):
    dbs.load("CREATE TABLE t (id int, v text, w int)", "INSERT INTO t VALUES (1, 'a', 1)")
    dbs.config_file(t(key_columns="id", columns="v", where="w = 1"))
    assert (command("sync", *MIRROR).code, dbs.target.contents()) == (1, {"t": []})


def test_defaults_run_in_the_databases_own_zone_and_undo_still_knows_the_row(dbs, command):
    dbs.load(
        """CREATE TABLE t (id int PRIMARY KEY, at timestamptz, zone text DEFAULT current_setting('TimeZone'));
        ALTER DATABASE :DBNAME SET TimeZone = 'Asia/Kathmandu'""",
        "INSERT INTO t VALUES (1, '2027-01-01Z')",
    ).config_file(t(exclude_columns="zone"))
    synced = command("sync", *MIRROR)
    assert dbs.target.contents() == dbs.source.contents()
    assert command("undo", "--repair", synced.id, "--apply").tables[0]["written"] == {"delete": 1}


@pytest.mark.parametrize("difference", ["UPDATE t SET v = 'b' WHERE id = 1", "DELETE FROM t WHERE id = 1"])
def test_a_later_edit_of_what_was_not_compared_is_not_destroyed(dbs, command, difference):
    dbs.load(ROWS, difference).config_file(t(columns="v", copy_columns="w"))
    command("run")
    dbs.target.sql("UPDATE t SET w = 'mine'")
    assert command("repair", *MIRROR).tables[0]["skipped"] == {"changed on the target since the audit": 1}


def test_a_row_in_two_slices_is_not_deleted_from_the_source(make_fleet, command):
    fleet = make_fleet(2).load(ROWS)
    fleet["d2"].sql("DELETE FROM t")
    fleet.config_file(t(where="id IN (:'officer', 5)"))
    command("sync", *MIRROR, "--to", "source", "--overwrite-edits")
    assert fleet["central"].sql("SELECT id FROM t ORDER BY 1") == [(1,), (3,), (4,), (5,)]


def test_many_bad_rows_do_not_block_those_after_them(dbs, command):
    dbs.load(ROWS, "INSERT INTO t SELECT generate_series(6, 1000)", "ALTER TABLE t ADD CHECK (id < 6 OR id > 300)")
    dbs.config_file(batch_size=100)
    command("run")
    assert command("repair", "--apply").tables[0]["written"]["insert"] > 600


def test_a_connection_whose_last_probe_failed_still_writes(dbs, command):
    table = "CREATE TABLE t (id int PRIMARY KEY, v {});"
    dbs.load("", table.format("text") + "INSERT INTO t VALUES (1, NULL), (2, 'x')", table.format("int")).config_file()
    assert command("sync", "--apply").tables[0]["written"] == {"insert": 1}


@pytest.mark.parametrize(("step", "following"), [(2, 6), (-2, -6)])
def test_a_sequence_keeps_to_its_own_numbers(dbs, command, step, following):
    table = "CREATE TABLE t (id int GENERATED ALWAYS AS IDENTITY (START {} INCREMENT {}) PRIMARY KEY, v int);"
    dbs.load("", table.format(step // 2, step) + "INSERT INTO t (v) VALUES (1), (2), (3)", table.format(step, step))
    dbs.config_file(t(key_columns="id"))
    command("sync", "--apply")
    assert dbs.target.sql("INSERT INTO t DEFAULT VALUES RETURNING id") == [(following,)]


@pytest.mark.parametrize(
    "entry",
    [{"computed": {"photo": "md5(photo)"}}, {"computed": {"digest": "md5(t.photo)"}, "exclude_columns": "photo"}],
)
def test_a_column_that_is_compared_by_digest_is_not_inserted_empty(dbs, command, entry):
    dbs.load("CREATE TABLE t (id int PRIMARY KEY, photo text)", "INSERT INTO t VALUES (1, 'p')")
    dbs.config_file(t(**entry))
    assert "add it to copy_columns" in command("sync", "--apply").tables[0]["error"]
    dbs.config_file(t(**entry, copy_columns="photo"))
    assert (command("sync", "--apply").code, dbs.target.contents()) == (0, {"t": ["(1,p)"]})


def test_a_clean_run_of_another_database_does_not_say_that_nothing_is_left_to_repair(dbs, make_databases, command):
    dbs.load(ROWS).config_file()
    command("run")
    other = make_databases().load(ROWS, target="DELETE FROM t").target
    dbs.config_file(databases={"source": {"url": dbs.source.url}, "target": {"url": other.url}})
    assert "compared other databases" in command("repair", "--apply").err


def test_a_key_that_the_receiver_would_generate_anew_is_not_inserted(dbs, command):
    table = "CREATE TABLE t (id serial PRIMARY KEY, v text, ref text GENERATED ALWAYS AS ('R' || id::text) STORED)"
    dbs.load(table, "INSERT INTO t VALUES (7, 'a')")
    dbs.config_file(t(key_columns="k", computed={"k": "lower(ref)"}, exclude_columns="id"))
    assert (command("sync", "--apply").code, dbs.target.contents()) == (2, {"t": []})
