"""Keeps passwords out of Airflow's database, which holds a DAG's `default_args` and a mapped task's arguments."""

from __future__ import annotations

import os
import re
from collections import UserDict
from collections.abc import Mapping
from typing import Any

from airflow.sdk import DAG, ObjectStoragePath
from airflow.sdk.definitions._internal.expandinput import MappedArgument
from airflow.sdk.definitions._internal.mixins import ResolveMixin
from airflow.sdk.definitions.mappedoperator import MappedOperator, OperatorPartial

from ..engine.errors import ConfigError
from ..engine.urls import may_hold_password

_TEMPLATE = r"\{\{.*?\}\}|\{%.*?%\}|\$\{\w+\}"
_FILLED_IN_LATER = re.compile(rf"(?:\w*=|:)?(?:{_TEMPLATE})", re.DOTALL)


class _PrivateConfig(UserDict[str, Any]):
    """Airflow stores a dict whole, but any other object as its text."""

    def __repr__(self) -> str:
        return "(a config, which may hold passwords)"


class PrivatePartial(OperatorPartial):
    """What `partial()` returns."""

    __slots__ = ()

    def expand(self, **mapped_kwargs: Any) -> MappedOperator:
        return super().expand(**private(mapped_kwargs))

    def expand_kwargs(self, kwargs: Any, *, strict: bool = True) -> MappedOperator:
        return super().expand_kwargs(private(kwargs), strict=strict)


def private(value: Any, key: str = "default_args") -> Any:
    """Arguments, or lists of them, as Airflow may store them."""
    if key not in ("config", "output_dir", "default_args"):
        return value
    if isinstance(value, list | tuple):
        return [private(item, key) for item in value]
    if key == "output_dir":
        _check_output_dir(value)
    elif isinstance(value, Mapping):
        return _PrivateConfig(value) if key == "config" else {name: private(one, name) for name, one in value.items()}
    return value


def protect_default_args(dag: DAG | None) -> None:
    """A task group's are not stored."""
    defaults = dag.default_args if dag else {}
    _check_output_dir(defaults.get("output_dir"))
    # Another kind of operator may take a `config` too, and need it as a dict.
    if isinstance(config := defaults.get("config"), dict) and config.keys() & {"databases", "output_dir"}:
        defaults["config"] = _PrivateConfig(config)


def check_arguments(config: object, output_dir: object) -> None:
    if isinstance(config, ResolveMixin):  # a mapped group would store it, and yet it would never reach the task
        raise ConfigError(
            "config is not templated, so it cannot be an XCom, a param or a mapped group's argument. "
            "Give a path or a dict, or map the operator itself with expand(config=...)."
        )
    if isinstance(output_dir, MappedArgument):
        given = output_dir._input.value
        for arguments in given if isinstance(given, list | tuple) else [given]:
            private(arguments.get(output_dir._key) if isinstance(arguments, Mapping) else None, "output_dir")
    _check_output_dir(output_dir)


def _check_output_dir(output_dir: object) -> None:
    """As a templated argument, it cannot be kept from being stored."""
    text = getattr(output_dir, "value", output_dir)  # of `literal()`
    if isinstance(text, str | os.PathLike | ObjectStoragePath) and may_hold_password(
        _FILLED_IN_LATER.sub("0", str(text))
    ):
        raise ConfigError(
            "output_dir holds a password, or what looks like one, and Airflow would store this argument. Name a "
            "connection, as in s3://conn_id@bucket/path, or write the password as ${NAME}, or set output_dir in config."
        )
