from __future__ import annotations

from typing import Any
from urllib.parse import quote, urlsplit

from airflow.sdk import BaseOperatorLink, conf

URL_PREFIX = "/pgreconcile"
LOCATION_KEY = "pgreconcile_location"  # the XCom that tells the API server where a run's files are


def report_path(dag_id: str, run_id: str) -> str:
    base = urlsplit(conf.get("api", "base_url", fallback="") or "").path.rstrip("/")
    return f"{base}{URL_PREFIX}/{dag_id}/{run_id}"


def task_name(instance: Any) -> str:
    index = instance.map_index
    return str(instance.task_id) if index is None or index < 0 else f"{instance.task_id}[{index}]"


class ReportLink(BaseOperatorLink):
    name = "Audit report"

    def get_link(self, operator: Any, *, ti_key: Any) -> str:
        dag_id, run_id, task_id = (quote(part, safe="") for part in (ti_key.dag_id, ti_key.run_id, task_name(ti_key)))
        has_own_report = not getattr(operator, "units", None)  # a sensor in a task group has none
        return report_path(dag_id, run_id) + f"?task_id={task_id}" * has_own_report
