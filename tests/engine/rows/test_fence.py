import time

import pytest

from dev.cluster import Cluster
from tests.harness import STRATEGIES, Database, Databases, night

ROWS = f"""CREATE TABLE t (id int PRIMARY KEY, v text, at timestamptz);
    INSERT INTO t SELECT n, 'a', '{night(-9)}' FROM generate_series(1, 100) n"""
ENTRY = {"source_table": "t", "until": {"column": "at", "age": "2h"}}


def edit(key, at):
    return f"UPDATE t SET v = 'edited {at}', at = '{at}' WHERE id = {key};"


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_a_key_is_left_out_if_either_copy_is_fresh(dbs, strategy):
    dbs.load(
        f"{ROWS}; {edit(1, night(0))}",
        source=f"{edit(2, night(0))} {edit(4, night(-1))} INSERT INTO t VALUES (0, 'new', '{night(0)}')",
        target=f"{edit(3, night(0))} UPDATE t SET at = NULL WHERE id = 5",
    )
    audited = dbs.audit(ENTRY, at=night(0), strategy=strategy)
    assert (audited.counts, audited.left_out) == ({"same": 95, "value_mismatch": 2}, {"too_fresh": 4})
    assert "Left out: 4 too fresh to have synced" in audited.terminal


def test_a_fixed_time_and_a_column_on_one_side(dbs):
    dbs.load(ROWS, source="ALTER TABLE t DROP at", target=edit(1, night(-2)) + edit(2, night(-3)))
    audited = dbs.audit({"source_table": "t", "until": {"column": "at", "time": night(-3)}})
    assert (audited.counts, audited.left_out) == ({"same": 98, "value_mismatch": 1}, {"too_fresh": 1})


def test_a_wrong_clock_does_not_keep_a_row_unchecked(dbs):
    dbs.load(ROWS, target=edit(1, "2099-01-01") + edit(2, "infinity"))
    assert dbs.audit(ENTRY).counts == {"same": 98, "value_mismatch": 2}


@pytest.mark.parametrize("incremental", [False, True])
def test_a_row_that_was_left_out_is_judged_once_it_is_old_enough(dbs, incremental):
    entry = ENTRY | {"incremental": incremental}
    dbs.load(ROWS).audit(entry, at=night(0))
    dbs.source.sql(f"{edit(1, night(1))} INSERT INTO t VALUES (0, 'new', '{night(1)}')")
    assert dbs.audit(entry, at=night(1), strict=True).verdict == "pass"
    later = dbs.audit(entry, at=night(2))
    assert later.table.rows.incremental == incremental
    assert [(one["state"], one["changed_on"], one["change"]) for one in later.findings] == [
        ("new", "source", "new"),
        ("new", "source", None),
    ]


def test_a_finding_that_turns_fresh_is_not_resolved_and_keeps_its_age(dbs):
    dbs.load(ROWS, target="DELETE FROM t WHERE id = 1").audit(ENTRY, at=night(0))
    dbs.source.sql(edit(1, night(2)))
    assert dbs.audit(ENTRY, at=night(2)).table.history["resolved"] == 0
    assert dbs.audit(ENTRY, at=night(4)).table.history == {
        "new": 0,
        "still_open": 1,
        "overdue": 1,
        "resolved": 0,
        "vanished": 0,
        "lost": 0,
    }


@pytest.mark.parametrize(
    ("reported", "accepted", "verdicts"),
    [(True, False, ["warn", "fail"]), (True, True, ["warn", "warn"]), (False, False, ["pass", "warn"])],
)
def test_a_row_that_is_touched_every_night_cannot_hide_a_difference(dbs, reported, accepted, verdicts):
    dbs.load(ROWS, target="UPDATE t SET v = 'conflict' WHERE id = 1")
    entries = [{"table": "t", "key": 1, "reason": "Known", "expires": night(9).date()}] * accepted
    if reported:
        dbs.audit(ENTRY, at=night(0), accept=entries)
    for number, verdict in zip((1, 5), verdicts, strict=True):
        dbs.load(f"UPDATE t SET at = '{night(number)}' WHERE id = 1")
        assert dbs.audit(ENTRY, at=night(number), accept=entries).verdict == verdict


def test_nor_can_it_hide_that_an_accepted_finding_has_changed(dbs):
    known = {"accept": [{"table": "t", "key": 1, "reason": "Known", "expires": night(9).date()}]}
    dbs.load(ROWS, target="UPDATE t SET v = 'known' WHERE id = 1").audit(ENTRY, at=night(0), **known)
    dbs.target.sql(edit(1, night(5)))
    assert dbs.audit(ENTRY, at=night(5), **known).verdict == "fail"


def test_a_row_whose_every_edit_arrives_does_not_grow_old(dbs):
    dbs.load(ROWS).audit(ENTRY, at=night(0))
    for number in (1, 3, 5):
        dbs.source.sql(edit(1, night(number)))
        assert dbs.audit(ENTRY, at=night(number)).verdict == "pass"
        dbs.target.sql(edit(1, night(number)))
    dbs.source.sql(edit(1, night(5.5)))
    assert dbs.audit(ENTRY, at=night(6), mismatch_grace="3d").verdict == "warn"


def test_a_recheck_passes_neither_a_key_that_is_too_fresh_nor_a_table_that_is_too_small(dbs, pgreconcile):
    dbs.load(f"{ROWS}; CREATE TABLE few (id int)", target=edit(1, night(-1)))
    config = dbs.config_file(ENTRY, {"source_table": "few", "min_rows": 1})
    pgreconcile("run", "--config", config)
    dbs.target.sql("UPDATE t SET at = now() WHERE id = 1")
    out = pgreconcile("recheck", "--config", config).out
    assert "Verdict: FAIL. public.few: 0 rows on the source, fewer than min_rows" in out
    dbs.load("INSERT INTO few VALUES (1)")
    assert "Verdict: WARN. public.t: 1 key too fresh to judge" in pgreconcile("recheck", "--config", config).out


def test_a_repeated_key_is_left_out_whole(dbs):
    dbs.load(f"{ROWS}; ALTER TABLE t DROP CONSTRAINT t_pkey", f"INSERT INTO t VALUES (1, 'b', '{night(0)}')")
    audited = dbs.audit(ENTRY | {"key_columns": "id"}, at=night(0))
    assert (audited.counts, audited.left_out) == ({"same": 99}, {"too_fresh": 1})


def test_commit_times_and_origins(tmp_path):
    with (
        Cluster(track_commit_timestamp="on", wal_level="logical") as one,
        Cluster(track_commit_timestamp="on") as other,
    ):
        dbs = Databases(Database(one), Database(other), tmp_path).load("CREATE TABLE t (id int PRIMARY KEY, v text)")
        dbs.source.sql("CREATE PUBLICATION p FOR TABLE t")
        dbs.target.sql(f"CREATE SUBSCRIPTION east CONNECTION '{dbs.source.url}' PUBLICATION p WITH (copy_data = false)")
        dbs.source.sql("INSERT INTO t VALUES (1, 'a'), (2, 'a')")
        while not dbs.target.sql("TABLE t"):
            time.sleep(0.05)
        [(between,)] = dbs.target.sql("SELECT now()")
        dbs.target.sql("INSERT INTO t VALUES (3, 'local'); UPDATE t SET v = 'local' WHERE id = 2")

        def audit(**until):
            return dbs.audit({"source_table": "t", "until": until})

        timed, traced = audit(time=between), audit(origin="east")
        assert (timed.counts, timed.left_out) == ({"same": 1}, {"too_fresh": 2})
        assert (traced.counts, traced.left_out) == ({"same": 1, "value_mismatch": 1}, {"other_origin": 1})
        assert "Neither side has a replication origin" in audit(origin="west").table.error


def test_a_fresh_tombstone_leaves_its_key_out(dbs):
    dbs.load(ROWS, source=f"UPDATE t SET v = NULL WHERE id < 3; UPDATE t SET at = '{night(0)}' WHERE id = 1")
    audited = dbs.audit(ENTRY | {"deleted_when": "v IS NULL"}, at=night(0))
    assert audited.counts == {"same": 98, "only_in_target": 1}
    assert audited.left_out == {"too_fresh": 1, "deleted_on_source": 1}


def test_todays_date_is_fresh_and_a_fence_that_leaves_out_everything_warns(dbs):
    dbs.load("CREATE TABLE t (id int PRIMARY KEY, at date)", source=f"INSERT INTO t VALUES (1, '{night(0.5).date()}')")
    audited = dbs.audit(ENTRY, at=night(0.5))
    assert (audited.left_out, audited.report.headline()) == ({"too_fresh": 1}, "public.t: until leaves out every row.")
