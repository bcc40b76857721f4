"""Repairs and undoes over random schemas, and holds every table of the database against what was reported."""

import json
import random

import pytest

# A parent's key, and a type in which a child may hold it.
KEYS = {
    "int": (["int", "bigint", "smallint"], str),
    "bigint": (["int", "bigint"], str),
    "numeric": (["int", "numeric(9, 2)"], str),
    "text": (["text", "varchar(9)"], "k{}".format),
    "x.citext": (["x.citext"], "k{}".format),
    "x.ltree": (["x.ltree"], "a.k{}".format),
}
ACTIONS = ["NO ACTION", "RESTRICT", "CASCADE", "SET NULL", "NO ACTION DEFERRABLE INITIALLY DEFERRED"]
# Each is run for the rows whose `n` it is given. The first two do no harm.
TRIGGERS = [
    ("AFTER", "INSERT INTO log VALUES (1)"),
    ("BEFORE", "IF tg_op <> 'DELETE' THEN new.stamp = clock_timestamp(); END IF"),
    ("BEFORE", "IF tg_op = 'UPDATE' THEN new.v = new.v || '!'; END IF"),
    ("AFTER", "UPDATE {other} SET v = v || '!' WHERE n % 3 = 0"),
    ("AFTER", "DELETE FROM {other} WHERE n % 4 = 1"),
    ("DEFERRED", "UPDATE {other} SET v = v || '!' WHERE n = 2"),
]
TABLES, ROWS = [f"t{n}" for n in range(5)], range(1, 9)


def random_schema(chance):
    statements = ["CREATE SCHEMA x; CREATE EXTENSION citext SCHEMA x; CREATE EXTENSION ltree SCHEMA x"]
    keys, parents = {name: chance.choice(list(KEYS)) for name in TABLES}, {}
    for position, name in enumerate(TABLES):
        parents[name] = parent = chance.choice(TABLES[: position + 1])
        statements.append(f"""CREATE TABLE {name} (id {keys[name]} PRIMARY KEY, n int, v text, stamp timestamptz,
            parent {chance.choice(KEYS[keys[parent]][0])} REFERENCES {parent} ON DELETE {chance.choice(ACTIONS)})""")
    return ";".join([*statements, "CREATE TABLE log (id int)"]), keys, parents


def random_rows(chance, keys, parents, seed):
    """Two calls with one seed give tables that are much alike."""
    held, statements = {}, []
    for name in TABLES:
        held[name] = []
        for n in (n for n in ROWS if chance.random() < 0.8):
            own = chance if chance.random() < 0.25 else random.Random(f"{seed} {name} {n}")
            wanted, value = own.choice(ROWS), own.choice("abc")
            parent = repr(KEYS[keys[parents[name]]][1](wanted)) if wanted in held[parents[name]] else "NULL"
            if keys[parents[name]] == "x.citext":
                parent = parent.upper()
            statements.append(f"INSERT INTO {name} VALUES ('{KEYS[keys[name]][1](n)}', {n}, '{value}', NULL, {parent})")
            held[name].append(n)
    return ";".join(statements)


def random_triggers(chance):
    for number in range(chance.randrange(2, 7)):
        when, body = chance.choice(TRIGGERS)
        body = body.format(other=chance.choice(TABLES))
        kind, timing = ("CONSTRAINT TRIGGER", "INITIALLY DEFERRED") if when == "DEFERRED" else ("TRIGGER", "")
        yield f"""CREATE FUNCTION f{number}() RETURNS trigger LANGUAGE plpgsql AS $$BEGIN
            IF coalesce(new.n, old.n) % 2 = {chance.randrange(2)} AND pg_trigger_depth() = 1 THEN {body}; END IF;
            RETURN coalesce(new, old); END$$;
            CREATE {kind} f{number} {when.replace("DEFERRED", "AFTER")} INSERT OR UPDATE OR DELETE
            ON {chance.choice(TABLES)} {timing} FOR EACH ROW EXECUTE FUNCTION f{number}()"""


def contents(database):
    rows = (database.sql(f"SELECT '{name}', id::text, (n, v, parent)::text FROM {name}") for name in TABLES)
    return {(name, key): values for own in rows for name, key, values in own}


def skipped(dbs, repair_id):
    files = dbs.folder.glob(f"runs/audit/repairs/{repair_id}/skipped.*")
    return {(file.name.split(".")[-2], *json.loads(line)["key"]) for file in files for line in file.open()}


@pytest.mark.parametrize("seed", range(30))
def test_every_table_ends_as_planned_and_after_undo_as_it_began(dbs, command, seed):
    chance = random.Random(seed)
    schema, keys, parents = random_schema(chance)
    dbs.load(schema, *(random_rows(chance, keys, parents, seed) for _ in range(2)))
    dbs.target.sql(";".join(random_triggers(chance)))
    audited, triggers = chance.sample(TABLES, chance.randrange(2, 6)), chance.choice(["guarded", "guarded", "off"])
    entries = ({"source_table": name, "exclude_columns": "stamp"} for name in audited)
    dbs.config_file(*entries, batch_size=chance.choice([1, 3, 100]), triggers=triggers)
    source, before = contents(dbs.source), contents(dbs.target)

    repair = command("sync", "--mode", "mirror", "--apply")
    assert repair.code < 2, repair.out
    planned = {key for key in source.keys() | before.keys() if key[0] in audited and source.get(key) != before.get(key)}
    written, after = planned - skipped(dbs, repair.id), contents(dbs.target)
    assert after == {key: value for key, value in (before | {one: source.get(one) for one in written}).items() if value}
    assert sum(sum(table["written"].values()) for table in repair.tables) == len(written) > 0

    undo = command("undo", "--repair", repair.id, "--apply")
    kept = skipped(dbs, undo.id)
    assert contents(dbs.target) == {
        key: value for key, value in (before | {one: after.get(one) for one in kept}).items() if value
    }
    if kept:  # a trigger that let a row's write pass may not let its undo
        assert triggers == "guarded", undo.out
        assert command("undo", "--repair", repair.id, "--triggers", "off", "--apply").code == 0
    assert contents(dbs.target) == before
