"""A mask holds whichever entry reaches the column."""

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
