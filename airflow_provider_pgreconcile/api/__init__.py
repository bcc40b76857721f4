"""Audits and repairs from Python, without Airflow. docs/api.md describes it."""

from __future__ import annotations

import logging
import os
from collections.abc import Mapping, Sequence
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING

from ..engine.config import ConfigSource, load_config, read_as_of
from ..engine.errors import AuditError, ConfigError
from ..engine.model import ChangedOn, Severity, Status, Verdict
from .findings import Cell, Finding
from .job import Job, direct_config
from .repairs import open_repair, read_request
from .results import RepairResult, Result, VerdictError

if TYPE_CHECKING:
    from ..engine.repair.run import Repair

__all__ = [
    "AuditError",
    "Cell",
    "ChangedOn",
    "ConfigError",
    "Finding",
    "RepairResult",
    "Result",
    "Severity",
    "Status",
    "Verdict",
    "VerdictError",
    "audit",
    "recheck",
    "repair",
    "sync",
    "undo",
]

log = logging.getLogger(__name__)


def audit(
    config: ConfigSource | None = None,
    *,
    source: str | None = None,
    target: str | None = None,
    tables: Sequence[str] = (),
    key: Sequence[str] = (),
    targets: Sequence[str] = (),
    vars: Mapping[str, object] | None = None,
    as_of: str | datetime | None = None,
) -> Result:
    """Compares the databases, and stores the run. A fault in a database or a table is the verdict `error`.

    :param config: The path of a YAML config, or its keys as a dict.
    :param source: In place of a config, a URL. It needs `target` and `tables`, and missing rows get no grace.
    :param target: Likewise.
    :param tables: Only these source tables of the config. Without a config, the tables to compare.
    :param key: Without a config, the columns that identify a row. Default: detected.
    :param targets: Only these targets of the config.
    :param vars: They override the config's, and a target's own.
    :param as_of: Where the windows of aggregates end. Default: now.
    """
    if config is not None:
        if source or target or key:
            raise ConfigError("source, target and key are for an audit without a config. To choose, use targets.")
        return _job(config, targets, vars).audit(_names(tables), read_as_of(as_of))
    if not (source and target and tables) or targets or vars:
        raise ConfigError("Give a config, or else source, target and tables. targets and vars need a config.")
    return Job(direct_config(source, target, _names(tables), _names(key))).audit()


def recheck(
    config: ConfigSource,
    *,
    tables: Sequence[str] = (),
    targets: Sequence[str] = (),
    vars: Mapping[str, object] | None = None,
) -> Result:
    """Looks again at the schemas, and at what earlier runs flagged. The arguments are those of `audit`."""
    return _job(config, targets, vars).recheck(_names(tables))


def repair(
    config: ConfigSource,
    *,
    apply: bool = False,
    run_id: str | None = None,
    mode: str | None = None,
    to: str | None = None,
    overwrite_edits: bool = False,
    triggers: str | None = None,
    allow_mass_delete: bool = False,
    sql_output: str | os.PathLike[str] | None = None,
    tables: Sequence[str] = (),
    targets: Sequence[str] = (),
    vars: Mapping[str, object] | None = None,
) -> RepairResult:
    """Writes the differences that a run found to one side. `tables`, `targets` and `vars` are as for `audit`.

    :param apply: Without it, nothing is written, and the result says what would be.
    :param run_id: Default: the latest audit.
    :param mode: ``insert``, ``upsert`` or ``mirror``. Default: the config's.
    :param to: The side that is written, ``target`` or ``source``. Default: the config's.
    :param overwrite_edits: Also write rows that this side has changed, or may have.
    :param triggers: ``guarded``, ``on`` or ``off``. Default: the config's.
    :param allow_mass_delete: Mirror a side even if it has lost many rows.
    :param sql_output: Where to save a dry run's changes as a script.
    """
    request = read_request(apply, mode, to, overwrite_edits, triggers, allow_mass_delete)
    if apply and sql_output:
        raise ConfigError("sql_output saves a dry run. Leave out apply.")
    job = _job(config, targets, vars)
    with _announced(open_repair(job.config.name, request, _names(tables))) as work:
        result = job.repair(work, run_id)
        for table in work.write_script(Path(sql_output)) if sql_output else ():
            log.warning("The script leaves out %s, which has masked columns.", table)
    return result


def sync(
    config: ConfigSource,
    *,
    apply: bool = False,
    create_missing: bool = False,
    mode: str | None = None,
    to: str | None = None,
    overwrite_edits: bool = False,
    triggers: str | None = None,
    allow_mass_delete: bool = False,
    tables: Sequence[str] = (),
    targets: Sequence[str] = (),
    vars: Mapping[str, object] | None = None,
) -> RepairResult:
    """Audits, repairs, and audits again. It takes the arguments of `repair`, and this.

    :param create_missing: First add the tables and columns that a target lacks.
    """
    request = read_request(apply, mode, to, overwrite_edits, triggers, allow_mass_delete)
    job, only = _job(config, targets, vars), _names(tables)
    with _announced(open_repair(job.config.name, request, only)) as work:
        return job.sync(work, only, create_missing)


def undo(
    config: ConfigSource,
    repair_id: str,
    *,
    apply: bool = False,
    triggers: str | None = None,
    targets: Sequence[str] = (),
    vars: Mapping[str, object] | None = None,
) -> RepairResult:
    """Takes back the repair or the sync whose result had this `id`. The other arguments are those of `repair`."""
    request, job = read_request(apply, triggers=triggers), _job(config, targets, vars)
    with _announced(open_repair(job.config.name, request)) as work:
        return job.undo(work, repair_id)


def _job(config: ConfigSource, targets: Sequence[str], vars: Mapping[str, object] | None) -> Job:
    forced = {name: str(value) for name, value in (vars or {}).items()}
    return Job(load_config(config, forced_vars=forced), _names(targets))


def _announced(work: Repair) -> Repair:
    if work.request.apply:  # said first, so that a repair that is killed can be undone too
        log.info("Repair %s", work.id)
    return work


def _names(given: Sequence[str]) -> list[str]:
    """A string is one name, and not a name for each letter."""
    return [given] if isinstance(given, str) else list(given)
