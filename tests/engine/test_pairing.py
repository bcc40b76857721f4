import pytest


@pytest.mark.parametrize(
    ("definition", "key", "origin"),
    [
        ("(id serial PRIMARY KEY, code text NOT NULL UNIQUE)", ["code"], "unique"),
        ("(id int GENERATED ALWAYS AS IDENTITY PRIMARY KEY, code text UNIQUE)", ["code"], "unique"),
        ("(id serial PRIMARY KEY, code text UNIQUE); INSERT INTO t DEFAULT VALUES; ANALYZE t", ["id"], "serial"),
        ("(id int PRIMARY KEY, code text NOT NULL UNIQUE)", ["id"], "primary_key"),
        ("(id serial PRIMARY KEY, code text); CREATE UNIQUE INDEX ON t (code) WHERE id > 0", ["id"], "serial"),
        ("(id int, code text); CREATE UNIQUE INDEX ON t (lower(code))", [], "none"),
    ],
)
def test_key_detection(dbs, definition, key, origin):
    [table] = dbs.load(f"CREATE TABLE t {definition}").audit().summary["tables"]
    assert table["key"] == {"columns": key, "origin": origin}


def test_a_key_that_only_the_target_declares_is_used(dbs):
    dbs.load(source="CREATE VIEW t AS SELECT 1 AS no, 2 AS n", target="CREATE TABLE t (id int PRIMARY KEY, n int)")
    assert dbs.audit({"source_table": "t", "column_mapping": {"no": "id"}}).table.rows.method.key == ["no"]


def test_a_serial_key_that_pairs_strangers_is_named_as_the_cause(dbs):
    dbs.load(
        "CREATE TABLE t (id serial PRIMARY KEY, who text, ward int)",
        source="INSERT INTO t (who, ward) VALUES ('Sita', 1), ('Raju', 2)",
        target="INSERT INTO t (who, ward) VALUES ('Raju', 2), ('Sita', 1)",
    )
    [hint] = dbs.audit().table.hints
    assert hint.startswith("The key (id) is the likely cause")
    [hint] = dbs.audit({"source_table": "t", "key_columns": "who"}).table.hints
    assert "id is a serial" in hint
    assert "exclude_columns" in hint
    assert dbs.audit({"source_table": "t", "key_columns": "who", "exclude_columns": "id"}).verdict == "pass"


def test_an_ordinary_mismatch_gets_no_hint(dbs):
    dbs.load(
        "CREATE TABLE t (id serial PRIMARY KEY, a int, b int); INSERT INTO t (a, b) VALUES (1, 1)", "UPDATE t SET a = 2"
    )
    audited = dbs.audit()
    assert (audited.verdict, audited.table.hints) == ("fail", [])


def test_filters_use_source_names_and_may_differ_by_side(dbs):
    dbs.load(
        source="CREATE TABLE t (id int PRIMARY KEY, dmg int); INSERT INTO t VALUES (1, 1), (2, 2), (3, 3)",
        target="CREATE TABLE t (id int PRIMARY KEY, damage int); INSERT INTO t VALUES (1, 0), (2, 2), (4, 4)",
    )
    filters = {"where": "dmg > 1 -- not the slight ones", "source_where": "id <> 3", "target_where": "damage < 4"}
    assert dbs.audit({"source_table": "t", "column_mapping": {"dmg": "damage"}, **filters}).counts == {"same": 1}


def test_columns_may_trade_names(dbs):
    dbs.load(
        "CREATE TABLE t (id int PRIMARY KEY, a int, b int)",
        "INSERT INTO t VALUES (1, 2, 3)",
        "INSERT INTO t VALUES (1, 3, 2)",
    )
    assert dbs.audit(
        {"source_table": "t", "column_mapping": {"a": "b", "b": "a"}, "where": "t.a = 2 AND b = 3"}
    ).counts == {"same": 1}


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"column_settings": {"grde": {"mask": True}}}, "Did you mean 'grade'"),
        ({"column_settings": {"local": {"mask": True}}}, "the target's public.t has no such column"),
        ({"column_mapping": {"local": "absent"}}, "the target's public.t has no such column"),
        ({"exclude_columns": ["absent"]}, "no such column"),
        ({"key_columns": ["id"], "exclude_columns": ["id"]}, "both key_columns and exclude_columns"),
        ({"key_columns": ["id"], "column_settings": {"id": {"tolerance": 1}}}, "serves to pair the rows"),
        ({"column_settings": {"grade": {"tolerance": 1}}}, "only numbers and times"),
        ({"exclude_columns": ["id", "grade"]}, "no column to compare"),
    ],
)
def test_column_options_that_cannot_be_honoured(dbs, options, cause):
    dbs.load("CREATE TABLE t (id int PRIMARY KEY, grade text)", source="ALTER TABLE t ADD local int")
    assert cause in dbs.audit({"source_table": "t", **options}).table.error
