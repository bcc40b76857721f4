"""One story, told in order, on one deployment."""

import json
import signal
from urllib.parse import quote

import httpx
import psutil
import psycopg
import pytest

from airflow_provider_pgreconcile.engine.errors import AuditError
from airflow_provider_pgreconcile.engine.store import Store, new_run
from airflow_provider_pgreconcile.links import LOCATION_KEY
from dev.deployment import PASSWORD, WORKERS, wait_until


def burst(world, *devices):
    """Sends an event for each device, and returns the run that follows."""
    airflow, before = world.airflow, len(world.runs("fleet_audit"))
    [asset] = [one for one in airflow.api("GET", "assets")["assets"] if one["name"] == "fleet_synced"]
    airflow.processes["scheduler"].send_signal(signal.SIGSTOP)  # so that all are waiting when it next looks
    try:
        for device in devices:
            airflow.api("POST", "assets/events", asset_id=asset["id"], extra={"target": device})
    finally:
        airflow.processes["scheduler"].send_signal(signal.SIGCONT)
    return wait_until(lambda: world.runs("fleet_audit")[before:])[0]


def answer(world, run, choice):
    path = f"{world.path(run)}/taskInstances/approval/-1/hitlDetails"
    wait_until(lambda: any(task["state"] in ("awaiting_input", "deferred") for task in world.tasks(run)))
    assert "Would update 1 row(s)" in world.airflow.api("GET", path)["body"]
    world.airflow.api("PATCH", path, chosen_options=[choice])


def verdicts(summary):
    return {target["name"]: target["verdict"] for target in summary["targets"]}


def test_the_timer_covers_every_device(world):
    times = [f"next_dagrun{suffix}" for suffix in ("", "_create_after", "_data_interval_start", "_data_interval_end")]
    a_day_earlier = ", ".join(f"{time} = {time} - interval '1 day'" for time in times)
    world.airflow.metadata.execute(f"UPDATE dag SET {a_day_earlier} WHERE dag_id = 'fleet_audit'")
    [run] = wait_until(lambda: world.runs("fleet_audit"), 30)
    assert (run["run_type"], world.state(run)) == ("scheduled", "success")
    assert verdicts(world.summary(run)) == {"device": "pass", "device_02": "pass", "device_03": "warn"}
    assert world.state(wait_until(lambda: world.runs("fleet_export"))[0]) == "success"


def test_a_burst_of_events_gives_one_run_that_is_red_on_a_mismatch(world):
    world.databases["central"].sql("UPDATE finance.payments SET amount = 1 WHERE id = 7")
    world.databases["device_02"].sql("UPDATE finance.payments SET amount = 1 WHERE id = 7")
    run = burst(world, "device", "device_02", "device")
    assert (world.state(run), len(world.runs("fleet_audit"))) == ("failed", 2)
    summary = world.summary(run)
    assert verdicts(summary) == {"device": "fail", "device_02": "pass"}
    assert (summary["tables"][0]["counts"]["same"], summary["tables"][0]["changed_on"]["source"]) == (14399, 1)

    [mail] = wait_until(lambda: world.mails)
    assert mail["Subject"] == "Fleet audit: fail"
    assert any(b"1 real mismatch" in (part.get_payload(decode=True) or b"") for part in mail.walk())
    assert len(world.runs("fleet_export")) == 1

    def failed_assertions():
        events = map(json.loads, (world.airflow.folder / "lineage.jsonl").read_text().splitlines())
        inputs = [dataset for event in events if event["eventType"] == "FAIL" for dataset in event.get("inputs", ())]
        found = [one for dataset in inputs for one in dataset["inputFacets"]["dataQualityAssertions"]["assertions"]]
        return {one.get("column") for one in found if not one["success"]}

    assert wait_until(failed_assertions, 30) == {None, "amount"}


def test_the_report_is_in_the_ui_for_those_who_may_read_the_dag(world, browser):
    airflow, run = world.airflow, world.runs("fleet_audit")[1]
    page = browser.new_page(viewport={"width": 1400, "height": 900})
    page.set_default_timeout(90_000)
    page.goto(f"{airflow.url}/auth/login")
    page.locator("input[name=username]").fill("admin")
    page.locator("input[name=password]").fill(PASSWORD)
    page.locator("button[type=submit]").click()
    page.wait_for_url(lambda url: "/auth/" not in url)
    page.goto(f"{airflow.url}/dags/fleet_audit/runs/{quote(run['dag_run_id'])}")
    page.get_by_text("Audit report").first.click()
    assert page.frame_locator("iframe").locator("h1").inner_text() == "Fail"
    page.screenshot(path=airflow.folder / "tab.png")

    def get(path, user=None):
        headers = {"Authorization": f"Bearer {airflow.token(user)}"} if user else {}
        return httpx.get(airflow.url + path, headers=headers, timeout=60, trust_env=False)

    link = airflow.api("GET", f"{world.path(run)}/taskInstances/audit.report/links")["extra_links"]["Audit report"]
    assert [get(link, user).status_code for user in (None, "outsider", "admin")] == [401, 403, 200]

    # An XCom that is edited to name another run's folder does not open it.
    first, entry = world.runs("fleet_audit")[0], f"taskInstances/audit.report/xcomEntries/{LOCATION_KEY}"
    location = airflow.api("GET", f"{world.path(run)}/{entry}")["value"]
    own = f"/pgreconcile/fleet_audit/{quote(first['dag_run_id'])}"
    assert get(own, "admin").status_code == 200
    airflow.api("PATCH", f"{world.path(first)}/{entry}", value=location)
    assert get(own, "admin").status_code == 404


def test_a_rejected_repair_fails_and_an_approved_one_releases_a_deferred_sensor(world):
    waiting = world.trigger("wait_for_replica")
    wait_until(lambda: any(task["state"] == "deferred" for task in world.tasks(waiting)))
    for choice, state, amount in (("Reject", "failed", 500), ("Approve", "success", 1)):
        run = world.trigger("approved_repair")
        answer(world, run, choice)
        assert world.state(run) == state
        assert world.databases["device"].sql("SELECT amount FROM finance.payments WHERE id = 7") == [(amount,)]
    assert world.state(waiting) == "success"


def test_an_approval_after_a_clear_writes_only_what_was_shown(world):
    central, device = world.databases["central"], world.databases["device"]
    changed = "SELECT id FROM finance.payments WHERE amount = 2"
    central.sql("UPDATE finance.payments SET amount = 2 WHERE id = 8")
    answer(world, run := world.trigger("approved_repair"), "Reject")
    assert world.state(run) == "failed"
    central.sql("UPDATE finance.payments SET amount = 2 WHERE id BETWEEN 9 AND 2000")
    world.airflow.api("POST", f"{world.path(run)}/clear", dry_run=False, only_failed=True)
    answer(world, run, "Approve")
    assert (world.state(run), device.sql(changed)) == ("failed", [(8,)])
    for database in world.databases.values():
        database.sql("UPDATE finance.payments SET amount = 2 WHERE id BETWEEN 8 AND 2000")


def test_clearing_one_tables_tasks_after_the_repair_turns_the_run_green(world):
    run = world.runs("fleet_audit")[1]
    cleared = {"task_ids": [["audit.table_diff", 0], ["audit.table_diff", 1], "audit.report"], "only_failed": False}
    world.airflow.api(
        "POST", "dags/fleet_audit/clearTaskInstances", dag_run_id=run["dag_run_id"], dry_run=False, **cleared
    )
    assert (world.state(run), world.summary(run)["verdict"]) == ("success", "pass")


def test_the_answer_is_right_after_a_worker_is_killed_in_mid_task(world):
    airflow, device = world.airflow, world.databases["device_02"]
    device.sql("DELETE FROM finance.payments WHERE id > 14397")
    with psycopg.connect(device.url) as holder:
        holder.execute("LOCK finance.payments")
        run = burst(world, "device_02")
        blocked = wait_until(
            lambda: device.sql("SELECT client_port FROM pg_stat_activity WHERE wait_event = 'relation'")
        )
        [pid] = [one.pid for one in psutil.net_connections() if one.laddr and one.laddr.port == blocked[0][0]]
        ancestors = {process.pid for process in psutil.Process(pid).parents()}
        [victim] = [name for name in WORKERS if airflow.processes[name].pid in ancestors]
        airflow.kill(victim)
    assert world.state(run) == "success"
    assert max(task["try_number"] for task in world.tasks(run)) > 1
    [table] = world.summary(run)["tables"]
    assert (table["counts"]["same"], table["counts"]["only_in_source"], table["history"]["new"]) == (14397, 3, 3)


def test_a_mistyped_bucket_is_an_error_and_is_not_created(world):
    with pytest.raises(AuditError, match="'adits' of output_dir does not exist"):
        Store(world.airflow.bucket, "adits/runs", "audit").start(new_run("audit"))
    assert not world.airflow.bucket.exists("adits")
