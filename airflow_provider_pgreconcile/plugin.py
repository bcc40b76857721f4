"""Puts each run's report in Airflow's UI. Every Airflow process loads this module, so it imports little."""

from __future__ import annotations

from functools import cached_property
from typing import Any

from airflow.plugins_manager import AirflowPlugin

from .links import URL_PREFIX, report_path


class _LazyApp:
    """Only the API server ever calls it."""

    @cached_property
    def _app(self) -> Any:
        from .web import app

        return app

    async def __call__(self, *request: Any) -> None:
        await self._app(*request)


class PgReconcilePlugin(AirflowPlugin):
    name = "pgreconcile"
    fastapi_apps = [{"name": "pgreconcile", "app": _LazyApp(), "url_prefix": URL_PREFIX}]  # noqa: RUF012
    external_views = [  # noqa: RUF012
        {
            "name": "Audit report",
            "destination": "dag_run",
            "url_route": "pgreconcile",
            "href": report_path("{DAG_ID}", "{RUN_ID}"),
        }
    ]
