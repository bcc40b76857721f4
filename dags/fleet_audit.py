"""Audits the devices that have just synced, and all each night. It mails a failure, and a pass starts an export."""

from datetime import timedelta

from airflow.providers.smtp.notifications.smtp import SmtpNotifier
from airflow.sdk import DAG, Asset, task

from airflow_provider_pgreconcile.schedules import after_syncs_and_at
from airflow_provider_pgreconcile.task_group import PgReconcileTaskGroup

# A sync job names its device: outlet_events[fleet_synced].extra = {"target": "device_02"}
fleet_synced = Asset("fleet_synced")
fleet_audited = Asset("fleet_audited")

summary = "ti.xcom_pull(task_ids='audit.report', key='summary')"
email = SmtpNotifier(
    to="data-managers@example.org",
    from_email="airflow@example.org",
    subject=f"Fleet audit: {{{{ {summary}.verdict }}}}",
    html_content=f"<pre>{{{{ {summary}.markdown | e }}}}</pre>",
)

with DAG("fleet_audit", schedule=after_syncs_and_at("0 2 * * *", fleet_synced), max_active_runs=1):
    PgReconcileTaskGroup(
        source_conn_id="central",
        target_conn_ids=["device", "device_02", "device_03"],
        offline_grace="7d",
        tables=[{"source_table": "finance.payments", "shards": 2}],
        output_dir="{{ var.value.get('pgreconcile_output_dir', 'pgreconcile-runs') }}",
        retries=2,
        retry_delay=timedelta(seconds=10),
        outlets=[fleet_audited],
        report_args={"on_failure_callback": email},
    )

with DAG("fleet_export", schedule=fleet_audited):

    @task
    def export(triggering_asset_events) -> None:
        """It runs only after a pass or a warning. The event tells which, and which devices it covers."""
        for event in triggering_asset_events[fleet_audited]:
            print(event.extra["verdict"], event.extra["targets"], event.extra["counts"])

    export()
