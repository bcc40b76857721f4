"""An audit outside Airflow, for the command and the API: direct connections, and the config's own `output_dir`."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from datetime import datetime, timedelta
from typing import TYPE_CHECKING

from ..connections import direct_connectors, without_password
from ..engine.audit import Audit
from ..engine.config import FullConfig, escaped, load_config
from ..engine.model import MISSING, AuditResult, Run, Side
from ..engine.progress import Progress
from ..engine.store import Store, new_run
from .rechecks import run_recheck
from .repairs import run_repair
from .results import RepairResult, Result
from .runs import publish, run_audit

if TYPE_CHECKING:
    from ..engine.repair.run import Repair

_NO_GRACE = (
    "Missing rows got no grace, since this is a first run and only a history can end a grace. To give them one from "
    "the start, set missing_grace, or set output_dir to a place that lasts from run to run."
)


class Job:
    def __init__(
        self,
        config: FullConfig,
        targets: Sequence[str] = (),
        watch: Callable[[Progress], AbstractContextManager[object]] = nullcontext,
        commands: Callable[[AuditResult], Mapping[str, str]] | None = None,
    ) -> None:
        """`watch` is entered while an audit or a recheck runs. `commands` are those that its report offers."""
        self.config = config.without_databases()
        self._store = Store.at(config.output_dir, config.name)
        self._connectors = direct_connectors(config, targets)
        self._watch = watch
        self._commands = commands
        # In a container every run is a first run, so a grace would never end. It is decided once, since the first run
        # of a sync does not show its second that the folder lasts.
        is_silent = not config.model_fields_set & {"output_dir", "missing_grace"}
        self._withholds_grace = is_silent and not self._store.run_ids()
        if self._withholds_grace:
            self.config.tables = [
                entry if entry.sets("missing_grace") else entry.model_copy(update={"missing_grace": timedelta(0)})
                for entry in config.tables
            ]

    def audit(self, only: Sequence[str] = (), as_of: datetime | None = None) -> Result:
        return self._run(run_audit, new_run(self.config.name, as_of=as_of), only)

    def recheck(self, only: Sequence[str] = ()) -> Result:
        return self._run(run_recheck, new_run(self.config.name, is_recheck=True), only)

    def repair(self, repair: Repair, run_id: str | None) -> RepairResult:
        with self._open() as audit:
            return RepairResult(run_repair(audit, repair, run_id))

    def undo(self, repair: Repair, repair_id: str) -> RepairResult:
        with self._open() as audit:
            repair.undo(audit, repair_id)
            return RepairResult(repair.finish(audit))

    def sync(self, repair: Repair, only: Sequence[str], create_missing: bool) -> RepairResult:
        if create_missing:
            with self._open() as audit:
                repair.create_missing(audit)
        with self._open() as audit:
            if repair.request.apply:
                repair.fill_new_tables(audit)
            copied = repair.rows_written
            last = self._publish(run_audit(audit, new_run(self.config.name), only))
            repair.repair(audit, last.report.result)
            result = repair.finish(audit)
        if result.applied and result.total() > copied:
            # A whole run and not a recheck: it must enter the history, so that later edits to these rows are guarded.
            last = self.audit(only)
        return RepairResult(result, last)

    def _open(self) -> Audit:
        """An `Audit` remembers the catalogs and the history, so each step that changes either needs a new one."""
        return Audit(self.config, self._connectors, self._store)

    def _run(self, step: Callable[[Audit, Run, Sequence[str]], AuditResult], run: Run, only: Sequence[str]) -> Result:
        with self._open() as audit, self._watch(audit.progress):
            result = step(audit, run, only)
        return self._publish(result)

    def _publish(self, result: AuditResult) -> Result:
        is_overdue = result.total(*MISSING) and result.history["overdue"]
        if self._withholds_grace and is_overdue and not self.config.strict:
            result = result.model_copy(update={"notes": [*result.notes, _NO_GRACE]})
        commands = self._commands(result) if self._commands else None
        return Result(publish(result, self._store, self.config.keep_runs, commands=commands), self._store)


def direct_config(source: str, target: str, tables: Sequence[str], key: Sequence[str]) -> FullConfig:
    """For two URLs and no config."""
    urls = {Side.SOURCE: source, Side.TARGET: target}
    # Each pair of databases gets a history of its own.
    databases = hashlib.sha256(repr([without_password(*item) for item in urls.items()]).encode()).hexdigest()
    key_columns = {"key_columns": list(map(escaped, key))} if key else {}
    settings = {
        "name": f"direct-{databases[:8]}",
        "missing_grace": 0,
        "databases": {str(side): {"url": escaped(url)} for side, url in urls.items()},
        "tables": [{"source_table": escaped(name), **key_columns} for name in tables],
    }
    return load_config(settings)
