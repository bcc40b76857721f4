"""Each way to run an audit. The tests choose the tables and the output folder through the environment."""

import json
import os
from datetime import timedelta
from pathlib import Path

from airflow.providers.standard.operators.hitl import ApprovalOperator
from airflow.sdk import DAG, TaskGroup, task, task_group
from airflow.sdk.exceptions import AirflowSkipException
from airflow.sdk.execution_time.xcom import XCom

from airflow_provider_pgreconcile.operators import (
    PgReconcileOperator,
    PgReconcilePlanOperator,
    PgReconcileReportOperator,
    PgRepairOperator,
    PgSchemaDiffOperator,
    PgTableDiffOperator,
)
from airflow_provider_pgreconcile.sensors import PgSchemaDiffSensor, PgTableDiffSensor
from airflow_provider_pgreconcile.task_group import PgReconcileTaskGroup

audit = {"source_conn_id": "central", "target_conn_id": "device", **json.loads(os.environ.get("AUDIT", "{}"))}


def crash_on_table_b(context):
    if context["task"].units[0]["source_table"][1] == "b":
        raise RuntimeError("the worker died")


def migrate_after_some_looks(context):
    """Between two looks, since one that met the change would be an error."""
    looks = Path(f"{audit['output_dir']}.looks")
    with looks.open("a") as file:
        file.write(".")
    if looks.stat().st_size == 6:
        import psycopg  # Not at the top: a test checks that parsing this file loads no database library.

        with psycopg.connect(os.environ["AIRFLOW_CONN_DEVICE"]) as connection:
            connection.execute("ALTER TABLE t ADD late int DEFAULT 7")


with DAG("group"):
    PgReconcileTaskGroup(group_id="audit", **audit)

with DAG("single"):
    PgReconcileOperator(task_id="audit", **audit)

for dag_id, fault in (("by_hand", {}), ("crashing", {"pre_execute": crash_on_table_b})):
    with DAG(dag_id):
        plan = PgReconcilePlanOperator(task_id="plan", **audit)
        schemas = PgSchemaDiffOperator.partial(task_id="schemas", **audit).expand(units=plan.output)
        rows = PgTableDiffOperator.partial(task_id="rows", **audit, **fault).expand(units=plan.output)
        [schemas, rows] >> PgReconcileReportOperator(task_id="report", **audit)

with DAG("after_failed_sync"):

    @task
    def sync():
        raise RuntimeError("no connection to the device")

    sync() >> PgReconcileTaskGroup(group_id="audit", **audit)

with DAG("after_skip"):

    @task
    def holiday():
        raise AirflowSkipException

    holiday() >> PgReconcileTaskGroup(group_id="audit", **audit)

with DAG("table_sensor"):
    PgTableDiffSensor(task_id="wait", **audit, **json.loads(os.environ.get("SENSOR", "{}")))

with DAG("schema_sensor"):
    PgSchemaDiffSensor(task_id="wait", **audit, **json.loads(os.environ.get("SENSOR", "{}")))

with DAG("waiting_group"):
    PgReconcileTaskGroup(
        wait_for_sync=3,
        sensor_args={"poke_interval": 1, **json.loads(os.environ.get("SENSOR", "{}"))},
        **audit,
    )

with DAG("migrating_group"):
    PgReconcileTaskGroup(
        wait_for_sync=60, sensor_args={"poke_interval": 1, "pre_execute": migrate_after_some_looks}, **audit
    )

with DAG("impatient"):
    PgReconcileOperator(task_id="audit", execution_timeout=timedelta(seconds=8), **audit)

with DAG("by_default_args", default_args={key: value for key, value in audit.items() if key != "config"}):
    PgReconcileTaskGroup()

with DAG("config_dicts", default_args=audit):
    config = audit.get("config", {})
    PgReconcileOperator(task_id="by_default")
    PgReconcileOperator.partial(task_id="expand").expand(config=[config])
    PgReconcileOperator.partial(task_id="expand_kwargs").expand_kwargs([{"config": config}])
    with TaskGroup("group", default_args={"config": config}):
        PgReconcileOperator.partial(task_id="mapped", default_args={"config": config}).expand(strict=[True])

with DAG("approved"):

    @task
    def meddle(ti):
        """What clearing the audit does, after the source has changed: it makes another run, under the same XCom."""
        import psycopg

        with psycopg.connect(os.environ["AIRFLOW_CONN_CENTRAL"]) as connection:
            connection.execute("UPDATE t SET v = 'later' WHERE id > 2")
        later = PgReconcileOperator(task_id="again", **audit | {"fail_on": "never"}).execute({})
        XCom.delete("summary", ti.dag_id, "audit", ti.run_id)
        XCom.set("summary", later, dag_id=ti.dag_id, task_id="audit", run_id=ti.run_id)

    (
        PgReconcileOperator(task_id="audit", **audit)
        >> PgRepairOperator(task_id="dry_run", trigger_rule="all_done", **audit)
        >> meddle()
        >> PgRepairOperator(task_id="repair", apply=True, mode="mirror", **audit)
    )

with DAG("audited_again"):
    named = audit | {"name": "payments", "fail_on": "never"}
    (
        PgReconcileOperator(task_id="audit", **named)
        >> PgRepairOperator(task_id="dry_run", **named)
        >> PgReconcileOperator(task_id="again", **named)
        >> PgRepairOperator(task_id="repair", apply=True, mode="upsert", **named)
    )

with DAG("cleared_dry_run"):

    @task
    def clear(ti):
        summary = ti.xcom_pull(task_ids="dry_run", key="summary")
        assert summary["was_cleared"] is False
        XCom.delete("summary", ti.dag_id, "dry_run", ti.run_id)
        XCom.set("summary", summary | {"was_cleared": True}, dag_id=ti.dag_id, task_id="dry_run", run_id=ti.run_id)

    (
        PgReconcileOperator(task_id="audit", **audit | {"fail_on": "never"})
        >> PgRepairOperator(task_id="dry_run", **audit)
        >> clear()
        >> ApprovalOperator(task_id="approval", subject="Repair?")
        >> PgRepairOperator(task_id="repair", apply=True, **audit)
    )

shared = {key: value for key, value in audit.items() if key not in ("target_conn_id", "output_dir")}
devices = [{"target_conn_id": one, "output_dir": f"{audit.get('output_dir')}/{one}"} for one in ("device", "other")]
repair = {"task_id": "repair", "apply": True, "trigger_rule": "all_done", **shared}

with DAG("mapped_tasks"):
    audits = PgReconcileOperator.partial(task_id="audit", **shared).expand_kwargs(devices)
    audits >> PgRepairOperator.partial(**repair).expand_kwargs(devices)

with DAG("mapped_group"):

    @task_group
    def each(target_conn_id, output_dir):
        own = {"target_conn_id": target_conn_id, "output_dir": output_dir}
        PgReconcileOperator(task_id="audit", **shared, **own) >> PgRepairOperator(**repair, **own)

    each.expand_kwargs(devices)
