"""A sync job uploads a field device's forms each night. Its asset event then starts the audit."""

from airflow.providers.postgres.hooks.postgres import PostgresHook
from airflow.sdk import DAG, Asset, task

from airflow_provider_pgreconcile.task_group import PgReconcileTaskGroup

device_synced = Asset("device_synced")

with DAG("device_sync", schedule="0 1 * * *"):

    @task(outlets=[device_synced])
    def upload_submitted_forms() -> None:
        """Your own sync job goes here. All that the audit needs from it is the outlet."""
        forms = PostgresHook("device").get_records("SELECT * FROM inspections WHERE submitted")
        insert = "INSERT INTO inspections VALUES (%s, %s, %s, %s, %s, %s, %s) ON CONFLICT DO NOTHING"
        with PostgresHook("central").get_conn() as central:
            central.cursor().executemany(insert, forms)

    upload_submitted_forms()

with DAG("nightly_audit", schedule=device_synced):
    PgReconcileTaskGroup(group_id="audit", source_conn_id="central", target_conn_id="device", config="inspections.yaml")
