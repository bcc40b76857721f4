"""If the audit fails, shows what a repair would change, and applies it once someone has approved that."""

from airflow.providers.standard.operators.hitl import ApprovalOperator
from airflow.sdk import DAG

from airflow_provider_pgreconcile.operators import PgReconcileOperator, PgRepairOperator

audit = {
    "name": "payments",
    "source_conn_id": "central",
    "target_conn_id": "device",
    "tables": [{"source_table": "finance.payments", "key_columns": "id", "mode": "upsert"}],
    "strict": True,
    "output_dir": "{{ var.value.get('pgreconcile_output_dir', 'pgreconcile-runs') }}",
}

with DAG("approved_repair"):
    (
        PgReconcileOperator(task_id="audit", **audit)
        >> PgRepairOperator(task_id="dry_run", trigger_rule="all_failed", **audit)
        >> ApprovalOperator(
            task_id="approval",
            subject="Repair the device's payments?",
            body="```\n{{ ti.xcom_pull(task_ids='dry_run')['text'] }}\n```",
            fail_on_reject=True,  # or else a rejection would skip the rest, and leave the run green
        )
        >> PgRepairOperator(task_id="repair", apply=True, **audit)
        >> PgReconcileOperator(task_id="recheck", **audit)
    )
