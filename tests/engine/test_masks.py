"""A mask holds whichever entry reaches the column."""

from pathlib import Path

import pytest

MASKED = {"column_settings": {"ssn": {"mask": True}}}
TABLES = """CREATE TABLE t (id int PRIMARY KEY, ssn text); CREATE TABLE heir (PRIMARY KEY (id)) INHERITS (t);
    INSERT INTO heir VALUES (1, 'secret 1'); CREATE TABLE visits AS SELECT 1 AS id"""


@pytest.mark.parametrize(
    "entries",
    [
        [{"source_table": "public.*", **MASKED}, {"source_table": "t", "min_rows": 1}],
        [{"source_table": "t", **MASKED}, "public.*"],
        [{"source_table": "t", **MASKED}, {"source_table": "visits", "computed": {"who": "(SELECT ssn FROM t)"}}],
    ],
)
def test_no_other_entry_shows_it(dbs, entries):
    audited = dbs.load(TABLES, target="UPDATE t SET ssn = 'secret 2'").audit(*entries)
    assert [table.verdict for table in audited.result.tables].count("fail") == 2
    assert "secret" not in audited.terminal + repr(audited.findings)


def test_an_entry_can_lift_it_for_itself(dbs):
    shown = {"source_table": "heir", "column_settings": {"ssn": {"mask": False}}}
    audited = dbs.load(TABLES, target="UPDATE t SET ssn = 'secret 2'").audit({"source_table": "t", **MASKED}, shown)
    assert {finding["cells"][0]["target"] for finding in audited.findings} == {None, "secret 2"}


def test_columns_may_be_named_in_double_quotes(dbs):
    table = 'CREATE TABLE t ("order" int, "firstName" text); CREATE VIEW v AS TABLE t; INSERT INTO t VALUES (1, {})'
    dbs.load("", table.format("'Sita'"), table.format("'Gita'"))
    entry = {"source_table": "t", "key_columns": '"order"', "column_settings": {'"firstName"': {"mask": True}}}
    audited = dbs.audit(entry, {"source_table": "v", "key_columns": "order", "columns": '"firstName"'})
    assert (audited.result.total("value_mismatch"), "Sita" in audited.terminal) == (2, False)


PHONE = {"column_settings": {"phone": {"mask": True}}}
LINK = "link text GENERATED ALWAYS AS ('tel:' || phone) STORED"
PEOPLE = f"""CREATE TABLE t (id int PRIMARY KEY, phone text, town text, {LINK},
        place text GENERATED ALWAYS AS (upper(town)) STORED);
    CREATE TABLE visits AS SELECT 1 AS id, current_database() AS link"""


def people(dbs, more=""):
    return dbs.load(f"{PEOPLE}; {more}", *(f"INSERT INTO t VALUES (1, 'secret {n}', 'town {n}')" for n in (1, 2)))


def masks(audited):
    """For each table, the columns that are masked. No file of the run may show what they hold."""
    files = b"".join(path.read_bytes() for path in Path(audited.report.summary_location).parent.glob("*.*"))
    assert "secret" not in audited.terminal + repr(audited.findings) + files.decode(errors="ignore")
    assert [table.error for table in audited.result.tables if table.error] == []
    return [table.rows.method.masked for table in audited.result.tables]


def test_a_generated_column_inherits_it_and_passes_it_on(make_databases, versions):
    entry = {"source_table": "t", "computed": {"long": "link || '!'", "near": "lower(place)"}, **PHONE}
    assert masks(people(make_databases(versions)).audit(entry)) == [["phone", "link", "long"]]


def test_a_virtual_column_inherits_it(make_databases):
    dbs = people(make_databases((18, 18)), "ALTER TABLE t ADD live text GENERATED ALWAYS AS (phone || '!') VIRTUAL")
    assert masks(dbs.audit({"source_table": "t", **PHONE})) == [["phone", "link", "live"]]


def test_a_generated_column_can_lift_it(dbs):
    settings = {"phone": {"mask": True}, "link": {"mask": False}}
    audited = people(dbs).audit({"source_table": "t", "computed": {"long": "t.link"}, "column_settings": settings})
    assert (audited.table.rows.method.masked, "tel:secret 2" in audited.terminal) == (["phone"], True)


def test_it_passes_back_and_forth_between_sides_that_have_other_names(dbs):
    dbs.load(
        source="""CREATE TABLE t (id int PRIMARY KEY, phone text, link text,
                tag text GENERATED ALWAYS AS (link) STORED);
            INSERT INTO t VALUES (1, 'secret 1', 'secret 1')""",
        target="""CREATE TABLE t (id int PRIMARY KEY, tel text, tag text, url text GENERATED ALWAYS AS (tel) STORED);
            INSERT INTO t VALUES (1, 'secret 2', 'secret 2')""",
    )
    entry = {"source_table": "t", "column_mapping": {"phone": "tel", "link": "url"}, **PHONE}
    assert masks(dbs.audit(entry)) == [["phone", "link", "tag"]]


def test_another_entry_inherits_it_only_where_it_reaches_that_column(dbs):
    visits = {"source_table": "visits", "key_columns": "id", "computed": {"who": "(SELECT t.link FROM t)"}}
    assert masks(people(dbs).audit({"source_table": "t", **PHONE}, visits)) == [["phone", "link"], ["who"]]


def test_aggregates_hide_a_generated_column(dbs):
    checks = [
        {"name": "groups", "source_table": "t", "group_by": "link", "measures": {"n": "count(*)"}, **PHONE},
        {"name": "measure", "source_table": "t", "measures": {"last": "max(link)"}},
        {"name": "subquery", "source_table": "visits", "measures": {"last": "max((SELECT t.link FROM t))"}},
    ]
    audited = people(dbs).audit(aggregates=checks)
    masks(audited)
    assert [check.verdict for check in audited.result.aggregates] == ["fail"] * 3


@pytest.mark.parametrize(
    ("view", "masked"),
    [
        ('VIEW v AS SELECT id AS n, phone AS "Tel. (1)", town AS "the town", link FROM t', ["Tel. (1)", "link"]),
        ("VIEW v (n, town) AS SELECT id, left(link, 20) FROM t", ["town"]),
        ("VIEW v AS SELECT id, upper(town) AS town FROM t", []),
        ("VIEW v AS SELECT id, t::text AS whole FROM t", ["whole"]),
        ("VIEW v AS SELECT id, (SELECT t.phone) AS one FROM t", ["one"]),
        ("VIEW v AS SELECT town FROM t UNION ALL SELECT phone FROM t", ["town"]),
        ("VIEW v AS WITH w AS (SELECT id, phone || '' AS x FROM t) SELECT id, x AS y FROM w", ["y"]),
        ("VIEW w AS SELECT id, phone AS a FROM t; CREATE MATERIALIZED VIEW v AS SELECT id, a AS b FROM w", ["b"]),
        ("VIEW v AS SELECT id, phone AS a FROM t; ALTER VIEW v RENAME a TO b", ["b"]),
    ],
)
def test_a_views_column_inherits_it(make_databases, versions, view, masked):
    dbs = people(make_databases(versions)).load(f"CREATE {view}")
    assert masks(dbs.audit({"source_table": "t", **PHONE}, "v"))[1] == masked
