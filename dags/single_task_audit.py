"""A whole audit in one task, from a config file that lies beside this one."""

from airflow.sdk import DAG

from airflow_provider_pgreconcile.operators import PgReconcileOperator

with DAG("single_task_audit", schedule="@daily"):
    PgReconcileOperator(task_id="audit", config="buildings.yaml")
