import errno
import itertools
import json
import os
import random
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from fsspec.implementations.local import LocalFileSystem

from airflow_provider_pgreconcile.engine.errors import AuditError
from airflow_provider_pgreconcile.engine.history import History
from airflow_provider_pgreconcile.engine.store import Store
from tests.faults.conftest import RIGHT

COMMAND = [Path(sys.executable).with_name("pgreconcile"), "run", "--quiet", "--config"]


def assert_history_is_whole(dbs, first):
    store = Store.at(str(dbs.folder / "runs"), "audit")
    assert {result.verdict for result in History(store).results()} <= {"fail", "error"}
    for summary in dbs.folder.glob("runs/audit/*/summary.json"):
        assert json.loads(summary.read_bytes())["verdict"] in ("fail", "error")
    later = dbs.audit(keep_runs=3)
    assert later.counts == RIGHT
    assert {one["first_seen"] for one in later.findings} == {one["first_seen"] for one in first}


@pytest.mark.parametrize("seed", range(3))
def test_random_kills_leave_earlier_runs_readable_and_the_next_one_right(differing, monkeypatch, seed):
    """30 kills in all, many of them late, when the files are written."""
    chance, config, first = random.Random(seed), differing.config_file(keep_runs=3), differing.audit().findings
    (spill := differing.folder / "spill").mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(spill))
    environment = os.environ | {"TMPDIR": str(spill)}
    started = time.monotonic()
    subprocess.run([*COMMAND, config], env=environment)
    seconds = time.monotonic() - started
    kills = 0
    while kills < 10:
        number = chance.choice([signal.SIGKILL, signal.SIGKILL, signal.SIGTERM, signal.SIGINT])
        with subprocess.Popen([*COMMAND, config], env=environment, stderr=subprocess.DEVNULL) as run:
            time.sleep(seconds * chance.uniform(0.3, 1))
            run.send_signal(number)
        assert run.returncode != 0
        kills += run.returncode != 1
        seconds *= 0.9 if run.returncode == 1 else 1  # it had finished
        assert_history_is_whole(differing, first)
        assert [path for path in spill.rglob("*") if path.is_file()] == []


def test_a_disk_that_fills_at_any_write(differing, monkeypatch):
    first = differing.audit().findings
    for failing in itertools.count():
        writes = itertools.count()

        def fill(write, path_at):
            def filling(filesystem, *arguments):
                if next(writes) < failing:  # noqa: B023
                    return write(filesystem, *arguments)
                Path(arguments[path_at]).write_bytes(b'{"half')
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

            return filling

        with monkeypatch.context() as patch:
            patch.setattr(LocalFileSystem, "pipe_file", fill(LocalFileSystem.pipe_file, 0))
            patch.setattr(LocalFileSystem, "put_file", fill(LocalFileSystem.put_file, 1))
            try:
                audited = differing.audit(keep_runs=3)
                message = audited.report.headline()
            except AuditError as error:
                message = str(error)
        assert_history_is_whole(differing, first)
        if next(writes) <= failing:
            break
        assert "No space left on device" in message
    assert failing > 6


def test_a_disk_too_full_for_spill_files(differing):
    limited = ["/bin/sh", "-c", 'ulimit -f 2; exec "$@"', "sh", *COMMAND, differing.config_file()]
    done = subprocess.run(limited, capture_output=True, text=True)
    assert (done.returncode, "Traceback" in done.stderr, "File too large" in done.stderr) == (2, False, True)


def test_no_name_leads_outside_output_dir(make_fleet):
    fleet = make_fleet(1).load('CREATE TABLE "../../../t" (id int PRIMARY KEY)')
    fleet["central"].sql('INSERT INTO "../../../t" VALUES (1)')
    databases = fleet.databases | {"targets": {"../../d": fleet.databases["targets"]["d1"]}}
    check = {"name": "../../../c", "source_table": '"../../../t"', "measures": {"n": "count(*)"}}
    audited = fleet.dbs.audit("public.*", databases=databases, name="../..", aggregates=[check])
    [folder] = (fleet.dbs.folder / "runs").iterdir()
    assert audited.verdict == "fail"
    assert all(folder in path.resolve().parents for path in fleet.dbs.folder.rglob("*") if path.is_file())
    assert len(list(folder.glob("*/findings/*")) + list(folder.glob("*/aggregates/*"))) == 4


def test_a_stray_file_in_the_history_is_left_alone(differing):
    differing.audit()
    (stray := differing.folder / "runs/audit/history/x.partial").touch()
    assert (differing.audit().counts, stray.exists()) == (RIGHT, True)


def test_a_password_that_a_store_would_take_for_a_name_is_refused_unquoted():
    with pytest.raises(AuditError, match="holds a password") as raised:
        Store.at("memory://key:hunter2@bucket/runs", "audit")
    assert "hunter2" not in str(raised.value)
