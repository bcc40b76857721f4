"""Repairs that would lose data, or halt replication, whichever rows history vouches for."""

import time
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

from dev.cluster import Cluster
from tests.engine.repair.test_guards import MIRROR, ROWS, t
from tests.harness import Database, Databases

MANY = "CREATE TABLE t (id int PRIMARY KEY, gone bool); INSERT INTO t SELECT generate_series(1, 400)"


def count(database):
    return database.sql("SELECT count(*) FROM t")[0][0]


@pytest.mark.parametrize(
    ("loss", "entry", "cause"),
    [
        ("TRUNCATE t", {"max_missing": 1}, "was emptied"),
        ("DELETE FROM t WHERE id < 9", {"where": "id < 9"}, "was emptied"),
        ("DELETE FROM t WHERE id > 390", {"min_rows": 395}, "fewer than min_rows"),
        ("DELETE FROM t WHERE id > 299", {}, "max_missing"),
        ("DELETE FROM t WHERE id > 299", {"shards": 3}, "max_missing"),
    ],
)
@pytest.mark.parametrize(("giver", "to"), [("source", "target"), ("target", "source")])
def test_a_mirror_of_a_side_that_has_lost_its_rows(dbs, command, loss, entry, cause, giver, to):
    dbs.load(MANY).config_file(t(**entry), mode="mirror", to=to, overwrite_edits=True)
    command("run")
    getattr(dbs, giver).sql(loss)
    for options in ([], ["--apply"]):
        done = command("sync", *options)
        assert (done.code, cause in done.out, "--allow-mass-delete" in done.out) == (2, True, True)
    assert count(getattr(dbs, to)) == 400
    command("sync", "--allow-mass-delete", "--apply")
    assert count(dbs.source) == count(dbs.target) < 400


def test_a_hundred_deletes_are_not_yet_a_mass(dbs, command):
    dbs.load(MANY, "DELETE FROM t WHERE id > 300").config_file(max_missing=0)
    assert (command("sync", *MIRROR).code, count(dbs.target)) == (0, 300)


POLICY = "ALTER TABLE {0} ENABLE ROW LEVEL SECURITY; CREATE POLICY most ON {0} USING (id < 5)"


@pytest.mark.parametrize("side", ["source", "target"])
@pytest.mark.parametrize(("table", "where"), [("t", None), ("u", "id IN (SELECT id FROM u)")])
def test_a_policy_on_either_side_is_refused_in_the_dry_run(dbs, command, side, table, where):
    dbs.load(f"{ROWS}; CREATE TABLE u AS TABLE t")
    (hiding := getattr(dbs, side)).sql(POLICY.format(table))
    databases = dbs.settings()["databases"] | {side: {"url": hiding.url_for_reader("GRANT ALL ON t, u TO {role}")}}
    dbs.config_file(t(where=where), databases=databases, allow_row_security=True)
    for options in ([], ["--apply"]):
        done = command("sync", "--mode", "mirror", *options)
        assert (done.code, f"A policy may hide rows on the {side}" in done.out, count(dbs.target)) == (2, True, 5)


HOUSEHOLDS = "CREATE TABLE t (id serial PRIMARY KEY, name text NOT NULL UNIQUE, v text)"


@pytest.mark.parametrize("held", ["", "INSERT INTO t VALUES (2, 'a')", "INSERT INTO t VALUES (2, 'b')"])
def test_a_serial_beside_the_key_is_written_only_once_it_is_confirmed(dbs, command, held):
    dbs.load(HOUSEHOLDS, "INSERT INTO t VALUES (1, 'a')", held).config_file()
    before, done = dbs.target.contents(), command("sync", *MIRROR)
    assert (done.code, "id is a serial" in done.out, dbs.target.contents()) == (2, True, before)
    dbs.config_file(t(copy_columns="id"))
    assert (command("sync", *MIRROR).code, dbs.target.contents()) == (0, dbs.source.contents())


def test_a_serial_that_agrees_is_no_reason_to_refuse_an_update(dbs, command):
    dbs.load(f"{HOUSEHOLDS}; INSERT INTO t VALUES (1, 'a')", "UPDATE t SET v = 'new'").config_file()
    assert command("sync", *MIRROR).code == 0


@pytest.mark.parametrize(("kind", "value"), [("oid", "{}"), ("lo", "{}"), ("oid[]", "ARRAY[{}]")])
@pytest.mark.parametrize("held", [False, True])
def test_a_reference_to_a_large_object_is_not_copied(dbs, command, kind, value, held):
    def row(oid):
        return f"INSERT INTO t VALUES (1, {value.format(f'lo_create({oid})')})"

    dbs.load(f"CREATE EXTENSION lo; CREATE TABLE t (id int PRIMARY KEY, image {kind})", row(901), row(701) * held)
    before = dbs.target.contents()
    dbs.config_file()
    assert "may refer to large objects" in command("sync", *MIRROR).tables[0]["error"]
    assert dbs.target.contents() == before


CASING = {"key_columns": "name", "column_settings": {"name": {"normalizer": "normalize_casing"}}}


def test_a_normalized_key_is_taken_by_a_spelling_outside_the_filter(dbs, command):
    table = "CREATE TABLE t (name text PRIMARY KEY, ward int)"
    dbs.load(table, "INSERT INTO t VALUES ('SITA', 1), ('Raju', 1)", "INSERT INTO t VALUES ('Sita', 2)")
    dbs.config_file(t(where="ward = 1", **CASING))
    assert (command("sync", "--apply").code, dbs.target.contents()) == (1, {"t": ["(Raju,1)", "(Sita,2)"]})


def test_two_devices_do_not_give_the_source_two_spellings(make_fleet, command):
    fleet = make_fleet(2).load("CREATE TABLE t (name text PRIMARY KEY, officer int)")
    fleet["d1"].sql("INSERT INTO t VALUES ('SITA', 1)")
    fleet["d2"].sql("INSERT INTO t VALUES ('Sita', 2)")
    fleet.config_file(t(where="officer = :'officer'", **CASING))
    assert (command("sync", "--to", "source", "--apply").code, count(fleet["central"])) == (1, 1)


@pytest.fixture(scope="module")
def publisher():
    with Cluster(wal_level="logical") as cluster:
        yield cluster


@pytest.fixture(scope="module")
def subscriber():
    with Cluster(wal_retrieve_retry_interval="50ms", wal_writer_delay="10ms") as cluster:
        yield cluster


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


@pytest.fixture
def replica(dbs, publisher, subscriber):
    pair = Databases(Database(publisher), Database(subscriber), dbs.folder)
    pair.load(ROWS, "CREATE PUBLICATION p FOR TABLE t", "TRUNCATE t")
    name = pair.target.name
    pair.target.sql(f"CREATE SUBSCRIPTION {name} CONNECTION '{pair.source.url}' PUBLICATION p")
    wait_until(lambda: pair.target.sql("SELECT srsubstate FROM pg_subscription_rel") == [("r",)])
    pair.config_file(lock_timeout="20s")
    yield pair
    pair.target.sql(f"DROP SUBSCRIPTION {name}")


def switch(replica, word):
    replica.target.sql(f"ALTER SUBSCRIPTION :DBNAME {word}")
    wait_until(lambda: replica.source.sql("SELECT bool_or(active) FROM pg_replication_slots") == [(word == "ENABLE",)])


def test_a_disabled_subscription_keeps_its_rows_and_a_lost_one_is_put_back(replica, command):
    switch(replica, "DISABLE")
    replica.load(source="INSERT INTO t VALUES (6)", target="DELETE FROM t WHERE id = 1")
    writer = replica.target.url_for_reader("GRANT ALL ON t TO {role}")
    replica.config_file(databases={"source": {"url": replica.source.url_for_reader()}, "target": {"url": writer}})
    done = command("sync", "--apply")
    assert (done.code, "is disabled" in done.out, count(replica.target)) == (2, True, 4)
    switch(replica, "ENABLE")
    [table] = command("repair", "--apply").tables
    assert (table["written"], table["left_alone"]) == ({"insert": 1}, {"already in agreement": 1})


def test_a_repair_waits_a_bounded_time_for_a_subscription_that_lags(replica, command):
    replica.target.sql("CREATE UNIQUE INDEX ON t (v) WHERE id > 5")
    with psycopg.connect(replica.target.url) as holder, ThreadPoolExecutor() as threads:
        holder.execute("INSERT INTO t VALUES (99, 'held')")  # the subscription waits for its end
        replica.load(source="INSERT INTO t VALUES (6, 'held'), (7, 'b')").config_file(lock_timeout="0.5s")
        assert "has not caught up" in command("sync", "--apply").out
        replica.config_file(lock_timeout="60s")
        threads.submit(lambda: (time.sleep(1), holder.rollback()))
        [table] = command("repair", "--apply").tables
    assert (table["written"], table["left_alone"]) == ({}, {"already in agreement": 2})


def test_a_subscribers_own_row_is_not_inserted_on_its_publisher(replica, command):
    command("run")
    replica.target.sql("INSERT INTO t VALUES (9); UPDATE t SET v = 'edit' WHERE id = 1")
    done = command("sync", "--to", "source", "--mode", "upsert", "--apply")
    assert (done.tables[0]["written"], "would bring it back" in done.out) == ({"update": 1}, True)
    replica.source.sql("INSERT INTO t VALUES (6)")
    wait_until(lambda: count(replica.target) == 7)


def test_a_row_that_may_come_from_a_third_server_is_not_inserted(replica, publisher, subscriber, command):
    sibling = Database(subscriber)
    sibling.sql(f"{ROWS}; TRUNCATE t")
    switch(replica, "DISABLE")
    replica.source.sql("INSERT INTO t VALUES (6)")
    sibling.sql(f"CREATE SUBSCRIPTION sibling CONNECTION '{replica.source.url}' PUBLICATION p")
    wait_until(lambda: count(sibling) == 6)
    Databases(sibling, replica.target, replica.folder).config_file()
    done = command("sync", "--apply")
    sibling.sql("DROP SUBSCRIPTION sibling")
    assert (done.code, "from another server" in done.out, count(replica.target)) == (1, True, 5)
