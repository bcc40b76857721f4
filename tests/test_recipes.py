"""The configs in docs/recipes, as they stand."""

import subprocess
import time

import pytest
import yaml

from dev.binaries import ROOT, environment
from dev.cluster import Cluster
from tests.harness import Database, Databases, night


def recipe(name):
    settings = yaml.safe_load((ROOT / f"docs/recipes/{name}.yaml").read_bytes())
    return settings.pop("tables"), settings


SURVEYS = """
CREATE TABLE districts (code text PRIMARY KEY, name text);
INSERT INTO districts VALUES ('KTM', 'Kathmandu'), ('GOR', 'Gorkha');
CREATE TABLE surveys (id serial PRIMARY KEY, uuid uuid UNIQUE NOT NULL, officer int, head text,
                      updated_at timestamptz, deleted_at timestamptz);
CREATE TABLE members (id serial PRIMARY KEY, survey_id int REFERENCES surveys ON DELETE CASCADE, position int, age int);
CREATE TABLE attachments (name text PRIMARY KEY, officer int, photo bytea)"""


def collect(officer, numbers, at):
    """The same surveys get other serials wherever they are inserted."""
    return f"""
        WITH new AS (INSERT INTO surveys (uuid, officer, head, updated_at)
                     SELECT md5('{officer} ' || n)::uuid, {officer}, 'Head ' || n, '{at}' FROM unnest(ARRAY{numbers}) n
                     RETURNING id)
        INSERT INTO members (survey_id, position, age) SELECT id, p, 10 * p FROM new, generate_series(1, 3) p;
        INSERT INTO attachments SELECT '{officer}-' || n, {officer}, int4send(n) FROM unnest(ARRAY{numbers}) n"""


def test_a_field_fleet_is_green_until_a_conflict_and_then_names_just_that(make_fleet, monkeypatch):
    fleet = make_fleet(3).load(SURVEYS)
    tables, settings = recipe("fleet")

    def audit(number):
        monkeypatch.setenv("CENTRAL_URL", fleet["central"].url)
        for name, target in fleet.databases["targets"].items():
            monkeypatch.setenv(f"DEVICE_0{name[1:]}_URL", target["url"])
        return fleet.dbs.audit(*tables, at=night(number), **settings)

    def everywhere(device, statements):
        for name in (device, "central"):
            fleet[name].sql(statements)

    for officer in (3, 1, 2):
        everywhere(f"d{officer}", collect(officer, [1, 2, 3], night(-1)))
    assert audit(0).verdict == "pass"

    # One device leaves. One purges its photos. One deletes a survey, and has purged the tombstone that it sent.
    fleet.unplug("d3")
    fleet["d3"].sql(collect(3, [4, 5], night(0)))
    fleet["d1"].sql("DELETE FROM attachments")
    fleet["central"].sql("UPDATE surveys SET deleted_at = now() WHERE uuid = md5('2 1')::uuid")
    fleet["d2"].sql("DELETE FROM surveys WHERE uuid = md5('2 1')::uuid")
    for number in (1, 5):
        away = audit(number)
        assert away.verdict == "warn"
        assert [target["status"] for target in away.summary["targets"]] == ["online", "online", "offline"]
        assert f"device-03 is offline (last seen {night(0):%Y-%m-%d %H:%M} UTC)" in away.terminal
        assert "Left out: 3 that a side may lack" in away.terminal
        assert all(f"Left out: {rows} soft-deleted on the source" in away.terminal for rows in (1, 3))

    fleet.urls.clear()
    back = audit(6)
    assert (back.verdict, back.result.total("only_in_target")) == ("warn", 2 + 6 + 2)
    fleet["central"].sql(collect(3, [5, 4], night(0)))
    assert (audit(7).verdict, audit(7.1).summary["unassigned_rows"].get("public.members", 0)) == ("pass", 0)
    fleet["d1"].sql("UPDATE members SET age = 11 WHERE age = 10")
    assert audit(7.2).verdict == "warn"
    fleet["d1"].sql("UPDATE members SET age = 10 WHERE age = 11")

    fleet["central"].sql("UPDATE surveys SET head = 'Sita' WHERE uuid = md5('1 2')::uuid")
    fleet["d1"].sql("UPDATE surveys SET head = 'Gita' WHERE uuid = md5('1 2')::uuid")
    conflict = audit(8)
    [finding] = conflict.findings
    assert (finding["changed_on"], [cell["column"] for cell in finding["cells"]]) == ("both", ["head"])
    assert conflict.verdict == "fail"
    assert conflict.report.headline() == "public.surveys on device-01: 1 real mismatch (1 changed on both sides)."


@pytest.fixture
def replicated(cluster_for, tmp_path):
    with Cluster(wal_level="logical") as primary:
        dbs = Databases(Database(primary), Database(cluster_for("target")), tmp_path)

        def pgbench(*arguments, database=dbs.source):
            command = [primary.bin / "pgbench", *arguments, database.url]
            return subprocess.Popen(command, env=environment(primary.bin), stderr=subprocess.DEVNULL)

        pgbench("-i", "-I", "dtgp").wait()
        pgbench("-i", "-I", "dtp", database=dbs.target).wait()
        dbs.source.sql("CREATE PUBLICATION everything FOR ALL TABLES")
        dbs.target.sql(f"CREATE SUBSCRIPTION copy CONNECTION '{dbs.source.url}' PUBLICATION everything")
        try:
            while dbs.target.sql("SELECT FROM pg_subscription_rel WHERE srsubstate <> 'r'"):
                time.sleep(0.1)
            yield dbs, pgbench
        finally:
            dbs.target.sql("DROP SUBSCRIPTION copy")
            dbs.target.drop()


def test_a_replica_under_load_passes_until_one_row_is_changed(replicated, monkeypatch):
    dbs, pgbench = replicated
    monkeypatch.setenv("PRIMARY_URL", dbs.source.url)
    monkeypatch.setenv("REPLICA_URL", dbs.target.url)
    tables, settings = recipe("replica")
    dbs.source.sql("INSERT INTO pgbench_accounts VALUES (0, 1, 0)")  # pgbench never writes it, which would mend it
    with pgbench("-n", "-c", "2", "-R", "400", "-T", "300") as load:
        try:
            while not dbs.target.sql("SELECT FROM pgbench_history LIMIT 1"):
                time.sleep(0.1)
            clean = dbs.audit(*tables, **settings)
            assert clean.verdict == "pass", clean.terminal
            dbs.target.sql("UPDATE pgbench_accounts SET abalance = 1 WHERE aid = 0")
            changed = dbs.audit(*tables, **settings)
            assert load.poll() is None
        finally:
            load.kill()
    assert changed.verdict == "fail"
    assert [one["key"] for one in changed.findings if one["state"]] == [["0"]]


def test_a_migration_is_signed_off_with_its_known_differences(dbs, monkeypatch):
    for name, value in {"OLD_URL": dbs.source.url, "NEW_URL": dbs.target.url, "SIGN_OFF_BY": night(9).date()}.items():
        monkeypatch.setenv(name, str(value))
    dbs.load(
        """CREATE TABLE customers (id int PRIMARY KEY, fullname text); CREATE TABLE orders (id serial PRIMARY KEY);
        INSERT INTO customers SELECT n, n FROM generate_series(1, 1500) n; INSERT INTO orders VALUES (1)""",
        target="""ALTER TABLE customers RENAME fullname TO name; DELETE FROM customers WHERE id = 17;
        ALTER TABLE orders ALTER id TYPE bigint""",
    )
    tables, settings = recipe("migration")
    early = dbs.audit(*tables, **settings)
    assert (early.verdict, early.drift) == ("fail", [("column_type", "id"), ("sequence", "id")])
    dbs.target.sql("SELECT setval('orders_id_seq', 1)")
    signed = dbs.audit(*tables, **settings)
    assert signed.verdict == "warn"
    assert "(accepted: Widened to bigint on purpose)" in signed.terminal
    assert "accepted: Test account" in signed.terminal
