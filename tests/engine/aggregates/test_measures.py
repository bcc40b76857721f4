"""The same rows give the same measures, and other rows do not."""

import pytest

from tests.engine.aggregates.test_check import check, groups


@pytest.mark.parametrize("kinds", [("float8", "float8"), ("float4", "float4"), ("float4", "float8")])
def test_floats_may_be_added_in_another_order(dbs, kinds):
    values = """SELECT (sign * (n * 7919 % 10007) / 7.0)::float4::text::{} AS x
        FROM generate_series(1, 20000) n, unnest(ARRAY[1, -1]) sign"""
    dbs.load(
        "",
        *(f"CREATE TABLE t AS {values.format(k)} ORDER BY x {way}" for k, way in zip(kinds, ("", "DESC"), strict=True)),
    )
    measures = {"total": "coalesce(SUM (x), 0)", "mean": "avg(x) FILTER (WHERE x > 0)", "scaled": "sum(x) / count(*)"}
    measures["net"] = "sum(x) FILTER (WHERE x - 1 > -1) - (SELECT 1) * sum(-x) FILTER (WHERE x < 0)"
    assert check(dbs, measures=measures).verdict == "pass"
    dbs.target.sql("UPDATE t SET x = x + 0.01 WHERE x > 1429")
    assert {one.state for one in groups(check(dbs, measures=measures))[0].measures} == {"off"}


@pytest.mark.parametrize("kinds", [("float8", "float8"), ("float4", "float8")])
def test_a_spread_far_from_zero_does_not_depend_on_the_order(dbs, kinds):
    values = "SELECT n, (27.7 + n * 7919 % 101 / 1e5)::float4::text::{} AS lat FROM generate_series(1, 50) n"
    tables = (f"CREATE TABLE t AS {values.format(k)} ORDER BY {by}" for k, by in zip(kinds, ("n", "lat"), strict=True))
    measures = {"spread": "stddev(lat)", "share": "VAR_POP(lat) FILTER (WHERE n > 1) / avg(lat)"}
    assert check(dbs.load("", *tables), measures=measures).verdict == "pass"
    dbs.target.sql("UPDATE t SET lat = lat + 0.00001 WHERE n = 7")
    assert {one.state for one in groups(check(dbs, measures=measures))[0].measures} == {"off"}


def test_an_average_does_not_depend_on_its_columns_scale(dbs):
    rows = "CREATE TABLE t (amount {}); INSERT INTO t VALUES (1), (1), (2)"
    dbs.load("", rows.format("int"), rows.format("numeric(40, 25)"))
    assert check(dbs, measures={"mean": "avg(amount)"}).verdict == "pass"


@pytest.mark.parametrize(
    "measure",
    [
        "sum(x) / count(DISTINCT j ->> 'user')",
        "sum(x) / extract(epoch FROM max(at) - min(at))",
        "CASE WHEN max(at) - min(at) > interval '0' THEN sum(x) END",
        "sum(x) * 1e-20",
        "exp(sum(ln(x)))",
        "2 ^ -sum(x * 1e12)",
    ],
)
def test_the_allowance_for_rounding_neither_breaks_a_measure_nor_hides_its_gap(dbs, measure):
    dbs.load("""CREATE TABLE t AS SELECT n * 1e-11::float8 AS x, now() + n * interval '1 h' AS at,
        jsonb_build_object('user', n) AS j FROM generate_series(1, 2) n""")
    assert check(dbs, measures={"m": measure}).verdict == "pass"
    dbs.target.sql("UPDATE t SET x = x * 1.01")
    assert groups(check(dbs, measures={"m": measure}))[0].state == "off"


@pytest.mark.parametrize(
    "measure",
    [
        "max(t.name)",
        "string_agg(name, '' ORDER BY n, name DESC)",
        "string_agg(DISTINCT name, '' ORDER BY name)",
        "count(*) + (SELECT max(name) FROM (SELECT 1 AS name) other)",
    ],
)
def test_text_has_one_order_whatever_the_collations(dbs, measure):
    table = """CREATE TABLE t (name varchar COLLATE "{}", n int); INSERT INTO t VALUES ('apple'), ('Banana')"""
    dbs.load("", table.format("C"), table.format("en-x-icu"))
    assert check(dbs, measures={"m": measure}).verdict == "pass"


def test_a_measure_still_knows_the_case_of_every_letter(dbs):
    table = """CREATE TABLE t (city text COLLATE "en-x-icu", n int); INSERT INTO t VALUES ('ÉVRY', {})"""
    dbs.load("", table.format(1), table.format(9))
    assert check(dbs, measures={"n": "sum(n) FILTER (WHERE city ILIKE 'évry')"}).verdict == "fail"


def test_a_masked_column_shows_neither_through_an_excluded_one_nor_through_a_window(dbs):
    dbs.load("CREATE TABLE t (salary int, born date)", "INSERT INTO t VALUES (98765, '2027-03-08')")
    masks = {"salary": {"mask": True}, "born": {"mask": True}}
    hidden = {"computed": {"a": "salary * 1"}, "exclude_columns": "a", "measures": {"s": "sum(a)"}}
    audited = check(dbs, column_settings=masks, **hidden)
    assert (audited.verdict, "98765" in audited.terminal.replace(",", "")) == ("fail", False)
    [windowed] = check(dbs, column_settings=masks, **hidden, window={"column": "born"}).result.aggregates
    assert "is masked" in windowed.error
