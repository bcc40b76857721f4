"""The config as a whole."""

from __future__ import annotations

from collections import Counter
from datetime import timedelta
from functools import cached_property
from typing import TypeVar

from pydantic import ConfigDict, Field, PrivateAttr, field_validator, model_validator

from ..errors import ConfigError
from ..model import Failure, Side, Unit
from ..sample import MASK
from ..sqltext import has_subquery, strings, var_names
from .accept import Accept
from .aggregates import AggregateEntry
from .databases import Databases, Target
from .masks import sql_with_masks
from .tables import PairedTables, Policy, RepairPolicy, RowPolicy, TableEntry
from .values import Duration, Flag, Text

AnyEntry = TypeVar("AnyEntry", bound=PairedTables)

TARGET_VAR = "target"  # holds the target's name, unless the config sets it
_CONNECTIONS_FOR_A_FLEET = 8
_CHANGED = "The config's tables have changed since this run was planned. Run the whole audit again."


class Config(RowPolicy, RepairPolicy):
    """What to audit, and how. The engine gets this, and never the databases' credentials."""

    name: Text = Field("", description="Names the run history. Default: the file's stem, or DAG id and task id.")
    output_dir: Text = Field("pgreconcile-runs", min_length=1, description="A path or an object store's URL.")
    keep_runs: int = Field(90, ge=1, description="Older runs are deleted. Findings keep their age.")
    vars: dict[str, Text] = Field({}, description="Values for :'name' in filters.")
    max_connections: int = Field(2, ge=1, le=64, description="For each database. For a fleet the default is 8.")
    max_parallel_workers: int | None = Field(None, ge=0, le=1024, description="For each query. Default: the server's.")
    statement_timeout: Duration | None = Field(None, description="For each query. Default: the server's.")
    lock_timeout: Duration = Field(timedelta(seconds=30), description="How long to wait for a locked table.")
    stall_timeout: Duration = Field(timedelta(seconds=30), description="The silence after which a link is checked.")
    allow_row_security: Flag = Field(False, description="Compare just the rows that the roles' policies let them see.")
    offline_grace: Duration | None = Field(None, description="For the targets that do not set their own.")
    tables: list[TableEntry] = Field([], min_length=1)
    aggregates: list[AggregateEntry] = Field([], description="Checks of counts and sums.")
    accept: list[Accept] = Field([], description="Known findings: still shown, but they do not fail.")

    _targets: dict[str, Target] = PrivateAttr({})
    _lone_address: str | None = PrivateAttr(None)  # of the target, unless there is a fleet

    @property
    def targets(self) -> dict[str, Target]:
        """Each with the vars and the grace that hold for it."""
        return self._targets

    @property
    def is_fleet(self) -> bool:
        return self._lone_address is None

    def identities_of(self, target: str) -> list[str]:
        """A fleet's names stand for devices. A lone target may be another database in each run, as in a mapped task."""
        return [target] if self.is_fleet else [target, f"{target} at {self._lone_address}"]

    @property
    def sql(self) -> list[str]:
        """All that the user wrote."""
        return [text for entry in (*self.tables, *self.aggregates) for side in Side for text in entry.sql(side)]

    @cached_property
    def has_subqueries(self) -> bool:
        return any(map(has_subquery, self.sql))

    @cached_property
    def masked_vars(self) -> set[str]:
        """Their values are shown nowhere."""
        return {name for sql in self._sql_with_masks for name in var_names(sql)}

    def without_masked_values(self, failure: Failure | None) -> Failure | None:
        """Postgres quotes a literal that does not suit its column."""
        if failure is None:
            return None
        values = {text for sql in self._sql_with_masks for text in strings(sql)}
        values |= {own.vars[name] for own in self.targets.values() for name in self.masked_vars}
        message = failure.message
        for value in values:
            message = message.replace(f'"{value}"', f'"{MASK}"')
        return failure.model_copy(update={"message": message})

    @cached_property
    def _sql_with_masks(self) -> list[str]:
        masked = self._masked_names()
        return [sql for entry in (*self.tables, *self.aggregates) for sql in sql_with_masks(entry, masked)]

    @model_validator(mode="after")
    def _pass_policy_to_tables(self) -> Config:
        for policy, entries in ((RowPolicy, self.tables), (RepairPolicy, self.tables), (Policy, self.aggregates)):
            for entry in entries:
                for key in policy.model_fields.keys() - entry.model_fields_set:
                    setattr(entry, key, getattr(self, key))
                    entry.model_fields_set.remove(key)
        masked = self._masked_names()
        for entry in self.tables:
            entry._masked_elsewhere = masked
        for entry in self.tables if self.allow_row_security else ():
            entry.incremental = False  # a policy can show or hide a row without a write
        return self

    @field_validator("aggregates")
    @classmethod
    def _check_names(cls, checks: list[AggregateEntry]) -> list[AggregateEntry]:
        for name, count in Counter(check.name for check in checks).items():
            if count > 1:
                raise ValueError(f"has several checks named '{name}'. Give each a name of its own.")
        return checks

    def offline_grace_of(self, target: str) -> timedelta | None:
        return self.targets[target].offline_grace if target in self.targets else None

    def excuses(self, failure: Failure | None) -> bool:
        """Whether it means no more than that a target with an `offline_grace` is offline."""
        return bool(failure and failure.offline and self.offline_grace_of(failure.offline) is not None)

    def entry_for(self, unit: Unit) -> TableEntry:
        return self._rows_of_check(unit) if unit.check else _planned(unit, self.tables, self)

    def check_for(self, unit: Unit) -> AggregateEntry:
        _planned(unit, self.aggregates, self)
        return self.check_named(unit.check)

    def check_named(self, name: str | None) -> AggregateEntry:
        if check := next((check for check in self.aggregates if check.name == name), None):
            return check
        raise ConfigError(_CHANGED)

    def _rows_of_check(self, unit: Unit) -> TableEntry:
        check = self.check_for(unit)
        shared = {key: getattr(check, key) for key in PairedTables.model_fields}
        unwaited = {"settle": timedelta(0), "missing_grace": timedelta(0)}
        entry = TableEntry.model_construct(None, **shared | unwaited)
        entry._masked_elsewhere = self._masked_names()
        return entry

    def _masked_names(self) -> list[str]:
        """They are masked in every entry, since another may cover the same table, or reach it through a subquery."""
        spellings = (
            spelling
            for entry in (*self.tables, *self.aggregates)
            for name, settings in entry.column_settings.items()
            if settings.mask
            for spelling in (name, entry.column_mapping.get(name, name))
        )
        return list(dict.fromkeys(spellings))


def _planned(unit: Unit, entries: list[AnyEntry], config: Config) -> AnyEntry:
    """Each task of a run reads the config for itself, so it may have been edited since the plan."""
    named = [entry.source_table for entry in entries[unit.entry : unit.entry + 1]]
    if named != [unit.entry_name] or unit.targets.keys() - config.targets.keys():
        raise ConfigError(_CHANGED)
    return entries[unit.entry]


class FullConfig(Config):
    """An audit of Postgres databases: one source, and one target or many."""

    model_config = ConfigDict(title="pgreconcile config")

    databases: Databases

    @model_validator(mode="after")
    def _describe_targets(self) -> FullConfig:
        self._lone_address = self.databases.target.address if self.databases.target else None
        if self.is_fleet and "max_connections" not in self.model_fields_set:
            self.max_connections = _CONNECTIONS_FOR_A_FLEET
        self._targets = {
            name: Target.model_construct(
                vars={TARGET_VAR: name} | self.vars | own.vars,
                offline_grace=self.offline_grace if own.offline_grace is None else own.offline_grace,
            )
            for name, own in self.databases.named_targets.items()
        }
        return self

    def without_databases(self) -> Config:
        config = Config.model_construct(**{key: getattr(self, key) for key in Config.model_fields})
        config._targets, config._lone_address = self._targets, self._lone_address
        return config
