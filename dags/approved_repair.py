"""If the audit fails, shows what a repair would change, and applies just that once someone has approved it."""

from airflow.providers.standard.operators.hitl import ApprovalOperator
from airflow.sdk import DAG, task
from airflow.sdk.exceptions import AirflowFailException

from airflow_provider_pgreconcile.links import report_path
from airflow_provider_pgreconcile.operators import PgReconcileOperator, PgRepairOperator

audit = {
    "name": "payments",
    "source_conn_id": "central",
    "target_conn_id": "device",
    "tables": [{"source_table": "finance.payments", "key_columns": "id", "mode": "upsert"}],
    "strict": True,
    "output_dir": "{{ var.value.get('pgreconcile_output_dir', 'pgreconcile-runs') }}",
}
report = report_path("approved_repair", "{{ run_id | urlencode }}") + "?task_id=audit"


@task
def has_rows(dry_run):
    if not dry_run["rows"]:
        raise AirflowFailException("A repair would write nothing, so nobody is asked. See the audit's report.")


with DAG("approved_repair"):
    dry_run = PgRepairOperator(task_id="dry_run", trigger_rule="all_failed", **audit)
    PgReconcileOperator(task_id="audit", **audit) >> dry_run
    (
        has_rows(dry_run.output)
        >> ApprovalOperator(
            task_id="approval",
            subject="Repair the device's payments?",
            body="```\n{{ ti.xcom_pull(task_ids='dry_run')['text'] }}\n```\n" + f"[See their values]({report})",
            fail_on_reject=True,  # or else a rejection would skip the rest, and leave the run green
        )
        >> PgRepairOperator(task_id="repair", apply=True, **audit)
        # Also after a rejection or a partial repair, so that the data has the last word.
        >> PgReconcileOperator(task_id="recheck", trigger_rule="none_skipped", **audit)
    )
