import pytest

from airflow_provider_pgreconcile.engine.rows.clock import without_clock
from tests.harness import STRATEGIES, night

TABLE = """CREATE TABLE t (id int PRIMARY KEY, officer int, grade text, at timestamptz);
           INSERT INTO t SELECT n, 7, 'minor', date_trunc('minute', now()) FROM generate_series(1, 20) n"""
WINDOW = {"source_table": "t", "where": "officer = 7 AND at > now() - interval '1 day'", "exclude_columns": "at"}
LOSE_ONE = "DELETE FROM t WHERE id = 1"
# All rows but the last are now outside the window.
TIME_PASSES = "UPDATE t SET at = at - interval '2 days' WHERE id < 20"


def history(audited):
    return audited.verdict, audited.summary["tables"][0]["history"]


def open_for(new=0, still_open=0, overdue=0, resolved=0):
    return {"new": new, "still_open": still_open, "overdue": overdue, "resolved": resolved}


@pytest.mark.parametrize(
    ("strategy", "entry"),
    [
        *((name, {}) for name in STRATEGIES),
        ("default", {"settle": "0.2s"}),
        ("default", {"key_columns": ["id", "grade"], "column_settings": {"grade": {"normalizer": "normalize_casing"}}}),
        ("default", {"column_settings": {"id": {"mask": True}}}),
    ],
)
def test_a_lost_row_that_ages_out_of_the_filter_becomes_overdue_and_then_resolved(dbs, strategy, entry):
    def audit(number):
        return dbs.audit(WINDOW | entry, at=night(number), strategy=strategy)

    dbs.load(TABLE, target=LOSE_ONE)
    assert history(audit(1)) == ("warn", open_for(new=1))
    dbs.load(TIME_PASSES, source="UPDATE t SET officer = officer WHERE id = 1", target="DELETE FROM t WHERE id = 2")
    assert history(audit(2)) == ("warn", open_for(still_open=1))
    overdue = audit(5)
    assert history(overdue) == ("fail", open_for(still_open=1, overdue=1))
    assert (overdue.counts, tuple(overdue.table.rows.rows)) == ({"same": 1, "only_in_source": 1}, (2, 1))
    assert "The rows of 1 finding have aged out of the filter" in overdue.terminal
    dbs.target.sql("INSERT INTO t VALUES (1, 7, 'minor', now() - interval '2 days')")
    assert history(audit(6)) == ("pass", open_for(resolved=1))


@pytest.mark.parametrize(
    ("kind", "value"),
    [
        ("int", "NULL"),
        ("uuid", "md5('a')::uuid"),
        ("text", r"E'it''s \\ \t सीता'"),
        ("text", "repeat('long', 30000)"),
        ("bytea", r"'\x00ff'"),
        ("numeric", "1.50"),
        ("float8", "0.1"),
        ("bool", "true"),
        ("date", "'0044-03-15 BC'"),
        ("timestamptz", "'2027-01-01 00:00:00.000001+05:45'"),
        ("int[]", "'{1,NULL}'"),
        ("jsonb", """'{"a": 1.0}'"""),
    ],
)
@pytest.mark.parametrize("key", [{"key_columns": "id"}, {}], ids=["key", "no key"])
def test_a_straggler_is_found_by_any_kind_of_key(dbs, kind, value, key):
    dbs.load(f"CREATE TABLE t (id {kind}, officer int, at timestamptz)", f"INSERT INTO t VALUES ({value}, 7, now())")
    dbs.audit(WINDOW | key, at=night(1))
    audited = dbs.load("UPDATE t SET at = at - interval '2 days'").audit(WINDOW | key, at=night(5))
    assert (audited.verdict, audited.counts) == ("fail", {"only_in_source": 1})


def test_neither_a_repair_nor_a_recheck_takes_an_aged_mismatch_for_mended(dbs, pgreconcile):
    config = dbs.load(TABLE, target="UPDATE t SET grade = 'major' WHERE id = 1").config_file(WINDOW)
    pgreconcile("run", "--config", config)
    dbs.load(TIME_PASSES)
    assert "now outside the filter" in pgreconcile("repair", "--config", config, "--mode", "upsert").out
    rechecked = pgreconcile("recheck", "--config", config)
    assert (rechecked.code, "1 rows compared, 1 real mismatch(es)" in rechecked.out) == (1, True)


def test_a_row_that_was_too_fresh_is_judged_though_it_has_aged_out(dbs):
    fenced = WINDOW | {"until": {"column": "at", "age": "2h"}, "missing_grace": 0}
    assert dbs.load(TABLE, target=LOSE_ONE).audit(fenced).left_out == {"too_fresh": 20}
    assert dbs.load(TIME_PASSES).audit(fenced).counts == {"only_in_source": 1}


def test_a_straggler_that_leaves_the_rest_of_the_filter_is_resolved(dbs):
    dbs.load(TABLE, target=LOSE_ONE).audit(WINDOW, at=night(1))
    dbs.load(TIME_PASSES, source="UPDATE t SET officer = 8 WHERE id = 1")
    assert history(dbs.audit(WINDOW, at=night(5))) == ("pass", open_for(resolved=1))


def test_an_accepted_straggler_is_let_go(dbs):
    dbs.load(TABLE, target=LOSE_ONE).audit(WINDOW, at=night(1))
    accept = [{"table": "t", "key": 1, "reason": "A test entry", "expires": night(9).date()}]
    assert dbs.load(TIME_PASSES).audit(WINDOW, at=night(5), accept=accept).table.rows.accepted == 1
    assert dbs.audit(WINDOW, at=night(6)).verdict == "pass"


def test_a_key_of_daily_snapshots_is_not_followed_into_other_days(dbs):
    today = {"source_table": "t", "key_columns": "id", "where": "day = current_date"}
    dbs.load("CREATE TABLE t AS SELECT 2 AS id, current_date AS day", "INSERT INTO t VALUES (1, current_date)")
    dbs.audit(today, at=night(1))
    dbs.load("UPDATE t SET day = day - 1; INSERT INTO t VALUES (1, current_date)")
    assert dbs.audit(today, at=night(2)).verdict == "pass"


def test_stragglers_are_looked_up_without_reading_the_table(dbs):
    dbs.load(
        f"""{TABLE}; INSERT INTO t SELECT n, 0, 'minor', '2020-01-01' FROM generate_series(21, 50000) n;
            CREATE INDEX ON t (at); ANALYZE t;
            CREATE FUNCTION fails_on_old_rows(officer int) RETURNS bool COST 0.001 STABLE LANGUAGE plpgsql
            AS 'BEGIN RETURN 1 / officer = 0; END'""",
        target=LOSE_ONE,
    )
    entry = WINDOW | {"where": "fails_on_old_rows(officer) AND at > now() - interval '1 day'"}
    dbs.audit(entry, at=night(1))
    assert dbs.load(TIME_PASSES).audit(entry, at=night(5)).counts == {"same": 1, "only_in_source": 1}


@pytest.mark.parametrize(("loss", "verdict"), [("DELETE FROM t WHERE id = 20", "warn"), ("TRUNCATE t", "fail")])
def test_an_empty_window_is_no_emptied_table(dbs, loss, verdict):
    dbs.load(TABLE).audit(WINDOW, at=night(1))
    assert dbs.load(TIME_PASSES, target=loss).audit(WINDOW, at=night(2)).verdict == verdict


@pytest.mark.parametrize(
    ("condition", "steady"),
    [
        ("(a = 1) AND (at > NOW () - '1 day')", "(a = 1) AND (true)"),
        ("(a = 1 AND (b = 2 AND day = current_date))", "(a = 1 AND (b = 2 AND true))"),
        ("a BETWEEN 1 AND 2 AND at BETWEEN 'yesterday' AND b AND c", "a BETWEEN 1 AND 2 AND true AND c"),
        ("a AND b OR at > now()", "true"),
        ("a AND NOT (b AND age(at) > '1 day')", "a AND true"),
        ("CASE WHEN a AND b THEN at > localtimestamp END AND c", "true AND c"),
        ("(SELECT a AND at > now() FROM u)", "true"),
        ("(a) = (b AND at > now())", "true"),
        ("age > 18 AND \"now\" AND grade = 'unknown' AND note = 'now()'", None),
    ],
)
def test_only_the_parts_that_read_the_clock_are_dropped(condition, steady):
    assert without_clock(condition).split() == (steady or condition).split()
