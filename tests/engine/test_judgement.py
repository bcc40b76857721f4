"""The verdict as a pure function of a config and of outcomes: no database, no file and no clock."""

import pytest

from airflow_provider_pgreconcile.engine.config import load_config
from airflow_provider_pgreconcile.engine.model import Both, Method, Pair, RowOutcome, SchemaOutcome, Tally
from airflow_provider_pgreconcile.engine.verdict.table import judge_table

PAIR = Pair(target="target", source_table="public.t", target_table="public.t")
METHOD = Method(
    key=["id"],
    key_origin="primary_key",
    columns=["id", "v"],
    serial_columns=[],
    normalizers={},
    filters=Both(None, None),
    gravest="medium",
)
DATABASES = {side: {"url": f"postgresql:///{side}"} for side in ("source", "target")}


def found(status, count=1, in_grace=False, accepted=False):
    alike = {"severity": "medium", "is_new": True, "changed_on": "source"}
    return {"tallies": [Tally(status=status, count=count, in_grace=in_grace, accepted=accepted, **alike)]}


def outcome(facts):
    return RowOutcome(**{"pair": PAIR, "method": METHOD, "rows": Both(400, 400), "keys": 400, "same": 300} | facts)


def verdict(rows, **settings):
    [entry] = load_config({"databases": DATABASES, "tables": [{"source_table": "t", **settings}]}).tables
    return judge_table(entry, rows, SchemaOutcome(pair=PAIR), is_recheck=False).verdict


CASES = [  # the facts, the verdict, and that under strict
    ({}, "pass", "pass"),
    ({"resolved": 3}, "pass", "pass"),
    ({"vanished": 1}, "warn", "fail"),
    ({"lost": 1}, "fail", "fail"),
    ({"left_out": {"still_changing": 1}}, "warn", "warn"),
    ({"unjudged": 1}, "warn", "warn"),
    ({"unjudged": 1, "unjudged_overdue": 1}, "fail", "fail"),
    (found("value_mismatch"), "fail", "fail"),
    (found("value_mismatch", in_grace=True), "warn", "fail"),
    (found("value_mismatch", accepted=True), "warn", "warn"),
    (found("only_in_source"), "fail", "fail"),
    (found("only_in_source", in_grace=True), "warn", "fail"),
    (found("only_in_source", 101, in_grace=True), "fail", "fail"),
    (found("only_in_source", in_grace=True) | {"shared_primary_keys": 1}, "fail", "fail"),
    ({"history_loss": "The findings are gone."}, "error", "error"),
]


@pytest.mark.parametrize(("facts", "usual", "strict"), CASES)
def test_the_verdict_of_a_table(facts, usual, strict):
    assert (verdict(outcome(facts)), verdict(outcome(facts), strict=True)) == (usual, strict)


@pytest.mark.parametrize("facts", [facts for facts, usual, _ in CASES if usual != "pass"])
def test_a_clean_shard_does_not_make_another_pass(facts):
    assert "pass" not in {verdict(outcome(facts).merge(outcome({}))), verdict(outcome({}).merge(outcome(facts)))}


def test_min_rows_is_for_all_shards_together():
    assert verdict(outcome({}), min_rows=800) == "fail"
    assert verdict(outcome({}).merge(outcome({})), min_rows=800) == "pass"
