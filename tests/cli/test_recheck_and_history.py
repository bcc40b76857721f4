import json
from pathlib import Path

import pytest

TABLES = """CREATE TABLE t (who text PRIMARY KEY, n int);
            INSERT INTO t SELECT 'k' || n, n FROM generate_series(1, 9000) n;
            CREATE TABLE clean (id int)"""


@pytest.mark.parametrize("settings", [{}, {"who": {"normalizer": "normalize_casing"}}], ids=["plain", "normalized"])
def test_recheck_looks_at_the_flagged_keys_alone(pgreconcile, dbs, settings):
    dbs.load(TABLES, target="UPDATE t SET n = -n WHERE n <= 2; DELETE FROM t WHERE n = 3")
    config = dbs.config_file({"source_table": "t", "column_settings": settings}, "clean")
    assert pgreconcile("run", "--config", config).code == 1

    dbs.target.sql("UPDATE t SET n = 0 WHERE n > 0; UPDATE t SET n = 1 WHERE n = -1; INSERT INTO clean VALUES (1)")
    assert pgreconcile("recheck", "--config", config, "--json-output", "s.json").code == 1
    [table] = json.loads(Path("s.json").read_bytes())["tables"]
    assert [table["counts"][status] for status in ("same", "value_mismatch", "only_in_source")] == [1, 1, 1]
    assert table["history"] == {"new": 0, "still_open": 2, "overdue": 0, "resolved": 1, "vanished": 0, "lost": 0}

    dbs.target.sql("UPDATE t SET n = 2 WHERE n = -2; INSERT INTO t VALUES ('k3', 3)")
    done = pgreconcile("recheck", "--config", config)
    assert (done.code, "All 3 flagged key(s) now agree" in done.out) == (0, True)
    assert "8997 real mismatch(es)" in pgreconcile("run", "--config", config).out


def test_recheck_does_not_take_many_flagged_rows_for_most_of_the_table(pgreconcile, dbs):
    config = dbs.load(TABLES, target="DELETE FROM t WHERE n <= 200").config_file()
    assert [pgreconcile(command, "--config", config).code for command in ("run", "recheck")] == [0, 0]


def test_recheck_needs_a_run_of_each_table(pgreconcile, dbs):
    config = dbs.load(TABLES).config_file("t", "clean")
    assert "Run the audit first" in pgreconcile("recheck", "--config", config).err
    pgreconcile("run", "--config", config, "--table", "clean")
    assert pgreconcile("recheck", "--config", config).code == 2
    pgreconcile("run", "--config", config)
    assert "No key is flagged" in pgreconcile("recheck", "--config", config).out


def test_history_lists_runs_and_trends(pgreconcile, dbs):
    config = dbs.load(TABLES).config_file()
    assert "no run" in pgreconcile("history", "--config", config).out
    for change in ("UPDATE t SET n = -n WHERE n <= 7", "UPDATE t SET n = -n WHERE n < -2", "ALTER TABLE t RENAME TO u"):
        dbs.target.sql(change)
        pgreconcile("run", "--config", config)
    lines = pgreconcile("history", "--config", config).out.splitlines()
    assert [" ".join(line.split()[1:]) for line in lines[1:4]] == [
        "fail 1/1 7 0 7 0 0 0",
        "fail 1/1 2 0 0 2 0 5",
        "error 0/1 2 0 0 2 0 0",
    ]
    assert "  Mismatches  █▃  7 -> 2" in lines


def test_recheck_is_not_green_on_what_no_run_checked(pgreconcile, dbs):
    config = dbs.load(TABLES).config_file({"source_table": "t", "where": "n / :'n' > 0"}, vars={"n": 1})
    assert pgreconcile("run", "--config", config).code == 0
    assert pgreconcile("recheck", "--config", config, "--var", "n=2").code == 2
    assert pgreconcile("run", "--config", config, "--var", "n=0").code == 2
    assert "could not check everything" in pgreconcile("recheck", "--config", config).err


def test_rechecks_do_not_push_out_the_audit(pgreconcile, dbs):
    config = dbs.load(TABLES).config_file(keep_runs=1)
    assert [pgreconcile(command, "--config", config).code for command in ("run", "recheck", "recheck")] == [0, 0, 0]
    assert len(list(dbs.folder.glob("runs/audit/*/summary.json"))) == 2


def test_a_run_of_other_rows_or_tables_does_not_make_a_recheck_green(pgreconcile, dbs):
    dbs.load(TABLES, target="DELETE FROM t WHERE n = 1; ALTER TABLE t ADD x int; ALTER TABLE t RENAME n TO m")
    totals = {"name": "n", "source_table": "t", "measures": {"rows": "count(*)"}, "where": "who = :'who'"}
    config = dbs.config_file(aggregates=[totals], vars={"who": "k1"})
    commands = [["run"], ["run", "--var=who=k2"], ["recheck"]]
    assert [pgreconcile(*words, "--config", config).code for words in commands] == [1, 0, 1]

    config = dbs.load(target="INSERT INTO t VALUES ('k1')").config_file("t", "clean")
    assert [pgreconcile("run", "--config", config, *only).code for only in ([], ["--table=clean"])] == [1, 0]
    done = pgreconcile("recheck", "--config", config)
    assert (done.code, "public.t: 1 breaking schema difference (n missing)" in done.out) == (1, True)


def test_a_recheck_fails_a_table_that_still_lacks_a_column(pgreconcile, dbs):
    config = dbs.load(TABLES, target="DELETE FROM t WHERE n = 1; ALTER TABLE t DROP n").config_file()
    pgreconcile("run", "--config", config)
    dbs.target.sql("INSERT INTO t VALUES ('k1')")
    assert pgreconcile("recheck", "--config", config, "--json-output", "s.json").code == 1
    [table] = json.loads(Path("s.json").read_bytes())["tables"]
    assert (table["verdict"], table["history"]["resolved"]) == ("fail", 1)


@pytest.mark.parametrize("shards", [1, 3])
def test_a_recheck_counts_a_table_that_was_too_small_again(pgreconcile, dbs, shards):
    dbs.load(TABLES, target="DELETE FROM t WHERE n = 1")
    config = dbs.config_file({"source_table": "t", "min_rows": 9001, "shards": shards})
    pgreconcile("run", "--config", config)
    dbs.target.sql("INSERT INTO t VALUES ('k1', 1)")
    done = pgreconcile("recheck", "--config", config)
    assert (done.code, "9,000 rows on the target, fewer than min_rows" in done.out) == (1, True)
    dbs.load("INSERT INTO t VALUES ('more', 0)")
    assert pgreconcile("recheck", "--config", config).code == 0
    assert "1 resolved" in pgreconcile("run", "--config", config).out  # the rechecks left the history alone


def test_a_recheck_does_not_take_its_few_keys_for_a_small_table(pgreconcile, dbs):
    config = dbs.load(TABLES, target="DELETE FROM t WHERE n = 1").config_file({"source_table": "t", "min_rows": 100})
    assert [pgreconcile(command, "--config", config).code for command in ("run", "recheck")] == [0, 0]


def test_a_target_that_failed_for_never_being_seen_fails_a_recheck_and_validate_says_so(pgreconcile, make_fleet):
    fleet = make_fleet(2).load("CREATE TABLE t (id int)")
    fleet.unplug("d1")
    config = fleet.config_file(offline_grace=0)
    assert [pgreconcile(command, "--config", config).code for command in ("run", "recheck")] == [1, 1]
    assert (
        "longer than offline_grace. A run would fail." in pgreconcile("validate", "--config", config, "--connect").out
    )


def test_history_does_not_lose_the_findings_of_a_device_that_is_away(pgreconcile, make_fleet):
    fleet = make_fleet(2).load("CREATE TABLE t AS SELECT 1 AS id")
    fleet["d1"].sql("INSERT INTO t VALUES (2)")
    pgreconcile("run", "--config", fleet.config_file(offline_grace="1d"))
    fleet.unplug("d1")
    pgreconcile("run", "--config", config := fleet.config_file(offline_grace="1d"))
    assert "Missing     ██  1 -> 1" in pgreconcile("history", "--config", config).out
