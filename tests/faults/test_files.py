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
from unittest.mock import Mock

import fsspec
import pytest
from fsspec.implementations.local import LocalFileSystem
from fsspec.implementations.memory import MemoryFileSystem
from fsspec.utils import infer_storage_options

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


MISTYPED = [
    "memory://key:hunter2@bucket/runs",
    "memory://key:hunter2/more@bucket/runs",
    "simplecache::memory://key:hunter2@bucket/runs",
    "memory://bucket/runs?secret_key=hunter2",
    "file://u:hunter2@h/runs",
    "s3:/user:hunter2@bucket",
    "ftp//u:hunter2@h",
    "u:hunter2@h/runs",
    " ftp://u:hunter2@127.0.0.1",
    "ftp://u:hunter2/runs",
    "ftp://u:hunter2#1@127.0.0.1/runs",
    "ftp://u:[hunter2]@127.0.0.1/runs",
    "ftp://u:1::hunter2@127.0.0.1/runs",
    "ftp://u:a@hunter2/b@127.0.0.1/runs",
    "host=h password=hunter2",
]


@pytest.mark.parametrize(
    ("output_dir", "message"),
    [*((one, "holds a password") for one in MISTYPED), ("postgresql://u:hunter2@h/db", "not known: postgresql")],
)
def test_the_password_in_a_mistyped_output_dir_is_in_no_message_or_name(
    pgreconcile, differing, monkeypatch, caplog, output_dir, message
):
    from airflow_provider_pgreconcile.operators import PgReconcileOperator

    monkeypatch.setenv("AIRFLOW_HOME", str(differing.folder))
    config = differing.config_file(output_dir=output_dir)
    done = pgreconcile("run", "--config", config)
    instance = Mock()
    with pytest.raises(Exception, match=message) as raised:
        PgReconcileOperator(task_id="audit", config=config).execute({"ti": instance})
    assert (done.code, message in done.err) == (2, True)
    assert "hunter2" not in f"{done}{raised.value}{caplog.text}{instance.mock_calls}"
    assert list(differing.folder.iterdir()) == [config]


class Remote(MemoryFileSystem):
    """Like FTP, it takes a login from its URL. Its errors quote that."""

    protocol = "remote"
    cachable = False

    def __init__(self, host, password):
        super().__init__()
        self.password = password
        if host == "down":
            raise ValueError(f"no answer for {password}")

    @staticmethod
    def _get_kwargs_from_urls(url):
        return {key: infer_storage_options(url)[key] for key in ("host", "password")}

    @classmethod
    def _strip_protocol(cls, path):
        return infer_storage_options(path)["path"]

    def cat_file(self, path):
        raise OSError(errno.EIO, f"cannot read with {self.password}")


def test_a_store_with_a_login_works_and_is_not_quoted():
    fsspec.register_implementation("remote", Remote)
    store = Store.at("remote://u:hun@ter2@up/runs", "audit")
    store.write("a/b", "")
    assert (store.names_in("a"), store.location("a")) == (["b"], "remote:///runs/audit/a")
    with pytest.raises(AuditError, match=r"audit/a/b: OSError\. Set"):
        store.read("a/b")
    with pytest.raises(AuditError, match=r"Cannot reach output_dir: ValueError\. Check"):
        Store.at("remote://u:hunter2@down/runs", "audit")


class Buckets(fsspec.AbstractFileSystem):
    """Like s3fs, it creates a bucket that it does not see when it is asked for a folder."""

    cachable = False

    def __init__(self, may_see_buckets=True, needs_folders=False):
        super().__init__()
        self.may_see_buckets, self.needs_folders = may_see_buckets, needs_folders
        self.folders, self.files = {"audits"}, {}

    def info(self, path):
        if not self.may_see_buckets:
            raise PermissionError("Access Denied")
        if path not in self.folders:
            raise FileNotFoundError(path)

    def ls(self, path, detail):
        raise FileNotFoundError(path)

    def makedirs(self, path, exist_ok):
        if not self.may_see_buckets:
            raise PermissionError("Access Denied")
        self.folders |= {path.partition("/")[0], path}

    def pipe_file(self, path, value):
        if (path.rpartition("/") if self.needs_folders else path.partition("/"))[0] not in self.folders:
            raise FileNotFoundError(path)
        self.files[path] = value


@pytest.mark.parametrize("kind", [{}, {"may_see_buckets": False}, {"needs_folders": True}])
def test_a_bucket_that_exists_is_written(kind):
    store = Store(buckets := Buckets(**kind), "audits/runs", "a")
    assert store.run_ids() == []
    store.write("b/c", "text")
    assert buckets.files == {"audits/runs/a/b/c": b"text"}


@pytest.mark.parametrize("use", [Store.run_ids, lambda store: store.write("b/c", "text")])
def test_a_missing_bucket_is_an_error_and_is_not_created(use):
    with pytest.raises(AuditError, match=r"^The bucket or top folder 'adits' of output_dir does not exist"):
        use(Store(buckets := Buckets(), "adits/runs", "a"))
    assert buckets.folders == {"audits"}
