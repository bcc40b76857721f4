"""What the engine needs from Airflow: ways to connect, and a place for its files."""

import json
import re
from collections.abc import Sequence
from copy import copy
from functools import partial
from typing import Any, NoReturn, cast

import psycopg
from airflow.providers.postgres.hooks.postgres import PostgresHook
from airflow.sdk import ObjectStoragePath
from airflow.sdk.exceptions import AirflowNotFoundException

from .connections import default_keywords, direct_connector
from .engine.config import Database, FullConfig
from .engine.errors import AuditError, ConfigError, ConnectionFailedError
from .engine.model import Side, database_label
from .engine.postgres.session import Connect
from .engine.store import Store
from .engine.urls import may_hold_password


def connectors(config: FullConfig, targets: Sequence[str] = ()) -> dict[str, Connect]:
    """A target that the config lacks is an error of its own, and the others go on."""
    known = [name for name in targets if name in config.targets]
    chosen = config.databases.chosen(known) if known or not targets else {str(Side.SOURCE): config.databases.source}
    unknown = {
        f"{name} (unknown)": partial(_refuse, f"The config has no target '{name}'. Add it, or correct its name.")
        for name in targets
        if name not in known
    }
    return {name: _connector(name, database) for name, database in chosen.items()} | unknown


def _connector(name: str, database: Database) -> Connect:
    conn_id = database.keywords.get("conn_id")
    if conn_id is None:
        return direct_connector(name, database)
    hook = PostgresHook(postgres_conn_id=conn_id)
    try:
        connection = hook.connection  # looked up once, in the task's own thread, and cached
    except AirflowNotFoundException:
        message = f"Airflow has no connection '{conn_id}' for the {database_label(name)}. Add it, or correct the id."
        if name == Side.SOURCE:
            raise ConfigError(message) from None
        return partial(_refuse, message)  # the other targets go on
    # The hook hands a connection's extras to libpq.
    connection.extra = json.dumps(default_keywords() | connection.extra_dejson)

    def connect() -> psycopg.Connection[Any]:
        # A hook holds one connection at a time, and the engine's threads each open their own.
        try:
            return cast("psycopg.Connection[Any]", copy(hook).get_conn())
        except psycopg.Error:
            raise
        except Exception as error:  # from a cloud's client, whose message may quote a secret
            message = f"The connection '{conn_id}' raised {type(error).__name__}. Check its extras and its provider."
            raise ConnectionFailedError(name, message, refused=True) from None

    return connect


def _refuse(message: str) -> NoReturn:
    raise ConfigError(message)


def open_store(output_dir: str, name: str) -> Store:
    """A URL such as `s3://conn_id@bucket/path` takes its credentials from that Airflow connection."""
    if may_hold_password(output_dir) or not re.match(r"[\w+.-]+://[^/?#]+@", output_dir):
        return Store.at(output_dir, name)
    try:
        path = ObjectStoragePath(output_dir)
        return Store(path.fs, path.path, name)
    except (ValueError, ImportError, AirflowNotFoundException) as error:
        raise AuditError(f"Cannot use output_dir: {error}. Check its connection and provider.") from None
