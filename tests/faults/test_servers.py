import socket
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import psycopg
import pytest
import trustme

from airflow_provider_pgreconcile.engine.postgres.session import Session
from dev.binaries import environment, from_debian
from dev.cluster import Cluster, free_port
from tests.faults.conftest import DIFFERENCES, RIGHT, TABLES
from tests.harness import STRATEGIES, Database, Databases


def wait_for(database, condition):
    while not database.sql(f"SELECT FROM pg_stat_activity WHERE datname = current_database() AND {condition}"):
        time.sleep(0.02)


@pytest.mark.parametrize("strategy", ["many-sieves", "hot-columns"])
def test_writers_cause_no_false_finding(differing, strategy):
    """Every commit leaves the compared contents as they were, through other rows in other places."""
    churn = "WITH gone AS (DELETE FROM t WHERE random() < 0.3 RETURNING *) INSERT INTO t TABLE gone"
    done = threading.Event()

    def write(database):
        with psycopg.connect(database.url, autocommit=True) as connection:
            while not done.is_set():
                connection.execute(churn)

    with ThreadPoolExecutor() as threads:
        writers = [threads.submit(write, database) for database in (differing.source, differing.target)]
        try:
            assert [differing.audit(strategy=strategy).counts for _ in range(3)] == [RIGHT] * 3
        finally:
            done.set()
    assert [writer.exception() for writer in writers] == [None, None]


@pytest.mark.parametrize("grants", [None, "GRANT SELECT (id, v) ON t TO {role}"])
@pytest.mark.parametrize(
    "rewrite", ["TRUNCATE t; INSERT INTO t TABLE same", "ALTER TABLE t ALTER v TYPE text USING v || ''"]
)
def test_a_rewrite_cannot_make_a_table_look_empty(differing, monkeypatch, grants, rewrite):
    differing.target.sql("TRUNCATE t")
    owner = differing.source.url
    if grants:
        differing.source.url = differing.source.url_for_reader(grants)
    monkeypatch.setattr("airflow_provider_pgreconcile.engine.audit.Audit.compare_schemas", lambda *_: [])
    with psycopg.connect(owner) as rewriter, ThreadPoolExecutor() as threads:
        rewriter.execute(rewrite)
        audit = threads.submit(differing.audit)
        wait_for(differing.source, "wait_event = 'relation' AND now() - query_start > '0.2 s'")
        rewriter.commit()
        assert audit.result().table.rows.count("only_in_source") == 300


@pytest.mark.parametrize("strategy", ["many-sieves", None])
@pytest.mark.parametrize("entry", ["behind", {"source_table": "same", "where": "id IN (SELECT id FROM t)"}])
def test_nor_one_behind_a_view_or_in_a_subquery(differing, monkeypatch, entry, strategy):
    differing.load("CREATE VIEW behind AS TABLE t", target="TRUNCATE t")
    owner = differing.source.url
    differing.source.url = differing.source.url_for_reader("GRANT SELECT (id, v) ON behind, t, same TO {role}")
    monkeypatch.setattr("airflow_provider_pgreconcile.engine.audit.Audit.compare_schemas", lambda *_: [])
    with psycopg.connect(owner) as rewriter, ThreadPoolExecutor() as threads:
        begin = Session.begin

        def rewrite_first(session, opening, locks=(), *others, **settings):
            if locks and not settings and session.database == "source" and not rewriter.closed:
                rewriter.execute("TRUNCATE t; INSERT INTO t TABLE same")
            begin(session, opening, locks, *others, **settings)

        monkeypatch.setattr(Session, "begin", rewrite_first)
        audit = threads.submit(differing.audit, entry, **{"strategy": strategy} if strategy else {})
        wait_for(differing.source, "wait_event = 'relation' AND now() - query_start > '0.2 s'")
        monkeypatch.setattr(Session, "begin", begin)
        rewriter.commit()
        assert audit.result().table.rows.count("only_in_source") == 300


def test_a_lock_timeout_of_zero_does_not_wait(differing):
    with psycopg.connect(differing.target.url) as locker:
        locker.execute("LOCK t")
        assert "lock_timeout" in differing.audit(lock_timeout="0s").table.error


def test_on_a_hot_standby_through_a_recovery_conflict(dbs, tmp_path):
    with Cluster() as primary:
        written = Database(primary)
        own = Databases(dbs.source, written, tmp_path).load(TABLES, target=DIFFERENCES)
        with primary.standby(max_standby_streaming_delay="0") as standby, ThreadPoolExecutor() as threads:
            written.url = standby.url(written.name)
            audit = threads.submit(own.audit, {"source_table": "t", "where": "(SELECT pg_sleep(0.7)) IS NOT NULL"})
            # The first sleeper is a glance, which would simply be passed over.
            for _ in range(2):
                while not standby.execute("SELECT FROM pg_stat_activity WHERE wait_event = 'PgSleep'"):
                    time.sleep(0.02)
                written.sql("UPDATE t SET v = v")
                written.sql("VACUUM t")
                time.sleep(0.1)
            assert audit.result().counts == RIGHT
            assert "conflict with recovery" in (standby.folder / "log").read_text()


def test_through_pgbouncer_in_transaction_mode(differing, pgreconcile):
    cluster, port = differing.target.cluster, free_port()
    program = from_debian("usr/sbin/pgbouncer", "pgbouncer")
    users = cluster.write(f"users-{port}", f'"postgres" "{cluster.password}"'.encode())
    settings = f"""[databases]\n* = host=127.0.0.1 port={cluster.port}\n[pgbouncer]
listen_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\nauth_type = scram-sha-256\nauth_file = {users}
pool_mode = transaction\ndefault_pool_size = 2\nserver_round_robin = 1\n"""
    command = [program, *(["-u", "nobody"] if cluster.owner else []), cluster.write(f"{port}.ini", settings.encode())]
    with subprocess.Popen(command, env=environment(program.parent), stderr=subprocess.DEVNULL) as pooler:
        try:
            while pooler.poll() is None:
                with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
                    break
            differing.target.url = cluster.url(differing.target.name, port)
            assert [differing.audit(strategy=strategy).counts for strategy in STRATEGIES] == [RIGHT] * len(STRATEGIES)
            slow = {"source_table": "same", "key_columns": "id", "where": "(SELECT pg_sleep(1)) IS NOT NULL"}
            assert differing.audit(slow, stall_timeout="0.2s").verdict == "pass"
            assert pgreconcile("sync", "--config", differing.config_file(), "--mode", "mirror", "--apply").code == 0
        finally:
            pooler.terminate()


def test_over_tls_with_verify_full(dbs, tmp_path):
    authority = trustme.CA()
    with Cluster() as cluster:
        pem = cluster.write("server.pem", authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.bytes())
        for name, value in {"ssl_cert_file": pem, "ssl_key_file": pem, "ssl": "on"}.items():
            cluster.execute(f"ALTER SYSTEM SET {name} = '{value}'")
        cluster.stop()
        cluster.start()
        own = Databases(dbs.source, Database(cluster), tmp_path).load(TABLES, target=DIFFERENCES)
        own.target.url += f"?sslmode=verify-full&sslrootcert={tmp_path}/ca.pem"
        authority.cert_pem.write_to_path(tmp_path / "ca.pem")
        assert own.audit().counts == RIGHT
        url = own.target.url
        own.target.url += "&host=device.test&hostaddr=127.0.0.1"
        misnamed = own.audit(offline_grace="7d")
        assert (misnamed.verdict, "does not match host name" in misnamed.report.headline()) == ("error", True)
        own.target.url = url
        trustme.CA().cert_pem.write_to_path(tmp_path / "ca.pem")
        untrusted = own.audit(offline_grace="7d")
        assert (untrusted.verdict, "certificate verify failed" in untrusted.report.headline()) == ("error", True)


def test_row_security_is_an_error_unless_it_is_allowed_and_then_the_report_says_so(differing):
    differing.load("ALTER TABLE t ENABLE ROW LEVEL SECURITY; CREATE POLICY few ON t USING (id BETWEEN 2 AND 9)")
    for database in (differing.source, differing.target):
        database.url = database.url_for_reader()
    assert "allow_row_security" in differing.audit().table.error
    allowed = differing.audit(allow_row_security=True)
    assert (allowed.counts, "Rows that a policy hides" in allowed.terminal) == ({"same": 8}, True)


def test_a_pattern_does_not_drop_a_table_that_the_role_may_not_read(differing):
    differing.source.url = differing.source.url_for_reader("GRANT SELECT ON same TO {role}")
    assert [table.verdict for table in differing.audit("public.*").result.tables] == ["pass", "error"]


def test_a_servers_limit_on_idle_transactions_does_not_end_the_side_that_waits(differing):
    differing.target.sql("ALTER DATABASE :DBNAME SET idle_in_transaction_session_timeout = 100")
    assert differing.audit({"source_table": "t", "source_where": "(SELECT pg_sleep(0.4)) IS NOT NULL"}).counts == RIGHT
