from pathlib import Path

import psycopg
import pytest
import yaml

from airflow_provider_pgreconcile.engine.errors import ConfigError
from dev.binaries import OLDEST
from tests.harness import STRATEGIES

FILES = sorted((Path(__file__).parent.parent / "cases").glob("*.yaml"))
CASES = [case for file in FILES for case in yaml.safe_load(file.read_bytes())]
every_case = pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])


def options(case):
    return [case.get(f"{side}_database", "") for side in ("source", "target")]


def check(dbs, case, strategy):
    expect = case["expect"]
    if "error" in expect:
        try:
            audited = dbs.audit(case["table"], strategy=strategy)
            verdict, message = audited.verdict, audited.report.headline()
        except ConfigError as error:
            verdict, message = "error", str(error)
        assert verdict == "error"
        assert expect["error"] in message
        return None
    counts = dbs.audit(case["table"], strategy=strategy).counts
    unchecked = {"same", "same_after_normalization"} - expect.keys()
    found = {status: count for status, count in counts.items() if status not in unchecked}
    assert found == {status: count for status, count in expect.items() if count}, strategy
    return counts


@every_case
def test_under_the_default_strategy(make_databases, case):
    dbs = make_databases(options=options(case)).load(case.get("both"), case.get("source"), case.get("target"))
    check(dbs, case, "default")


@every_case
def test_under_every_strategy(make_databases, case):
    dbs = make_databases(options=options(case)).load(case.get("both"), case.get("source"), case.get("target"))
    results = {strategy: check(dbs, case, strategy) for strategy in STRATEGIES}
    assert results == dict.fromkeys(STRATEGIES, results["default"])


@pytest.mark.full
@every_case
def test_between_oldest_and_newest_postgres(make_databases, versions, case):
    dbs = make_databases(versions, options(case))
    for side, version in zip(("source", "target"), versions, strict=True):
        try:
            getattr(dbs, side).sql(case.get("both", "") + case.get(side, ""))
        except psycopg.Error as error:
            if version != OLDEST:
                raise
            pytest.skip(f"Postgres {OLDEST} cannot load it: {error.diag.message_primary}")
    for strategy in ("default", "sha256"):
        check(dbs, case, strategy)
