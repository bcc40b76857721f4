"""A write that does more than was planned is taken back: by a repair, by its undo, and by its script."""

import stat

import psycopg
import pytest

from airflow_provider_pgreconcile.engine.repair import destination, run
from tests.engine.repair.test_guards import MIRROR, ROWS, t

OTHER = "CREATE TABLE other (id int PRIMARY KEY, n int); INSERT INTO other VALUES (1, 0); CREATE TABLE log (id int)"


def trigger(when, body, name="f", kind="TRIGGER", options="", returns="coalesce(new, old)"):
    return f""";CREATE FUNCTION {name}() RETURNS trigger LANGUAGE plpgsql AS $$BEGIN {body}; RETURN {returns}; END$$;
        CREATE {kind} {name} {when} ON t {options} FOR EACH ROW EXECUTE FUNCTION {name}();"""


def for_row_2(statement):
    return f"IF new.id = 2 AND pg_trigger_depth() = 1 THEN {statement}; END IF"


BUMP = "UPDATE other SET n = n + 1"
DEFERRED = {"kind": "CONSTRAINT TRIGGER", "options": "INITIALLY DEFERRED"}
BEFORE, AFTER = "BEFORE INSERT OR UPDATE", "AFTER INSERT OR UPDATE"
HARMFUL = {
    "updates": (trigger(AFTER, for_row_2(BUMP)), "also change public.other"),
    "deletes": (trigger(BEFORE, for_row_2("DELETE FROM other")), "also change public.other"),
    "truncates": (trigger(AFTER, for_row_2("TRUNCATE other")), "truncates"),
    "deferred": (trigger(AFTER, for_row_2(BUMP), **DEFERRED), "also change public.other"),
    "unlinks": (trigger(AFTER, for_row_2("PERFORM lo_unlink(77)")), "also change large objects"),
    "a sibling": (trigger(AFTER, for_row_2("UPDATE t SET w = 'x' WHERE id = 5")), "also change public.t"),
    "a copy": (trigger(AFTER, for_row_2("INSERT INTO t VALUES (99)")), "also change public.t"),
    "the value": (trigger(BEFORE, for_row_2("new.v = upper(new.v)")), "change its v"),
    "the value, later": (trigger(AFTER, for_row_2("UPDATE t SET v = 'x' WHERE id = 2")), "change its v"),
    "another cell": (trigger(BEFORE, for_row_2("new.w = 'x'")), "change its w"),
    "the key": (trigger(BEFORE, for_row_2("new.id = 99")), "change its id"),
    "the key, later": (trigger(AFTER, for_row_2("UPDATE t SET id = 99 WHERE id = 2")), "change its key"),
    "the row, later": (trigger(AFTER, for_row_2("DELETE FROM t WHERE id = 2")), "delete it"),
}
DIFFERENCES = {"insert": "DELETE FROM t WHERE id < 4", "update": "UPDATE t SET v = 'old' WHERE id < 4"}


def everything(database):
    return database.contents("t", "other", "log") | {"objects": database.sql("SELECT loid FROM pg_largeobject")}


@pytest.mark.parametrize("action", DIFFERENCES)
@pytest.mark.parametrize("harm", HARMFUL)
def test_the_guilty_row_is_skipped_and_the_script_stops(dbs, command, harm, action):
    harmful, cause = HARMFUL[harm]
    dbs.load(f"{ROWS}; {OTHER}; SELECT lo_from_bytea(77, 'photo')", target=DIFFERENCES[action] + harmful).config_file()
    before = everything(dbs.target)
    command("sync", "--mode", "upsert", "--sql-output", "fix.sql")
    with pytest.raises(psycopg.errors.RaiseException, match=cause):
        dbs.target.sql((dbs.folder / "fix.sql").read_text())
    assert everything(dbs.target) == before

    done = command("repair", "--mode", "upsert", "--apply")
    [(reason, count)] = done.tables[0]["skipped"].items()
    assert (done.code, done.tables[0]["written"], count, cause in reason) == (1, {action: 2}, 1, True)
    rows = sorted([*(row for row in before["t"] if row[1] not in "13"), "(1,a,a)", "(3,a,a)"])
    assert everything(dbs.target) == before | {"t": rows}


HARMLESS = (
    trigger(BEFORE, "new.stamp = 'before'", "stamp")
    + trigger("AFTER INSERT OR UPDATE OF v", "UPDATE t SET stamp = 'after' WHERE id = new.id", "again", **DEFERRED)
    + trigger("AFTER INSERT OR DELETE OR UPDATE OF v", "INSERT INTO log VALUES (1)", "note")
    + trigger(AFTER, "CREATE TEMP TABLE s AS SELECT 1 AS n; UPDATE s SET n = 2; DROP TABLE s", "scratch")
)


@pytest.mark.parametrize("as_script", [False, True])
@pytest.mark.parametrize("index", ["", "ALTER TABLE t DROP CONSTRAINT t_pkey;"])
def test_logs_stamps_and_scratch_tables_are_no_reason_to_skip(make_databases, pgreconcile, versions, index, as_script):
    dbs = make_databases(versions).load(
        f"{ROWS}; {OTHER}; {index} ALTER TABLE t ADD stamp text",
        target="DELETE FROM t WHERE id = 1; UPDATE t SET v = 'b' WHERE id = 2; INSERT INTO t VALUES (9)" + HARMLESS,
    )
    sync = "sync", "--config", dbs.config_file(t(key_columns="id", exclude_columns="stamp")), "--mode", "mirror"
    if as_script:
        pgreconcile(*sync, "--sql-output", "fix.sql")
        dbs.target.sql((dbs.folder / "fix.sql").read_text())
    else:
        assert "Triggers inserted 3 row(s) in public.log." in pgreconcile(*sync, "--apply").out
    assert dbs.audit(t(key_columns="id", exclude_columns="stamp")).counts == {"same": 5}
    assert dbs.target.sql("SELECT count(*) FROM log") == [(3,)]


def test_an_ordinary_role_sees_what_a_trigger_does_as_its_owner(dbs, command):
    harmful = trigger(AFTER, BUMP.replace("other", "hidden.other")) + "ALTER FUNCTION f SECURITY DEFINER"
    dbs.load(ROWS, target=f"{OTHER}; CREATE SCHEMA hidden; ALTER TABLE other SET SCHEMA hidden; DELETE FROM t{harmful}")
    writer = dbs.target.url_for_reader("GRANT SELECT, INSERT ON t TO {role}")
    dbs.config_file(databases={"source": {"url": dbs.source.url}, "target": {"url": writer}})
    assert "Skipped 5: a trigger would also change hidden.other" in command("sync", "--apply").out
    assert "Only the table's owner" in command("sync", "--triggers", "off", "--apply").tables[0]["error"]


def test_undo_is_proved_too(dbs, command):
    dbs.load(f"{ROWS}; {OTHER}", target=DIFFERENCES["insert"]).config_file()
    repair = command("sync", "--apply")
    dbs.target.sql(trigger("AFTER DELETE", f"IF old.id = 2 THEN {BUMP}; END IF"))
    undone = command("undo", "--repair", repair.id, "--apply")
    assert (undone.code, undone.tables[0]["written"], dbs.target.sql("SELECT n FROM other")) == (
        1,
        {"delete": 2},
        [(0,)],
    )
    assert command("undo", "--repair", repair.id, "--triggers", "off", "--apply").tables[0]["written"] == {"delete": 1}


@pytest.mark.parametrize("harm", ["updates", "the value"])
@pytest.mark.parametrize("key", ["int", "numeric"])
def test_a_first_fill_is_proved_whatever_the_catalog_said(dbs, command, monkeypatch, harm, key):
    monkeypatch.setattr(destination, "_TABLE_QUERY", destination._TABLE_QUERY.replace("c.relhasrules OR", "false AND"))
    dbs.load(f"{ROWS.replace('id int', f'id {key}')}; {OTHER}", target="TRUNCATE t" + HARMFUL[harm][0]).config_file()
    assert command("sync", "--apply").code == 1
    assert dbs.target.sql("SELECT id, n FROM t, (SELECT n FROM other) o ORDER BY 1") == [(n, 0) for n in (1, 3, 4, 5)]


def test_a_row_is_not_inserted_under_another_generated_key(dbs, command):
    table = "CREATE TABLE t (n int, ref int GENERATED ALWAYS AS (n + {}) STORED);"
    dbs.load("", table.format(1) + "INSERT INTO t VALUES (1)", table.format(2)).config_file(t(key_columns="ref"))
    assert "under another key" in command("sync", "--apply").out
    assert dbs.target.contents() == {"t": []}


def test_on_lets_triggers_do_as_they_like_and_says_what_is_for_good(dbs, command):
    dbs.load(f"{ROWS}; {OTHER}", target=DIFFERENCES["update"] + trigger(BEFORE, f"{BUMP}; {for_row_2('new.w = 2')}"))
    dbs.config_file(triggers=True)  # as PyYAML reads `on`
    done = command("sync", "--mode", "upsert", "--apply")
    assert "Triggers updated or deleted 3 row(s) in public.other. Undo cannot take that back." in done.out
    assert (done.tables[0]["altered_by_triggers"], dbs.target.sql("SELECT n FROM other")) == (1, [(3,)])


def test_a_tables_own_triggers_setting_is_never_loosened(dbs, command):
    dbs.load(f"{ROWS}; {OTHER}", target=DIFFERENCES["insert"] + trigger(AFTER, BUMP)).config_file(t(triggers="guarded"))
    assert command("sync", "--triggers", "on", "--apply").tables[0]["written"] == {}


STATES = "SELECT tgrelid::regclass::text, tgname, tgenabled FROM pg_trigger ORDER BY 1, 2"


@pytest.mark.parametrize("as_script", [False, True])
def test_off_fires_none_and_leaves_each_as_it_was(make_databases, pgreconcile, versions, as_script):
    table = """CREATE TABLE t (id int PRIMARY KEY, o int REFERENCES other DEFERRABLE) PARTITION BY LIST (id);
        CREATE TABLE part PARTITION OF t DEFAULT"""
    triggers = "".join(trigger(AFTER, BUMP, name) for name in ("usual", "always", "never"))
    triggers += """CREATE TRIGGER whole AFTER INSERT OR DELETE ON t EXECUTE FUNCTION usual();
        ALTER TABLE part ENABLE ALWAYS TRIGGER always, DISABLE TRIGGER never"""
    dbs = make_databases(versions).load(f"{OTHER}; {table}", "INSERT INTO t VALUES (1, 1)", triggers)
    config, before = dbs.config_file(t(triggers="off")), dbs.target.sql(STATES)
    done = pgreconcile("sync", "--config", config, *(["--sql-output", "fix.sql"] if as_script else ["--apply"]))
    if as_script:
        dbs.target.sql((dbs.folder / "fix.sql").read_text())
    assert dbs.target.contents("t", "other") == {"t": ["(1,1)"], "other": ["(1,0)"]}
    if not as_script:
        assert pgreconcile("undo", "--config", config, "--repair", done.out.split()[1], "--apply").code == 0
    assert (dbs.target.sql(STATES), dbs.target.sql("SELECT n FROM other")) == (before, [(0,)])


@pytest.mark.parametrize("triggers", ["guarded", "on", "off"])
@pytest.mark.parametrize(
    ("action", "cause"),
    [("", "foreign key violation"), ("ON DELETE CASCADE", "cascade to public.c"), ("ON DELETE SET NULL", "cascade to")],
)
def test_foreign_keys_stay_whole_and_never_cascade(dbs, command, triggers, action, cause):
    dbs.load(
        f"{ROWS}; {OTHER}; ALTER TABLE t ADD o int REFERENCES other; CREATE TABLE c (id int REFERENCES t {action})",
        "DELETE FROM t WHERE id > 3; INSERT INTO other VALUES (2); INSERT INTO t (id, o) VALUES (9, 2)",
        "INSERT INTO c VALUES (4)" + trigger(AFTER, "NULL"),
    ).config_file()
    [done] = command("sync", *MIRROR, "--triggers", triggers).tables
    assert (done["written"], dbs.target.contents("c")) == ({"delete": 1}, {"c": ["(4)"]})
    assert cause in " ".join(done["skipped"])
    assert done["skipped"]["foreign key violation on t_o_fkey"] == 1


@pytest.mark.parametrize(("kind", "kept", "child"), [("citext", "two", "TWO"), ("ltree", "a.b", "a.b")])
def test_a_key_whose_equality_is_off_the_search_path(dbs, command, kind, kept, child):
    dbs.load(
        f"""CREATE SCHEMA x; CREATE EXTENSION {kind} SCHEMA x; CREATE TABLE t (id x.{kind} PRIMARY KEY);
        CREATE TABLE c (id x.{kind} REFERENCES t ON DELETE CASCADE); INSERT INTO t VALUES ('both')""",
        "INSERT INTO t VALUES ('new')",
        f"INSERT INTO t VALUES ('gone'), ('{kept}'); INSERT INTO c VALUES ('{child}')" + trigger(AFTER, "NULL"),
    ).config_file()
    assert command("sync", *MIRROR).tables[0]["written"] == {"insert": 1, "delete": 1}
    assert dbs.target.contents("t", "c") == {"t": sorted(["(both)", "(new)", f"({kept})"]), "c": [f"({child})"]}


def test_a_move_to_another_partition_is_no_side_effect(dbs, command):
    dbs.load(
        """CREATE TABLE t (id int, r int) PARTITION BY LIST (r); CREATE TABLE one PARTITION OF t FOR VALUES IN (1);
        CREATE TABLE two PARTITION OF t DEFAULT; INSERT INTO t VALUES (1, 1), (2, 2)""",
        "UPDATE t SET r = 3 - r",
    ).config_file(t(key_columns="id"))
    [done] = command("sync", *MIRROR).tables
    assert (done["written"], done["inserted_by_triggers"]) == ({"update": 2}, {})


def test_without_the_servers_counts_nothing_is_written(dbs, command):
    dbs.load(ROWS, target="DELETE FROM t; ALTER DATABASE :DBNAME SET track_counts = off").config_file()
    assert "Turn track_counts on" in command("sync", "--apply").tables[0]["error"]
    assert dbs.target.contents() == {"t": []}


def test_a_trigger_that_is_added_after_the_plan_is_caught(dbs, command, monkeypatch):
    dbs.load(f"{ROWS}; {OTHER}", target=DIFFERENCES["insert"]).config_file()
    write = run.write_plans
    monkeypatch.setattr(run, "write_plans", lambda *plans: (dbs.target.sql(HARMFUL["updates"][0]), write(*plans)))
    assert (command("sync", "--apply").tables[0]["written"], dbs.target.sql("TABLE other")) == ({"insert": 2}, [(1, 0)])


@pytest.fixture(params=["apply", "script"])
def mirror(request, dbs, command):
    """Mirrors by a repair or by its script, and returns why a row was not written."""

    def write(*options, url=None):
        if request.param == "apply":
            [done] = command("sync", *MIRROR, *options).tables
            return done["error"] or " ".join(done["skipped"])
        command("sync", "--mode", "mirror", "--sql-output", "fix.sql", *options)
        try:
            with psycopg.connect(url or dbs.target.url, autocommit=True) as connection:
                connection.execute((dbs.folder / "fix.sql").read_bytes())
        except psycopg.errors.RaiseException as error:
            return error.diag.message_primary
        return ""

    return write


def with_role(dbs, grant):
    url = dbs.target.url_for_reader(grant)
    dbs.config_file(databases={"source": {"url": dbs.source.url}, "target": {"url": url}})
    return url


def test_on_takes_no_update_of_a_parent_for_a_cascade(dbs, mirror):
    dbs.load(
        """CREATE TABLE t (id int PRIMARY KEY, p int REFERENCES t ON DELETE CASCADE, kids int);
        INSERT INTO t VALUES (1, NULL, 1)""",
        target="INSERT INTO t VALUES (2, 1, 1), (3, 2, 0)"
        + trigger("AFTER DELETE", "UPDATE t SET kids = kids - 1 WHERE id = old.p"),
    ).config_file(t(exclude_columns="kids"))
    assert (mirror("--triggers", "on"), dbs.target.contents()) == ("", {"t": ["(1,,0)"]})


@pytest.mark.parametrize("refers", [False, True])
@pytest.mark.parametrize(
    ("parent", "child", "action", "deed"),
    [
        ("text", "text", "CASCADE", "DELETE FROM c WHERE n = 1"),
        ("char(3)", "text", "SET NULL", "UPDATE c SET n = 0"),
        ('text COLLATE "C"', 'text COLLATE "POSIX"', "CASCADE", "UPDATE c SET n = 0"),
    ],
)
def test_on_sees_a_cascade_only_where_a_row_refers(dbs, mirror, parent, child, action, deed, refers):
    gone = "b " if parent == "char(3)" else "b"  # equal only by the key's own operator
    dbs.load(
        f"""CREATE TABLE t (id {parent} PRIMARY KEY); INSERT INTO t VALUES ('a');
        CREATE TABLE c (id {child} REFERENCES t ON DELETE {action}, n int); INSERT INTO c VALUES ('a', 1)""",
        target=f"INSERT INTO t VALUES ('b'); INSERT INTO c SELECT '{gone}', 2 WHERE {refers}"
        + trigger("AFTER DELETE", deed),
    ).config_file()
    assert ("cascade to public.c" in mirror("--triggers", "on")) is refers
    assert dbs.target.sql("SELECT count(*), (SELECT count(*) FROM c WHERE n > 0) FROM t") == [(1 + refers, 2 * refers)]


@pytest.mark.parametrize("hidden", ["REVOKE ALL ON c FROM {role}", "ALTER TABLE c ENABLE ROW LEVEL SECURITY"])
def test_on_refuses_a_cascade_to_rows_that_the_role_cannot_read(dbs, mirror, hidden):
    child = "CREATE TABLE c (id int REFERENCES t ON DELETE CASCADE); INSERT INTO c VALUES (5)"
    dbs.load(ROWS, "DELETE FROM t WHERE id = 5", child)
    url = with_role(dbs, f"GRANT ALL ON t, c TO {{role}}; {hidden}")
    assert "cascade to public.c" in mirror("--triggers", "on", url=url)
    assert dbs.target.contents("c") == {"c": ["(5)"]}


def test_a_deferred_trigger_sees_the_whole_batch(dbs, mirror):
    balanced = trigger(AFTER, "IF (SELECT sum(amount) FROM t) <> 0 THEN RAISE 'unbalanced'; END IF", **DEFERRED)
    dbs.load(
        f"CREATE TABLE t (id int PRIMARY KEY, amount int); INSERT INTO t VALUES (1, 5), (2, -5){balanced}",
        "UPDATE t SET amount = amount * 2; INSERT INTO t VALUES (3, 7), (4, -7)",
    ).config_file()
    assert (mirror(), dbs.target.contents()) == ("", dbs.source.contents())


def test_a_trigger_may_log_into_a_table_with_row_security(dbs, mirror):
    log = "ALTER TABLE log ENABLE ROW LEVEL SECURITY; CREATE POLICY p ON log USING (true)"
    dbs.load(f"{ROWS}; {OTHER}", target=f"{DIFFERENCES['insert']}; {log}" + trigger(AFTER, "INSERT INTO log SELECT 1"))
    assert mirror(url=with_role(dbs, "GRANT ALL ON t, log TO {role}")) == ""
    assert dbs.target.contents("t", "log") == dbs.source.contents() | {"log": ["(1)"] * 3}


def test_two_later_stamps_are_named_as_a_cause(dbs, mirror):
    stamps = (trigger("AFTER INSERT", f"UPDATE t SET w = '{name}' WHERE id = new.id", name) for name in "fg")
    dbs.load(ROWS, target=DIFFERENCES["insert"] + "".join(stamps)).config_file(t(exclude_columns="w"))
    assert "would update the row more than once" in mirror()


def test_a_key_that_is_a_domain_over_an_enum(dbs, mirror):
    dbs.load(
        "CREATE TYPE e AS ENUM ('a', 'b', 'c'); CREATE DOMAIN d AS e; CREATE TABLE t (id d PRIMARY KEY, v int, w int)",
        "INSERT INTO t VALUES ('a', 1), ('b', 1)",
        "INSERT INTO t VALUES ('b', 0), ('c', 0)"
        + trigger(f"{AFTER} OF v", "UPDATE t SET w = 7 WHERE id::e = new.id::e"),
    ).config_file(t(exclude_columns="w"))
    assert (mirror(), dbs.target.contents()) == ("", {"t": ["(a,1,7)", "(b,1,7)"]})


def test_on_refuses_the_cascade_of_an_update(dbs, mirror):
    dbs.load(
        "CREATE TABLE t (id int PRIMARY KEY, v text UNIQUE); INSERT INTO t VALUES (1, 'a')",
        "UPDATE t SET v = 'b'",
        "CREATE TABLE c (v text REFERENCES t (v) ON UPDATE CASCADE); INSERT INTO c VALUES ('a')",
    ).config_file()
    assert "cascade to public.c" in mirror("--triggers", "on")
    assert dbs.target.contents("t", "c") == {"t": ["(1,a)"], "c": ["(a)"]}


def test_with_triggers_off_a_rule_is_blamed(dbs, mirror):
    dbs.load(f"{ROWS}; {OTHER}", target=f"{DIFFERENCES['insert']}; CREATE RULE r AS ON INSERT TO t DO ALSO {BUMP}")
    dbs.config_file(triggers="off")
    assert "a rule would also change public.other; disable the rule, or set triggers to on" in mirror()


@pytest.mark.parametrize(
    ("deed", "code", "skipped"),
    [
        ("PERFORM (SELECT id FROM t)", 1, {"cardinality violation in a trigger or a function": 1}),
        ("PERFORM FROM other", 2, {}),
        ("PERFORM pg_cancel_backend(pg_backend_pid()), pg_sleep(5)", 2, {}),
    ],
)
def test_an_error_in_a_trigger_is_its_rows_unless_it_is_the_sessions(dbs, command, deed, code, skipped):
    dbs.load(f"{ROWS}; {OTHER}", target=DIFFERENCES["insert"] + trigger(BEFORE, for_row_2(deed)))
    with_role(dbs, "GRANT ALL ON t TO {role}; REVOKE ALL ON other FROM {role}")
    done = command("sync", "--apply")
    assert (done.code, done.tables[0]["skipped"]) == (code, skipped)
    assert done.tables[0]["written"] == ({"insert": 2} if skipped else {})


def test_an_uncompared_column_that_comes_back_different_is_named(dbs, command):
    rehash = trigger("BEFORE INSERT", "new.w = md5(new.w)")
    dbs.load(ROWS, "DELETE FROM t WHERE id = 5", DIFFERENCES["insert"] + rehash)
    dbs.config_file(t(exclude_columns="w", copy_columns="w"))
    command("sync", "--sql-output", "fix.sql")
    with psycopg.connect(dbs.target.url, autocommit=True) as connection:
        warnings = []
        connection.add_notice_handler(lambda notice: warnings.append(notice.message_primary))
        connection.execute((dbs.folder / "fix.sql").read_text().replace("COMMIT;", "ROLLBACK;"))
    assert warnings == ["Triggers changed what was sent to public.t, which --triggers off avoids: w"]

    done = command("sync", *MIRROR)
    assert (done.code, done.tables[0]["overridden_by_triggers"]) == (0, {"w": 3})
    undone = command("undo", "--repair", done.id, "--apply")
    assert "Triggers changed the w that was sent in 1 row(s). With --triggers off" in undone.out


DECLARED = """'<?xml version="1.0" encoding="UTF-8"?>\n<a>{}</a>'"""


@pytest.mark.parametrize("held", [[], [1], [1, 2]], ids=["first fill", "update", "delete"])
def test_xml_is_written_and_put_back_byte_for_byte(dbs, command, held):
    def row(key, text):
        x = f"{DECLARED.format(text)}::xml"
        return f"INSERT INTO t VALUES ({key}, {x}, ARRAY[{x}], ROW({x}), ARRAY[ROW({x})::box_]);"

    stored = "SELECT id, x::text, xs[1]::text, (b).x::text, (bs[1]).x::text FROM t ORDER BY 1"
    table = "CREATE TYPE box_ AS (x xml); CREATE TABLE t (id int PRIMARY KEY, x xml, xs xml[], b box_, bs box_[])"
    dbs.load(table, row(1, "new"), "".join(row(key, "old") for key in held)).config_file()
    before, done = dbs.target.sql(stored), command("sync", *MIRROR)
    assert (done.code, dbs.target.sql(stored)) == (0, dbs.source.sql(stored))
    assert (command("undo", "--repair", done.id, "--apply").code, dbs.target.sql(stored)) == (0, before)


def test_a_script_is_its_owners_alone_and_holds_any_text(dbs, command):
    dbs.load(ROWS, "UPDATE t SET v = '$block$ $block_$ $$ %s'").config_file()
    command("sync", "--mode", "upsert", "--sql-output", "fix.sql")
    dbs.target.sql((script := dbs.folder / "fix.sql").read_text())
    assert (stat.S_IMODE(script.stat().st_mode), dbs.target.contents()) == (0o600, dbs.source.contents())
