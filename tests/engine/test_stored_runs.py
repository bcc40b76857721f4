"""Each folder in tests/stored_runs was written by a release, from the tables that its test loads. Never rewrite one."""

import re
import shutil
from datetime import datetime, timezone
from pathlib import Path

import pytest

from airflow_provider_pgreconcile.api.runs import publish
from airflow_provider_pgreconcile.engine.history import History
from airflow_provider_pgreconcile.engine.model import FORMAT_VERSION
from airflow_provider_pgreconcile.engine.store import Store

STORED = Path(__file__).parent.parent / "stored_runs"
FIRST_SEEN = datetime(2027, 1, 1, 2, tzinfo=timezone.utc)


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_a_stored_run_opens_whole_and_passes_on_its_ages(inspections, inspections_entry, version):
    output = shutil.copytree(STORED / f"v{version}", inspections.folder / "runs/audit").parent
    store = Store.at(str(output), "audit")
    [stored] = History(store).results()
    report = publish(stored, store, keep_runs=None)
    assert (stored.format_version, report.result.verdict) == (version, "fail")
    assert [finding.key for finding in report.findings(stored.tables[0])] == [["Sita"], ["Hari"], ["Gita"], ["Kiran"]]

    later = inspections.audit(inspections_entry, at=FIRST_SEEN.replace(day=9))
    assert later.table.history == {"new": 0, "still_open": 3, "overdue": 2, "resolved": 0, "vanished": 0, "lost": 0}
    assert {finding.first_seen for finding in later.report.findings(later.table)} == {FIRST_SEEN, None}
    assert {finding["target_edited"] for finding in later.findings} == {"unknown", None}


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_a_stored_journal_can_be_undone(dbs, pgreconcile, version):
    dbs.load("CREATE TABLE t (id int PRIMARY KEY, v text); INSERT INTO t VALUES (1, 'new'), (2, E'tab\\t')")
    [journal] = shutil.copytree(STORED / f"repairs-v{version}", dbs.folder / "runs/audit/repairs").iterdir()
    for batch in journal.glob("*.batch"):
        batch.write_text(re.sub(r"127.0.0.1:\d+/\w+", dbs.target.url.partition("@")[2], batch.read_text()))
    assert pgreconcile("undo", "--config", dbs.config_file(), "--repair", journal.name, "--apply").code == 0
    assert dbs.target.sql("TABLE t ORDER BY id") == [(2, None), (3, "gone")]


def test_what_was_lost_or_dismissed_stays_so_with_or_without_the_index(dbs, make_fleet):
    """Rows 3 and 4 were on the target alone when it was truncated and refilled, and 4 was dismissed."""
    fleet = make_fleet(1).load("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1), (2)")
    folder = shutil.copytree(STORED / "v1-lost", dbs.folder / "runs/audit")
    for _ in range(2):
        history = History(Store.at(str(folder.parent), "audit"))
        [(baseline, rows)] = history.open_findings()
        assert (rows.lost, [one.count for one in history.dismissed(baseline)]) == (2, [1])
        assert [dismissal.reason for dismissal in history.dismissals()] == ["A test record"]
        shutil.rmtree(folder / "history", ignore_errors=True)
    later = fleet.audit()
    assert (later.verdict, later.result.history["lost"]) == ("fail", 1)
