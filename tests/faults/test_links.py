import random
import threading
import time
from contextlib import ExitStack
from functools import partial

import psycopg
import pytest

from airflow_provider_pgreconcile.engine.config import load_config
from airflow_provider_pgreconcile.engine.errors import ConnectionLostError
from airflow_provider_pgreconcile.engine.postgres.pool import Pool, again_if_lost
from airflow_provider_pgreconcile.engine.postgres.session import Session
from dev.cluster import Cluster
from tests.faults.conftest import DIFFERENCES, RIGHT, TABLES
from tests.harness import Database, Databases

CHECK = {"source_table": "t", "measures": {"n": "count(*)"}}


def bytes_of_a_run(dbs, relays):
    dbs.audit("t", "same", aggregates=[CHECK])
    return [relay.bytes for relay in relays]


@pytest.mark.parametrize("seed", range(4))
def test_random_cuts_give_the_right_answer_or_an_error(differing, relays, seed):
    """180 runs in all are cut. One cut is always mended; a burst of them may not be."""
    chance, sizes, runs_cut = random.Random(seed), bytes_of_a_run(differing, relays), 0
    while runs_cut < 45:
        side, cuts = chance.randrange(2), chance.choice([1, 1, 1, 2, 5])
        relay = relays[side]
        first = relay.bytes + chance.randrange(sizes[side])
        relay.cuts = [first + n * chance.randrange(3000) for n in range(cuts)]
        audited = differing.audit("t", "same", aggregates=[CHECK], keep_runs=2)
        runs_cut += len(relay.cuts) < cuts
        relay.cuts = []
        assert "bug" not in audited.terminal
        assert audited.verdict == "fail" or (audited.verdict == "error" and cuts > 1), audited.terminal
        if audited.verdict == "fail":
            counts = audited.summary["tables"][0]["counts"]
            assert (counts.items() >= RIGHT.items(), audited.result.history["new"]) == (True, 0)


@pytest.mark.parametrize("share", [0.3, 0.6, 0.9])
def test_a_stalled_connection_is_replaced(differing, relays, share):
    size = bytes_of_a_run(differing, relays)[1]
    relays[1].stalls = [round(size * (1 + share))]
    differing.target.url += "?connect_timeout=2"
    audited = differing.audit("t", "same", aggregates=[CHECK], stall_timeout="0.5s", max_connections=1)
    assert (relays[1].stalls, audited.verdict) == ([], "fail")


def test_a_link_that_stalls_for_good_is_an_error_and_a_slow_query_is_not(differing, relays, monkeypatch):
    slow = {"source_table": "t", "where": "(SELECT pg_sleep(1.5)) IS NOT NULL", "columns": "id"}
    assert differing.audit(slow, stall_timeout="0.3s").verdict == "warn"
    monkeypatch.setattr("airflow_provider_pgreconcile.engine.postgres.pool._PAUSES_TO_RECONNECT", ())
    stream = Session.stream
    monkeypatch.setattr(Session, "stream", lambda *arguments: setattr(relays[1], "is_down", True) or stream(*arguments))
    differing.target.url += "?connect_timeout=2"
    assert "timeout expired" in differing.audit(stall_timeout="0.5s").table.error


def test_an_interruption_does_not_wait_for_a_stalled_link(differing, relays, monkeypatch):
    monkeypatch.setattr("airflow_provider_pgreconcile.engine.postgres.session._SECONDS_TO_CANCEL", 0.5)
    session = Session(
        "target", partial(psycopg.connect, differing.target.url), load_config(differing.settings(stall_timeout=0))
    )
    session.open()
    relays[1].is_down = True
    threading.Timer(0.5, session.refuse).start()
    with pytest.raises(ConnectionLostError, match="stalled"):
        session.query("SELECT 1")


def test_a_stall_is_noticed_when_a_server_that_started_later_answers(differing, relays):
    urls = [differing.target.url]
    config = load_config(differing.settings(stall_timeout="0.5s"))
    session = Session("target", lambda: psycopg.connect(urls.pop()), config)
    session.begin("SELECT")
    session.query()
    relays[1].is_down = True
    time.sleep(1)  # servers are told apart by the second in which they started
    with Cluster() as successor:
        urls.append(successor.url())
        with pytest.raises(ConnectionLostError, match="stalled"):
            session.query("SELECT 1")


def test_a_server_that_restarts_in_mid_query_is_waited_for(dbs, tmp_path):
    with Cluster() as cluster:
        own = Databases(dbs.source, Database(cluster), tmp_path).load(TABLES, target=DIFFERENCES)

        def restart():
            while not cluster.execute("SELECT FROM pg_stat_activity WHERE wait_event = 'PgSleep'"):
                time.sleep(0.02)
            cluster.stop("immediate")
            cluster.start()

        restarting = threading.Thread(target=restart)
        restarting.start()
        assert own.audit({"source_table": "t", "where": "(SELECT pg_sleep(0.3)) IS NOT NULL"}).counts == RIGHT
        restarting.join()


def test_a_normalized_key_costs_the_targets_link_only_the_rows_that_differ(dbs, relays):
    dbs.load("CREATE TABLE big AS SELECT md5(n::text) AS id FROM generate_series(1, 30000) n")
    dbs.target.sql("INSERT INTO big SELECT upper(min(id)) FROM big")
    entry = {"source_table": "big", "key_columns": "id", "column_settings": {"id": {"normalizer": "normalize_casing"}}}
    assert dbs.audit(entry).counts == {"same": 29999, "duplicate_key": 1}
    assert relays[1].bytes * 10 < relays[0].bytes


def test_a_stall_before_a_connections_first_answer_is_noticed(differing, relays, monkeypatch):
    query, stalls = Session.query, [0]

    def stalling(session, *statements):
        if session.database != "source" and stalls:
            relays[1].stalls = [stalls.pop()]
        return query(session, *statements)

    monkeypatch.setattr(Session, "query", stalling)
    assert (differing.audit(stall_timeout="0.5s").counts, stalls, relays[1].stalls) == (RIGHT, [], [])


def test_a_restart_is_waited_for_though_it_ended_many_idle_connections(dbs):
    config = load_config(dbs.settings("t", max_connections=5))
    refusals = []

    def connect():
        if refusals:
            raise psycopg.OperationalError(refusals.pop())
        return psycopg.connect(dbs.target.url)

    pool = Pool("target", connect, config)
    with ExitStack() as stack:
        pids = [stack.enter_context(pool.session()).open().info.backend_pid for _ in range(5)]
    dbs.target.sql(f"SELECT pg_terminate_backend(pid) FROM unnest(ARRAY{pids}) pid")
    while dbs.target.sql(f"SELECT FROM pg_stat_activity WHERE pid = ANY (ARRAY{pids})"):
        time.sleep(0.02)
    refusals += ["Connection refused"] * 2

    def ask():
        with pool.session() as session:
            return session.query("SELECT 1")

    assert again_if_lost(ask) == [[(1,)]]
    pool.disconnect()


def test_a_wrong_password_is_tried_once(differing):
    log, cluster = differing.target.cluster.folder / "log", differing.target.cluster
    before = log.read_text().count("password authentication failed")
    differing.target.url = differing.target.url.replace(cluster.password, "wrong")
    audited = differing.audit("t", "same")
    assert (audited.verdict, audited.result.is_transient) == ("error", False)
    assert log.read_text().count("password authentication failed") == before + 1


def test_timeouts_and_keepalives_are_on_by_default(differing, monkeypatch):
    seen, open_ = [], Session.open
    monkeypatch.setattr(
        Session, "open", lambda session: seen.append(open_(session).info.get_parameters()) or open_(session)
    )
    differing.audit()
    assert seen[0].keys() >= {"connect_timeout", "keepalives_idle", "keepalives_interval", "keepalives_count"}
