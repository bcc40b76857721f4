"""The config's `databases`: the one section that holds credentials."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

from pydantic import Field, create_model, model_validator

from ..errors import ConfigError, did_you_mean, some_of
from ..model import Side, digest
from .section import Section
from .values import Duration, Text

# Listed here because asking libpq means importing psycopg, which `validate` cannot afford. A test keeps it complete.
LIBPQ_KEYWORDS = """
    application_name channel_binding client_encoding connect_timeout dbname fallback_application_name gssdelegation
    gssencmode gsslib host hostaddr keepalives keepalives_count keepalives_idle keepalives_interval krbsrvname
    load_balance_hosts max_protocol_version min_protocol_version oauth_client_id oauth_client_secret oauth_issuer
    oauth_scope options passfile password port replication require_auth requirepeer scram_client_key scram_server_key
    service ssl_max_protocol_version ssl_min_protocol_version sslcert sslcertmode sslcompression sslcrl sslcrldir sslkey
    sslkeylogfile sslmode sslnegotiation sslpassword sslrootcert sslsni target_session_attrs tcp_user_timeout user
""".split()  # noqa: SIM905

_CREDENTIALS = re.compile(r"://.*@|password\s*=\s*('(\\.|[^'])*'|[^&\s]*)")
_KEYWORDS: dict[str, Any] = {key: (Text, Field("", repr=False)) for key in ("url", "conn_id", *LIBPQ_KEYWORDS)}


class Database(create_model("Keywords", __base__=Section, **_KEYWORDS)):  # type: ignore[misc]
    """Any libpq keywords, or url, or (in Airflow) conn_id."""

    @property
    def keywords(self) -> dict[str, str]:
        return {key: value for key in _KEYWORDS if (value := getattr(self, key))}

    @property
    def address(self) -> str:
        """Tells databases apart without connecting."""
        where = [getattr(self, key) for key in ("conn_id", "service", "host", "hostaddr", "port", "dbname")]
        return digest(_CREDENTIALS.sub("", self.url), *where)

    @model_validator(mode="after")
    def _check(self) -> Database:
        for key, value in self.keywords.items():
            setattr(self, key, value if "password" in key else value.strip())
        given = self.keywords
        if not given:
            raise ValueError("is empty. Give host and dbname, or url, or (in Airflow) conn_id.")
        if "conn_id" in given and len(given) > 1:
            raise ValueError("has other keys beside conn_id. Put them in the Airflow connection.")
        if any("://" in value or "password=" in value for key, value in given.items() if key in ("host", "dbname")):
            raise ValueError("has a connection string as its host or dbname. Put it under url.")
        if not given.get("port", "0").replace(",", "").isdecimal():
            raise ValueError("has a port that is not a number.")
        return self


class Target(Section):
    """What the engine knows of a target."""

    vars: dict[str, Text] = Field({}, description="This target's values for :'name' in filters.")
    offline_grace: Duration | None = Field(None, description="How long this target may stay unreachable.")


class TargetDatabase(Database, Target):
    """Any libpq keywords, or url, or (in Airflow) conn_id."""


class Databases(Section):
    source: Database
    target: TargetDatabase | None = None
    targets: dict[str, TargetDatabase] = Field({}, min_length=1, description="In place of target: a fleet, by name.")

    @model_validator(mode="after")
    def _check_targets(self) -> Databases:
        if self.target and self.targets:
            raise ValueError("has both target and targets. Keep one of the two.")
        if not (self.target or self.targets):
            raise ValueError("has no target. Add target, or targets for a fleet.")
        if any(name == Side.SOURCE or not name.strip() or "://" in name for name in self.targets):
            raise ValueError("has a target whose name is empty, a URL or 'source'. Give it a name such as device-07.")
        return self

    @property
    def named_targets(self) -> dict[str, TargetDatabase]:
        return {str(Side.TARGET): self.target} if self.target else self.targets

    def chosen(self, targets: Sequence[str]) -> dict[str, Database]:
        """The source and these targets, or else all."""
        known = self.named_targets
        for name in (name for name in targets if name not in known):
            if "://" in name or "password" in name:
                raise ConfigError("With a config, a target is chosen by its name there, and not by a URL.")
            hint = did_you_mean(name, known, f"It has {some_of(list(known))}.")
            raise ConfigError(f"The config has no target '{name}'.{hint}")
        return {str(Side.SOURCE): self.source} | {name: known[name] for name in known if name in targets or not targets}
