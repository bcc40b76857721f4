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
