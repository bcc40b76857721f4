"""Serves a DAG run's report from `output_dir`, within Airflow's API server."""

from __future__ import annotations

from typing import Any
from urllib.parse import urlsplit

from airflow.api_fastapi.auth.managers.models.resource_details import DagAccessEntity
from airflow.api_fastapi.core_api.security import requires_access_dag
from airflow.models.xcom import XComModel
from airflow.utils.session import create_session
from fastapi import Depends, FastAPI
from fastapi.responses import HTMLResponse

from .engine.errors import AuditError
from .engine.store import HTML_FILE
from .hooks import open_store
from .links import LOCATION_KEY, task_name
from .reports.page import render_notice

_STORES = ("", "file", "s3", "s3a", "gs", "gcs", "abfs", "abfss", "adl", "az", "wasb", "wasbs")
_HEADERS = {
    # The sandbox gives the page an origin of its own, so that no script in it could act as the user.
    "Content-Security-Policy": "sandbox allow-scripts allow-modals; default-src 'none'; img-src data:; "
    "style-src 'unsafe-inline'; script-src 'unsafe-inline'; frame-ancestors 'self'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "private, no-store",
}

app = FastAPI(openapi_url=None)


# Airflow leaves a plugin's routes open, and finds the DAG to authorize only under the name `dag_id`.
@app.get("/{dag_id}/{run_id}", dependencies=[Depends(requires_access_dag("GET", DagAccessEntity.XCOM))])
def report(dag_id: str, run_id: str, task_id: str | None = None) -> HTMLResponse:
    locations = _locations(dag_id, run_id)
    if task_id is None and len(locations) > 1:
        headers = _HEADERS | {"Content-Security-Policy": "default-src 'none'; frame-ancestors 'self'"}
        return HTMLResponse(render_notice("This run has several audits.", sorted(locations)), headers=headers)
    location = locations.get(task_id or next(iter(locations), ""))
    try:
        if location is None:
            raise AuditError("This run has no audit, or its audit has not finished.")
        return HTMLResponse(_read(location, dag_id, run_id), headers=_HEADERS)
    except AuditError as error:
        return HTMLResponse(render_notice(str(error)), status_code=404, headers=_HEADERS)


def _locations(dag_id: str, run_id: str) -> dict[str, Any]:
    with create_session() as session:
        rows = session.scalars(XComModel.get_many(run_id=run_id, dag_ids=dag_id, key=LOCATION_KEY))
        return {task_name(row): XComModel.deserialize_value(row) for row in rows}


def _read(location: Any, dag_id: str, run_id: str) -> bytes:
    """Users can edit an XCom, so the folder that it names must itself say that it belongs to this DAG run."""
    gone = AuditError("The report is not in output_dir. It has been pruned, or the API server cannot read there.")
    try:
        output_dir, name, run = (str(location[key]) for key in ("output_dir", "name", "run_id"))
        if urlsplit(output_dir).scheme not in _STORES or "::" in output_dir:
            raise gone
        store = open_store(output_dir, name)
        if store.owner_of(run) == [dag_id, run_id]:
            return store.read(f"{run}/{HTML_FILE}")
    except (AuditError, LookupError, TypeError, ValueError):
        pass
    raise gone
