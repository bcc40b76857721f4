import socket
import threading
import time
from contextlib import ExitStack

import psycopg
import pytest

from airflow_provider_pgreconcile.engine.postgres.session import Session
from airflow_provider_pgreconcile.engine.postgres.shared import SharedSnapshot
from dev.cluster import free_port
from tests.harness import night

SHARED = "CREATE TABLE t (id int PRIMARY KEY, v text); INSERT INTO t SELECT n, 'a' FROM generate_series(1, 9) n"
SLICED = {"source_table": "t", "where": "id % 10 = :'officer'"}


def verdicts(audited):
    return {target["name"]: (target["status"], target["verdict"]) for target in audited.summary["targets"]}


def test_each_target_is_held_to_its_own_slice_and_the_rest_is_counted(make_fleet):
    fleet = make_fleet(3).load(SHARED)
    fleet["d2"].sql("DELETE FROM t WHERE id <> 2; UPDATE t SET v = 'b'")
    fleet.unplug("d3")
    audited = fleet.audit(SLICED, offline_grace="1d")
    assert verdicts(audited) == {"d1": ("online", "pass"), "d2": ("online", "fail"), "d3": ("offline", "warn")}
    assert audited.summary["unassigned_rows"] == {"public.t": 6}
    assert "6 row(s) of the source's public.t are in no target's slice" in audited.terminal


def test_rows_that_the_rest_of_a_filter_leaves_out_are_not_unassigned(make_fleet):
    audited = make_fleet(3).load(SHARED).audit(SLICED | {"where": f"{SLICED['where']} AND id < 5"})
    assert audited.summary["unassigned_rows"] == {"public.t": 1}


def test_a_targets_name_is_a_var(make_fleet):
    fleet = make_fleet(2).load("CREATE TABLE t (device text PRIMARY KEY); INSERT INTO t VALUES ('d1'), ('d2')")
    fleet["d1"].sql("DELETE FROM t WHERE device = 'd2'")
    assert fleet.audit({"source_table": "t", "where": "device = :'target'"}).verdict == "pass"


@pytest.mark.parametrize("seen_before", [True, False])
def test_the_grace_runs_from_the_last_sighting_or_else_the_first_attempt(make_fleet, seen_before):
    fleet = make_fleet(2).load(SHARED)
    if seen_before:
        fleet.audit(at=night(0), offline_grace="3d")
    fleet.unplug("d2")
    nights = [fleet.audit(at=night(number), offline_grace="3d", keep_runs=1) for number in (1, 2, 3, 4)]
    assert [audited.verdict for audited in nights] == ["warn", "warn", "fail" if seen_before else "warn", "fail"]
    assert nights[-1].summary["targets"][1]["last_seen"] == (night(0).isoformat() if seen_before else None)
    fleet.urls.clear()
    assert fleet.audit(at=night(5), offline_grace="3d").verdict == "pass"
    fleet.unplug("d2")
    assert fleet.audit(at=night(6), offline_grace="3d").verdict == "warn"
    assert fleet.audit(at=night(6), offline_grace="3d", strict=True).verdict == "fail"


def test_a_target_that_goes_away_does_not_take_its_findings_out_of_view(make_fleet):
    fleet = make_fleet(2).load("CREATE TABLE t (id int PRIMARY KEY)")
    fleet["d2"].sql("INSERT INTO t VALUES (1), (2)")
    fleet.audit()
    fleet.unplug("d2")
    assert fleet.audit(offline_grace="3d").terminal.count("exists in target only") == 2


@pytest.mark.parametrize("moves", [False, True])
def test_a_lone_targets_grace_is_renewed_by_no_other_database_or_address(dbs, moves):
    dbs.load(SHARED)
    ports = [free_port() for _ in range(3)]

    def audit_absent(number):
        target = {"url": dbs.target.cluster.url(port=ports[number * moves]).replace("@", f"{number}@")}
        databases = {"source": {"url": dbs.source.url}, "target": target}
        if not moves:
            assert dbs.audit(at=night(number), offline_grace="2d").verdict == "pass"
        return dbs.audit(at=night(number), offline_grace="2d", databases=databases).verdict

    assert [audit_absent(number) for number in range(3)] == ["warn", "warn", "fail"]


@pytest.mark.parametrize(
    ("spoil", "status"),
    [
        pytest.param(lambda url: url.replace("postgres:", "postgres:x"), "online", id="password"),
        pytest.param(lambda url: "postgresql://postgres@" + url.partition("@")[2], "online", id="no-password"),
        pytest.param(lambda url: url + "x", "online", id="database"),
        pytest.param(lambda url: url + "?sslmode=require", "online", id="tls"),
        pytest.param(lambda url: url + "?sslmode=reqire", "online", id="setting"),
    ],
)
def test_a_refusal_is_an_error_whatever_the_grace(make_fleet, spoil, status):
    fleet = make_fleet(2).load(SHARED)
    fleet.urls["d1"] = spoil(fleet["d1"].url)
    assert verdicts(fleet.audit(offline_grace="7d")) == {"d1": (status, "error"), "d2": ("online", "pass")}


def test_without_a_grace_an_unreachable_target_is_an_error_that_hides_no_other(make_fleet):
    fleet = make_fleet(2).load(SHARED)
    fleet.unplug("d1")
    fleet["d2"].sql("UPDATE t SET v = 'b'")
    assert verdicts(fleet.audit()) == {"d1": ("offline", "error"), "d2": ("online", "fail")}


def test_an_unreachable_source_is_one_error(make_fleet):
    fleet = make_fleet(2).load(SHARED)
    fleet.unplug("central")
    [reason] = fleet.audit(offline_grace="7d").result.reasons
    assert (reason.verdict, reason.text[:28]) == ("error", "Cannot connect to the source")


def test_silent_targets_are_waited_for_together(make_fleet):
    """Each hangs up only once all three have called."""
    fleet, called = make_fleet(4).load(SHARED), threading.Barrier(3)

    def answer(server):
        with server.accept()[0]:
            called.wait(timeout=10)
        server.close()

    with ExitStack() as stack:
        for name in ("d1", "d2", "d3"):
            server = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
            fleet.urls[name] = fleet[name].cluster.url("db", server.getsockname()[1])
            threading.Thread(target=answer, args=[server], daemon=True).start()
        audited = fleet.audit(offline_grace="1d", max_connections=1)
    assert not called.broken
    assert (audited.result.offline, audited.table.verdict) == (["d1", "d2", "d3"], "pass")


def test_a_target_that_always_drops_out_halfway_runs_out_of_grace(make_fleet):
    fleet = make_fleet(2).load(f"{SHARED}; CREATE FUNCTION up() RETURNS bool AS 'SELECT true' LANGUAGE sql")
    hang_up = "SELECT pg_terminate_backend(pg_backend_pid())"
    fleet["d1"].sql(f"CREATE OR REPLACE FUNCTION up() RETURNS bool AS '{hang_up}' LANGUAGE sql")
    entry = {"source_table": "t", "where": "up()"}
    first, later = (fleet.audit(entry, offline_grace="1d", at=night(number)) for number in (0, 2))
    assert verdicts(first) == {"d1": ("offline", "warn"), "d2": ("online", "pass")}
    assert "public.t on d1 was not checked" in first.terminal
    assert later.verdict == "fail"
    fleet["d1"].sql("ALTER TABLE t DROP v")
    assert fleet.audit(entry, offline_grace="9d", at=night(3)).verdict == "fail"


def test_a_target_that_waits_for_a_lock_holds_up_no_other(make_fleet):
    fleet = make_fleet(3).load(f"{SHARED}; CREATE TABLE u AS TABLE t")
    fleet["d3"].sql("UPDATE u SET v = 'b'")
    gate = "CREATE FUNCTION gate() RETURNS bool AS 'SELECT {}' LANGUAGE sql"
    for name in ("central", "d2", "d3"):
        fleet[name].sql(gate.format("true"))
    fleet["d1"].sql(gate.format("pg_advisory_xact_lock_shared(1) IS NOT NULL"))
    with psycopg.connect(fleet["d1"].url) as holder:
        holder.execute("SELECT pg_advisory_xact_lock(1)")

        def open_once_the_last_is_done():
            while not list(fleet.dbs.folder.glob("runs/*/*/findings/public.u*.sample.json")):
                time.sleep(0.05)
            holder.rollback()

        threading.Thread(target=open_once_the_last_is_done, daemon=True).start()
        audited = fleet.audit(*({"source_table": name, "where": "gate()"} for name in "tu"), max_connections=2)
    assert [verdict for _, verdict in verdicts(audited).values()] == ["pass", "pass", "fail"]


@pytest.mark.parametrize("strategy", ["default", "glimpse"])
def test_targets_with_one_slice_share_one_scan_of_the_source(make_fleet, monkeypatch, strategy):
    fleet, scans, query = make_fleet(4).load(SHARED), [], Session.query

    def counting(session, *statements):
        scans.extend(session.database for statement in statements if "AS bucket" in statement)
        return query(session, *statements)

    monkeypatch.setattr(Session, "query", counting)
    assert fleet.audit(strategy=strategy).verdict == "pass"
    assert sorted(scans) == ["d1", "d2", "d3", "d4", "source"]


def test_writes_to_the_source_between_two_targets_do_not_upset_the_shared_scan(make_fleet, monkeypatch):
    fleet, stream = make_fleet(3).load(SHARED), Session.stream
    for device in fleet.devices.values():
        device.sql("DELETE FROM t")

    def writing(session, *arguments):
        fleet["central"].sql("INSERT INTO t SELECT (random() * 1e9)::int + 10")
        return stream(session, *arguments)

    monkeypatch.setattr(Session, "stream", writing)
    assert [table.rows.count("only_in_source") for table in fleet.audit().result.tables] == [9, 9, 9]


def test_the_odd_one_out_is_named(make_fleet):
    fleet = make_fleet(3).load(SHARED)
    fleet["d2"].sql("UPDATE t SET v = 'b' WHERE id = 1")
    fleet["central"].sql("UPDATE t SET v = 'b' WHERE id = 2")
    for name in ("d1", "d3"):  # two against two
        fleet[name].sql("UPDATE t SET v = 'b' WHERE id = 3")
    for name in ("d1", "d2"):  # only two hold it
        fleet[name].sql("DELETE FROM t WHERE id = 4")
    fleet["d3"].sql("UPDATE t SET v = 'b' WHERE id = 4")
    audited = fleet.audit()
    named = {
        (pair.target, finding.key[0]): finding.odd_one_out
        for pair, findings in audited.report.samples.items()
        for finding in findings
        if finding.odd_one_out
    }
    assert named == {("d2", "1"): "target", ("d1", "2"): "source", ("d2", "2"): "source", ("d3", "2"): "source"}
    assert audited.summary["tables"][1]["odd_one_out"] == {"source": 1, "target": 1}
    assert "[MISMATCH] 1 (medium; odd one out: d2)" in audited.terminal


def test_a_source_with_few_connections_to_spare_serves_a_fleet(make_fleet):
    fleet = make_fleet(5).load(SHARED)
    fleet.urls["central"] = fleet["central"].url_for_reader(options="CONNECTION LIMIT 2")
    assert fleet.audit(strategy="glimpse").verdict == "pass"


@pytest.mark.parametrize(
    ("write", "where", "verdict"),
    [
        pytest.param("UPDATE t SET v = 'b'", ("central", "d1", "d2"), "pass", id="synced"),
        pytest.param("TRUNCATE t; INSERT INTO t VALUES (1)", ("central",), "warn", id="rewritten"),
    ],
)
def test_a_shared_snapshot_blocks_no_write_and_is_not_misled_by_one(make_fleet, monkeypatch, write, where, verdict):
    fleet, share = make_fleet(2).load(SHARED), SharedSnapshot.__init__
    if verdict == "warn":
        for device in fleet.devices.values():
            device.sql("TRUNCATE t")

    def writing(*arguments):
        share(*arguments)
        for name in where:
            fleet[name].sql(f"SET lock_timeout = 100; {write}")

    monkeypatch.setattr(SharedSnapshot, "__init__", writing)
    assert fleet.audit().verdict == verdict


def test_a_foreign_tables_fault_does_not_make_its_target_offline(make_fleet):
    fleet = make_fleet(1).load(SHARED)
    fleet["d1"].sql(f"""DROP TABLE t; CREATE EXTENSION postgres_fdw;
        CREATE SERVER s FOREIGN DATA WRAPPER postgres_fdw OPTIONS (host '127.0.0.1', port '{free_port()}');
        CREATE USER MAPPING FOR postgres SERVER s; CREATE FOREIGN TABLE t (id int, v text) SERVER s""")
    assert verdicts(fleet.audit(offline_grace="7d")) == {"d1": ("online", "error")}


def test_one_odd_target_costs_the_others_neither_their_verdict_nor_their_vote(make_fleet):
    fleet = make_fleet(3).load("CREATE TABLE t (id int PRIMARY KEY, v text, w text); INSERT INTO t VALUES (1, 'a')")
    fleet["central"].sql("UPDATE t SET v = 'b'")
    fleet["d3"].sql("ALTER TABLE t DROP w")
    assert [table.rows.odd_one_out for table in fleet.audit().result.tables] == [{"source": 1}, {"source": 1}, {}]

    databases = fleet.databases
    databases["targets"]["d3"]["vars"] = {"officer": "not a number"}
    audited = fleet.dbs.audit({"source_table": "t", "columns": "id", "where": "id <= :'officer'"}, databases=databases)
    assert [audited.result.verdict_of(name) for name in fleet.devices] == ["pass", "pass", "error"]
    assert "Cannot count the rows of public.t" in audited.terminal
