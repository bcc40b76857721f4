import shutil
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from pathlib import Path

import psycopg
import pytest
from fsspec.implementations.local import LocalFileSystem

from airflow_provider_pgreconcile.api.runs import publish
from airflow_provider_pgreconcile.engine.store import new_run
from dev.cluster import free_port
from tests.harness import night

TABLE = """CREATE TABLE t (id int PRIMARY KEY, grade text, ward int);
           INSERT INTO t SELECT n, 'minor', n % 2 FROM generate_series(1, 20) n"""


def ledger(audited):
    """For each key: the night when it was first seen, the side that changed, and how if it is on one side."""
    return {
        int(row["key"][0]): " ".join(
            filter(
                None, [str((row["first_seen"] - night(0).replace(tzinfo=None)).days), row["changed_on"], row["change"]]
            )
        )
        for row in audited.findings
    }


def insert(key):
    return f"INSERT INTO t VALUES ({key}, 'minor', 0);"


def edit(key, grade):
    return f"UPDATE t SET grade = '{grade}' WHERE id = {key};"


def delete(key):
    return f"DELETE FROM t WHERE id = {key};"


DOWN = "the target is down"
# What happens by day on the source and on the target. Then the night's verdict; its new, still open, overdue and
# resolved findings; and its ledger.
FORTNIGHT = [
    ("", insert(21), "warn", (1, 0, 0, 0), {21: "1 unknown"}),
    (insert(21), insert(22) + insert(23), "warn", (2, 0, 0, 1), {22: "2 target new", 23: "2 target new"}),
    (insert(22), edit(23, "major"), "warn", (0, 1, 0, 1), {23: "2 target new"}),
    ("", DOWN, "error", (0, 0, 0, 0), {}),
    ("", "", "fail", (0, 1, 1, 0), {23: "2 target new"}),
    (insert(23) + edit(23, "major"), "", "pass", (0, 0, 0, 1), {}),
    (edit(1, "major"), edit(2, "major"), "warn", (2, 0, 0, 0), {1: "7 source", 2: "7 target"}),
    (edit(2, "major"), "UPDATE t SET ward = ward WHERE id = 1", "warn", (0, 1, 0, 1), {1: "7 source"}),
    ("", "VACUUM FULL t", "fail", (0, 1, 1, 0), {1: "7 source"}),
    (edit(3, "major"), edit(1, "gone") + edit(3, "gone"), "fail", (1, 1, 0, 0), {1: "7 both", 3: "10 both"}),
    (
        edit(1, "gone") + edit(3, "gone") + delete(4),
        delete(5),
        "warn",
        (2, 0, 0, 2),
        {4: "11 source deleted", 5: "11 target deleted"},
    ),
    (delete(5), edit(4, "major"), "warn", (0, 1, 0, 1), {4: "11 both deleted"}),
    (insert(4), "", "fail", (0, 1, 0, 0), {4: "11 unknown"}),
    (edit(4, "major"), "", "pass", (0, 0, 0, 1), {}),
]


@pytest.mark.parametrize("incremental", [False, True])
def test_a_fortnight(dbs, incremental):
    dbs.load(TABLE)
    for number, (on_source, on_target, verdict, history, expected) in enumerate(FORTNIGHT, 1):
        settings = {"mismatch_grace": "2d", "keep_runs": 1}
        if on_target is DOWN:
            settings["databases"] = {
                "source": {"url": dbs.source.url},
                "target": {"host": "127.0.0.1", "port": free_port()},
            }
        else:
            dbs.load("", on_source, on_target)
        audited = dbs.audit({"source_table": "t", "incremental": incremental}, at=night(number), **settings)
        counts = tuple(audited.result.history[key] for key in ("new", "still_open", "overdue", "resolved"))
        assert (number, audited.verdict, counts, ledger(audited)) == (number, verdict, history, expected)
    assert len(list(dbs.folder.glob("runs/audit/2*"))) == 1


@pytest.fixture
def late(dbs):
    """Key 30 has been missing on the target since the first night."""
    dbs.load(f"{TABLE}; CREATE TABLE u (id int)", source=insert(30)).audit("t", "u", at=night(1))
    return dbs


@pytest.mark.parametrize(
    ("tables", "settings"),
    [
        pytest.param(["t", "u"], {"only": ["u"]}, id="only-some-tables"),
        pytest.param(["u"], {}, id="left-out-of-the-config"),
        pytest.param([{"source_table": "t", "where": "1 / 0 = id"}], {}, id="error"),
        pytest.param([{"source_table": "t", "where": "id < 10"}], {}, id="narrower-filter"),
        pytest.param(
            [{"source_table": "t", "columns": ["ward"], "severity": "low"}], {"strict": True}, id="other-edit"
        ),
        pytest.param(["t"], {"fingerprint": "sha256"}, id="other-fingerprint"),
    ],
)
def test_runs_in_between_neither_resolve_a_finding_nor_reset_its_age(late, tables, settings):
    for number in (2, 3):
        assert not late.audit(*tables, at=night(number), keep_runs=1, **settings).result.history["resolved"]
    audited = late.audit(at=night(4), keep_runs=1)
    assert (audited.verdict, ledger(audited)) == ("fail", {30: "1 unknown"})
    assert audited.summary["tables"][0]["history"] == {
        "new": 0,
        "still_open": 1,
        "overdue": 1,
        "resolved": 0,
        "vanished": 0,
        "lost": 0,
    }


def test_filters_that_change_every_night_do_not_reset_ages(late):
    for number, verdict in ((2, "warn"), (3, "warn"), (4, "fail")):
        late.audit({"source_table": "t", "where": f"ward = 1 AND id > {number}"}, at=night(number))
        assert (
            late.audit({"source_table": "t", "where": f"ward = 0 AND id > {number}"}, at=night(number)).verdict
            == verdict
        )


def test_a_mismatch_in_a_column_that_is_left_out_closes_and_returns_with_it(dbs):
    dbs.load(TABLE).audit(at=night(1))
    dbs.load(source=edit(1, "major")).audit(at=night(2))
    assert dbs.audit({"source_table": "t", "columns": "ward"}, at=night(3)).result.history["resolved"] == 1
    audited = dbs.audit(at=night(4))
    assert (audited.verdict, ledger(audited)) == ("fail", {1: "4 unknown"})


def test_two_targets_under_one_name_have_their_own_ages(late, make_databases):
    other = make_databases().load(TABLE + ";" + insert(30)).target
    databases = {"source": {"url": late.source.url}, "target": {"url": other.url}}
    for number in (2, 3):
        assert not late.audit(at=night(number), databases=databases).result.history
    assert late.audit(at=night(4)).verdict == "fail"


def test_ages_outlive_a_new_order_of_entries_and_key_columns_and_a_renamed_target(dbs):
    dbs.load(TABLE, source=insert(30))
    first, second = ({"source_table": "t", "where": f"ward = {n}", "key_columns": ["id", "grade"]} for n in (0, 1))
    dbs.audit(first, second, at=night(1))
    dbs.target.sql("ALTER TABLE t RENAME TO u")
    edits = {
        "target_table": "u",
        "key_columns": ["grade", "id"],
        "column_settings": {"grade": {"normalizer": "normalize_casing"}},
    }
    assert dbs.audit(second | edits, first | edits, at=night(4)).result.history["overdue"] == 1


def test_a_store_that_forbids_deleting_still_gets_its_report(late, monkeypatch, caplog):
    def refuse(*arguments, **options):
        raise PermissionError(13, "Permission denied")

    monkeypatch.setattr(LocalFileSystem, "rm", refuse)
    assert [late.audit(at=night(number), keep_runs=1).summary["verdict"] for number in (2, 4)] == ["warn", "fail"]
    assert "Old runs were not deleted" in caplog.text


def test_ages_outlive_a_change_of_the_keys_type(late):
    late.load("ALTER TABLE t ALTER id TYPE numeric, ADD more int")
    assert ledger(late.audit(at=night(2))) == {30: "1 unknown"}


def test_another_attempt_at_a_run_keeps_ages_even_after_later_runs(late):
    first = late.audit(at=night(2))
    ages = ledger(first)
    again = late.audit(at=night(2.5), run=first.result.run)
    assert (ledger(again), again.table.history) == (ages, first.table.history)
    assert again.table.rows.findings_files != first.table.rows.findings_files

    late.audit(at=night(3))
    late.load(source=insert(31)).audit(at=night(4), run=first.result.run)
    assert ledger(late.audit(at=night(5))) == {30: "1 unknown", 31: "4 source new"}


def test_runs_at_the_same_time_lose_nothing(dbs):
    dbs.load(TABLE, source="INSERT INTO t VALUES (30, '', 0), (31, '', 1)")
    slices = [{"source_table": "t", "where": f"ward = {ward} AND (SELECT true FROM pg_sleep(0.1))"} for ward in (0, 1)]
    for number in (1, 2, 3):
        with ThreadPoolExecutor() as threads:
            runs = [threads.submit(dbs.audit, entry, at=night(number), keep_runs=1) for entry in slices * 2]
        for run, key in zip(runs, (30, 31, 30, 31), strict=True):
            assert ledger_of_samples(run.result())[key] == night(1)
    assert ledger_of_samples(dbs.audit(at=night(4))) == {30: night(1), 31: night(1)}


def ledger_of_samples(audited):
    return {int(finding.key[0]): finding.first_seen for finding in audited.report.findings(audited.table)}


@pytest.mark.parametrize(("seconds", "verdict"), [(4.9, "warn"), (5, "fail")])
def test_the_grace_ends_on_time(late, seconds, verdict):
    assert late.audit(at=night(1) + timedelta(seconds=seconds), missing_grace="5s").verdict == verdict


def test_a_write_under_a_savepoint_that_was_open_during_the_last_run_is_unknown(dbs):
    dbs.load(TABLE)
    with psycopg.connect(dbs.source.url) as writer:
        writer.execute(f"{edit(1, 'x')} SAVEPOINT s; {edit(2, 'x')} RELEASE s")
        dbs.source.sql("SELECT pg_current_xact_id()")
        assert dbs.audit(at=night(1)).verdict == "pass"
    assert ledger(dbs.audit({"source_table": "t", "incremental": True}, at=night(2))) == {1: "2 source", 2: "2 unknown"}


@pytest.mark.parametrize(
    ("entry", "on_target"),
    [
        ({}, "ALTER TABLE t ALTER ward TYPE bigint"),
        ({"computed": {"wards": "(SELECT max(ward) FROM t)"}}, ""),
        ({"target_table": "v"}, ""),
    ],
)
def test_direction_is_unknown_where_xmin_does_not_tell(dbs, entry, on_target):
    dbs.load(TABLE, target="CREATE VIEW v AS SELECT id, grade, 1 - (id + 1) % 2 AS ward FROM t")
    dbs.audit({"source_table": "t", **entry}, at=night(1))
    dbs.load("", edit(1, "major"), on_target)
    assert ledger(dbs.audit({"source_table": "t", **entry}, at=night(2))) == {1: "2 unknown"}


def test_under_a_filter_that_may_drift_only_a_mismatch_has_a_direction(dbs):
    entry = {"source_table": "t", "where": "ward IN (SELECT 0 UNION SELECT 1)"}
    dbs.load(TABLE).audit(entry, at=night(1))
    dbs.load("", edit(1, "major") + delete(2) + insert(21))
    assert ledger(dbs.audit(entry, at=night(2))) == {1: "2 source", 2: "2 unknown", 21: "2 unknown"}


def test_findings_deleted_by_hand_are_an_error_once(late):
    shutil.rmtree(next(late.folder.glob("runs/audit/*/findings")))
    assert "are gone" in late.audit(at=night(2)).table.error
    assert late.audit(at=night(3)).verdict == "warn"


def test_a_history_of_a_later_version_is_an_error(late):
    next(late.folder.glob("runs/audit/history/*.json")).write_text('{"format_version": 99}')
    audited = late.audit(at=night(2), keep_runs=1)
    assert (audited.verdict, "later version" in audited.report.headline()) == ("error", True)
    assert len(list(late.folder.glob("runs/audit/*/summary.json"))) == 2


def test_a_sample_that_is_damaged_is_an_error(late):
    audited = late.audit(at=night(2))
    Path(audited.store.location(audited.table.rows.sample_files[0])).write_text("{")
    report = publish(audited.result, audited.store, None)
    assert (report.result.verdict, "is damaged" in report.headline()) == ("error", True)


def test_the_runs_of_one_dag_run_are_kept_together(dbs):
    dbs.load(TABLE)
    runs = [new_run("audit").model_copy(update={"owner": ["dag", day]}) for day in "MMTTT"]
    store = [dbs.audit(run=run, keep_runs=1) for run in runs][-1].store
    assert store.run_ids() == [run.id for run in runs[2:]]


def test_pruning_deletes_only_our_own_runs(late):
    folder = Path(late.audit(at=night(2)).store.location())
    strangers = [folder / "notes/mine.txt", folder / "20200101T000000.000000Z-abcd/mine.txt"]
    for path in strangers:
        path.parent.mkdir()
        path.touch()
    late.audit(at=night(9), keep_runs=2)
    assert all(path.exists() for path in strangers)
    assert [path.parent.name[:8] for path in sorted(folder.glob("*/summary.json"))] == [
        f"{night(number):%Y%m%d}" for number in (2, 9)
    ]


def test_ages_outlast_any_number_of_filters_that_change_every_night(dbs):
    dbs.load("CREATE TABLE t (id int PRIMARY KEY)", source="INSERT INTO t SELECT generate_series(1, 22)")
    for number in (0, 4):
        entries = [{"source_table": "t", "where": f"id = {key} AND {number} >= 0"} for key in range(1, 23)]
        audited = dbs.audit(*entries, at=night(number))
    assert audited.result.history["overdue"] == 22
