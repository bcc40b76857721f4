import json
from dataclasses import dataclass

import pytest
from aiosmtpd.controller import Controller
from aiosmtpd.handlers import Message

from dev.cluster import free_port
from dev.demo import DATA
from dev.deployment import Deployment, wait_until
from tests.harness import Database
from tests.reports.conftest import browser  # noqa: F401


class Inbox(Message):
    def __init__(self):
        super().__init__()
        self.mails = []

    def handle_message(self, message):
        self.mails.append(message)


@dataclass
class World:
    airflow: Deployment
    databases: dict
    mails: list

    def runs(self, dag_id):
        return self.airflow.api("GET", f"dags/{dag_id}/dagRuns?order_by=id")["dag_runs"]

    def tasks(self, run):
        return self.airflow.api("GET", f"{self.path(run)}/taskInstances")["task_instances"]

    def path(self, run):
        return f"dags/{run['dag_id']}/dagRuns/{run['dag_run_id']}"

    def trigger(self, dag_id):
        return self.airflow.api("POST", f"dags/{dag_id}/dagRuns", logical_date=None)

    def state(self, run):
        """Once it has finished."""
        return wait_until(lambda: {self.airflow.api("GET", self.path(run))["state"]} & {"success", "failed"}).pop()

    def summary(self, run):
        entry = self.airflow.api("GET", f"{self.path(run)}/taskInstances/audit.report/xcomEntries/summary")
        return json.loads(self.airflow.bucket.cat(entry["value"]["summary"]))


@pytest.fixture(scope="session")
def world(cluster_for, tmp_path_factory):
    """The example DAGs, on the demo's data. The third device is away."""
    databases = {name: Database(cluster_for("source")) for name in ("central", "device", "device_02")}
    for database in databases.values():
        database.sql((DATA / "1_both.sql").read_text())
    inbox = Inbox()
    mail = Controller(inbox, hostname="127.0.0.1", port=free_port())
    smtp = {
        "conn_type": "smtp",
        "host": "127.0.0.1",
        "port": mail.port,
        "extra": {"disable_ssl": True, "disable_tls": True},
    }
    variables = {f"AIRFLOW_CONN_{name.upper()}": database.url for name, database in databases.items()} | {
        "AIRFLOW_CONN_DEVICE_03": cluster_for("source").url(port=free_port()),
        "AIRFLOW_CONN_SMTP_DEFAULT": json.dumps(smtp),
    }
    mail.start()
    with Deployment(tmp_path_factory.mktemp("deployment"), variables) as airflow:
        wanted = {"fleet_audit", "fleet_export", "approved_repair", "wait_for_replica"}
        wait_until(lambda: wanted <= {dag["dag_id"] for dag in airflow.api("GET", "dags")["dags"]})
        for dag_id in wanted:
            airflow.api("PATCH", f"dags/{dag_id}", is_paused=False)
        yield World(airflow, databases, inbox.mails)
    mail.stop()
