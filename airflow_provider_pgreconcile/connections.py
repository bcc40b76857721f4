"""Turns a database's settings into a way to connect. Credentials stay in here."""

import os
from functools import partial

import psycopg
from psycopg.conninfo import conninfo_to_dict

from .engine.config import Database, FullConfig
from .engine.errors import ConfigError
from .engine.model import Both, Side
from .engine.postgres.session import Connect

_DEFAULTS = {"fallback_application_name": "pgreconcile", "keepalives_idle": "30", "keepalives_interval": "10"}
_CONNECT_TIMEOUT = "15"


def direct_connectors(config: FullConfig) -> Both[Connect]:
    return Both.of(lambda side: direct_connector(side, getattr(config.databases, side)))


def direct_connector(side: Side, database: Database) -> Connect:
    if "conn_id" in database:
        raise ConfigError(f"The {side} is given by conn_id, which only Airflow can look up. Give host or url.")
    given = {key: value for key, value in database.items() if key != "url"}
    if "host" in given and not given.keys() & {"user", "service"} and "url" not in database:
        given["user"] = os.environ.get("PGUSER", "postgres")
    timeout = {"connect_timeout": os.environ.get("PGCONNECT_TIMEOUT", _CONNECT_TIMEOUT)}
    keywords = _DEFAULTS | timeout | _parse_url(side, database.get("url") or "") | given
    return partial(psycopg.connect, psycopg.conninfo.make_conninfo("", **keywords))


def without_password(side: Side, url: str) -> dict[str, str]:
    return {key: value for key, value in _parse_url(side, url).items() if "password" not in key}


def _parse_url(side: Side, url: str) -> dict[str, str]:
    # libpq's own messages quote the URL. It also takes the end of a password that holds @ or / for the host or port.
    try:
        parts = {key: str(value) for key, value in conninfo_to_dict(url).items()}
        misread = "@" in parts.get("host", "")[1:] + parts.get("dbname", "")
        if not misread and parts.get("port", "0").replace(",", "0").isdecimal():
            return parts
    except (psycopg.Error, UnicodeError):
        pass
    raise ConfigError(
        f"The {side}'s URL is not like postgresql://user:password@host:5432/dbname. "
        "Write punctuation in the password as %40 for @, %2F for / and so on."
    )
