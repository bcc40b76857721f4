from __future__ import annotations

import os
import re
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import datetime, timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

from airflow.sdk import BaseOperator, Context, ObjectStoragePath
from airflow.sdk.exceptions import AirflowFailException

from ..engine.errors import ConfigError, ConnectionFailedError
from .passwords import PrivatePartial, check_arguments, private, protect_default_args

if TYPE_CHECKING:
    from ..engine.audit import Audit
    from ..engine.config import ConfigSource, FullConfig
    from ..engine.model import Failure, Run
    from ..engine.store import Store

_SECONDS_BETWEEN_LOG_LINES = 15
# Arguments that are keys of the config too.
_CONFIG_KEYS = (
    *("name", "output_dir", "tables", "aggregates", "vars", "fail_on", "strict", "max_missing", "missing_grace"),
    *("mismatch_grace", "settle", "offline_grace", "accept", "keep_runs", "fingerprint"),
    *("max_connections", "max_parallel_workers", "statement_timeout", "lock_timeout", "stall_timeout"),
    *("allow_row_security", "check_sequences"),
)


class AuditOperator(BaseOperator):
    """
    The arguments that every operator of this provider takes.

    :param config: The path of a YAML config, or its keys as a dict. Not templated, since it may hold passwords.
    :param source_conn_id: The Postgres connection of the source. Replaces the config's ``databases.source``.
    :param target_conn_id: Likewise for the target.
    :param target_conn_ids: In its place, a fleet. Each target is named after its connection.
    :param only_targets: Names of targets. Default: those that the triggering asset events name, or else all.
    :param as_of: Where the windows of aggregates end. Default: the run's date.

    Each other argument replaces the config's key of that name; ``vars`` adds to it.
    """

    template_fields: Sequence[str] = (
        "source_conn_id",
        "target_conn_id",
        "target_conn_ids",
        "only_targets",
        "as_of",
        *_CONFIG_KEYS,
    )
    ui_color = "#dbe9f6"

    def __init__(
        self,
        *,
        config: ConfigSource | None = None,
        source_conn_id: str | None = None,
        target_conn_id: str | None = None,
        target_conn_ids: Sequence[str] | None = None,
        only_targets: str | Sequence[str] | None = None,
        name: str | None = None,
        output_dir: str | Path | ObjectStoragePath | None = None,
        tables: Sequence[Mapping[str, Any]] | None = None,
        aggregates: Sequence[Mapping[str, Any]] | None = None,
        as_of: str | datetime | None = None,
        vars: Mapping[str, Any] | None = None,
        fail_on: str | None = None,
        strict: bool | None = None,
        max_missing: float | None = None,
        missing_grace: str | int | timedelta | None = None,
        mismatch_grace: str | int | timedelta | None = None,
        settle: str | int | timedelta | None = None,
        offline_grace: str | int | timedelta | None = None,
        accept: Sequence[Mapping[str, Any]] | None = None,
        keep_runs: int | None = None,
        fingerprint: str | None = None,
        max_connections: int | None = None,
        max_parallel_workers: int | None = None,
        statement_timeout: str | int | timedelta | None = None,
        lock_timeout: str | int | timedelta | None = None,
        stall_timeout: str | int | timedelta | None = None,
        allow_row_security: bool | None = None,
        check_sequences: bool | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        check_arguments(config, output_dir)
        protect_default_args(self.get_dag())
        self.config = config
        self.source_conn_id = source_conn_id
        self.target_conn_id = target_conn_id
        self.target_conn_ids = target_conn_ids
        self.only_targets = only_targets
        self.name = name
        self.output_dir = output_dir
        self.tables = tables
        self.aggregates = aggregates
        self.as_of = as_of
        self.vars = vars
        self.fail_on = fail_on
        self.strict = strict
        self.max_missing = max_missing
        self.missing_grace = missing_grace
        self.mismatch_grace = mismatch_grace
        self.settle = settle
        self.offline_grace = offline_grace
        self.accept = accept
        self.keep_runs = keep_runs
        self.fingerprint = fingerprint
        self.max_connections = max_connections
        self.max_parallel_workers = max_parallel_workers
        self.statement_timeout = statement_timeout
        self.lock_timeout = lock_timeout
        self.stall_timeout = stall_timeout
        self.allow_row_security = allow_row_security
        self.check_sequences = check_sequences
        self._is_killed = False
        self._config: FullConfig | None = None
        self._audit: Audit | None = None

    @classmethod
    def partial(cls, **kwargs: Any) -> Any:
        partial = super().partial(**private(kwargs))
        partial.__class__ = PrivatePartial  # Airflow has no hook for `expand()`
        protect_default_args(partial.kwargs["dag"])
        return partial

    def _do_render_template_fields(self, parent: Any, *args: Any, **kwargs: Any) -> None:
        """Airflow renders a mapped task through this, and not through `render_template_fields`."""
        from .authorship import Authorship

        keys = ["source_conn_id", "target_conn_id", "target_conn_ids", *_CONFIG_KEYS] if parent is self else []
        keys += ["config"] if keys and isinstance(self.config, Mapping) else []  # `expand()` can take it from an XCom
        authorship = Authorship(self, [getattr(self, key) for key in keys])
        for key in keys:
            setattr(self, key, authorship.marked(getattr(self, key)))
        try:
            super()._do_render_template_fields(parent, *args, **kwargs)
        finally:
            for key in keys:
                setattr(self, key, authorship.settled(getattr(self, key)))

    def check_not_killed(self) -> None:
        """SIGTERM raises nothing, so a task would otherwise go on to its next query."""
        if self._is_killed:
            raise RuntimeError("The task was killed.")

    def on_kill(self) -> None:
        self._is_killed = True
        if self._audit:
            self._audit.stop()

    @property
    def default_name(self) -> str:
        return f"{self.dag_id}.{self.task_id}"

    def load_config(self) -> FullConfig:
        """Read once in each task, after its arguments have been rendered."""
        from ..engine.config import load_config

        if self._config:
            return self._config
        overrides = {key: value for key in _CONFIG_KEYS if (value := getattr(self, key)) is not None}
        if self.output_dir is not None:
            overrides["output_dir"] = str(self.output_dir)
        if databases := self._databases():
            overrides["databases"] = databases
        source = self.config or {}
        if not isinstance(source, Mapping) and (dag := self.get_dag()) and Path(dag.folder, source).exists():
            source = Path(dag.folder, source)
        self._config = load_config(source, overrides, name=self.default_name)
        return self._config

    def nearest_upstream(self, *kinds: type[AuditOperator]) -> Any:
        """A task of one of these classes, or a mapped task that stands in for one."""
        waiting, seen = deque(self.upstream_list if self.get_dag() else ()), set()
        while waiting:
            task = waiting.popleft()
            if stands_for(task, *kinds):
                return task
            if task.task_id not in seen:
                seen.add(task.task_id)
                waiting += task.upstream_list
        return None

    def _databases(self) -> dict[str, Any]:
        conn_ids = {"source": self.source_conn_id, "target": self.target_conn_id}
        databases: dict[str, Any] = {side: {"conn_id": one} for side, one in conn_ids.items() if one is not None}
        if isinstance(self.target_conn_ids, str):
            raise ConfigError("target_conn_ids must be a list. For a template, set render_template_as_native_obj.")
        if self.target_conn_ids is not None:
            databases["targets"] = {conn_id: {"conn_id": conn_id} for conn_id in self.target_conn_ids}
        return databases

    def new_run(self, context: Context) -> Run:
        from ..engine.config import read_as_of
        from ..engine.store import new_run

        try:
            run = new_run(self._location()["name"], as_of=read_as_of(self.as_of or _date_of_run(context)))
        except ConfigError as error:
            raise AirflowFailException(str(error)) from None
        if "run_id" not in context:
            return run
        index = getattr(context.get("ti"), "map_index", None)
        return run.model_copy(
            update={"owner": [self.dag_id, context["run_id"]], "map_index": None if index == -1 else index}
        )

    def open_store(self, run: Run) -> Store:
        from ..hooks import open_store

        return open_store(self.output_location(), run.name)

    @contextmanager
    def open_audit(self, run: Run, targets: Sequence[str] = ()) -> Iterator[Audit]:
        from ..engine.audit import Audit
        from ..hooks import connectors

        self.check_not_killed()
        config = self.load_config()
        with Audit(config.without_databases(), connectors(config, targets), self.open_store(run)) as self._audit:
            progress = self._audit.progress
            with progress.watched(lambda estimate: self.log.info("%s", estimate), _SECONDS_BETWEEN_LOG_LINES):
                yield self._audit

    def targets_to_audit(self, context: Context) -> list[str]:
        """Those of `only_targets`, or else those that the triggering asset events name. No names stand for all."""
        if isinstance(self.only_targets, str):
            return [name.strip() for name in self.only_targets.split(",") if name.strip()]
        if self.only_targets is not None:
            return list(self.only_targets)
        events = (event for own in context.get("triggering_asset_events", {}).values() for event in own)
        named = [event.extra.get("target") for event in events]
        if not (self.load_config().is_fleet and all(isinstance(name, str) for name in named)):
            return []  # an event that names no device may be about any
        return sorted(set(map(str, named)))

    def output_location(self) -> str:
        """`output_dir` as a URL or an absolute path."""
        output_dir = self._location()["output_dir"]
        home = Path(os.environ.get("AIRFLOW_HOME", "~/airflow")).expanduser()
        is_url = re.match(r"[a-zA-Z][\w+.-]*:", output_dir)  # urlsplit would quote what it cannot parse
        return output_dir if is_url else str(home / Path(output_dir).expanduser())

    def _location(self) -> dict[str, str]:
        """The audit's name and `output_dir`, as well as they can be told even from a faulty config."""
        from ..engine.config import Config

        try:
            config = self.load_config()
        except ConfigError as error:
            defaults = {"name": self.default_name, "output_dir": Config.model_fields["output_dir"].default}
            given = {key: str(value) for key in defaults if (value := getattr(self, key))}
            return defaults | given | error.location
        return {"name": config.name, "output_dir": config.output_dir}


def stands_for(task: Any, *kinds: type[BaseOperator]) -> bool:
    """A mapped task is known by its class, and not as an instance."""
    return isinstance(task.operator_class, type) and issubclass(task.operator_class, kinds)


def _date_of_run(context: Context) -> datetime | None:
    """A run that stands for an interval is dated by its start, and one that an asset triggered has no date."""
    dag_run = context.get("dag_run")
    if dag_run and dag_run.logical_date and dag_run.logical_date == dag_run.data_interval_start:
        return dag_run.data_interval_end
    return (dag_run.logical_date or dag_run.run_after) if dag_run else None


def raise_failure(failure: Failure) -> NoReturn:
    """Only a fault in the connection is worth a retry."""
    if failure.unreachable and failure.is_transient:
        raise ConnectionFailedError(failure.unreachable, failure.message)
    raise AirflowFailException(failure.message)
