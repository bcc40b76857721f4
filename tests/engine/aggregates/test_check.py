import json
from datetime import datetime
from pathlib import Path

import pytest

from airflow_provider_pgreconcile.engine.errors import ConfigError
from airflow_provider_pgreconcile.engine.rows.pace import Pace

PAYMENTS = """CREATE TABLE t (id int PRIMARY KEY, district text, amount numeric(12, 2), paid_at timestamptz);
    INSERT INTO t SELECT n, 'D' || n % 2, 25, '2027-03-09 12:00Z' FROM generate_series(1, 1000) n"""
WEEK = """CREATE TABLE t (id serial PRIMARY KEY, amount numeric, paid_at timestamptz);
    INSERT INTO t (amount, paid_at) SELECT 1000, timestamptz '2027-03-01 12:00Z' + n * interval '1 day'
    FROM generate_series(0, 8) n"""
MEASURES = {"rows": "count(*)", "total": "sum(amount)"}
DAYS = {"column": "paid_at", "every": "day", "last": 7}


def check(dbs, as_of="2027-03-10T06:00+00:00", tables=(), **options):
    entry = {"name": "c", "source_table": "t", "measures": MEASURES} | options
    return dbs.audit(*tables, aggregates=[entry], as_of=datetime.fromisoformat(as_of))


def groups(audited):
    [check] = audited.result.aggregates
    assert check.error is None, check.error
    return audited.report.groups[check.pair]


def states(audited):
    return {", ".join(filter(None, [one.period, *one.key])): str(one.state) for one in groups(audited)}


def test_three_rows_in_a_thousand(dbs):
    dbs.load(PAYMENTS, target="DELETE FROM t WHERE id IN (5, 50, 500)")
    failed = check(dbs, relative_tolerance=0.001, drill_down=True)
    assert failed.verdict == "fail"
    assert (
        "[OFF] all rows: rows 1000 vs 997, gap -3 (0.300%); total 25000 vs 24925, gap -75 (0.300%)" in failed.terminal
    )
    assert [finding.key for finding in failed.report.findings(failed.result.aggregates[0])] == [["5"], ["50"], ["500"]]
    [summary] = failed.summary["aggregates"]
    contract = {"name": "c", "target": "target", "verdict": "fail", "groups_checked": 1, "groups_off": 1}
    assert summary.items() >= contract.items()
    [stored] = Path(failed.report.summary_location).parent.joinpath(summary["groups"]).read_text().splitlines()
    assert json.loads(stored)["measures"][1]["gap"] == "-75"
    assert check(dbs, relative_tolerance=0.01).verdict == "pass"


def test_a_drill_down_covers_just_the_groups_that_are_off_and_leaves_no_history(dbs):
    dbs.load(PAYMENTS, target="DELETE FROM t WHERE id = 2; UPDATE t SET paid_at = paid_at + '1 s' WHERE id = 1")
    audited = check(dbs, window=DAYS, group_by="district", drill_down=True)
    rows = audited.result.aggregates[0].outcome.drill_down
    assert (rows.count("same"), rows.count("only_in_source"), rows.count("value_mismatch")) == (499, 1, 0)
    assert dbs.audit().table.history["new"] == 2


@pytest.mark.parametrize("side", ["source", "target"])
def test_a_day_on_one_side_is_off_whatever_the_tolerance(dbs, side):
    dbs.load(f"{WEEK}; DELETE FROM t WHERE id = 4", **{side: "DELETE FROM t WHERE id = 5"})
    audited = check(dbs, window=DAYS, tolerance=10**6)
    unusual = {day: state for day, state in states(audited).items() if state != "same"}
    assert (audited.verdict, unusual) == ("fail", {"2027-03-04": "empty", "2027-03-05": "off"})
    assert audited.summary["aggregates"][0]["groups_checked"] == 7


def test_only_closed_periods_count(dbs):
    dbs.load(WEEK, source="INSERT INTO t VALUES (0, 1, '2027-03-10 00:00Z')")
    assert check(dbs, window=DAYS).verdict == "pass"
    assert check(dbs, "2027-03-11T00:00+00:00", window=DAYS).verdict == "fail"
    assert check(dbs, "2027-03-11T01:59+00:00", window=DAYS | {"delay": "2h"}).verdict == "pass"
    assert check(dbs, "2030-01-01T00:00+00:00", window=DAYS).verdict == "warn"


@pytest.mark.parametrize(
    ("zone", "every", "as_of", "rows"),
    [
        ("Asia/Kathmandu", "day", "2027-03-09T18:15Z", {"2027-03-08": 96, "2027-03-09": 96}),
        ("America/New_York", "day", "2027-03-15T12:00Z", {"2027-03-13": 96, "2027-03-14": 92}),
        ("Europe/Berlin", "day", "2027-11-01T12:00Z", {"2027-10-30": 96, "2027-10-31": 100}),
        ("America/Santiago", "day", "2027-09-06T12:00Z", {"2027-09-04": 96, "2027-09-05": 92}),  # it has no midnight
        ("Europe/Berlin", "hour", "2027-10-31T02:30Z", {"2027-10-31 02:00+02:00": 4, "2027-10-31 02:00+01:00": 4}),
        ("Asia/Kathmandu", "hour", "2027-03-09T00:14Z", {"2027-03-09 03:00+05:45": 4, "2027-03-09 04:00+05:45": 4}),
        ("UTC", "week", "2027-03-21T23:00Z", {"2027-03-01": 672, "2027-03-08": 672}),
        ("Europe/Berlin", "month", "2027-04-01T00:00Z", {"2027-02": 2688, "2027-03": 2972}),
    ],
)
def test_both_sides_use_the_stated_zone_whatever_their_settings_and_types(dbs, zone, every, as_of, rows):
    quarters = "generate_series(timestamptz '2027-01-01Z', '2027-12-01Z', '15 min') at"
    dbs.load(
        source=f"CREATE TABLE t AS SELECT at FROM {quarters}; ALTER DATABASE :DBNAME SET TimeZone = 'Asia/Tokyo'",
        target=f"""CREATE TABLE t AS SELECT at AT TIME ZONE 'UTC' AS at FROM {quarters};
            ALTER DATABASE :DBNAME SET TimeZone = 'America/Lima'; ALTER DATABASE :DBNAME SET DateStyle = 'German'""",
    )
    window = {"column": "at", "every": every, "last": 2, "timezone": zone}
    audited = check(dbs, as_of.replace("Z", "+00:00"), window=window, measures={"n": "count(*)", "first": "min(at)"})
    assert (audited.verdict, {one.period: one.rows.target for one in groups(audited)}) == ("pass", rows)


def test_a_date_is_a_day_of_the_windows_calendar(dbs):
    dbs.load(
        source="CREATE TABLE t AS SELECT timestamptz '2027-03-08 23:30 America/New_York' AS paid_at, 1 AS amount",
        target="CREATE TABLE t AS SELECT date '2027-03-08' AS paid_at, 1 AS amount",
    )
    audited = check(dbs, window=DAYS | {"timezone": "America/New_York"})
    assert (audited.verdict, states(audited)["2027-03-08"]) == ("pass", "same")


def test_the_window_uses_an_index(dbs):
    dbs.load(f"""{WEEK}; INSERT INTO t (paid_at) SELECT '2020-01-01' FROM generate_series(1, 50000);
        CREATE INDEX ON t (paid_at); ANALYZE t""")
    scans = "(SELECT seq_scan FROM pg_stat_xact_user_tables WHERE relname = 't')"
    # The count of full scans within the check's own transaction, read after the rows were.
    audited = check(dbs, window=DAYS, measures={"scans": f"{scans} + 0 * count(*)"})
    assert {one.measures[0].values.source for one in groups(audited)} == {"0"}


@pytest.mark.parametrize(
    ("source", "target", "options", "state"),
    [
        ("0", "0.00", {}, "same"),
        ("NULL", "NULL", {}, "same"),
        ("NULL", "0", {"tolerance": 5}, "off"),
        ("0", "0.01", {"relative_tolerance": 0.5}, "off"),
        ("-1000", "-999", {"relative_tolerance": 0.001}, "within_tolerance"),
        ("-1000", "1000", {"relative_tolerance": 0.9}, "off"),
        ("'NaN'", "1", {"tolerance": 5}, "off"),
        ("1e40", "1e40 + 0.000001", {}, "off"),
        ("9e15", "9e15 + 1", {"measures": {"total": "sum(amount) / 1"}}, "off"),
        ("100", "101", {"tolerance": 5, "measures": {"total": {"sql": "sum(amount)", "tolerance": 0}}}, "off"),
    ],
)
def test_totals_neither_crash_nor_pass_by_accident(dbs, source, target, options, state):
    dbs.load("CREATE TABLE t (amount numeric)", f"INSERT INTO t VALUES ({source})", f"INSERT INTO t VALUES ({target})")
    assert states(check(dbs, **options)) == {"": state}


def test_each_side_may_have_its_own_table_expression_and_filter(dbs):
    dbs.load(
        source=f"{PAYMENTS}; INSERT INTO t VALUES (0, NULL, 1, '2027-03-09Z')",
        target="""CREATE TABLE daily (region varchar, day date, n int, paisa bigint, void bool);
            INSERT INTO daily SELECT 'D' || n, '2027-03-09', 500, 1250000, void
            FROM generate_series(0, 1) n, unnest('{t,f}'::bool[]) void;
            INSERT INTO daily VALUES (NULL, '2027-03-09', 1, 100, false)""",
    )
    measures = {
        "rows": {"source_sql": "count(*)", "target_sql": "sum(n)"},
        "total": {"sql": "sum(amount)", "target_sql": "sum(paisa) / 100"},
        "name": "max(t.district)",
    }
    mapping = {"district": "region", "paid_at": "day"}
    options = {"target_table": "daily", "column_mapping": mapping, "target_where": "NOT void", "measures": measures}
    audited = check(dbs, window=DAYS | {"last": 1}, group_by=["district"], **options)
    assert list(states(audited).values()) == ["same"] * 3


def test_a_steady_loss_within_tolerance_is_a_warning(dbs):
    dbs.load(WEEK, target="UPDATE t SET amount = 999.1")
    audited = check(dbs, window=DAYS, relative_tolerance=0.001)
    assert audited.verdict == "warn"
    assert audited.report.headline() == "c: total has been lower on the target for 7 periods in a row."


def test_a_trend_is_followed_across_runs_but_not_reruns_or_later_periods(dbs):
    dbs.load(WEEK, target="UPDATE t SET amount = 999.1")
    days = [f"2027-03-0{day}T06:00+00:00" for day in (3, 4, 4, 5, 2)]
    verdicts = [check(dbs, day, window=DAYS | {"last": 1}, relative_tolerance=0.001).verdict for day in days]
    assert verdicts == ["pass", "pass", "pass", "warn", "pass"]


def test_gaps_that_go_both_ways_are_no_trend(dbs):
    dbs.load(WEEK, target="UPDATE t SET amount = amount + CASE WHEN id > 6 THEN 0.1 ELSE id % 2 - 0.5 END")
    assert check(dbs, window=DAYS, tolerance=1).verdict == "pass"


def test_a_group_that_catches_up_settles(dbs, monkeypatch):
    dbs.load(PAYMENTS, source="UPDATE t SET amount = 1 WHERE id < 3")
    begin_look = Pace.begin_look
    monkeypatch.setattr(
        Pace, "begin_look", lambda pace: (dbs.load("UPDATE t SET amount = 1 WHERE id = 1"), begin_look(pace))
    )
    assert states(check(dbs, group_by="district", settle="0.3s")) == {"D0": "off", "D1": "same"}


def test_a_column_that_is_masked_for_its_table_is_masked_here(dbs):
    dbs.load(PAYMENTS, target="UPDATE t SET amount = 777, district = 'secret' WHERE id = 1")
    masks = {"source_table": "public.*", "column_settings": {"amount": {"mask": True}, "district": {"mask": True}}}
    audited = check(dbs, tables=[masks], group_by="district", drill_down=True)
    texts = [file.read_text() for file in dbs.folder.rglob("*") if file.suffix in (".json", ".jsonl", ".html")]
    assert audited.result.aggregates[0].outcome.groups_off == 2
    assert not any(value in text for text in (*texts, audited.terminal) for value in ("secret", '"777"', " 777"))


def test_a_fleet_and_a_check_whose_table_is_absent(make_fleet):
    fleet = make_fleet(3).load(PAYMENTS)
    fleet["d2"].sql("DELETE FROM t WHERE id = 1")
    fleet["d3"].sql("DROP TABLE t")
    audited = fleet.audit(aggregates=[{"source_table": "t", "measures": MEASURES}])
    found = {check["target"]: check["verdict"] for check in audited.summary["aggregates"]}
    assert found == {"d1": "pass", "d2": "fail", "d3": "error"}


def test_too_many_groups_are_refused(dbs, monkeypatch):
    monkeypatch.setattr("airflow_provider_pgreconcile.engine.aggregates.groups.MOST_GROUPS", 999)
    assert "more than 999 groups" in check(dbs.load(PAYMENTS), group_by="id").report.headline()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"measures": {"total": "amount"}}, "must appear in the GROUP BY clause"),
        ({"measures": {"total": "sum(amount); DROP TABLE t"}}, "holds a semicolon"),
        ({"measures": {"last": {"sql": "max(district)", "tolerance": 1}}}, "is not a number"),
        ({"group_by": "lower(district)"}, "computed"),
        ({"window": {"column": "district"}}, "needs a date or a timestamp"),
        ({"window": {"column": "paid_at", "timezone": "Kathmandu"}}, "Did you mean 'Asia/Kathmandu'"),
        ({"relative_tolerance": 1}, "write 0.01 for 1%"),
        ({"measures": {"n": {"sql": "count(*)", "relative_tolerance": 5}}}, "write 0.01 for 1%"),
        ({"source_table": "public.*"}, "Name one table"),
        ({"missing_grace": "1d"}, "is not a known key"),
    ],
)
def test_faults_name_their_cause(dbs, options, cause):
    try:
        message = check(dbs.load(PAYMENTS), **options).result.aggregates[0].error
    except ConfigError as error:
        message = str(error)
    assert cause in message


@pytest.mark.parametrize("other_day", ["1000.02", "1000"])
def test_one_odd_day_does_not_hide_a_trend(dbs, other_day):
    dbs.load(WEEK, target=f"UPDATE t SET amount = CASE WHEN id IN (3, 9) THEN {other_day} ELSE 999.1 END")
    assert "lower on the target for 5 periods" in check(dbs, window=DAYS, relative_tolerance=0.001).report.headline()


def test_a_gap_that_moves_to_another_group_does_not_settle(dbs, monkeypatch):
    dbs.load(PAYMENTS, target="DELETE FROM t WHERE id = 1")
    begin_look, move = Pace.begin_look, "UPDATE t SET district = 'D9' WHERE id = 1"
    monkeypatch.setattr(Pace, "begin_look", lambda pace: (dbs.source.sql(move), begin_look(pace)))
    assert states(check(dbs, group_by="district", settle="0.3s")) == {"D0": "same", "D1": "same", "D9": "off"}


def test_a_drill_down_into_a_group_that_the_other_encoding_lacks(make_databases):
    dbs = make_databases(options=("", "ENCODING LATIN1 TEMPLATE template0"))
    dbs.load(PAYMENTS, "INSERT INTO t VALUES (0, 'गोरखा')")
    [found] = check(dbs, group_by="district", drill_down=True).summary["aggregates"]
    assert (found["verdict"], found["drill_down"]["counts"]["source_rows"]) == ("fail", 1)
