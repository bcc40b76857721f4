from __future__ import annotations

from typing import Any
from urllib.parse import quote, urlsplit

from airflow.sdk import BaseOperatorLink, conf

URL_PREFIX = "/pgreconcile"
LOCATION_KEY = "pgreconcile_location"  # the XCom that tells the API server where a run's files are


def report_path(dag_id: str, run_id: str) -> str:
    base = urlsplit(conf.get("api", "base_url", fallback="") or "").path.rstrip("/")
    return f"{base}{URL_PREFIX}/{dag_id}/{run_id}"


class ReportLink(BaseOperatorLink):
    name = "Audit report"

    def get_link(self, operator: Any, *, ti_key: Any) -> str:
        dag_id, run_id, task_id = (quote(part, safe="") for part in (ti_key.dag_id, ti_key.run_id, ti_key.task_id))
        return f"{report_path(dag_id, run_id)}?task_id={task_id}"
