import random
import signal
import subprocess
import sys

import pytest

from tests.engine.test_cases import CASES, options

MIRROR = ("--mode", "mirror", "--apply")
TEXTS = ["NULL", "''", "'a'", "'a '", r"E'\\N'", r"E'tab\t\n\\'", "'नेपाल'", "'it''s'"]
VALUES = {
    "text": TEXTS,
    "char(12)": TEXTS,
    "numeric": ["NULL", "1.5", "2.00", "'NaN'", "-1e30"],
    "float8": ["NULL", "0.1", "0.30000000000000004", "'-Infinity'"],
    "jsonb": ["NULL", "'null'", """'{"a": [1, "\\t"]}'"""],
    "bytea": ["NULL", "''", r"'\x005c0a'"],
    "int[]": ["NULL", "'{}'", "'[0:1]={1,NULL}'"],
    "timestamptz": ["NULL", "'2027-01-01 00:00:00.000001+05:45'", "'infinity'"],
    "bool": ["NULL", "true", "false"],
}


@pytest.mark.parametrize("seed", range(12))
def test_a_mirror_converges_and_undo_restores_exactly(dbs, command, seed):
    chance = random.Random(seed)
    types = chance.choices(list(VALUES), k=4)
    is_indexed, to = chance.random() < 0.6, chance.choice(["source", "target"])
    keys = [(n, text) for n in range(5) for text in TEXTS[is_indexed:]]
    columns = ", ".join(f"c{n} {kind}" for n, kind in enumerate(types))
    dbs.load(
        f"CREATE TABLE t (a int, b text, {columns}, own float8 DEFAULT random() {', PRIMARY KEY (a, b)' * is_indexed})"
    )
    shared = {key: [chance.choice(VALUES[kind]) for kind in types] for key in keys}
    for side in (dbs.source, dbs.target):
        for a, b in chance.sample(keys, chance.choice([0, 20, 30])):
            own = (
                chance.choice(VALUES[kind]) if chance.random() < 0.2 else one
                for kind, one in zip(types, shared[a, b], strict=True)
            )
            side.sql(f"INSERT INTO t VALUES ({a}, {b}, {', '.join(own)})")
    dbs.config_file(
        {"source_table": "t", "key_columns": ["a", "b"], "exclude_columns": "own"},
        to=to,
        overwrite_edits=True,
        batch_size=chance.choice([1, 7, 100]),
    )
    before = dbs.source.contents(), dbs.target.contents()

    synced = command("sync", *MIRROR)
    assert synced.code == 0, synced.out
    compared = "SELECT (a, b, c0, c1, c2, c3)::text FROM t ORDER BY 1"
    assert dbs.source.sql(compared) == dbs.target.sql(compared)
    if synced.tables:
        for _ in range(2):
            assert command("undo", "--repair", synced.id, "--apply").code == 0
    assert (dbs.source.contents(), dbs.target.contents()) == before


@pytest.mark.parametrize(
    "case", [case for case in CASES if "error" not in case["expect"]], ids=lambda case: case["name"]
)
def test_each_comparison_case_arrives_exactly_or_is_accounted_for(make_databases, pgreconcile, case):
    dbs = make_databases(options=options(case)).load(case.get("both"), case.get("source"), case.get("target"))
    before = dbs.audit(case["table"]).counts
    done = pgreconcile("sync", "--config", dbs.config_file(case["table"]), *MIRROR, "--allow-mass-delete")
    after = dbs.audit(case["table"]).counts
    if "[REFUSED]" in done.out:
        assert any(reason in done.out for reason in ("no key", "duplicate key", "only tables", "inherit from"))
        assert after == before
        return
    skipped = [line for line in done.out.splitlines() if "[SKIPPED]" in line]
    assert all("would round, cut or refuse" in line or "outside the filter" in line for line in skipped), skipped
    assert sum(count for status, count in after.items() if not status.startswith("same")) == len(skipped), done.out


def test_a_value_that_would_not_fit_is_skipped(dbs, command):
    dbs.load(
        source="""CREATE TABLE t (id int PRIMARY KEY, n numeric, s text, u text);
            INSERT INTO t VALUES (1, 4.0, 'abc', md5('')::uuid), (2, 4.5, '', NULL), (3, 1e20, '', NULL),
                                 (4, 1, 'abcd', NULL), (5, 1, 'abc  ', NULL), (6, 1, '', 'no uuid')""",
        target="CREATE TABLE t (id bigint PRIMARY KEY, n int, s varchar(3), u uuid)",
    ).config_file()
    [done] = command("sync", "--apply").tables
    assert {reason[-1]: count for reason, count in done["skipped"].items()} == {"n": 2, "s": 2, "u": 1}
    assert dbs.target.sql("SELECT id, n, s FROM t") == [(1, 4, "abc")]


TEN_TABLES = [f"t{n}" for n in range(10)]


def tied(action):
    """Each table refers to the next two, so the order of their names is the wrong one, and to itself."""
    return "".join(
        f"""CREATE TABLE t{n} (id int GENERATED ALWAYS AS IDENTITY PRIMARY KEY, code int UNIQUE,
            twice int GENERATED ALWAYS AS (2 * id) STORED, boss int REFERENCES t{n} {action}
            {"".join(f", p{other} int REFERENCES t{other} {action}" for other in (n + 1, n + 2) if other < 10)});"""
        for n in reversed(range(10))
    )


def chain_of_rows(first, last):
    def insert(n):
        parents = [f"p{other}" for other in (n + 1, n + 2) if other < 10]
        return f"""INSERT INTO t{n} ({", ".join(["id", "code", "boss", *parents])}) OVERRIDING SYSTEM VALUE
            SELECT id, id - {first}, nullif(id + 1, {last + 1}) {", id" * len(parents)}
            FROM generate_series({first}, {last}) id;"""

    return "".join(map(insert, reversed(range(10))))


@pytest.mark.parametrize("action", ["", "ON DELETE CASCADE"])
def test_ten_tables_tied_by_foreign_keys(dbs, command, action):
    # The unique codes are held by the target's own rows, so its inserts succeed only after its deletes.
    dbs.load(tied(action), chain_of_rows(1, 12), chain_of_rows(101, 103))
    dbs.config_file({"source_table": "public.*", "key_columns": "id"}, batch_size=5)
    before = dbs.target.contents(*TEN_TABLES)
    synced = command("sync", *MIRROR)
    assert synced.code == 0, synced.out
    assert dbs.target.contents(*TEN_TABLES) == dbs.source.contents(*TEN_TABLES)
    assert dbs.target.sql("SELECT nextval('t0_id_seq')") == [(13,)]
    assert command("undo", "--repair", synced.id, "--apply").code == 0
    assert dbs.target.contents(*TEN_TABLES) == before


def test_a_long_chain_of_self_references_goes_in_order(dbs, command):
    table = "CREATE TABLE t (id int PRIMARY KEY, next int REFERENCES t)"
    dbs.load(table, "INSERT INTO t SELECT n, nullif(n + 1, 3001) FROM generate_series(1, 3000) n").config_file(
        batch_size=500
    )
    assert command("sync", "--apply").code == 0
    assert len(list(dbs.folder.glob("runs/audit/repairs/*/*.batch"))) == 6


def test_triggers_fire_and_partitions_are_written(dbs, command):
    dbs.load(
        """CREATE TABLE t (id int PRIMARY KEY, v text, touched int DEFAULT 0) PARTITION BY HASH (id);
        CREATE TABLE even PARTITION OF t FOR VALUES WITH (MODULUS 2, REMAINDER 0);
        CREATE TABLE odd PARTITION OF t FOR VALUES WITH (MODULUS 2, REMAINDER 1);
        INSERT INTO t SELECT n, 'a' FROM generate_series(1, 6) n""",
        target="""DELETE FROM t WHERE id < 3; UPDATE t SET v = 'b' WHERE id = 3;
        CREATE FUNCTION touch() RETURNS trigger LANGUAGE plpgsql
        AS 'BEGIN NEW.touched = 1; RETURN CASE WHEN NEW.id > 1 THEN NEW END; END';
        CREATE TRIGGER touch BEFORE INSERT OR UPDATE ON t FOR EACH ROW EXECUTE FUNCTION touch()""",
    ).config_file({"source_table": "t", "exclude_columns": "touched"})
    synced = command("sync", *MIRROR)
    assert synced.tables[0]["skipped"] == {"a trigger refused it": 1}
    assert dbs.target.sql("SELECT id, v FROM t WHERE touched = 1 ORDER BY 1") == [(2, "a"), (3, "a")]
    assert command("undo", "--repair", synced.id, "--apply").tables[0]["written"] == {"update": 1, "delete": 1}


def test_undo_skips_what_has_changed_since_and_is_a_dry_run_by_default(dbs, command):
    dbs.load(
        "CREATE TABLE t (id int PRIMARY KEY, v text, own text)",
        "INSERT INTO t VALUES (1, 'a'), (2, 'a'), (3, 'a')",
        "INSERT INTO t VALUES (2, 'b'), (9, 'b')",
    ).config_file({"source_table": "t", "exclude_columns": "own"})
    synced = command("sync", *MIRROR)
    dbs.target.sql("UPDATE t SET own = 'later' WHERE id < 3; INSERT INTO t VALUES (9, 'later')")
    for options_, rows in (([], 4), (["--apply"], 3)):
        undone = command("undo", "--repair", synced.id, *options_)
        assert (undone.code, undone.tables[0]["skipped"]) == (1, {"changed since the repair": 3})
        assert len(dbs.target.contents()["t"]) == rows
    assert "There is no repair 'x'" in command("undo", "--repair", "x").err


# It dies just before or just after the journal of its nth batch is written, which is before that batch commits.
DYING = """
import itertools, os, signal, sys
from airflow_provider_pgreconcile.cli import main
from airflow_provider_pgreconcile.engine.repair.journal import Journal
record, moments = Journal.record, itertools.count()
def die_now():
    if next(moments) == int(sys.argv[1]):
        os.kill(os.getpid(), signal.SIGKILL)
Journal.record = lambda *arguments: (die_now(), record(*arguments), die_now())
main(sys.argv[2:])
"""


@pytest.mark.parametrize("then", ["repair", "undo"])
@pytest.mark.parametrize("moment", [1, 2, 7, 11])
def test_a_repair_that_is_killed_can_be_run_again_or_undone(dbs, command, moment, then):
    rows = "CREATE TABLE t (id int, v text); INSERT INTO t SELECT n, '{}' FROM generate_series({}) n"
    config = dbs.load("", rows.format("a", "1, 8"), rows.format("b", "5, 12")).config_file(
        {"source_table": "t", "key_columns": "id"}, batch_size=2
    )
    before = dbs.target.contents()
    command("run")
    arguments = [sys.executable, "-c", DYING, str(moment), "repair", "--config", config, *MIRROR]
    killed = subprocess.run(arguments, capture_output=True, text=True)
    assert killed.returncode == -signal.SIGKILL
    done = (
        command("repair", *MIRROR)
        if then == "repair"
        else command("undo", "--repair", killed.stdout.split()[1], "--apply")
    )
    assert (done.code, dbs.target.contents()) == (0, dbs.source.contents() if then == "repair" else before)


def test_undo_leaves_alone_a_batch_that_never_committed(dbs, command):
    config = dbs.load("CREATE TABLE t (id int PRIMARY KEY)", "INSERT INTO t VALUES (1)").config_file()
    arguments = [sys.executable, "-c", DYING, "1", "sync", "--config", config, "--apply"]
    killed = subprocess.run(arguments, capture_output=True, text=True)
    dbs.target.sql("INSERT INTO t VALUES (1)")
    command("undo", "--repair", killed.stdout.split()[1], "--apply")
    assert dbs.target.contents() == {"t": ["(1)"]}


def test_create_missing_adds_the_chosen_tables_and_columns_and_nothing_else(dbs, command):
    dbs.load(
        source="""CREATE SCHEMA "Field"; CREATE TABLE "Field".a (id int PRIMARY KEY, v numeric(5, 1), private text);
            CREATE TABLE b (id int PRIMARY KEY, v text, w text NOT NULL);
            INSERT INTO "Field".a VALUES (1, 1.5, 'private'); INSERT INTO b VALUES (1, 'v', 'w')""",
        target="CREATE TABLE c (id bigint PRIMARY KEY, v text, own text); INSERT INTO c VALUES (1, 'v', 'own')",
    ).config_file(
        {"source_table": "Field.*", "exclude_columns": "private"},
        {"source_table": "b", "target_table": "c", "column_mapping": {"w": "wide"}},
        mode="upsert",
    )
    dry = command("sync", "--create-missing")
    assert (dry.code, dry.out.count("[WOULD CREATE]"), dbs.target.contents("c")) == (0, 3, {"c": ["(1,v,own)"]})
    assert command("sync", "--create-missing", "--apply").code == 0
    assert dbs.target.contents('"Field".a', "c") == {'"Field".a': ["(1,1.5)"], "c": ["(1,v,own,w)"]}


def test_a_first_copy_is_journalled_and_a_table_that_was_emptied_is_not_refilled(dbs, command):
    dbs.load(
        "CREATE TABLE t (id int PRIMARY KEY, v text)", r"INSERT INTO t SELECT n, E'a\tb' FROM generate_series(1, 99) n"
    )
    dbs.config_file({"source_table": "t", "incremental": True})
    first = command("sync", "--apply")
    assert (first.code, first.tables[0]["written"]) == (0, {"insert": 99})
    assert "Scan: incremental" in command("sync", "--apply").out
    assert command("undo", "--repair", first.id, "--apply").tables[0]["written"] == {"delete": 99}
    assert (command("sync", "--apply").code, dbs.target.contents()) == (1, {"t": []})
