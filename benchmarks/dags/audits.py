import os

from airflow.providers.standard.operators.python import PythonOperator
from airflow.sdk import DAG

from airflow_provider_pgreconcile.operators import PgReconcileOperator
from airflow_provider_pgreconcile.task_group import PgReconcileTaskGroup

with DAG("operator"):
    PgReconcileOperator(task_id="audit", config=os.environ["AUDIT_CONFIG"])

with DAG("group"):
    PgReconcileTaskGroup(group_id="audit", config=os.environ["AUDIT_CONFIG"])

with DAG("nothing"):
    PythonOperator(task_id="nothing", python_callable=lambda: None)
