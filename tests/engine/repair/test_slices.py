"""Repairs of a part of a table."""

import pytest

from tests.engine.repair.test_guards import MIRROR, t


@pytest.mark.parametrize("index", [", PRIMARY KEY (tenant, id)", ""])
def test_undo_tells_a_row_from_another_tenants_of_the_same_key(dbs, command, index):
    dbs.load(
        f"CREATE TABLE t (tenant int, id int, v text{index}); INSERT INTO t VALUES (2, 1), (2, 2), (2, 3)",
        "INSERT INTO t VALUES (1, 1, 'new'), (1, 3, 'new')",
        "INSERT INTO t VALUES (1, 2, 'the only copy'), (1, 3, 'old')",
    ).config_file(t(key_columns="id", where="tenant = 1"))
    before, repair = dbs.target.contents(), command("sync", *MIRROR)
    assert dbs.target.contents() == dbs.source.contents()
    assert [command("undo", "--repair", repair.id, "--apply").code for _ in range(2)] == [0, 0]
    assert dbs.target.contents() == before


@pytest.mark.parametrize(
    "conditions", [{"source_where": "org = 7", "target_where": "org = 70"}, {"target_deleted_when": "org <> 70"}]
)
@pytest.mark.parametrize("held", [[], ["(1,70)"]])
def test_no_write_puts_a_row_out_of_sight(dbs, command, conditions, held):
    dbs.load(
        "CREATE TABLE t (id int PRIMARY KEY, org int)",
        "INSERT INTO t VALUES (1, 7), (2, 7)",
        "".join(f"INSERT INTO t VALUES {row}" for row in held),
    ).config_file(t(**conditions))
    done = command("sync", *MIRROR)
    assert (list(done.tables[0]["skipped"].values()), dbs.target.contents()) == ([2], {"t": held})


def test_a_filter_that_calls_a_function_is_checked_on_a_first_copy_too(dbs, command):
    function = "CREATE FUNCTION mine(int) RETURNS bool LANGUAGE sql AS 'SELECT $1 = {}';"
    dbs.load("CREATE TABLE t (id int PRIMARY KEY)", function.format(1) + "INSERT INTO t VALUES (1)", function.format(2))
    dbs.config_file(t(where="mine(id)"))
    assert (command("sync", "--apply").code, dbs.target.contents()) == (1, {"t": []})


def test_a_trigger_that_writes_its_row_again_does_not_hide_it(dbs, command):
    dbs.load(
        "CREATE TABLE t (id int PRIMARY KEY, v int, touched bool); INSERT INTO t VALUES (1, 1)",
        "UPDATE t SET v = 2; INSERT INTO t VALUES (2, 2)",
        """CREATE FUNCTION touch() RETURNS trigger LANGUAGE plpgsql AS
            'BEGIN UPDATE t SET touched = true WHERE id = NEW.id; RETURN NULL; END';
        CREATE TRIGGER touch AFTER INSERT OR UPDATE OF v ON t FOR EACH ROW EXECUTE FUNCTION touch()""",
    ).config_file(t(columns="v", where="v > 0"))
    assert (command("sync", *MIRROR).code, dbs.target.contents()) == (0, {"t": ["(1,2,t)", "(2,2,t)"]})


@pytest.mark.parametrize(
    ("table", "entry"),
    [
        ("CREATE TABLE t (id int PRIMARY KEY, v text)", t(key_columns=["id", "v"])),
        ("CREATE TABLE t (id int, v text)", t(key_columns="id", deleted_when="v = 'gone'")),
    ],
)
def test_undo_restores_a_row_whose_key_another_holds(dbs, command, table, entry):
    held = "INSERT INTO t VALUES (1, 'old'), (2, 'old'); INSERT INTO t VALUES (2, 'gone') ON CONFLICT DO NOTHING"
    dbs.load(table, "INSERT INTO t VALUES (1, 'new')", held).config_file(entry)
    before, repair = dbs.target.contents(), command("sync", *MIRROR)
    assert dbs.target.sql("SELECT v FROM t WHERE v <> 'gone'") == [("new",)]
    assert (command("undo", "--repair", repair.id, "--apply").code, dbs.target.contents()) == (0, before)


def test_a_row_that_has_moved_to_another_entrys_slice_follows(dbs, command):
    dbs.load(
        "CREATE TABLE t (id int PRIMARY KEY, region text)",
        "INSERT INTO t VALUES (1, 'east')",
        "INSERT INTO t VALUES (1, 'west')",
    ).config_file(t(where="region = 'east'"), t(where="region = 'west'"))
    assert (command("sync", *MIRROR).code, dbs.target.contents()) == (0, {"t": ["(1,east)"]})


def test_a_table_is_created_once_for_all_its_entries_and_can_be_filled(dbs, command):
    dbs.source.sql("""CREATE TABLE t (id int PRIMARY KEY, region text NOT NULL, gone bool NOT NULL);
        INSERT INTO t VALUES (1, 'east', false), (2, 'west', false), (3, 'west', true)""")
    dbs.config_file(*(t(columns="region", where=f"region = '{one}'", deleted_when="gone") for one in ("east", "west")))
    assert command("sync", "--create-missing", "--apply").code == 0
    assert dbs.target.contents() == {"t": ["(1,east,)", "(2,west,)"]}


def test_a_target_that_the_run_did_not_cover_is_an_error(make_fleet, command):
    make_fleet(2).load("CREATE TABLE t (id int PRIMARY KEY)").config_file()
    command("run", "--target", "d1")
    assert [command("repair", *only).code for only in ([], ["--target=d1"], ["--target=d2"])] == [0, 0, 2]
