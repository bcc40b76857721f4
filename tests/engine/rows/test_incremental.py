import random
import shutil
from contextlib import ExitStack

import psycopg
import pytest

from dev.cluster import Cluster
from tests.harness import Database, Databases

SCHEMA = """
CREATE TYPE grade AS ENUM ('minor', 'major');
CREATE TABLE t (id int PRIMARY KEY, n int, who text, damage grade) PARTITION BY RANGE (id);
CREATE TABLE low PARTITION OF t FOR VALUES FROM (0) TO (200);
CREATE TABLE high PARTITION OF t FOR VALUES FROM (200) TO (1000);
INSERT INTO t SELECT id, id % 7, 'sita', 'minor' FROM generate_series(1, 400) id;
"""
ENTRY = {"source_table": "t", "where": "n <> 3", "column_settings": {"who": {"normalizer": "normalize_casing"}}}
INCREMENTAL = ENTRY | {"incremental": True}
UPHEAVALS = [
    "VACUUM FULL t",
    "ALTER TABLE t DETACH PARTITION low; ALTER TABLE low DROP who; ALTER TABLE low ADD who text DEFAULT 'raju';"
    "ALTER TABLE t ATTACH PARTITION low FOR VALUES FROM (0) TO (200)",
    "ALTER TABLE t ALTER n TYPE int USING n + (id % 100 = 0)::int",
    "CREATE TEMP TABLE kept AS TABLE t; TRUNCATE t; INSERT INTO t SELECT * FROM kept WHERE id % 90 > 0",
    "ALTER TYPE grade RENAME VALUE 'minor' TO 'x'; ALTER TYPE grade RENAME VALUE 'major' TO 'minor';"
    "ALTER TYPE grade RENAME VALUE 'x' TO 'major'",
    "ALTER TABLE t DROP who; ALTER TABLE t ADD who text DEFAULT 'SITA'",
    "ALTER TABLE t DETACH PARTITION high; UPDATE high SET n = 9 WHERE id % 50 = 0;"
    "ALTER TABLE t ATTACH PARTITION high FOR VALUES FROM (200) TO (1000)",
]


def random_write(rng, keys=range(450)):
    key = rng.choice(keys)
    return rng.choice(
        [
            f"UPDATE t SET n = {rng.randrange(7)} WHERE id = {key}",
            f"UPDATE t SET who = '{rng.choice(['sita', 'SITA', 'raju'])}' WHERE id = {key}",
            f"DELETE FROM t WHERE id = {key}",
            f"INSERT INTO t (id, n, who, damage) VALUES ({key}, 1, 'sita', 'minor') ON CONFLICT DO NOTHING",
        ]
    )


def assert_equals_full(dbs):
    def seen(audited):
        return (
            audited.counts,
            audited.table.rows.rows,
            [(row["key"], row["status"], row["cells"]) for row in audited.findings],
        )

    audited = dbs.audit(INCREMENTAL)
    assert seen(audited) == seen(dbs.audit(ENTRY, name="full"))
    return audited.table.rows


@pytest.fixture(scope="module")
def own_cluster():
    with Cluster(autovacuum="off") as cluster:
        yield cluster


def copy_data(cluster, origin, destination):
    cluster.stop()
    shutil.rmtree(cluster.folder / destination, ignore_errors=True)
    shutil.copytree(cluster.folder / origin, cluster.folder / destination)
    owner = cluster.folder.stat()
    for path in [cluster.folder / destination, *(cluster.folder / destination).rglob("*")]:
        shutil.chown(path, owner.st_uid, owner.st_gid)
    cluster.start()


@pytest.mark.parametrize("seed", range(6))
def test_equals_a_full_run_whatever_happens(dbs, own_cluster, seed):
    rng = random.Random(seed)
    dbs = Databases(dbs.source, Database(own_cluster), dbs.folder).load(SCHEMA)
    copy_data(own_cluster, "data", "backup")
    sides, incremental_runs = [dbs.source, dbs.target], 0
    for _ in range(12):
        event = rng.random()
        if event < 0.2:
            rng.choice(sides).sql(rng.choice(UPHEAVALS))
        elif event < 0.3:
            copy_data(own_cluster, "backup", "data")
            # The restored server's transaction ids overtake those it had reached before.
            dbs.target.sql("DO $$ BEGIN FOR i IN 1..500 LOOP PERFORM pg_current_xact_id(); COMMIT; END LOOP; END $$")
        with ExitStack() as open_transactions:
            for side in rng.sample(sides, rng.randrange(3)):
                writer = open_transactions.enter_context(psycopg.connect(side.url))
                for ending in rng.choices(["RELEASE s", "ROLLBACK TO s"], [3, 1], k=4):
                    writer.execute(f"SAVEPOINT s; {random_write(rng, range(0, 450, 2))}; {ending}")
            for _ in range(rng.randrange(8)):
                write = random_write(rng, range(1, 450, 2))
                for side in rng.sample(sides, rng.randint(1, 2)):
                    side.sql(write)
            incremental_runs += assert_equals_full(dbs).incremental
        if rng.random() < 0.5:
            rng.choice(sides).sql("VACUUM FREEZE t")
    assert incremental_runs >= 4


@pytest.mark.parametrize("deleted", ["false", "id % 400 = 1"])
def test_after_a_clean_run_it_finds_each_row_among_those_that_share_a_route(dbs, deleted):
    dbs.load("CREATE TABLE t (id int PRIMARY KEY, n int, who text); INSERT INTO t SELECT generate_series(1, 9000), 1")
    assert_equals_full(dbs)
    dbs.load(
        "UPDATE t SET n = 2 WHERE id % 5 = 0",
        "UPDATE t SET n = 4 WHERE id % 7 = 0; INSERT INTO t VALUES (0, 1)",
        f"UPDATE t SET n = 3 WHERE id % 11 = 0; DELETE FROM t WHERE {deleted}",
    )
    assert assert_equals_full(dbs).incremental


def test_old_rows_are_not_hashed(dbs):
    """The one change that it cannot see, made by editing the catalog, shows that the shortcut is taken."""
    dbs.load("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1); ALTER TABLE t ADD n int DEFAULT 1")
    entry = {"source_table": "t", "incremental": True}
    dbs.audit(entry)
    dbs.target.sql("UPDATE pg_attribute SET atthasmissing = false WHERE attrelid = 't'::regclass")
    assert (dbs.audit(entry).verdict, dbs.audit().verdict) == ("pass", "fail")


@pytest.mark.parametrize(
    ("change", "entry", "cause"),
    [
        ("", {"name": "other"}, "no earlier run"),
        ("", {"fingerprint": "sha256"}, "fingerprint"),
        ("", {"where": "n <> 4"}, "rules have changed"),
        ("", {"where": "n < extract(year FROM now())"}, "may depend on the time"),
        ("", {"where": "who < 'today'"}, "may depend on the time"),
        ("", {"where": "n IN (SELECT n FROM low)"}, "may depend on the time"),
        ("", {"key_columns": ["id", "who"]}, "key is normalized"),
        ("ALTER TABLE t DROP CONSTRAINT t_pkey", {}, "not enforced unique"),
        ("ALTER TABLE t RENAME TO base; CREATE VIEW t AS TABLE base", {}, "view"),
        ("CREATE TABLE rest PARTITION OF t DEFAULT", {}, "partitions have changed"),
        (UPHEAVALS[1], {}, "partitions have changed"),
        ("ALTER TYPE grade ADD VALUE 'gone'", {}, "types or partitions have changed"),
    ],
)
def test_says_why_it_falls_back(dbs, change, entry, cause):
    dbs.load(SCHEMA).audit(INCREMENTAL)
    assert dbs.audit(INCREMENTAL).summary["tables"][0]["incremental"]
    entry = dict(entry)
    name = entry.pop("name", "audit")
    [table] = dbs.load(target=change).audit(INCREMENTAL | entry, name=name).summary["tables"]
    assert (table["incremental"], cause in table["full_scan_because"]) == (False, True)


def test_transaction_ids_that_wrap_around(dbs):
    with Cluster(autovacuum="off") as cluster:
        dbs = Databases(dbs.source, Database(cluster), dbs.folder).load(SCHEMA)
        cluster.execute("ALTER DATABASE template0 ALLOW_CONNECTIONS true")
        for (name,) in cluster.execute("SELECT datname FROM pg_database"):
            cluster.execute("VACUUM FREEZE", name)
        cluster.stop()
        almost = 2**32 - 32768  # the first id on the last page of pg_xact
        cluster.run("pg_resetwal", "-D", "data", "-x", str(almost), "-u", str(almost))
        segment = cluster.folder / "data/pg_xact/0FFF"
        segment.write_bytes(bytes(262144))
        shutil.chown(segment, cluster.folder.stat().st_uid)
        cluster.start()

        assert_equals_full(dbs)
        dbs.target.sql("UPDATE t SET who = 'before' WHERE id = 1")
        dbs.target.sql("DO $$ BEGIN FOR i IN 1..33000 LOOP PERFORM pg_current_xact_id(); COMMIT; END LOOP; END $$")
        dbs.target.sql("UPDATE t SET who = 'after' WHERE id = 2")
        rows = assert_equals_full(dbs)
        assert rows.baselines[0].snapshots.target.xmin > 2**32
        assert rows.incremental
        assert [(tally.changed_on, tally.count) for tally in rows.tallies] == [("target", 2)]


def test_a_composites_field_that_was_dropped_and_added_again(dbs):
    dbs.load(
        "CREATE TYPE c AS (a int, b int); CREATE TABLE t (id int PRIMARY KEY, x c); INSERT INTO t VALUES (1, '(1,2)')"
    )
    dbs.audit({"source_table": "t", "incremental": True})
    dbs.target.sql("ALTER TYPE c DROP ATTRIBUTE b; ALTER TYPE c ADD ATTRIBUTE b int")
    assert dbs.audit({"source_table": "t", "incremental": True}).counts == {"value_mismatch": 1}
