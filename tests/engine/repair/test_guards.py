import json
import re
import shlex
import stat
import subprocess

import psycopg
import pytest

from airflow_provider_pgreconcile.engine.repair import run
from dev.binaries import environment

ROWS = """CREATE TABLE t (id int PRIMARY KEY, v text, w text);
    INSERT INTO t SELECT n, 'a', 'a' FROM generate_series(1, 5) n"""
DIFFERENCES = "DELETE FROM t WHERE id = 1; UPDATE t SET v = 'b' WHERE id = 2; INSERT INTO t VALUES (9, 'x', 'x')"
MIRROR = ("--mode", "mirror", "--apply")


def t(**options):
    return {"source_table": "t", **options}


@pytest.fixture
def differing(dbs):
    dbs.load(ROWS, target=DIFFERENCES).config_file()
    return dbs


@pytest.mark.parametrize(
    ("options", "written"),
    [
        ((), {"insert": 1}),
        (("--mode", "upsert"), {"insert": 1, "update": 1}),
        (("--mode", "mirror", "--to", "source", "--overwrite-edits"), {"insert": 1, "update": 1, "delete": 1}),
    ],
)
def test_a_dry_run_writes_nothing_and_foretells_the_repair(differing, command, options, written):
    before = differing.source.contents(), differing.target.contents()
    command("run")
    dry = command("repair", *options)
    assert (dry.code, dry.tables[0]["written"]) == (0, written)
    assert (differing.source.contents(), differing.target.contents()) == before
    applied = command("repair", *options, "--apply")
    assert (applied.code, applied.tables) == (0, dry.tables)
    assert (differing.source.contents() == before[0]) == ("source" not in options)
    again = command("repair", *options, "--apply")
    assert (again.code, again.tables[0]["written"]) == (0, {})


def test_a_dry_run_prints_the_command_that_writes_just_that(differing, command, pgreconcile):
    [offered] = re.findall("To write just that: pgreconcile (.*)", command("sync", "--mode", "upsert").out)
    differing.source.sql("UPDATE t SET v = 'later' WHERE id > 2")
    command("run")
    assert "Inserted 1, updated 1 row(s)." in pgreconcile(*shlex.split(offered)).out
    assert differing.target.sql("SELECT FROM t WHERE v = 'later'") == []


def test_the_script_does_the_same_once_and_keeps_text_as_text(differing, command):
    differing.source.sql(r"UPDATE t SET w = E'it''s \\! :x\n\\q; -- देवनागरी' WHERE id < 3")
    command("run")
    command("repair", "--mode", "mirror", "--sql-output", "fix.sql")
    differing.target.sql("UPDATE t SET w = 'edited' WHERE id = 9")
    psql = [differing.target.cluster.bin / "psql", "-v", "ON_ERROR_STOP=1", "-f", "fix.sql", differing.target.url]
    for _ in range(2):
        subprocess.run(psql, check=True, env=environment(differing.target.cluster.bin))
    assert differing.target.contents()["t"] == [*differing.source.contents()["t"], "(9,x,edited)"]


@pytest.mark.parametrize("side", ["source", "target"])
def test_a_row_that_changed_after_the_audit_is_skipped_and_listed(differing, command, side):
    command("run")
    upsert = "INSERT INTO t SELECT n, 'new' FROM unnest('{1,2,9}'::int[]) n ON CONFLICT (id) DO UPDATE SET v = 'new'"
    getattr(differing, side).sql(upsert)
    before = differing.target.contents()
    done = command("repair", *MIRROR)
    assert (done.code, done.tables[0]["skipped"]) == (1, {f"changed on the {side} since the audit": 3})
    assert "[SKIPPED] 9 — changed" in done.out
    assert differing.target.contents() == before
    [listed] = differing.folder.glob("runs/audit/repairs/*/skipped.*")
    assert sorted(json.loads(line)["key"] for line in listed.read_text().splitlines()) == [["1"], ["2"], ["9"]]


@pytest.mark.parametrize("index", [True, False])
def test_a_row_that_changes_at_the_last_moment_is_skipped_too(differing, command, monkeypatch, index):
    differing.load("" if index else "ALTER TABLE t DROP CONSTRAINT t_pkey").config_file(t(key_columns="id"))
    write, late = run.write_plans, "UPDATE t SET w = 'late' WHERE id IN (2, 9); INSERT INTO t VALUES (1, 'late')"
    monkeypatch.setattr(run, "write_plans", lambda *arguments: (differing.target.sql(late), write(*arguments)))
    done = command("sync", *MIRROR)
    assert (done.tables[0]["written"], sum(done.tables[0]["skipped"].values())) == ({}, 3)


def test_an_edit_on_the_side_that_is_written_needs_a_named_choice(dbs, command):
    dbs.load(ROWS).config_file()
    command("run")
    dbs.load(
        source="UPDATE t SET w = 'source' WHERE id IN (2, 3)",
        target=f"{DIFFERENCES}; UPDATE t SET v = 'b' WHERE id = 4",
    )
    dbs.source.sql("DELETE FROM t WHERE id = 5")
    command("run")
    [careful] = command("repair", "--mode", "upsert").tables
    assert (careful["written"], sorted(careful["skipped"].values())) == ({"update": 1}, [1, 2])
    assert command("repair", "--mode", "upsert", "--overwrite-edits").tables[0]["written"] == {"insert": 1, "update": 3}
    [mirror] = command("repair", "--mode", "mirror").tables
    assert (mirror["written"]["delete"], mirror["edits_overwritten"], mirror["unsynced_deleted"]) == (2, 3, 1)


@pytest.mark.parametrize("steps", [["sync"], ["run", "repair"]])
def test_a_repairs_own_writes_are_no_edits(dbs, command, steps):
    dbs.load(ROWS).config_file(mode="upsert")
    for value in "bcd":
        dbs.source.sql(f"UPDATE t SET v = '{value}'")
        assert [command(step, *["--apply"] * (step != "run")) for step in steps][-1].code == 0
        assert dbs.target.contents() == dbs.source.contents()


def test_only_what_is_meant_is_touched(dbs, command):
    dbs.load(
        source="""CREATE TABLE t (id int PRIMARY KEY, v text, w text, fixed text, photo text, private text, gone bool);
            INSERT INTO t SELECT n, 'a', 'a', 'a', 'photo', 'private', n = 4 FROM generate_series(1, 8) n""",
        target="""CREATE TABLE u (id int PRIMARY KEY, value text, w text, fixed text, photo text, private text,
                                  gone bool);
            INSERT INTO u VALUES (1, 'b', 'A', 'b', NULL, 'own'), (2, 'a', 'A', 'a', NULL, 'own');
            INSERT INTO u VALUES (3, 'b', 'a', 'a'), (4, 'a', 'a', 'a'), (6, 'a', 'a', 'b'), (99, 'b', 'b', 'b');
            INSERT INTO u (id, gone) VALUES (5, true)""",
    )
    entry = t(
        target_table="u",
        column_mapping={"v": "value"},
        columns=["v", "w", "fixed"],
        update_columns=["v", "w"],
        copy_columns="photo",
        where="id < 8",
        deleted_when="gone",
        column_settings={"w": {"normalizer": "normalize_casing"}},
    )
    dbs.config_file(entry, accept=[{"table": "t", "key": 3, "reason": "known", "expires": "2999-01-01"}])
    before = set(dbs.target.contents("u")["u"])
    command("sync", *MIRROR)
    after = set(dbs.target.contents("u")["u"])
    assert (before - after, after - before) == ({"(1,b,A,b,,own,)"}, {"(1,a,A,b,photo,own,)", "(7,a,a,a,photo,,)"})


def test_a_side_that_may_lack_rows_is_not_filled(dbs, command):
    dbs.load(ROWS, target="TRUNCATE t").config_file(t(allow_missing="target"))
    assert (command("sync", *MIRROR).code, dbs.target.contents()) == (0, {"t": []})


def test_a_tables_own_mode_is_never_raised_and_never_raises_the_one_asked_for(differing, command):
    command("run")
    for own, asked, mode in (
        ("insert", "mirror", "insert"),
        ("mirror", "upsert", "upsert"),
        ("mirror", None, "mirror"),
    ):
        differing.config_file(t(mode=own))
        assert command("repair", *(["--mode", asked] if asked else [])).tables[0]["mode"] == mode


def test_another_spelling_of_a_normalized_key_is_not_inserted_twice(dbs, command):
    dbs.load(
        "CREATE TABLE t (name text PRIMARY KEY, v int)",
        "INSERT INTO t VALUES ('Sita', 1), ('Raju', 1)",
        "INSERT INTO t VALUES ('RAJU', 2)",
    )
    dbs.config_file(t(column_settings={"name": {"normalizer": "normalize_casing"}}))
    command("run")
    dbs.target.sql("INSERT INTO t VALUES ('SITA', 1)")
    command("repair", *MIRROR)
    assert dbs.target.contents() == {"t": ["(RAJU,1)", "(SITA,1)"]}


LOCAL_SERIAL = """CREATE TABLE p (id serial PRIMARY KEY, name text UNIQUE NOT NULL); INSERT INTO p VALUES (1, 'p');
    ALTER TABLE t ADD parent int DEFAULT 1 REFERENCES p"""
PARENTS_NAME = {"computed": {"p": "(SELECT name FROM p WHERE p.id = parent)"}, "key_columns": ["id", "p"]}


@pytest.mark.parametrize(
    ("setup", "entry", "reason"),
    [
        ("ALTER TABLE t DROP CONSTRAINT t_pkey; INSERT INTO t VALUES (2)", {"key_columns": "id"}, "1 duplicate key(s)"),
        ("ALTER TABLE t DROP CONSTRAINT t_pkey", {}, "has no key"),
        ("ALTER TABLE t ALTER id ADD GENERATED ALWAYS AS IDENTITY", {}, "confirm that with key_columns: [id]"),
        (LOCAL_SERIAL, {}, "parent refers to public.p.id, a serial"),
        (LOCAL_SERIAL, PARENTS_NAME | {"exclude_columns": "parent"}, "a parent's local serial"),
        ("ALTER TABLE t RENAME TO u; CREATE VIEW t AS TABLE u", {"key_columns": "id"}, "only tables are written"),
    ],
)
def test_refusals(differing, command, setup, entry, reason):
    differing.load(setup).config_file(t(**entry))
    before = differing.target.contents()
    done = command("sync", *MIRROR)
    assert (done.code, differing.target.contents()) == (2, before)
    assert reason in done.tables[0]["error"]


@pytest.mark.parametrize("change", ["filter", "accept", "database"])
def test_a_run_under_another_config_is_refused(differing, command, change):
    command("run")
    if change == "database":
        differing.target.drop()
        differing.target.cluster.create_database(differing.target.name)
        differing.target.sql(f"{ROWS}; {DIFFERENCES}")
    accept = [{"table": "t", "key": 2, "reason": "known", "expires": "2999-01-01"}] * (change == "accept")
    differing.config_file(t(where="id > 1" if change == "filter" else None), accept=accept)
    done = command("repair", *MIRROR)
    assert (done.code, done.tables[0]["written"]) == (2, {})
    assert "not those of that run" in done.out
    assert "There is no run '../x'" in command("repair", "--run", "../x").err


def test_a_constraint_is_named_and_the_other_rows_are_written(dbs, command):
    dbs.load(
        ROWS,
        "UPDATE t SET v = 'secret' WHERE id IN (2, 4)",
        "DELETE FROM t WHERE id > 2; ALTER TABLE t ADD CONSTRAINT short CHECK (length(v) < 3)",
    )
    dbs.config_file()
    done = command("sync", *MIRROR)
    assert (done.code, done.tables[0]["skipped"]) == (1, {"check violation on short": 2})
    assert dbs.target.contents() == {"t": ["(1,a,a)", "(2,a,a)", "(3,a,a)", "(5,a,a)"]}


def test_an_update_that_would_cascade_is_skipped(dbs, command):
    dbs.load(
        f"""{ROWS}; UPDATE t SET v = id; ALTER TABLE t ADD UNIQUE (v);
        CREATE TABLE c (v text REFERENCES t (v) ON UPDATE SET NULL); INSERT INTO c VALUES ('1')""",
        "UPDATE t SET v = -id",
    )
    dbs.config_file()
    [done] = command("sync", *MIRROR).tables
    assert (done["written"], dbs.target.contents("c")) == ({"update": 4}, {"c": ["(1)"]})


def test_a_fleet_is_synced_but_never_mirrored_onto_the_source(make_fleet, command):
    fleet = make_fleet(3).load(ROWS)
    for name in ("d1", "d2"):
        fleet[name].sql(DIFFERENCES)
    fleet.unplug("d3")
    fleet.config_file(offline_grace="1d")
    assert "would delete the others' rows" in command("sync", *MIRROR, "--to", "source").out
    assert command("sync", *MIRROR).code == 0
    assert fleet["d1"].contents() == fleet["d2"].contents() == fleet["central"].contents()


def test_masked_values_are_repaired_and_kept_only_in_a_private_journal_that_is_never_pruned(dbs, command):
    dbs.load(ROWS, "UPDATE t SET v = 'secret-new' WHERE id < 3", "UPDATE t SET v = 'secret-old' WHERE id = 1")
    dbs.config_file(t(column_settings={"v": {"mask": True}}), keep_runs=1)
    printed = [command("sync", "--mode", "mirror", "--sql-output", "fix.sql"), command("sync", *MIRROR), command("run")]
    assert dbs.target.contents() == dbs.source.contents()
    assert not any("secret" in done.out + done.err for done in printed)
    [journal] = [file for file in dbs.folder.rglob("*") if file.is_file() and b"secret" in file.read_bytes()]
    assert (journal.suffix, stat.S_IMODE(journal.stat().st_mode)) == (".batch", 0o600)


def test_a_locked_row_stops_its_table_with_a_reason(differing, command):
    differing.config_file(lock_timeout="0.1s")
    with psycopg.connect(differing.target.url) as other:
        other.execute("SELECT FROM t WHERE id = 2 FOR UPDATE")
        done = command("sync", *MIRROR)
    assert (done.code, done.tables[0]["written"]) == (2, {"insert": 1})
    assert "[STOPPED]" in done.out
