import pytest

from tests.harness import STRATEGIES


@pytest.mark.parametrize(
    ("type_", "settings", "value", "within", "beyond"),
    [
        ("numeric", {"tolerance": 0.01}, "10.00", "10.01", "10.0100000000000000000000000000000001"),
        ("float8", {"tolerance": 0.1}, "1.0", "1.1", "Infinity"),
        ("int8", {"relative_tolerance": 0.01}, "-1000", "-990", "-989"),
        ("int8", {"relative_tolerance": 0.01, "tolerance": 2}, "0", "2", "3"),
        (
            "timestamptz",
            {"tolerance": 1},
            "2024-02-29 23:59:59.5+00",
            "2024-03-01 00:00:00.5+00",
            "2024-03-01 00:00:00.500001+00",
        ),
        ("timestamp", {"tolerance": 1}, "0001-12-31 23:59:59 BC", "0001-01-01 00:00:00", "infinity"),
        ("date", {"tolerance": 86400}, "12000-01-01", "11999-12-31", "12000-01-03"),
        ("timetz", {"tolerance": 60}, "10:00+05:45", "04:16+00", "10:00+00"),
        ("interval", {"tolerance": 60}, "1 mon -1 day", "1 mon -23:59:00", "29 days"),
    ],
)
def test_tolerance_is_inclusive_and_exact(dbs, type_, settings, value, within, beyond):
    dbs.load(
        f"CREATE TABLE t (id int PRIMARY KEY, x {type_})",
        source=f"INSERT INTO t VALUES (1, '{value}'), (2, '{value}')",
        target=f"INSERT INTO t VALUES (1, '{within}'), (2, '{beyond}')",
    )
    findings = dbs.audit({"source_table": "t", "column_settings": {"x": settings}}).findings
    assert [finding["status"] for finding in findings] == ["same_after_normalization", "value_mismatch"]


def test_each_cell_has_a_status(dbs):
    dbs.load(
        "CREATE TABLE t (id int PRIMARY KEY, a text, b text, c json)",
        source="INSERT INTO t VALUES (1, 'x', 'x', '[1]')",
        target="INSERT INTO t VALUES (1, 'X', 'y', '[ 1 ]')",
    )
    [finding] = dbs.audit({"source_table": "t", "column_settings": {"a": {"normalizer": "normalize_casing"}}}).findings
    assert [(cell["column"], cell["status"]) for cell in finding["cells"]] == [
        ("a", "same_after_normalization"),
        ("b", "value_mismatch"),
    ]


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_a_normalized_key_has_its_twin_among_the_equal_rows(dbs, strategy):
    dbs.load(
        "CREATE TABLE t (who text PRIMARY KEY, n int); INSERT INTO t VALUES ('sita', 1), ('raju', 1), ('RAJU', 2)",
        source="INSERT INTO t VALUES ('SITA', 1)",
    )
    entry = {"source_table": "t", "column_settings": {"who": {"normalizer": "normalize_casing"}}}
    assert dbs.audit(entry, strategy=strategy).counts == {"same": 1, "duplicate_key": 1}


def test_a_value_larger_than_a_read_buffer(dbs):
    dbs.load(
        "CREATE TABLE t (id int PRIMARY KEY, x text); INSERT INTO t VALUES (1, repeat('ab', 5000000))",
        "UPDATE t SET x = x || 'c'",
    )
    audited = dbs.audit()
    [cell] = audited.report.findings(audited.table)[0].cells
    assert (cell.values.source[-3:], cell.values.target[-3:]) == ("abc", "bab")
    assert len(cell.values.source) < 400


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_values_traded_between_the_rows_of_a_repeated_key(dbs, strategy):
    rows = (
        "INSERT INTO t SELECT n, 0, '{}' FROM generate_series(1, 50) n; INSERT INTO t VALUES (0, 1, '{}'), (0, 2, '{}')"
    )
    dbs.load(
        "CREATE TABLE t (k int, n int, state text)", rows.format("x", "paid", "void"), rows.format("X", "void", "paid")
    )
    entry = {"source_table": "t", "key_columns": "k", "column_settings": {"state": {"normalizer": "normalize_casing"}}}
    assert dbs.audit(entry, strategy=strategy).counts == {"same_after_normalization": 50, "duplicate_key": 1}


def test_a_wide_table_in_which_every_cell_differs_fits_in_memory(dbs):
    def table(step):
        columns = ", ".join(f"n + {column + step} AS c{column}" for column in range(300))
        return f"CREATE TABLE t AS SELECT n AS id, {columns} FROM generate_series(1, 3000) n"

    audited = dbs.load("", table(0), table(1)).audit({"source_table": "t", "key_columns": "id"})
    assert audited.counts == {"value_mismatch": 3000}
    assert set(audited.table.rows.mismatches_by_column.values()) == {3000}
