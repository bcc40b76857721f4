"""Turns a database's settings into a way to connect. Credentials stay in here."""

import os
from collections.abc import Sequence
from functools import partial

import psycopg
from psycopg.conninfo import conninfo_to_dict

from .engine.config import Database, FullConfig
from .engine.errors import ConfigError
from .engine.model import database_label
from .engine.postgres.session import Connect


def default_keywords() -> dict[str, str]:
    """A server that is gone is noticed within 15 seconds when connecting, and within about a minute later on."""
    return {
        "fallback_application_name": "pgreconcile",
        "connect_timeout": os.environ.get("PGCONNECT_TIMEOUT", "15"),
        "keepalives_idle": "30",
        "keepalives_interval": "10",
        "keepalives_count": "4",
    }


def direct_connectors(config: FullConfig, targets: Sequence[str] = ()) -> dict[str, Connect]:
    return {name: direct_connector(name, database) for name, database in config.databases.chosen(targets).items()}


def direct_connector(name: str, database: Database) -> Connect:
    given = database.keywords
    if "conn_id" in given:
        label = database_label(name)
        raise ConfigError(f"The {label} is given by conn_id, which only Airflow can look up. Give host or url.")
    url = given.pop("url", "")
    if "host" in given and not given.keys() & {"user", "service"} and not url:
        given["user"] = os.environ.get("PGUSER", "postgres")
    keywords = default_keywords() | _parse_url(name, url) | given
    return partial(psycopg.connect, psycopg.conninfo.make_conninfo("", **keywords))


def without_password(name: str, url: str) -> dict[str, str]:
    return {key: value for key, value in _parse_url(name, url).items() if "password" not in key}


def _parse_url(name: str, url: str) -> dict[str, str]:
    # libpq's own messages quote the URL. It also takes the end of a password that holds @ or / for the host or port.
    try:
        parts = {key: str(value) for key, value in conninfo_to_dict(url).items()}
        misread = "@" in parts.get("host", "")[1:] + parts.get("dbname", "")
        if not misread and parts.get("port", "0").replace(",", "0").isdecimal():
            return parts
    except (psycopg.Error, UnicodeError):
        pass
    if url.startswith(("jdbc:", "postgresql+")):
        remedy = "Start it with just postgresql://, without jdbc: or a driver's name."
    elif "?" in url.rpartition("@")[2]:
        remedy = "After the ?, keep only libpq's own parameters, such as sslmode, and not schema or currentSchema."
    else:
        remedy = "Write punctuation in the password as %40 for @, %2F for / and so on."
    raise ConfigError(
        f"The {database_label(name)}'s URL is not like postgresql://user:password@host:5432/dbname. {remedy}"
    )
