"""Waits for a replica to catch up before a job reads it."""

from airflow.providers.standard.operators.empty import EmptyOperator
from airflow.sdk import DAG

from airflow_provider_pgreconcile.sensors import PgTableDiffSensor

with DAG("wait_for_replica"):
    PgTableDiffSensor(
        task_id="caught_up",
        source_conn_id="central",
        target_conn_id="device",
        tables=[{"source_table": "finance.payments"}],
        output_dir="{{ var.value.get('pgreconcile_output_dir', 'pgreconcile-runs') }}",
        deferrable=True,
        poke_interval=10,
        timeout=600,
    ) >> EmptyOperator(task_id="read_the_replica")
