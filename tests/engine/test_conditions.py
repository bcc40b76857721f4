from datetime import datetime

import pytest

from airflow_provider_pgreconcile.engine.conditions import as_at, without_clock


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
        ("id IN (SELECT id FROM u WHERE a AND at > now())", "id IN (SELECT id FROM u WHERE a AND true)"),
        ("EXISTS (SELECT FROM u WHERE (a) AND at > now())", "EXISTS (SELECT FROM u WHERE (a) AND true)"),
        ("id NOT IN (SELECT id FROM u WHERE a AND at > now())", "true"),
        ("id IN (SELECT max(id) FROM u WHERE at < now())", "true"),
        ("id IN (SELECT id FROM u WHERE at < now() ORDER BY at LIMIT 1)", "true"),
        ("day IN (current_date, b)", "true"),
        ("(a) = (b AND at > now())", "true"),
        ("age > 18 AND \"now\" AND grade = 'unknown' AND note = 'now()'", None),
    ],
)
def test_only_the_parts_that_read_the_clock_are_dropped(condition, steady):
    assert without_clock(condition).split() == (steady or condition).split()


@pytest.mark.parametrize(
    ("sql", "value"),
    [
        ("NOW ()", "2027-02-28 20:15:00.7+00"),
        ("pg_catalog.clock_timestamp()", "2027-02-28 20:15:00.7+00"),
        ("current_timestamp(0)", "2027-02-28 20:15:01+00"),
        ("localtimestamp", "2027-02-28 20:15:00.7"),
        ("current_date - 1", "2027-02-27"),
        ("SELECT * FROM now()", "2027-02-28 20:15:00.7+00"),
        ("'now()' || $$current_date$$ /* now() */", "now()current_date"),
        ('SELECT u.current_date || "now()" FROM (VALUES (1, text $$a$$)) u ("current_date", "now()")', "1a"),
    ],
)
def test_the_clock_is_stopped_in_code_and_not_in_text(dbs, sql, value):
    stopped = as_at(datetime.fromisoformat("2027-03-01T02:00:00.700+05:45"), sql)
    dbs.source.sql("ALTER DATABASE :DBNAME SET TimeZone = 'UTC'")
    assert dbs.source.sql(f"SELECT ({stopped})::text") == [(value,)]
