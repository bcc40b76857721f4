from datetime import datetime, timezone

import pytest

from airflow_provider_pgreconcile.engine.postgres import pool
from airflow_provider_pgreconcile.engine.rows import compare
from dev.cluster import Cluster
from tests.harness import STRATEGIES, Database, night


def row(key, grade="minor", at=0.5):
    return f"INSERT INTO t VALUES ({key}, 7, '{grade}', '{night(at)}');"


# After the first night, only the last row is within the window.
TABLE = f"""CREATE TABLE t (id int PRIMARY KEY, officer int, grade text, at timestamptz);
            {row("generate_series(1, 19)")} {row(20, at=30)}"""
WINDOW = {"source_table": "t", "where": "officer = 7 AND at > now() - interval '1 day'"}
LOSE_ONE = "DELETE FROM t WHERE id = 1"


@pytest.fixture
def lost(dbs):
    assert dbs.load(TABLE, target=LOSE_ONE).audit(WINDOW, at=night(1)).verdict == "warn"
    return dbs


def history(audited):
    return audited.verdict, {name: count for name, count in audited.summary["tables"][0]["history"].items() if count}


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
    assert history(audit(1)) == ("warn", {"new": 1})
    dbs.load(source="UPDATE t SET officer = officer WHERE id = 1", target="DELETE FROM t WHERE id = 2")
    assert history(audit(2)) == ("warn", {"still_open": 1})
    overdue = audit(5)
    assert history(overdue) == ("fail", {"still_open": 1, "overdue": 1})
    assert (overdue.counts, tuple(overdue.table.rows.rows)) == ({"same": 1, "only_in_source": 1}, (2, 1))
    assert "The rows of 1 finding are outside the filter" in overdue.terminal
    dbs.target.sql(row(1))
    assert history(audit(6)) == ("pass", {"resolved": 1})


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
def test_a_finding_outside_the_filter_is_found_by_any_kind_of_key(dbs, kind, value, key):
    dbs.load(f"CREATE TABLE t (id {kind}, officer int, grade text, at timestamptz)", row(value))
    dbs.audit(WINDOW | key, at=night(1))
    audited = dbs.audit(WINDOW | key, at=night(5))
    assert (audited.verdict, audited.counts) == ("fail", {"only_in_source": 1})


@pytest.mark.parametrize(
    "edit",
    [
        {"shards": 3},
        {"exclude_columns": "grade"},
        {"deleted_when": "officer < 0"},
        {"where": "at > now() - interval '2 days'"},
    ],
)
def test_it_is_followed_through_an_edit_to_the_config(lost, edit):
    for number in (5, 6):
        assert history(lost.audit(WINDOW | edit, at=night(number))) == ("fail", {"still_open": 1, "overdue": 1})


def test_and_when_that_edit_is_taken_back(dbs):
    dbs.load(TABLE).audit(WINDOW, at=night(0.9))
    dbs.load(target=LOSE_ONE).audit(WINDOW | {"shards": 2}, at=night(1))
    assert dbs.audit(WINDOW, at=night(5)).verdict == "fail"


def test_a_new_window_takes_over_the_findings_of_the_whole_table(dbs):
    dbs.load(TABLE, target=LOSE_ONE).audit(at=night(1))
    assert dbs.audit(WINDOW, at=night(5)).verdict == "fail"


@pytest.mark.parametrize(
    ("source", "target", "counts"),
    [
        ("UPDATE t SET officer = 8 WHERE id = 1", "", {"only_in_source": 1}),
        (LOSE_ONE, row(1), {}),
        ("", row(1, "major"), {"value_mismatch": 1}),
        ("", f"ALTER TABLE t DROP CONSTRAINT t_pkey; {row(1)} {row(1)}", {"duplicate_key": 1}),
    ],
    ids=["another slice", "sent and purged", "arrived wrong", "arrived twice"],
)
def test_what_becomes_of_it(lost, source, target, counts):
    assert lost.load("", source, target).audit(WINDOW, at=night(2)).counts == {"same": 1, **counts}


def test_it_is_accepted_until_the_entry_expires_and_no_bound_lets_it_go(lost):
    accept = [{"table": "t", "key": 1, "reason": "A test entry", "expires": night(6).date()}]
    verdicts = [lost.audit(WINDOW, at=night(number), accept=accept).verdict for number in (5, 6, 7)]
    bounded = WINDOW | {"where": f"{WINDOW['where']} AND at > '{night(1)}'"}
    assert [*verdicts, lost.audit(bounded, at=night(8)).verdict] == ["warn", "warn", "fail", "fail"]


def test_neither_a_repair_nor_a_recheck_takes_an_aged_mismatch_for_mended(dbs, pgreconcile):
    dbs.load(TABLE, target="UPDATE t SET grade = 'major' WHERE id = 1")
    config = dbs.config_file(WINDOW | {"exclude_columns": "at"})
    pgreconcile("run", "--config", config)
    dbs.load("UPDATE t SET at = at - interval '3 days'")
    assert "now outside the filter" in pgreconcile("repair", "--config", config, "--mode", "upsert").out
    rechecked = pgreconcile("recheck", "--config", config)
    assert (rechecked.code, "1 rows compared, 1 real mismatch(es)" in rechecked.out) == (1, True)


def test_a_row_that_was_too_fresh_is_judged_though_it_has_aged_out(dbs):
    fenced = WINDOW | {"until": {"column": "at", "age": "13h"}}
    assert dbs.load(TABLE, target=LOSE_ONE).audit(fenced, at=night(1)).left_out == {"too_fresh": 19}
    assert dbs.audit(fenced, at=night(2)).counts == {"same": 1, "only_in_source": 1}


def test_a_key_of_daily_snapshots_is_not_followed_into_other_days(dbs):
    today = {"source_table": "t", "key_columns": "id", "where": "day = current_date"}
    snapshot = "INSERT INTO t VALUES (1, '{}')".format
    dbs.load(f"CREATE TABLE t AS SELECT 2 AS id, date '{night(1)}' AS day; {snapshot(night(0))}", snapshot(night(1)))
    dbs.audit(today, at=night(1))
    assert dbs.load(snapshot(night(2))).audit(today, at=night(2)).verdict == "pass"


def test_open_keys_are_looked_up_without_reading_the_table(dbs):
    dbs.load(
        f"""{TABLE} INSERT INTO t SELECT n, 0, 'minor', '2020-01-01' FROM generate_series(21, 50000) n;
            CREATE INDEX ON t (at); ANALYZE t;
            CREATE FUNCTION fails_on_old_rows(officer int) RETURNS bool COST 0.001 STABLE LANGUAGE plpgsql
            AS 'BEGIN RETURN 1 / officer = 0; END'""",
        target=LOSE_ONE,
    )
    entry = WINDOW | {"where": "fails_on_old_rows(officer) AND at > now() - interval '1 day'"}
    dbs.audit(entry, at=night(1))
    assert dbs.audit(entry, at=night(5)).counts == {"same": 1, "only_in_source": 1}


def test_a_mended_row_within_the_window_is_not_judged_a_second_time(dbs, monkeypatch):
    dbs.load(TABLE, target="DELETE FROM t WHERE id = 20").audit(WINDOW, at=night(1))
    finish = compare._follow

    def finish_after_a_write(*arguments):
        dbs.source.sql("UPDATE t SET grade = 'major' WHERE id = 20")
        return finish(*arguments)

    monkeypatch.setattr(compare, "_follow", finish_after_a_write)
    assert dbs.load(target=row(20, at=30)).audit(WINDOW, at=night(2)).counts == {"same": 1}


def test_a_target_that_leaves_before_the_lookup_does_not_take_its_findings_along(dbs, monkeypatch):
    finish = compare._follow
    with Cluster() as device:
        dbs.target = Database(device)
        dbs.load(TABLE, target=LOSE_ONE).audit(WINDOW, at=night(1))
        dbs.target.sql("UPDATE t SET grade = 'major' WHERE id = 20")
        monkeypatch.setattr(compare, "_follow", lambda *arguments: device.stop() or finish(*arguments))
        monkeypatch.setattr(pool, "_PAUSES_TO_RECONNECT", (0.01,))
        audited = dbs.audit(WINDOW, at=night(2), offline_grace="7d")
    assert (audited.verdict, "after 1 finding" in audited.table.error) == ("error", True)


@pytest.mark.parametrize(("loss", "verdict"), [("DELETE FROM t WHERE id = 20", "warn"), ("TRUNCATE t", "fail")])
def test_an_empty_window_is_no_emptied_table(dbs, loss, verdict):
    dbs.load(TABLE).audit(WINDOW, at=night(1))
    assert dbs.load(target=loss).audit(WINDOW, at=night(2)).verdict == verdict


def test_both_sides_and_all_targets_see_the_same_edge_of_the_window(make_fleet):
    each_millisecond = f"timestamptz '{datetime.now(timezone.utc)}' + n * interval '1 ms'"
    fleet = make_fleet(3).load(f"CREATE TABLE t AS SELECT n, {each_millisecond} AS at FROM generate_series(1, 30000) n")
    window = {"source_table": "t", "key_columns": "n", "where": "at > now()"}
    totals = {"name": "totals", "source_table": "t", "where": "at > now()", "measures": {"rows": "count(*)"}}
    assert fleet.audit(window, aggregates=[totals], strict=True).verdict == "pass"
