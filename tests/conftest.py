import os
import tempfile
from collections import Counter
from contextlib import ExitStack
from types import SimpleNamespace

import pytest

from airflow_provider_pgreconcile.cli import main
from dev.binaries import NEWEST, OLDEST, NoProgramError
from dev.cluster import Cluster
from tests.harness import Database, Databases, Fleet

# Some tests import Airflow, which would otherwise read and write the user's own folder.
_AIRFLOW_HOME = tempfile.TemporaryDirectory(prefix="pgreconcile-airflow-")
os.environ["AIRFLOW_HOME"] = _AIRFLOW_HOME.name

_SWEEPS = {"test_under_every_strategy", "test_each_comparison_case_arrives_exactly_or_is_accounted_for"}


@pytest.hookimpl(tryfirst=True)  # before `-m` chooses
def pytest_collection_modifyitems(items):
    """`make test` takes every sixth run of a test that has a parameter `seed`, and of the sweeps over all cases."""
    seen = Counter()
    for item in items:
        parameters = item.callspec.params if hasattr(item, "callspec") else {}
        name = getattr(item, "originalname", None)
        if isinstance(parameters.get("seed"), int):
            number = parameters["seed"]
        elif name in _SWEEPS:
            number = seen[name]
            seen[name] += 1
        else:
            continue
        if number % 6:
            item.add_marker(pytest.mark.full)


@pytest.hookimpl(wrapper=True, optionalhook=True)
def pytest_xdist_auto_num_workers():
    """One more than there are cores, since many tests wait for a timeout, a lock or a sensor."""
    workers = yield
    return workers if "PYTEST_XDIST_AUTO_NUM_WORKERS" in os.environ else workers + 1


@pytest.fixture(scope="session")
def cluster_for():
    """Starts each server once, when a test first asks for it."""
    started = {}
    with ExitStack() as stack:

        def cluster(side, version=None):
            key = version or side
            if key not in started:
                try:
                    started[key] = stack.enter_context(Cluster(version, autovacuum="off"))
                except NoProgramError as error:
                    (pytest.fail if os.environ.get("CI") else pytest.skip)(str(error))
            return started[key]

        yield cluster


@pytest.fixture
def make_databases(cluster_for, tmp_path):
    with ExitStack() as stack:

        def make(versions=(None, None), options=("", "")):
            pair = [
                Database(cluster_for(side, version), own)
                for side, version, own in zip(("source", "target"), versions, options, strict=True)
            ]
            for database in pair:
                stack.callback(database.drop)
            return Databases(*pair, tmp_path)

        yield make


@pytest.fixture
def dbs(make_databases):
    return make_databases()


@pytest.fixture
def make_fleet(dbs):
    with ExitStack() as stack:

        def make(size):
            devices = {f"d{number}": Database(dbs.target.cluster) for number in range(1, size + 1)}
            for device in devices.values():
                stack.callback(device.drop)
            return Fleet(dbs, devices)

        yield make


@pytest.fixture(
    params=[(OLDEST, NEWEST), pytest.param((NEWEST, OLDEST), marks=pytest.mark.full)],
    ids=lambda versions: "{}-to-{}".format(*versions),
)
def versions(request):
    """`make test` keeps one direction, since many of these tests have no twin on a single version."""
    return request.param


@pytest.fixture
def inspections(dbs):
    """One of each: the same, a mismatch, a formatting difference, and a row missing on each side."""
    return dbs.load(
        source="""CREATE TABLE inspections (officer_name text, damage_severity text);
            INSERT INTO inspections
            VALUES ('Raju', 'Minor'), ('Sita', 'Minor'), ('Kiran', 'Severe'), ('Hari', 'Minor')""",
        target="""CREATE TABLE inspection_reports (officer_name text, damage_severity text);
            INSERT INTO inspection_reports
            VALUES ('Raju', 'Minor'), ('Sita', 'Moderate'), ('Kiran', 'SEVERE  '), ('Gita', 'Moderate')""",
    )


@pytest.fixture
def inspections_entry():
    return {
        "source_table": "inspections",
        "target_table": "inspection_reports",
        "key_columns": ["officer_name"],
        "columns": ["officer_name", "damage_severity"],
        "column_settings": {"damage_severity": {"normalizer": "normalize_casing", "severity": "medium"}},
    }


@pytest.fixture
def pgreconcile(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        code = main([str(argument) for argument in arguments])
        printed = capsys.readouterr()
        return SimpleNamespace(code=code, out=printed.out, err=printed.err)

    return run
