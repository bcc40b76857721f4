import itertools

import pytest

from airflow_provider_pgreconcile.engine.rows.settle import Settling

ROWS = """CREATE TABLE t (id int PRIMARY KEY, n int, v text);
    INSERT INTO t SELECT n, 0, 'a' FROM generate_series(1, 50) n"""


@pytest.fixture
def before_each_look(monkeypatch):
    def install(write):
        looks, begin_look = itertools.count(1), Settling.begin_look
        monkeypatch.setattr(Settling, "begin_look", lambda self: (write(next(looks)), begin_look(self))[1])

    return install


@pytest.mark.parametrize("entry", [{}, {"column_settings": {"id": {"normalizer": "normalize_casing"}}}])
def test_findings_that_go_away_settle_and_the_others_stay(dbs, before_each_look, entry):
    lagging = "UPDATE t SET v = 'b' WHERE id = 1; INSERT INTO t VALUES (0); DELETE FROM t WHERE id = 2"
    dbs.load(ROWS, source=f"{lagging}; UPDATE t SET v = 'lost' WHERE id = 3")
    before_each_look(lambda look: look == 2 and dbs.target.sql(f"{lagging}; UPDATE t SET v = 'later' WHERE id = 4"))
    audited = dbs.audit({"source_table": "t", "key_columns": "id", **entry}, settle="1.5s")
    assert (audited.counts, audited.table.rows.settled) == ({"same": 50, "value_mismatch": 1}, 3)
    assert [finding.key for finding in audited.report.findings(audited.table)] == [["3"]]


def test_it_ends_as_soon_as_nothing_is_left_to_wait_for(dbs, before_each_look):
    dbs.load(ROWS, source="UPDATE t SET v = 'b' WHERE id < 3")
    before_each_look(lambda _: dbs.target.sql("UPDATE t SET v = 'b' WHERE id = 1"))
    dbs.audit()
    accept = [{"table": "t", "key": 2, "reason": "known", "expires": "2999-01-01"}]
    assert dbs.audit(settle="1d", accept=accept).counts == {"same": 49, "value_mismatch": 1}


@pytest.mark.parametrize(
    ("source", "target", "verdict"),
    [
        pytest.param("n = n + 1", "n = n + 1", "warn", id="behind"),
        pytest.param("n = n + 1", "n = n", "fail", id="stuck"),
        pytest.param("n = n + 1", "n = n + 1, v = 'b'", "fail", id="behind-and-wrong-in-another-column"),
    ],
)
def test_a_busy_row_that_never_agrees(dbs, before_each_look, source, target, verdict):
    dbs.load(ROWS, source="UPDATE t SET n = 1 WHERE id = 1")
    before_each_look(lambda _: dbs.load("", *(f"UPDATE t SET {own} WHERE id = 1" for own in (source, target))))
    audited = dbs.audit(settle="1s", strict=True)
    assert (audited.verdict, audited.left_out) == (verdict, {"still_changing": 1} if verdict == "warn" else {})


def test_a_conflict_that_arises_while_settling_stays(dbs, before_each_look):
    dbs.load(ROWS, source="UPDATE t SET n = 1 WHERE id = 1")
    before_each_look(lambda _: dbs.load("", *(f"UPDATE t SET n = {n} WHERE id = 1" for n in (2, 3))))
    assert dbs.audit(settle="1s").verdict == "fail"


@pytest.mark.parametrize("entry", [{"column_settings": {"v": {"mask": True}}}, {"exclude_columns": "id"}], ids=str)
def test_a_busy_row_does_not_hide_a_wrong_cell_that_is_masked_or_has_no_key(dbs, before_each_look, entry):
    dbs.load(ROWS, target="UPDATE t SET v = 'wrong', n = 1 WHERE id = 1")
    before_each_look(lambda _: dbs.load("UPDATE t SET n = n + 2 WHERE id = 1"))
    assert dbs.audit({"source_table": "t", **entry}, settle="1s").verdict == "fail"


def test_an_edit_without_a_key_settles_once_it_has_arrived(dbs, before_each_look):
    dbs.load(ROWS, source="UPDATE t SET v = 'b' WHERE id = 1")
    before_each_look(lambda look: look == 2 and dbs.target.sql("UPDATE t SET v = 'b' WHERE id = 1"))
    assert dbs.audit({"source_table": "t", "exclude_columns": "id"}, settle="1d").verdict == "pass"


def test_a_row_that_arrives_wrong_is_a_mismatch(dbs, before_each_look):
    dbs.load(ROWS).audit()
    dbs.source.sql("INSERT INTO t VALUES (0, 0, 'a')")
    before_each_look(lambda look: look == 1 and dbs.target.sql("INSERT INTO t VALUES (0, 0, 'wrong')"))
    audited = dbs.audit(settle="0.5s")
    assert (audited.counts, tuple(audited.table.rows.rows)) == ({"same": 50, "value_mismatch": 1}, (51, 51))
    assert audited.table.changed_on["both"] == 1


def test_an_accepted_row_is_waited_for_while_it_lags(dbs, before_each_look):
    dbs.load(ROWS, source="UPDATE t SET v = 'b' WHERE id = 1").audit()
    dbs.source.sql("UPDATE t SET n = 1 WHERE id = 1")
    before_each_look(lambda look: look == 2 and dbs.target.sql("UPDATE t SET n = 1 WHERE id = 1"))
    accept = [{"table": "t", "key": 1, "reason": "known", "expires": "2999-01-01"}]
    assert dbs.audit(settle="1d", accept=accept).table.rows.accepted == 1


def test_findings_outlast_a_target_that_leaves_while_they_settle(dbs, before_each_look, monkeypatch):
    monkeypatch.setattr("airflow_provider_pgreconcile.engine.postgres.pool._PAUSES_TO_RECONNECT", ())
    dbs.load(ROWS, target="UPDATE t SET v = 'b'")
    leave = f"ALTER DATABASE {dbs.target.name} ALLOW_CONNECTIONS false"
    hang_up = f"SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = '{dbs.target.name}'"
    before_each_look(lambda _: [dbs.target.cluster.execute(statement) for statement in (leave, hang_up)])
    assert dbs.audit(settle="1d", offline_grace="7d").counts == {"value_mismatch": 50}
