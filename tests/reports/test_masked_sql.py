import html
import json
import re
import subprocess

import pytest

from airflow_provider_pgreconcile.engine.config import load_config
from airflow_provider_pgreconcile.engine.sqltext import without_literals

PHONES = """CREATE TABLE t (id int PRIMARY KEY, phone text, region text);
    INSERT INTO t VALUES (1, '9800000101', 'west'), (2, '9800000102', 'west')"""
MASKED = {"source_table": "t", "column_settings": {"phone": {"mask": True}}}


def test_no_file_of_a_run_holds_what_sql_compares_with_a_masked_column(pgreconcile, dbs):
    dbs.load(PHONES, target="DELETE FROM t WHERE id = 1")
    table = MASKED | {
        "where": "phone = :'p'",
        "deleted_when": "phone::bigint = 9800000103",
        "computed": {"known": "phone = $$9800000104$$"},
    }
    other = {"source_table": "t", "where": "region = :'region' AND region <> :'p' AND id < 7"}
    measures = {"n": "count(*) FILTER (WHERE phone <> '9800000105')"}
    check = {"source_table": "t", "where": "phone = :'p'", "measures": measures, "drill_down": True}
    config = dbs.config_file(table, other, aggregates=[check])
    done = pgreconcile("run", "--config", config, "--var", "p=9800000101", "--var", "region=west")
    files = {path.name: path.read_bytes() for path in dbs.folder.glob("runs/**/*") if path.is_file()}
    assert (done.code, [name for name, content in files.items() if b"98000001" in content]) == (1, [])

    page = html.unescape(files["report.html"].decode())
    assert "(phone =  (masked))" in page
    assert "(region =  'west' AND region <>  (masked) AND id < 7)" in page
    command = re.search(r"pgreconcile (recheck .*?)</pre>", page)[1]
    unset, pasted = (
        subprocess.run(["/bin/sh", "-c", f"echo {command}"], env=own, capture_output=True, text=True)
        for own in ({}, {"VAR_p": "1"})
    )
    assert (unset.stdout, pasted.stdout.split()[2:]) == ("", ["--var=region=west", "--var=p=1"])


@pytest.mark.parametrize("where", ["phone = :'p'", "phone = '9800000101'"])
def test_an_error_does_not_quote_a_masked_value(pgreconcile, make_fleet, where):
    fleet = make_fleet(1).load("CREATE TABLE t (id int PRIMARY KEY, phone int)")
    table = MASKED | {"where": f"{where} AND id = :'officer'"}
    config = fleet.config_file(table, aggregates=[table | {"measures": {"n": "count(*)"}}], vars={"p": "9800000101"})
    for command in (["run"], ["validate", "--connect"]):
        done = pgreconcile(*command, "--config", config)
        assert "numeric value out of range" in done.out + done.err
        assert "9800000101" not in done.out + done.err


def test_a_recheck_tells_masked_filters_apart(pgreconcile, dbs):
    dbs.load(PHONES, target="DELETE FROM t WHERE id = 1")
    config = dbs.config_file(aggregates=[MASKED | {"where": "phone = :'p'", "measures": {"n": "count(*)"}}])

    def run(command, phone):
        code = pgreconcile(command, "--config", config, "--var", f"p={phone}", "--json-output", "s.json").code
        return code, len(json.loads((dbs.folder / "s.json").read_bytes())["aggregates"])

    assert [run("run", 9800000101), run("run", 9800000102)] == [(1, 1), (0, 1)]
    assert [run("recheck", 9800000101), run("recheck", 9800000102)] == [(1, 1), (0, 0)]


def test_each_kind_of_literal_is_masked():
    sql = r"""x1 IN (1.5e3, 0x1F, 1_000, 'a''b', E'\'', $q$'$q$, U&'\0041') AND "7" = e"""
    assert without_literals(sql, "?") == """x1 IN (?, ?, ?, ?, ?, ?, U&?) AND "7" = e"""


@pytest.mark.parametrize(
    ("entry", "is_masked"),
    [
        ({"where": "\"PHONE\" = :'v'"}, True),
        ({"where": "tel = :'v'", "column_mapping": {"tel": "phone"}}, True),
        ({"where": "u::text LIKE :'v'"}, True),
        ({"computed": {"c": "left(phone, 9)"}, "measures": {"n": "count(nullif(c, :'v'))"}}, True),
        ({"where": "u.region = :'v'", "deleted_when": "phone IS NULL"}, False),
    ],
)
def test_which_vars_are_masked(entry, is_masked):
    databases = {"source": {"host": "a"}, "target": {"host": "b"}}
    check = {"source_table": "u", "measures": {"n": "count(*)"}} | entry
    config = load_config({"databases": databases, "tables": [MASKED], "aggregates": [check], "vars": {"v": "1"}})
    assert config.masked_vars == ({"v"} if is_masked else set())
