"""Where history cannot tell that the side which is written has left a row alone, a repair leaves it alone too."""

import pytest

from dev.cluster import Cluster
from tests.engine.repair.test_edits import UPSERT
from tests.engine.repair.test_guards import ROWS, t
from tests.harness import Database, Databases, night

UNKNOWN = "history cannot tell which side changed it; overwrite_edits would write it"
RELOAD = "CREATE TEMP TABLE saved AS TABLE t; TRUNCATE t; INSERT INTO t TABLE saved"


def rows(database):
    return dict(database.sql("SELECT id, v FROM t"))


def reinstall(database, statements):
    database.drop()
    database.cluster.create_database(database.name)
    database.sql(statements)


@pytest.mark.parametrize("rewrite", ["ALTER TABLE t ALTER id TYPE bigint", RELOAD])
def test_after_a_rewrite_nothing_is_overwritten_or_put_back_and_new_rows_still_go(dbs, command, rewrite):
    dbs.load(ROWS).config_file()
    command("run")
    dbs.load(target=f"UPDATE t SET v = 'edit' WHERE id = 1; DELETE FROM t WHERE id = 2; {rewrite}")
    dbs.load(source="INSERT INTO t VALUES (6, 'new')")
    for written in ({"insert": 1}, {}):
        [table] = command("sync", *UPSERT).tables
        assert (table["written"], table["skipped"]) == (written, {UNKNOWN: 2})
    assert command("sync", "--overwrite-edits", *UPSERT).code == 0


@pytest.mark.parametrize("side", ["source", "target"])
def test_vacuum_full_leaves_the_guard_as_it_was(dbs, command, side):
    dbs.load(ROWS).config_file()
    command("run")
    dbs.load("", "UPDATE t SET v = 'sent' WHERE id = 1", "UPDATE t SET v = 'kept' WHERE id = 2")
    getattr(dbs, side).sql("VACUUM FULL t")
    command("sync", *UPSERT)
    assert rows(dbs.target) == {1: "sent", 2: "kept", 3: "a", 4: "a", 5: "a"}


@pytest.mark.parametrize(("giver", "to"), [("source", "target"), ("target", "source")])
@pytest.mark.parametrize("how", ["reinstalled", "reloaded", "swapped"])
@pytest.mark.parametrize("nights", [0, 2])
def test_an_old_backup_reverts_nothing(dbs, command, giver, to, how, nights):
    backup = "INSERT INTO {} VALUES (1, 'stale'), (2, 'a'), (9, 'deleted since')"
    dbs.load(f"{ROWS}; CREATE TABLE old (LIKE t INCLUDING ALL); {backup.format('old')}").config_file(t(columns="v"))
    command("run")
    if how == "reinstalled":
        reinstall(getattr(dbs, giver), f"{ROWS}; TRUNCATE t; {backup.format('t')}")
    else:
        swap = "DROP TABLE t; ALTER TABLE old RENAME TO t"
        getattr(dbs, giver).sql(swap if how == "swapped" else "TRUNCATE t; INSERT INTO t TABLE old")
    for _ in range(nights):
        command("run")
    [table] = command("sync", "--to", to, "--mode", "mirror" if to == "source" else "upsert", "--apply").tables
    assert (table["written"], list(table["skipped"])) == ({}, [UNKNOWN])


def test_a_view_cannot_tell_a_new_row_from_one_that_was_deleted_on_purpose(dbs, command):
    dbs.load(ROWS, "CREATE VIEW v AS TABLE t").config_file(t(source_table="v", target_table="t", key_columns="id"))
    command("run")
    dbs.load(target="DELETE FROM t WHERE id = 2")
    assert command("sync", "--apply").tables[0]["skipped"] == {UNKNOWN: 1}


@pytest.mark.parametrize(
    "where", ["id::text <> ''", "now() > '2020-01-01'", "id IN (SELECT id FROM t)", "id > :'moving'::int"]
)
def test_under_any_filter_a_new_row_goes_and_a_deleted_one_stays_away(dbs, command, where):
    dbs.load(ROWS).config_file(t(where=where), vars={"moving": -9})
    command("run")
    dbs.load(target="DELETE FROM t WHERE id = 2")
    for n in (6, 7):
        dbs.load(source=f"INSERT INTO t VALUES ({n}, 'new'); UPDATE t SET v = '{n}' WHERE id = 1")
        [table] = command("sync", f"--var=moving={-n}", *UPSERT).tables
        assert (table["written"], list(table["skipped"].values())) == ({"insert": 1, "update": 1}, [1])
    assert 2 not in rows(dbs.target)


def test_a_wider_filter_tells_the_rows_that_were_compared_from_those_that_never_were(dbs, command):
    dbs.load(ROWS, target="DELETE FROM t WHERE id = 4; UPDATE t SET v = 'old' WHERE id = 5")
    for where in ("id < 3", "id = 3"):
        dbs.config_file(t(where=where))
        command("run")
        dbs.load(target="DELETE FROM t WHERE id = 1; UPDATE t SET v = 'edit' WHERE id = 2 AND v <> 'edit'")
    dbs.config_file()
    [table] = command("sync", *UPSERT).tables
    assert (table["changed_side_unknown"], table["skipped"]) == (2, {UNKNOWN: 2})
    assert rows(dbs.target) == {2: "edit", 3: "a", 4: "a", 5: "a"}


@pytest.mark.parametrize("breakage", ["ALTER TABLE t DROP w", "UPDATE t SET w = 'no number' WHERE id = 1"])
def test_a_filter_that_has_left_the_config_need_not_work(dbs, command, breakage):
    dbs.load(f"{ROWS}; UPDATE t SET w = id").config_file(t(where="w::int > 0"))
    command("run")
    dbs.load(breakage, "UPDATE t SET v = 'new' WHERE id = 1").config_file()
    assert command("run").tables[0]["counts"]["value_mismatch"] == 1


def test_a_row_that_the_clock_brings_into_the_filter_is_new_only_once(dbs):
    day = "(now()::date - date '2000-01-01') % 2"
    entry = t(where=f"id % 2 = ({day} + {(night(0).date().toordinal() - 730120) % 2}) % 2")  # the even ones first
    dbs.load(ROWS, target="DELETE FROM t WHERE id = 1").audit(entry, at=night(0))
    dbs.load(target="DELETE FROM t WHERE id = 2")
    edited = [{row["key"][0]: row["target_edited"] for row in dbs.audit(entry, at=night(n)).findings} for n in (1, 2)]
    assert edited == [{"1": "never_compared"}, {"1": "never_compared", "2": "unknown"}]


@pytest.mark.parametrize("first", ["table", "column"])
def test_with_no_history_the_source_is_not_updated_and_the_dry_run_says_so(dbs, command, first):
    dbs.load(ROWS, "UPDATE t SET w = 'b' WHERE id < 3")
    if first == "column":
        dbs.config_file(t(columns="v"))
        command("run")
    dbs.config_file()
    assert "Of these, changed side unknown: 2." in command("sync", "--mode", "upsert").out
    assert command("sync", "--to", "source", *UPSERT).tables[0]["skipped"] == {UNKNOWN: 2}
    dbs.load(target="UPDATE t SET w = 'edit' WHERE id = 2")
    assert command("sync", *UPSERT).tables[0]["written"] == {"update": 1}


def test_a_fleets_new_target_is_filled_and_a_moved_one_is_not_overwritten(make_fleet, command):
    fleet = make_fleet(3).load(ROWS)
    devices, spare = fleet.devices, fleet.devices.pop("d3")
    new = devices.pop("d2")
    fleet.config_file()
    command("run")
    fleet.devices = {"d1": spare, "d2": new}
    for device in fleet.devices.values():
        device.sql("DELETE FROM t WHERE id = 1; UPDATE t SET v = 'own' WHERE id = 2")
    fleet.config_file()
    assert [table["written"] for table in command("sync", *UPSERT).tables] == [{}, {"insert": 1, "update": 1}]


def test_a_lone_target_at_another_address_gets_only_inserts(dbs, make_databases, command):
    dbs.load(ROWS).config_file()
    command("run")
    dbs.target = (
        make_databases().load(ROWS, target="DELETE FROM t WHERE id = 1; UPDATE t SET v = 'b' WHERE id = 2").target
    )
    dbs.config_file()
    [table] = command("sync", *UPSERT).tables
    assert (table["written"], table["skipped"]) == ({"insert": 1}, {UNKNOWN: 1})


def test_a_mirror_onto_the_source_spares_its_edits_and_new_rows(dbs, command):
    dbs.load(ROWS).config_file()
    command("run")
    dbs.load(
        source="UPDATE t SET v = 'edit' WHERE id = 1; INSERT INTO t VALUES (6, 'new')",
        target="UPDATE t SET v = 'sent' WHERE id = 2; DELETE FROM t WHERE id = 3",
    )
    assert command("sync", "--mode", "mirror", "--to", "source", "--apply").code == 1
    assert rows(dbs.source) == {1: "edit", 2: "sent", 4: "a", 5: "a", 6: "new"}


@pytest.mark.parametrize("taken_back", ["DELETE FROM t WHERE id = 6", "UPDATE t SET v = 'a' WHERE id = 1"])
def test_taking_a_repair_back_by_hand_is_an_edit(dbs, command, taken_back):
    dbs.load(ROWS).config_file()
    command("run")
    dbs.load(source="INSERT INTO t VALUES (6, 'new'); UPDATE t SET v = 'new' WHERE id = 1")
    command("run")
    command("repair", *UPSERT)
    before = dbs.load(target=taken_back).target.contents()
    assert (command("sync", *UPSERT).code, dbs.target.contents()) == (1, before)


def test_a_row_that_a_repair_had_to_skip_is_written_once_it_can_be(dbs, command):
    dbs.load(ROWS, "INSERT INTO t VALUES (6), (7)", "ALTER TABLE t ADD CONSTRAINT few CHECK (id < 7)").config_file()
    command("sync", "--apply")
    dbs.load(target="ALTER TABLE t DROP CONSTRAINT few")
    assert command("sync", "--apply").code == 0


@pytest.mark.parametrize("mask", [False, True])
@pytest.mark.parametrize("audits", [0, 3])
def test_undo_gives_findings_back_their_ages_and_directions(dbs, command, audits, mask):
    def findings():
        command("run")
        stored = dbs.audit(entry, keep_runs=1).findings
        return sorted((row["first_seen"], row["status"], row["changed_on"], row["change"] or "") for row in stored)

    entry = t(column_settings={"id": {"mask": mask}})
    dbs.load(ROWS).config_file(entry, keep_runs=1)
    command("run")
    dbs.load(
        source="UPDATE t SET v = 'source' WHERE id < 3; INSERT INTO t VALUES (6)",
        target="UPDATE t SET v = 'target' WHERE id = 1; INSERT INTO t VALUES (7); DELETE FROM t WHERE id = 3",
    )
    before, repair = findings(), command("repair", "--mode", "mirror", "--apply")
    assert [command("run").code for _ in range(audits)] == [0] * audits
    assert command("undo", "--repair", repair.id, "--apply").code == 0
    assert (len(before), findings()) == (5, before)
    assert command("repair", "--mode", "upsert").tables[0]["written"] == {"insert": 1, "update": 1}


@pytest.mark.parametrize("lags", [False, True])
def test_the_guard_outlives_a_promotion_unless_transaction_ids_were_lost(dbs, command, lags):
    with Cluster() as primary:
        pair = Databases(dbs.source, Database(primary), dbs.folder).load(ROWS)
        with primary.standby() as standby:
            if lags:
                standby.stop()
                for _ in range(5):
                    primary.execute("SELECT pg_current_xact_id()")
            pair.config_file()
            command("run")
            primary.stop()  # it sends all that it has first
            if lags:
                standby.start()
            standby.execute("SELECT pg_promote()")
            pair.target.cluster, pair.target.url = standby, standby.url(pair.target.name)
            pair.load("", "UPDATE t SET v = 'sent' WHERE id = 1", "UPDATE t SET v = 'kept' WHERE id = 2")
            pair.load("", "UPDATE t SET w = 'conflict' WHERE id = 2").config_file()
            for _ in range(9):
                standby.execute("SELECT pg_current_xact_id()")
            command("sync", *UPSERT)
            assert [rows(pair.target)[n] for n in (1, 2)] == ["a" if lags else "sent", "kept"]


def test_a_partition_that_was_reloaded_overwrites_nothing(dbs, command):
    dbs.load("""CREATE TABLE t (id int PRIMARY KEY, v text) PARTITION BY RANGE (id);
        CREATE TABLE low PARTITION OF t FOR VALUES FROM (0) TO (3); CREATE TABLE high PARTITION OF t DEFAULT;
        INSERT INTO t SELECT generate_series(1, 4), 'a'""").config_file()
    command("run")
    dbs.load(source="TRUNCATE low; INSERT INTO low VALUES (1, 'stale'), (2, 'a')")
    assert command("sync", *UPSERT).tables[0]["skipped"] == {UNKNOWN: 1}


@pytest.mark.parametrize("meanwhile", [{"where": "id > 0"}, {"shards": 2}], ids=str)
def test_a_return_to_an_earlier_config_does_not_put_back_a_deleted_row(dbs, command, meanwhile):
    dbs.load(ROWS).config_file()
    command("run")
    dbs.load(source="INSERT INTO t VALUES (7, 'new')").config_file(t(**meanwhile))
    assert command("sync", *UPSERT).tables[0]["written"] == {"insert": 1}
    dbs.load(target="DELETE FROM t WHERE id = 7").config_file()
    command("sync", *UPSERT)
    assert 7 not in rows(dbs.target)


def test_an_edit_stays_guarded_after_its_column_was_left_out_for_a_while(dbs, command):
    dbs.load(f"{ROWS}; ALTER TABLE t ADD note text").config_file()
    command("run")
    dbs.load(target="UPDATE t SET note = 'edit' WHERE id = 1").config_file(t(exclude_columns=["note"]))
    command("run")
    dbs.load(source="UPDATE t SET v = 'b' WHERE id = 1")
    command("sync", *UPSERT)
    dbs.config_file()
    command("sync", *UPSERT)
    assert dbs.target.sql("SELECT note FROM t WHERE id = 1") == [("edit",)]
