"""An edit on the side that is written is kept, also where the report cannot say for sure which side changed."""

import pytest

from tests.engine.repair.test_guards import ROWS, t

UPSERT = ("--mode", "upsert", "--apply")
EDITS = {"source": "UPDATE t SET v = 'sent' WHERE id = 1", "target": "UPDATE t SET v = 'kept' WHERE id = 2"}
KEPT = "last changed on the target; overwrite_edits would write it"


def values(dbs):
    return [value for (value,) in dbs.target.sql("SELECT v FROM t WHERE id < 3 ORDER BY id")]


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ({"where": "now() > '2020-01-01'"},) * 2,
        ({"source_table": "every_t", "target_table": "t", "key_columns": "id"},) * 2,
        ({"computed": {"most": "(SELECT max(id) FROM t)"}},) * 2,
        ({"exclude_columns": "w"}, {}),
        ({"where": "id > 0"}, {"where": "id > -1"}),
    ],
    ids=["clock", "view", "subquery", "other columns", "other filter"],
)
def test_under_any_config(dbs, command, before, after):
    dbs.load(ROWS, "CREATE VIEW every_t AS TABLE t").config_file(t(**before))
    command("run")
    dbs.load(**EDITS).config_file(t(**after))
    for written in ({"update": 1}, {}):
        [table] = command("sync", *UPSERT).tables
        assert (table["written"], table["skipped"], values(dbs)) == (written, {KEPT: 1}, ["sent", "kept"])


def test_when_sync_adds_a_column(dbs, command):
    dbs.load(ROWS).config_file()
    command("run")
    dbs.load(**EDITS).load(source="ALTER TABLE t ADD note text")
    assert (command("sync", "--create-missing", *UPSERT).code, values(dbs)) == (1, ["sent", "kept"])


def test_in_a_row_that_a_repair_has_just_inserted(dbs, command):
    dbs.load(ROWS, target="DELETE FROM t WHERE id = 2").config_file()
    command("run")
    command("repair", "--apply")
    dbs.load(**EDITS)
    assert (command("sync", *UPSERT).code, values(dbs)) == (1, ["sent", "kept"])


@pytest.mark.parametrize(("own_slices", "code"), [(False, 2), (True, 0)])
def test_mirror_does_not_let_two_entries_delete_each_others_rows(dbs, command, own_slices, code):
    dbs.load(ROWS)
    entries = []
    for name, condition in (("odd", "id % 2 = 1"), ("even", "id % 2 = 0")):
        dbs.source.sql(f"CREATE VIEW {name} AS SELECT * FROM t WHERE {condition}")
        own = {"target_where": condition} if own_slices else {}
        entries.append({"source_table": name, "target_table": "t", "key_columns": "id", **own})
    dbs.load(target="INSERT INTO t VALUES (9, 'x', 'x')").config_file(*entries)
    assert command("sync", "--mode", "mirror", "--apply").code == code
    assert dbs.target.sql("SELECT count(*) FROM t") == [(5 if own_slices else 6,)]


def test_a_dry_run_counts_the_deletes_in_a_table_that_lacks_a_column(dbs, command):
    dbs.load(ROWS, "ALTER TABLE t ADD note text", "INSERT INTO t VALUES (9, 'x', 'x')").config_file()
    assert command("sync", "--create-missing", "--mode", "mirror").tables[0]["written"] == {"delete": 1}
