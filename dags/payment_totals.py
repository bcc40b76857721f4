"""Each morning, checks the last seven closed days by district, and lists the rows behind any total that is off."""

from airflow.sdk import DAG

from airflow_provider_pgreconcile.task_group import PgReconcileTaskGroup

with DAG("payment_totals", schedule="0 2 * * *"):
    PgReconcileTaskGroup(
        group_id="audit",
        source_conn_id="central",
        target_conn_id="device",
        aggregates=[
            {
                "name": "daily-payments",
                "source_table": "finance.payments",
                "measures": {"rows": "count(*)", "total": "sum(amount)"},
                "window": {"column": "paid_at", "every": "day", "last": 7, "timezone": "Asia/Kathmandu"},
                "group_by": ["district"],
                "relative_tolerance": 0.001,
                "drill_down": True,
            }
        ],
    )
