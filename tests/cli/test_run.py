import json
import os
import pty
import signal
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import pytest
from psycopg.conninfo import conninfo_to_dict

from dev.cluster import free_port

COMMAND = str(Path(sys.executable).with_name("pgreconcile"))
SUMMARY = "Summary: 5 rows compared, 1 real mismatch(es), 1 same after normalization, 2 missing"
SLOW_VIEW = "CREATE VIEW t AS SELECT n FROM generate_series(1, 2) n, pg_sleep({seconds})"


def test_a_tlf_pgreconcile_config_runs_unchanged(pgreconcile, inspections, inspections_entry, monkeypatch):
    monkeypatch.delenv("PGUSER", raising=False)
    databases = {side: conninfo_to_dict(getattr(inspections, side).url) for side in ("source", "target")}
    del databases["target"]["user"]
    config = inspections.config_file(inspections_entry, databases=databases)
    done = pgreconcile("run", "--config", config, "--json-output", "s.json", "--html-output", "r.html")

    assert (done.code, done.err) == (1, "")
    lines = [line.strip() for line in done.out.splitlines()]
    assert SUMMARY in lines
    assert [line for line in lines if line.startswith("[")] == [
        "[MISMATCH] Sita (medium)",
        "[MISSING] Hari — exists in source only",
        "[MISSING] Gita — exists in target only",
        "[SAME AFTER NORMALIZATION] Kiran",
    ]
    summary = json.loads(Path("s.json").read_bytes())
    assert (summary["format_version"], summary["name"], summary["verdict"]) == (1, "audit", "fail")
    assert [(target["name"], target["status"]) for target in summary["targets"]] == [("target", "online")]
    [table] = summary["tables"]
    assert (table["source_table"], table["target_table"]) == ("public.inspections", "public.inspection_reports")
    assert table["counts"] == {
        "source_rows": 4,
        "target_rows": 4,
        "same": 1,
        "same_after_normalization": 1,
        "value_mismatch": 1,
        "only_in_source": 1,
        "only_in_target": 1,
        "duplicate_key": 0,
    }
    assert "Sita" not in Path("s.json").read_text()
    assert "Moderate" in Path("r.html").read_text()


def test_without_a_config_a_missing_row_has_no_grace(pgreconcile, dbs):
    dbs.load("CREATE TABLE t (id int, n int)", source="INSERT INTO t VALUES (1, 1)")
    done = pgreconcile("run", "--source", dbs.source.url, "--target", dbs.target.url, "--table", "t", "--key", "id")
    assert done.code == 1
    assert "Key: id (from key_columns)" in done.out


def test_tables_that_pass_get_two_lines(pgreconcile, dbs):
    dbs.load("CREATE TABLE a (id int PRIMARY KEY); CREATE TABLE b (LIKE a)", source="INSERT INTO b VALUES (1)")
    first, second, _ = pgreconcile("run", "--config", dbs.config_file("public.*")).out.split("\n\n")
    assert len(first.splitlines()) == 2
    assert "[MISSING] 1" in second


def test_table_and_var_options(pgreconcile, dbs):
    dbs.load("CREATE TABLE a (who text); CREATE TABLE b ()", source="INSERT INTO a VALUES ('O''Neil\\'), ('Sita')")
    config = dbs.config_file({"source_table": "a", "where": "who = :'who'"}, "absent", vars={"who": "nobody"})
    done = pgreconcile("run", "--config", config, "--table", "a", "--var", "who=O'Neil\\")
    assert done.code == 0
    assert "Summary: 1 rows compared" in done.out
    assert pgreconcile("run", "--config", config, "--table", "b").code == 2


def test_quiet_prints_only_errors(pgreconcile, inspections, inspections_entry):
    done = pgreconcile("run", "--config", inspections.config_file(inspections_entry, "absent"), "--quiet")
    assert (done.code, done.out) == (2, "")
    assert done.err.count("\n") == 1


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"tables": [{"source_table": "inspectons"}]}, "no table 'inspectons'. Did you mean 'inspections'?"),
        ({"fail_on": "hihg"}, "Did you mean 'high'?"),
        ({"output_dir": "/dev/null/runs"}, "Set output_dir"),
        ({"output_dir": "nowhere://runs"}, "Cannot use output_dir"),
        ({"target": "postgresql://postgres:hunter2@127.0.0.1:{closed}/db"}, "Cannot connect to the target"),
        ({"target": "postgresql://postgres:hunter2@127.0.0.1:{open}/postgres"}, "password authentication failed"),
        ({"target": "postgresql://postgres:x@hunter2@127.0.0.1:{open}/postgres"}, "%40 for @"),
        ({"target": "postgresql://postgres:hunter2/x@127.0.0.1:{open}/postgres"}, "%2F for /"),
        ({"target": "postgresql:/postgres:hunter2@127.0.0.1"}, "URL is not like"),
        ({"target": "postgresql://postgres:hunter2@127.0.0.1/db?schema=public"}, "only libpq's own parameters"),
        ({"target": "postgresql+psycopg2://postgres:hunter2@127.0.0.1/db"}, "without jdbc: or a driver's name"),
    ],
)
def test_a_fault_gives_one_message_and_the_verdict_error(pgreconcile, inspections, inspections_entry, settings, cause):
    if url := settings.get("target"):
        url = url.format(closed=free_port(), open=inspections.target.cluster.port)
        settings = {"databases": {"source": {"url": inspections.source.url}, "target": {"url": url}}}
    config = inspections.config_file(inspections_entry, **settings)
    done = pgreconcile("run", "--config", config, "--json-output", "s.json", "--html-output", "r.html")
    assert done.code == 2
    assert (done.out + done.err).count(cause) == 1
    assert json.loads(Path("s.json").read_bytes())["verdict"] == "error"
    assert "hunter2" not in done.out + done.err + Path("s.json").read_text() + Path("r.html").read_text()


def test_a_copy_that_cannot_be_written_leaves_the_verdict(pgreconcile, dbs):
    config = dbs.load("CREATE TABLE t (id int)").config_file()
    done = pgreconcile("run", "--config", config, "--html-output", "absent/r.html")
    assert done.code == 0
    assert "Cannot write absent/r.html" in done.err


@pytest.mark.parametrize(("options", "shows_progress"), [([], True), (["--quiet"], False)])
def test_progress_in_a_terminal(dbs, options, shows_progress):
    config = dbs.load(SLOW_VIEW.format(seconds=1)).config_file()
    ours, theirs = pty.openpty()
    env = os.environ | {"TERM": "xterm", "COLUMNS": "100"}
    subprocess.run([COMMAND, "run", "--config", config, *options], stderr=theirs, env=env, check=True)
    os.write(theirs, b".")
    assert (b"0 of 1 tables, about" in os.read(ours, 100_000)) == shows_progress


def test_ctrl_c_cancels_the_queries_on_both_servers(dbs):
    def sleeping():
        query = "SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'PgSleep' AND datname = current_database()"
        return [database.sql(query)[0][0] for database in (dbs.source, dbs.target)]

    config = dbs.load(SLOW_VIEW.format(seconds=90)).config_file()
    # A shell's background job ignores the signal, and would pass that on to the command.
    heed = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    command = [COMMAND, "run", "--config", config]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, preexec_fn=heed) as process:
        while sleeping() != [1, 1] and process.poll() is None:
            time.sleep(0.05)
        process.send_signal(signal.SIGINT)
        assert process.communicate(timeout=60)[1] == "Error: Interrupted.\n"
    assert sleeping() == [0, 0]


def test_targets_are_chosen_by_name_and_rechecked(pgreconcile, make_fleet):
    fleet = make_fleet(3).load("CREATE TABLE t (id int PRIMARY KEY, v int); INSERT INTO t VALUES (1, 1)")
    fleet["d1"].sql("UPDATE t SET v = 2")
    fleet.unplug("d3")
    config = fleet.config_file(offline_grace="1d")
    assert pgreconcile("validate", "--config", config, "--connect").code == 0
    assert pgreconcile("run", "--config", config, "--target", "d2").code == 0
    assert "Did you mean 'd2'" in pgreconcile("run", "--config", config, "--target", "dd2").err
    whole = pgreconcile("run", "--config", config)
    assert whole.code == 1
    assert "Targets: 3, of which 1 offline. 1 pass, 1 warn, 1 fail" in whole.out
    fleet["d1"].sql("UPDATE t SET v = 1")
    fleet.urls.clear()
    assert "All 1 flagged key(s) now agree" in pgreconcile("recheck", "--config", fleet.config_file()).out


def test_aggregates_alone_as_of_a_time_and_rechecked(pgreconcile, dbs):
    dbs.load("CREATE TABLE t (at date)", source="INSERT INTO t VALUES ('2026-03-09')")
    check = {"source_table": "t", "measures": {"n": "count(*)"}, "window": {"column": "at"}}
    config = dbs.config_file(aggregates=[check, check | {"name": "latest"}])
    assert "2 in aggregates" in pgreconcile("validate", "--config", config, "--connect").out
    assert "is not a time" in pgreconcile("run", "--config", config, "--as-of", "10/3/2026").err
    assert pgreconcile("run", "--config", config, "--as-of", "2026-03-10", "--table", "t").code == 1
    assert pgreconcile("run", "--config", config, "--table", "latest").code == 0
    assert pgreconcile("recheck", "--config", config).code == 1
    dbs.target.sql("INSERT INTO t VALUES ('2026-03-09')")
    assert "The aggregates that were off now agree" in pgreconcile("recheck", "--config", config).out


def test_a_misspelt_var_is_refused(pgreconcile, dbs):
    config = dbs.config_file({"source_table": "t", "where": "id = :'region'"}, vars={"region": 1})
    done = pgreconcile("run", "--config", config, "--var", "regoin=2")
    assert (done.code, "Did you mean 'region'" in done.err) == (2, True)


def test_validate_foretells_the_drift_that_would_fail(pgreconcile, dbs):
    dbs.load("CREATE TABLE t (id int, v int)", "CREATE TABLE old (id int)", "ALTER TABLE t DROP v")
    config = dbs.config_file(
        "public.*", accept=[{"kind": "missing_table", "reason": "Retired", "expires": "2999-01-01"}]
    )
    out = pgreconcile("validate", "--config", config, "--connect").out
    assert [line.partition(":")[0] for line in out.splitlines() if "would fail" in line] == ["public.t.v"]


def test_copies_with_row_values_are_their_owners_alone(pgreconcile, inspections, inspections_entry):
    modes = {"html": 0o600, "csv": 0o600, "parquet": 0o600, "json": 0o644, "markdown": 0o644}
    before = os.umask(0o022)
    try:
        pgreconcile(
            "run", "--config", inspections.config_file(inspections_entry), *(f"--{k}-output={k}" for k in modes)
        )
    finally:
        os.umask(before)
    assert {name: Path(name).stat().st_mode & 0o777 for name in modes} == modes


def test_the_command_line_cannot_read_the_environment(pgreconcile, dbs, monkeypatch):
    monkeypatch.setenv("SECRET", "hunter2")
    dbs.load('CREATE TABLE "${SECRET}" ("${SECRET}" text); CREATE TABLE t AS SELECT 1 AS id')
    urls = "--source", dbs.source.url, "--target", dbs.target.url
    assert pgreconcile("run", *urls, "--table", "${SECRET}", "--key", "${SECRET}").code == 0
    config = dbs.config_file({"source_table": "t", "where": ":'v' = '$' || '{SECRET}'", "min_rows": 1})
    assert pgreconcile("run", "--config", config, "--var", "v=${SECRET}").code == 0
