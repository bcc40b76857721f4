import subprocess
import sys
import tracemalloc
from datetime import datetime, timedelta, timezone
from pathlib import Path

import pytest

from airflow_provider_pgreconcile import api

ROWS = "CREATE TABLE t (id int PRIMARY KEY, v text); INSERT INTO t VALUES (1, 'a'), (2, 'b'), (3, 'c')"


@pytest.fixture(autouse=True)
def _in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def differing(dbs):
    return dbs.load(ROWS, target="UPDATE t SET v = NULL WHERE id = 1; DELETE FROM t WHERE id = 2")


def by_id(result):
    return {finding.key["id"]: finding for finding in result.findings()}


def test_an_audit_gives_its_verdict_reasons_and_findings(dbs):
    config = dbs.load(ROWS).config_file()
    clean = api.audit(config)
    clean.raise_for_verdict()
    assert (f"{clean.verdict}", list(clean.findings())) == ("pass", [])

    dbs.target.sql("UPDATE t SET v = NULL WHERE id = 1; DELETE FROM t WHERE id = 2")
    result = api.audit(str(config))
    changed, missing = (by_id(result)[key] for key in "12")
    assert (changed.target, changed.table, changed.status) == ("target", "public.t", "value_mismatch")
    assert changed.cells == [api.Cell("v", api.Status.VALUE_MISMATCH, "a", None, masked=False)]
    assert (changed.changed_on, changed.state, changed.accepted) == ("target", "new", False)
    assert timedelta(0) < datetime.now(timezone.utc) - changed.first_seen < timedelta(minutes=5)
    assert (missing.status, missing.cells, result.counts["same"]) == ("only_in_source", [], 1)
    with pytest.raises(api.VerdictError, match=r"fail\.\npublic\.t: 1 real mismatch\n.*missing_grace") as raised:
        result.raise_for_verdict()
    assert raised.value.verdict == "fail"

    again = by_id(api.audit(dbs.settings()))["1"]
    assert (again.state, again.first_seen) == ("still_open", changed.first_seen)


def test_two_urls_need_no_config_and_get_no_grace(dbs):
    dbs.load(ROWS, target="DELETE FROM t WHERE id = 2")
    result = api.audit(source=dbs.source.url, target=dbs.target.url, tables="t", key=["v"])
    assert (result.verdict, [one.key for one in result.findings()]) == ("fail", [{"v": "b"}])


def test_a_fault_in_a_database_is_a_verdict(dbs):
    result = api.audit(dbs.settings("absent"))
    with pytest.raises(api.VerdictError, match=r"(?s)Verdict: error.*no table 'absent'"):
        result.raise_for_verdict()


def test_targets_tables_and_vars_choose_what_is_audited(make_fleet):
    fleet = make_fleet(2).load(f"{ROWS}; CREATE TABLE u (id int)")
    fleet["central"].sql("UPDATE t SET v = 'x'; INSERT INTO u VALUES (1)")
    config = fleet.config_file({"source_table": "t", "where": "id = :'officer'"}, "u")
    result = api.audit(config, targets=["d2"], tables=["t"], vars={"officer": 3})
    assert [(one.target, one.table, one.key) for one in result.findings()] == [("d2", "public.t", {"id": "3"})]


def test_all_findings_are_streamed(dbs):
    dbs.load("CREATE TABLE t AS SELECT n AS id, repeat(md5(n::text), 10) AS v FROM generate_series(1, 20000) n")
    dbs.target.sql("UPDATE t SET v = v || '!'")
    result = api.audit(dbs.settings({"source_table": "t", "key_columns": "id", "shards": 2}))
    tracemalloc.start()
    try:
        total = sum(int(finding.key["id"]) for finding in result.findings())
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert total == sum(range(20001))
    assert peak < 3_000_000  # the values of one shard alone are 6 MB


def test_masks_hold_in_keys_and_cells(dbs):
    dbs.load("CREATE TABLE t (id int, phone text, v text, PRIMARY KEY (id, phone)); INSERT INTO t VALUES (1, 'p', 'a')")
    dbs.target.sql("UPDATE t SET v = 'b'")
    masks = {"phone": {"mask": True}, "v": {"mask": True}}
    [finding] = api.audit(dbs.settings({"source_table": "t", "column_settings": masks})).findings()
    assert finding.key == {"id": "1", "phone": "(masked)"}
    assert finding.cells == [api.Cell("v", api.Status.VALUE_MISMATCH, "(masked)", "(masked)", masked=True)]


def test_what_is_accepted_or_normalized_is_marked(dbs):
    dbs.load(ROWS, target="UPDATE t SET v = 'x' WHERE id = 1; UPDATE t SET v = 'B' WHERE id = 2")
    entry = {"source_table": "t", "column_settings": {"v": {"normalizer": "normalize_casing"}}}
    accept = [{"table": "t", "key": "1", "reason": "Known", "expires": "2999-01-01"}]
    found = by_id(api.audit(dbs.settings(entry, accept=accept)))
    assert {key: (one.accepted, one.status.is_real) for key, one in found.items()} == {
        "1": (True, True),
        "2": (False, False),
    }


@pytest.mark.parametrize(
    ("harm", "message"), [(Path.unlink, "are gone"), (lambda file: file.write_text("x"), "Cannot read")]
)
def test_findings_that_cannot_be_read_are_an_error(differing, harm, message):
    result = api.audit(differing.settings())
    [file] = differing.folder.glob("runs/audit/*/findings/*.parquet")
    harm(file)
    with pytest.raises(api.AuditError, match=message):
        list(result.findings())


def test_a_repair_writes_only_with_apply_and_can_be_undone(differing):
    config, before = differing.config_file(), differing.target.contents()
    api.audit(config)
    dry = api.repair(config, mode="upsert", sql_output="repair.sql")
    assert (dry.applied, dry.written) == (False, {"insert": 1, "update": 1, "delete": 0})
    assert (differing.target.contents(), "INSERT" in Path("repair.sql").read_text()) == (before, True)

    done = api.repair(config, mode="upsert", apply=True)
    assert (done.verdict, differing.target.contents()) == ("pass", differing.source.contents())
    assert api.recheck(config).verdict == "pass"
    assert api.undo(config, done.id, apply=True).written == {"insert": 0, "update": 1, "delete": 1}
    assert differing.target.contents() == before


def test_a_repair_that_skips_rows_fails(dbs):
    config = dbs.load(ROWS, "INSERT INTO t VALUES (4, 'x')", "ALTER TABLE t ADD CHECK (id < 4)").config_file()
    api.audit(config)
    with pytest.raises(api.VerdictError, match="skipped 1 row"):
        api.repair(config, apply=True).raise_for_verdict()


def test_a_sync_is_no_better_than_its_last_audit(differing):
    done = api.sync(differing.settings(), apply=True)
    assert (done.written["insert"], done.verdict, list(by_id(done.audit))) == (1, "fail", ["1"])
    assert "public.t: 1 real mismatch" in done.reasons


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda config: api.audit(), "Give a config"),
        (lambda config: api.audit(config, target="d1"), "use targets"),
        (lambda config: api.audit(config, vars={"regoin": 1}), "no var 'regoin'"),
        (lambda config: api.repair(config, apply="false"), "True or False"),
        (lambda config: api.repair(config, mode="merge"), "insert, upsert or mirror"),
        (lambda config: api.repair(config, apply=True, sql_output="x.sql"), "Leave out apply"),
    ],
)
def test_wrong_arguments_are_refused(dbs, call, message):
    with pytest.raises(api.ConfigError, match=message):
        call(dbs.settings())


def test_an_audit_loads_neither_airflow_nor_the_code_that_writes(differing):
    script = f"""
import sys
from airflow_provider_pgreconcile.api import audit
print(len(list(audit({differing.settings()!r}).findings())))
print([name for name in ("airflow", "airflow_provider_pgreconcile.engine.repair") if name in sys.modules])"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).splitlines() == ["2", "[]"]
