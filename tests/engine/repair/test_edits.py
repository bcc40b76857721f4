"""An edit on the side that is written is kept, even where the report is unsure of it. Nothing else counts as one."""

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


def test_in_a_table_that_has_gained_a_partition(dbs, command):
    partitioned = "w text) PARTITION BY RANGE (id); CREATE TABLE old PARTITION OF t FOR VALUES FROM (1) TO (9)"
    dbs.load(ROWS.replace("w text)", partitioned)).config_file()
    command("run")
    dbs.load("CREATE TABLE new PARTITION OF t DEFAULT", **EDITS)
    assert (command("sync", *UPSERT).code, values(dbs)) == (1, ["sent", "kept"])


def test_that_one_device_has_sent_to_the_source_for_the_others(make_fleet, command):
    fleet = make_fleet(2).load(ROWS)
    fleet.config_file()
    command("run")
    fleet["d1"].sql(EDITS["target"])
    for side in ("source", "source", "target"):
        command("sync", "--to", side, *UPSERT)
    assert [fleet[name].sql("SELECT v FROM t WHERE id = 2") for name in ("central", "d1", "d2")] == [[("kept",)]] * 3


def test_that_the_repair_of_another_entry_has_followed(dbs, command):
    dbs.load(ROWS, "UPDATE t SET w = 'b' WHERE id = 2").config_file(t(columns="v"), t(columns="w"))
    command("run")
    dbs.load(target=EDITS["target"])
    assert command("repair", *UPSERT).tables[0]["written"] == {"update": 1}
    assert (command("sync", *UPSERT).code, values(dbs)) == (1, ["a", "kept"])


def test_an_edit_that_an_undo_has_put_back(dbs, command):
    dbs.load(ROWS).config_file()
    command("run")
    dbs.load(target=EDITS["target"])
    command("undo", "--repair", command("sync", "--overwrite-edits", *UPSERT).id, "--apply")
    assert (command("sync", *UPSERT).code, values(dbs)) == (1, ["a", "kept"])


STAMP = """ALTER TABLE t ADD at timestamptz;
    CREATE FUNCTION stamp() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN NEW.at = clock_timestamp(); RETURN NEW; END';
    CREATE TRIGGER stamp BEFORE INSERT OR UPDATE ON t FOR EACH ROW EXECUTE FUNCTION stamp()"""


@pytest.mark.parametrize("steps", [["sync"], ["run", "repair"]], ids="+".join)
@pytest.mark.parametrize(
    ("setup", "entries"),
    [
        ("", [t()] * 3),
        (STAMP, [t(exclude_columns="at")] * 3),
        ("", [t(update_columns="v", where="now() > '2020-01-01'")] * 3),
        ("", [t(where="id > 0"), t(), t(where="id > 0")]),
        ("", [t(exclude_columns="w"), t(), t(shards=2)]),
    ],
    ids=["there and back", "a trigger", "some columns", "other filters", "other columns"],
)
def test_a_repairs_own_write_is_no_edit(dbs, command, steps, setup, entries):
    dbs.load(f"{ROWS}; {setup}").config_file(entries[0])
    command("run")
    for value, entry in zip("bab", entries, strict=True):
        dbs.load(source=f"UPDATE t SET v = '{value}', w = '{value}' WHERE id < 3").config_file(entry)
        for step in steps:
            command(step, *UPSERT * (step != "run"))
        assert values(dbs) == [value, value]


@pytest.mark.parametrize(
    ("filters", "code"),
    [
        ([{}, {}], 1),
        ([{"where": "v IS NOT NULL"}, {"where": "w <> 'test'"}], 1),
        ([{"target_where": "id % 2 = 0"}, {"target_where": "id % 2 = 1"}], 0),
    ],
)
def test_mirror_does_not_let_two_entries_delete_each_others_rows(dbs, command, filters, code):
    dbs.load(ROWS, ";".join(f"CREATE VIEW part{n} AS SELECT * FROM t WHERE id % 2 = {n}" for n in (0, 1)))
    entries = [t(source_table=f"part{n}", target_table="t", key_columns="id", **own) for n, own in enumerate(filters)]
    dbs.load(target="INSERT INTO t VALUES (9, 'x', 'x')").config_file(*entries)
    assert command("sync", "--mode", "mirror", "--apply").code == code
    assert dbs.target.sql("SELECT count(*) FROM t") == [(6 if code else 5,)]


def test_a_dry_run_counts_the_deletes_in_a_table_that_lacks_a_column(dbs, command):
    dbs.load(ROWS, "ALTER TABLE t ADD note text", "INSERT INTO t VALUES (9, 'x', 'x')").config_file()
    assert command("sync", "--create-missing", "--mode", "mirror").tables[0]["written"] == {"delete": 1}
    dbs.config_file(t(columns=["v", "note"]))
    assert "[NOT COUNTED] public.t" in command("sync", "--create-missing", "--mode", "mirror").out
