"""What the engine needs from Airflow: ways to connect, and a place for its files."""

from copy import copy
from pathlib import Path
from typing import Any, cast
from urllib.parse import urlsplit

import psycopg
from airflow.providers.postgres.hooks.postgres import PostgresHook
from airflow.sdk import ObjectStoragePath
from airflow.sdk.exceptions import AirflowNotFoundException

from .connections import direct_connector
from .engine.config import Database, FullConfig
from .engine.errors import AuditError, ConfigError
from .engine.model import Both, Side
from .engine.postgres.session import Connect
from .engine.store import Store


def connectors(config: FullConfig) -> Both[Connect]:
    return Both.of(lambda side: _connector(side, getattr(config.databases, side)))


def _connector(side: Side, database: Database) -> Connect:
    conn_id = database.get("conn_id")
    if conn_id is None:
        return direct_connector(side, database)
    hook = PostgresHook(postgres_conn_id=conn_id)
    try:
        _ = hook.connection  # looked up once, in the task's own thread, and cached
    except AirflowNotFoundException:
        raise ConfigError(f"Airflow has no connection '{conn_id}' for the {side}. Add it, or correct the id.") from None

    def connect() -> psycopg.Connection[Any]:
        # A hook holds one connection at a time, and the engine's threads each open their own.
        return cast("psycopg.Connection[Any]", copy(hook).get_conn())

    return connect


def open_store(output_dir: str, name: str, airflow_home: Path) -> Store:
    """A URL such as `s3://conn_id@bucket/path` takes its credentials from that Airflow connection."""
    url = urlsplit(output_dir)
    if not url.scheme:
        return Store.at(str(airflow_home / Path(output_dir).expanduser()), name)
    if not url.username or url.password:
        return Store.at(output_dir, name)
    try:
        path = ObjectStoragePath(output_dir)
        return Store(path.fs, path.path, name)
    except (ValueError, ImportError, AirflowNotFoundException) as error:
        raise AuditError(f"Cannot use output_dir: {error}. Check its connection and provider.") from None
