import csv
import json
import os
import pty
import subprocess
import sys
from pathlib import Path

import duckdb
import pytest

from tests.reports import scenes

EXPORTS = ("--csv-output", "f.csv", "--parquet-output", "f.parquet", "--markdown-output", "f.md")


def read_csv():
    assert Path("f.csv").read_bytes().startswith(b"\xef\xbb\xbf")
    with Path("f.csv").open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def test_both_hold_every_finding_in_one_shape(pgreconcile, dbs):
    dbs.load(scenes.FORMS, target=f"{scenes.EDITS}; DELETE FROM forms WHERE id > 400")
    config = dbs.config_file(scenes.ENTRY, aggregates=[scenes.TOTALS | {"window": None, "drill_down": False}])
    assert pgreconcile("run", "--config", config, *EXPORTS).code == 1
    rows, parquet = read_csv(), duckdb.sql("FROM 'f.parquet'")
    assert (list(rows[0]), len(rows)) == (parquet.columns, len(parquet.fetchall()))
    assert sum(row["status"] == "only_in_source" for row in rows) == 301
    found = {(row["key"], row["column"]): (row["target_value"], row["target_is"]) for row in rows}
    assert (
        found.items()
        >= {
            ('{"id":"1"}', "head"): ("सिता गुरुङ", "value"),
            ('{"id":"3"}', "phone"): ("", "masked"),
            ('{"id":"4"}', "head"): ("", "null"),
            ('{"id":"4"}', "district"): ("", "value"),
            ('{"id":"60"}', ""): ("", "absent"),
            ("{}", "rows"): ("399", "value"),
        }.items()
    )


def test_a_spreadsheet_gets_text_and_parquet_the_value_itself(pgreconcile, dbs):
    risky = ["=1+1", " @SUM(A1)", "+977", "-1+1", "\tx", "'x", "007", "12345678901234567", "＝1"]
    safe = ["-1.5", "a;=1", 'say "a",\nb']
    dbs.load('CREATE TABLE t (id int PRIMARY KEY, "=v" text)', "INSERT INTO t SELECT generate_series(1, 12)")
    dbs.target.sql(
        f"""INSERT INTO t SELECT n, v
        FROM json_array_elements_text($${json.dumps(risky + safe)}$$) WITH ORDINALITY j (v, n)"""
    )
    pgreconcile("run", "--config", dbs.config_file(), *EXPORTS)
    assert {(row["column"], row["target_value"]) for row in read_csv()} == {
        ("'=v", v) for v in [f"'{v}" for v in risky] + safe
    }
    assert {value for (value,) in duckdb.sql("SELECT target_value FROM 'f.parquet'").fetchall()} == {*risky, *safe}


def test_a_masked_value_or_key_is_in_no_file(pgreconcile, dbs):
    dbs.load(
        "CREATE TABLE t (id text PRIMARY KEY, v text)",
        "INSERT INTO t VALUES ('secret-key', 'secret-value'), ('secret-other', '')",
        "INSERT INTO t VALUES ('secret-key', 'SECRET-VALUE')",
    )
    config = dbs.config_file({"source_table": "t", "column_settings": {name: {"mask": True} for name in ("id", "v")}})
    done = pgreconcile("run", "--config", config, *EXPORTS)
    texts = {
        file: str(duckdb.read_parquet(str(file)).fetchall()) if file.suffix == ".parquet" else file.read_text()
        for file in dbs.folder.rglob("*.*")
        if file.is_file()
    }
    assert "secret" not in done.out.lower()
    assert not any("secret-" in text.lower() for text in texts.values())


@pytest.mark.parametrize("option", ["--csv-output", "--parquet-output", "--markdown-output", "--html-output"])
def test_a_copy_that_cannot_be_written_leaves_the_verdict(pgreconcile, dbs, option):
    done = pgreconcile("run", "--config", dbs.load("CREATE TABLE t (id int)").config_file(), option, "nowhere/f")
    assert (done.code, done.err.startswith("Error: Cannot write nowhere/f")) == (0, True)


def test_a_config_with_a_fault_still_gives_each_file(pgreconcile):
    assert pgreconcile("run", "--config", "absent.yaml", *EXPORTS).code == 2
    assert (read_csv(), Path("f.md").read_text().startswith("**Could not check")) == ([], True)


def test_colour_only_on_a_terminal(inspections, inspections_entry):
    command = [
        Path(sys.executable).with_name("pgreconcile"),
        "run",
        "--config",
        inspections.config_file(inspections_entry),
    ]
    assert b"\x1b" not in subprocess.run(command, capture_output=True).stdout
    reader, terminal = pty.openpty()
    subprocess.run(command, stdout=terminal, stderr=subprocess.DEVNULL, env={"TERM": "xterm"})
    assert b"\x1b[31m  [MISMATCH]" in os.read(reader, 10_000)
