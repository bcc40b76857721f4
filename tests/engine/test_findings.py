"""A finding closes only when both sides are seen to agree, or a person dismisses it."""

import json
import shutil
from pathlib import Path

import pytest

from airflow_provider_pgreconcile.connections import direct_connectors
from airflow_provider_pgreconcile.engine.audit import Audit
from airflow_provider_pgreconcile.engine.config import load_config
from airflow_provider_pgreconcile.engine.history import History
from airflow_provider_pgreconcile.engine.store import Store, new_run
from airflow_provider_pgreconcile.engine.verdict import conclude
from dev.cluster import free_port
from tests.harness import STRATEGIES, night

TABLE = "CREATE TABLE t (id int PRIMARY KEY, officer int, grade int); INSERT INTO t VALUES (1, 1, 1), (2, 1, 1)"
DRAFT = "INSERT INTO t VALUES (3, 1, 5)"


def t(**options):
    return {"source_table": "t", **options}


def history(audited):
    return audited.verdict, {name: count for name, count in audited.result.history.items() if count}


@pytest.fixture
def drafted(dbs):
    dbs.load(TABLE).audit()
    dbs.load(target=DRAFT).audit()
    return dbs


@pytest.fixture
def dismiss(dbs, pgreconcile):
    return lambda *options: pgreconcile("dismiss", "--config", dbs.config_file(), "--reason", "Seen to", *options)


def reinstall(database):
    database.drop()
    database.cluster.create_database(database.name)
    database.sql(TABLE)


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_a_row_that_goes_without_arriving_has_vanished_for_one_run(dbs, strategy):
    dbs.load(TABLE).audit(strategy=strategy)
    dbs.load(source="DELETE FROM t WHERE id = 2", target=f"{DRAFT}, (4, 1, 5)").audit(strategy=strategy)
    audited = dbs.load("", "INSERT INTO t VALUES (4, 1, 5)", "DELETE FROM t WHERE id IN (2, 3)").audit(
        strategy=strategy
    )
    assert history(audited) == ("warn", {"resolved": 2, "vanished": 1})
    assert "[VANISHED] 3 — existed in target only" in audited.terminal
    assert history(dbs.audit(strategy=strategy)) == ("pass", {})


@pytest.mark.parametrize(
    "loss", [reinstall, lambda one: one.sql("TRUNCATE t; INSERT INTO t VALUES (1, 1, 1), (2, 1, 1)")]
)
@pytest.mark.parametrize("entry", [t(), t(column_settings={"id": {"mask": True}}), t(where="officer = 1", shards=2)])
def test_a_row_whose_side_was_replaced_is_lost_until_it_is_back(dbs, loss, entry):
    dbs.load(TABLE).audit(entry)
    dbs.load(target=DRAFT).audit(entry)
    loss(dbs.target)
    for _ in range(2):
        audited = dbs.audit(entry, keep_runs=1)
        assert (history(audited), "[LOST]" in audited.terminal) == (("fail", {"lost": 1}), True)
    assert "Lost before they synced" in Path(audited.report.html_location).read_text()
    assert history(dbs.load(DRAFT).audit(entry)) == ("pass", {"resolved": 1})


def test_an_edit_is_lost_with_its_device_though_the_row_is_sent_again(dbs):
    dbs.load(TABLE).audit()
    dbs.load(target="UPDATE t SET grade = 5 WHERE id = 1").audit()
    reinstall(dbs.target)
    audited = dbs.audit()
    assert (history(audited), "grade: '1' vs '5'" in audited.terminal) == (("fail", {"lost": 1}), True)


@pytest.mark.parametrize(
    ("side", "outcome"), [("target", ("fail", {"lost": 1})), ("source", ("pass", {"resolved": 1}))]
)
def test_a_purged_mismatch_is_lost_unless_only_the_other_side_had_changed(dbs, side, outcome):
    dbs.load(TABLE).audit(t(allow_missing="target"))
    dbs.load(**{side: "UPDATE t SET grade = 5 WHERE id = 1"}).audit(t(allow_missing="target"))
    assert history(dbs.load(target="DELETE FROM t WHERE id = 1").audit(t(allow_missing="target"))) == outcome


def test_an_extra_row_of_a_strict_target_may_go_any_way(drafted):
    reinstall(drafted.target)
    assert history(drafted.audit(strict=True)) == ("pass", {"resolved": 1})


def test_a_delete_that_a_repair_made_is_resolved(drafted, pgreconcile):
    pgreconcile("repair", "--config", drafted.config_file(), "--mode", "mirror", "--apply")
    assert history(drafted.audit()) == ("pass", {"resolved": 1})


@pytest.mark.parametrize("key", ["3", '{"id": 3}', '{"id": "3"}'])
def test_a_person_dismisses_what_is_lost_and_the_history_keeps_the_reason(drafted, dismiss, pgreconcile, key):
    reinstall(drafted.target)
    drafted.audit()
    assert "names no finding" in dismiss("--table", "t", "--key", key, "--key", "9").err
    assert "Dismissed 1 finding(s) of public.t: Seen to" in dismiss("--table", "t", "--key", key).out
    assert history(drafted.audit(keep_runs=1)) == ("pass", {})
    assert "Seen to" in pgreconcile("history", "--config", drafted.config_file()).out


def test_a_difference_stays_dismissed_only_while_its_values_do(dbs, dismiss):
    dbs.load(TABLE, target="UPDATE t SET grade = 5").audit()
    dismiss("--table", "t", "--key", "1")
    for _ in range(2):
        audited = dbs.audit()
        assert (audited.counts, audited.left_out) == ({"value_mismatch": 1}, {"dismissed": 1})
    assert history(dbs.load(target="UPDATE t SET grade = 6").audit()) == ("fail", {"new": 1, "still_open": 1})


@pytest.mark.parametrize(
    ("options", "cause"), [([], "Say what to dismiss"), (["--table", "u"], "No finding of the table 'u'")]
)
def test_a_dismissal_that_names_nothing_is_an_error(drafted, dismiss, options, cause):
    done = dismiss(*options)
    assert (done.code, cause in done.err, history(drafted.audit())) == (2, True, ("warn", {"still_open": 1}))


@pytest.mark.parametrize("strategy", ["default", "shards"])
def test_two_copies_are_compared_after_both_have_left_the_filter(dbs, strategy):
    def audit():
        return dbs.audit(t(where="officer = 1"), strategy=strategy)

    dbs.load(TABLE)
    audit()
    dbs.load("", "UPDATE t SET officer = 2 WHERE id = 1", "UPDATE t SET grade = 5 WHERE id = 1")
    audit()
    dbs.load(target="UPDATE t SET officer = 2 WHERE id = 1")
    audited = audit()
    assert (audited.counts, tuple(audited.table.rows.rows)) == ({"same": 1, "value_mismatch": 1}, (2, 2))
    dbs.load(source="UPDATE t SET grade = 5 WHERE id = 1")
    assert history(audit()) == ("pass", {"resolved": 1})


def test_a_conflict_stays_one_when_a_window_drops_one_copy(dbs):
    dbs.load(TABLE, target="UPDATE t SET grade = 5 WHERE id = 1").audit(t(where="grade > 0"))
    assert dbs.audit(t(where="grade <> 5")).counts == {"same": 1, "value_mismatch": 1}


def test_a_repair_writes_keys_that_have_left_the_filter(dbs, pgreconcile):
    dbs.load(TABLE, "UPDATE t SET grade = 5 WHERE id = 1; INSERT INTO t VALUES (3, 1, 1)")
    config = dbs.config_file(t(where="officer = :'officer'"), vars={"officer": 1})
    pgreconcile("run", "--config", config)
    done = pgreconcile("sync", "--config", config, "--var", "officer=2", "--mode", "upsert", "--apply")
    assert (done.code, dbs.target.contents()) == (0, dbs.source.contents())


@pytest.mark.parametrize("others", [0, 50], ids=["few outside", "many outside"])
def test_under_allow_missing_a_copy_that_the_filter_hides_is_compared(dbs, others):
    dbs.load(
        TABLE, DRAFT, f"UPDATE t SET officer = 2 WHERE id = 1; INSERT INTO t SELECT generate_series(10, 9 + {others})"
    )
    for state in ("new", "still_open"):
        audited = dbs.audit(t(where="officer = 1", allow_missing="target"))
        assert (audited.counts, audited.left_out) == ({"same": 1, "value_mismatch": 1}, {"allowed_missing": 1})
        assert history(audited) == ("fail", {state: 1})


def test_each_entry_follows_its_own_findings_whatever_their_order(dbs):
    first, second = (t(where=f"officer = {number}") for number in (1, 2))
    dbs.load(TABLE, "INSERT INTO t VALUES (3, 1), (4, 2), (5, 2)").audit(first, second)
    assert [table.history["still_open"] for table in dbs.audit(second, first).result.tables] == [2, 1]
    assert history(dbs.audit(second)) == ("warn", {"still_open": 3})


def test_mapped_tasks_keep_their_findings_apart_though_their_order_and_filters_change(dbs):
    def open_on(day, slices):
        runs = (new_run("audit").model_copy(update={"map_index": n, "owner": ["dag", day]}) for n in range(len(slices)))
        audits = (dbs.audit(t(where=where), run=run) for where, run in zip(slices, runs, strict=True))
        return [audited.counts.get("only_in_source") for audited in audits]

    dbs.load(TABLE, "INSERT INTO t VALUES (3, 1), (4, 2), (5, 2)")
    assert open_on("Monday", ["officer = 1", "officer = 2"]) == [1, 2]
    assert open_on("Tuesday", ["officer = 2", "officer = 1"]) == [2, 1]
    assert open_on("Wednesday", ["officer = 2 AND id > 9", "officer = 1 AND id > 9"]) == [2, 1]


def test_an_offline_target_keeps_its_findings_as_they_were(make_fleet, pgreconcile, dbs):
    fleet = make_fleet(2).load(TABLE)
    fleet["d1"].sql("UPDATE t SET grade = 777 WHERE id = 1")
    fleet["d2"].sql(DRAFT)
    fleet.audit(at=night(-6), offline_grace="7d")
    fleet.unplug("d1"), fleet.unplug("d2")
    for number in (-2, -1):
        audited = fleet.audit(at=night(number), offline_grace="7d", keep_runs=1)
        assert [target["verdict"] for target in audited.summary["targets"]] == ["fail", "warn"]
        assert history(audited) == ("fail", {"still_open": 2})
    assert [(point.mismatches, point.missing) for point in audited.report.trend] == [(1, 1)] * 3
    assert "777" in Path(audited.report.html_location).read_text()
    [file] = audited.summary["tables"][0]["findings"]
    assert (Path(audited.report.summary_location).parent / file).exists()
    pgreconcile("run", "--config", fleet.config_file(offline_grace="7d"), "--csv-output", "open.csv")
    assert "777" in (dbs.folder / "open.csv").read_text()


@pytest.mark.parametrize("fault", [t(where="1 / 0 = id"), t(target_table="nowhere"), t(key_columns="nothing")])
def test_a_table_that_cannot_be_checked_keeps_its_findings(drafted, fault):
    assert history(drafted.audit(fault)) == ("error", {"still_open": 1})


def test_the_findings_of_a_target_that_has_left_the_config_are_lost(make_fleet, dismiss):
    fleet = make_fleet(2).load(TABLE)
    fleet["d2"].sql(DRAFT)
    fleet.audit()
    del fleet.devices["d2"]
    for _ in range(2):
        audited = fleet.audit(keep_runs=1)
        assert (history(audited), "public.t on d2" in audited.report.headline()) == (("fail", {"lost": 1}), True)
    assert (dismiss("--target", "d2").code, fleet.audit().verdict) == (0, "pass")


def test_a_write_that_changed_no_compared_value_is_no_edit(dbs):
    def changed_on():
        return dbs.audit(t(exclude_columns="officer"), mismatch_grace="3d").table.changed_on

    dbs.load(TABLE)
    changed_on()
    dbs.load("", "UPDATE t SET grade = 2", "UPDATE t SET officer = 9; UPDATE t SET grade = 3 WHERE id = 2")
    assert changed_on() == {"source": 1, "target": 0, "both": 1, "unknown": 0}
    assert len(list(dbs.folder.glob("runs/audit/*/findings/*.digests"))) == 1


@pytest.mark.parametrize("entry", [t(), t(allow_missing="target")], ids=["new on both", "allowed to lack"])
def test_copies_that_never_agreed_get_their_grace_and_no_repair(dbs, pgreconcile, entry):
    dbs.load(TABLE, DRAFT * bool(entry.get("allow_missing"))).audit(entry, mismatch_grace="3d")
    dbs.load("", f"{DRAFT} ON CONFLICT DO NOTHING", "INSERT INTO t VALUES (3, 1, 4)")
    audited = dbs.audit(entry, mismatch_grace="3d")
    assert (audited.verdict, audited.table.changed_on["unknown"]) == ("warn", 1)
    repair = "repair", "--config", dbs.config_file(entry, mismatch_grace="3d"), "--mode", "upsert"
    assert [pgreconcile(*repair, "--to", side).code for side in ("source", "target")] == [1, 1]
    assert dbs.audit(entry, mismatch_grace="3d", at=night(5)).verdict == "fail"


@pytest.mark.parametrize("strategy", ["default", "shards"])
@pytest.mark.parametrize(("number", "verdict"), [(1, "fail"), (2, "warn")])
def test_one_sided_rows_that_share_a_primary_key_get_no_grace(dbs, strategy, number, verdict):
    table = "CREATE TABLE t (id serial PRIMARY KEY, email text NOT NULL UNIQUE)"
    dbs.load(table, "INSERT INTO t VALUES (1, 'right')", f"INSERT INTO t VALUES ({number}, 'wrong')")
    assert dbs.audit(strategy=strategy).verdict == verdict


def test_a_wrong_cell_without_a_key_fails_whatever_the_shards(dbs):
    dbs.load("CREATE TABLE t AS SELECT n FROM generate_series(1, 50) n", target="UPDATE t SET n = -7 WHERE n = 7")
    assert [dbs.audit(t(shards=shards), settle="0.2s", name=f"a{shards}").verdict for shards in (2, 7)] == ["fail"] * 2


@pytest.mark.parametrize("damage", [shutil.rmtree, lambda folder: next(folder.glob("*.json")).write_text("{")])
def test_an_index_is_rebuilt_from_the_runs(dbs, dismiss, damage):
    dbs.load(f"{TABLE}; CREATE TABLE u (id int PRIMARY KEY)", f"{DRAFT}, (4, 1, 1); INSERT INTO u VALUES (1)")
    dbs.audit("t", "u", at=night(1))
    for number in (2, 3):
        dbs.audit("t", at=night(number), keep_runs=1)
    dismiss("--table", "t", "--key", "4")
    damage(dbs.folder / "runs/audit/history")
    assert history(dbs.audit("t", "u", at=night(5))) == ("fail", {"still_open": 2, "overdue": 2})


def test_a_run_with_the_clock_ahead_freezes_nothing(dbs):
    dbs.load(TABLE, DRAFT).audit(at=night(365), offline_grace="2d")
    dbs.load(source="INSERT INTO t VALUES (4, 1, 1)").audit(at=night(1), offline_grace="2d", keep_runs=1)
    audited = dbs.audit(at=night(5), offline_grace="2d", keep_runs=1)
    assert (audited.table.overdue, History(audited.store).audited(None).run) == (2, audited.result.run)
    away = dbs.settings()["databases"] | {"target": {"host": "127.0.0.1", "port": free_port()}}
    offline = [dbs.audit(at=night(n), offline_grace="2d", databases=away, name="away").summary for n in (400, 1, 4)]
    assert "longer than offline_grace" in json.dumps(offline[-1])


def test_the_findings_of_a_shard_stand_when_the_target_leaves_before_the_next(make_fleet, dbs):
    fleet = make_fleet(1).load(f"{TABLE}; INSERT INTO t SELECT generate_series(3, 100), 1, 1")
    fleet["d1"].sql("UPDATE t SET grade = 2")

    def config():
        return load_config(dbs.settings(t(shards=2), databases=fleet.databases, offline_grace="7d"))

    online, run = config(), new_run("audit")
    store = Store.at(online.output_dir, online.name)
    store.start(run)
    with Audit(online, direct_connectors(online), store) as audit:
        plan = audit.plan(run)
        schemas, [first] = audit.compare_schemas(plan.units), audit.compare_rows(plan.units[:1])
    fleet.unplug("d1")
    with Audit(online, direct_connectors(config()), store) as audit:
        [second] = audit.compare_rows(plan.units[1:])
    result = conclude(online, plan, schemas, [first, second])
    assert (result.verdict, result.total("value_mismatch")) == ("fail", first.count("value_mismatch"))
