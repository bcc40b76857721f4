"""The config's keys. Validation, did-you-mean and the published JSON Schema all come from these classes."""

from __future__ import annotations

from datetime import timedelta
from decimal import Decimal
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field, field_validator, model_validator

from ..errors import ConfigError
from ..model import Severity, Side, Unit
from ..names import TableReference
from ..normalizers.dates import DateOrder
from .values import Condition, Duration, Flag, Names, Normalizers, Reference, References, SynonymCategory, Text, Word

# Listed here because asking libpq means importing psycopg, which `validate` cannot afford. A test keeps it complete.
LIBPQ_KEYWORDS = """
    application_name channel_binding client_encoding connect_timeout dbname fallback_application_name gssdelegation
    gssencmode gsslib host hostaddr keepalives keepalives_count keepalives_idle keepalives_interval krbsrvname
    load_balance_hosts max_protocol_version min_protocol_version oauth_client_id oauth_client_secret oauth_issuer
    oauth_scope options passfile password port replication require_auth requirepeer scram_client_key scram_server_key
    service ssl_max_protocol_version ssl_min_protocol_version sslcert sslcertmode sslcompression sslcrl sslcrldir sslkey
    sslkeylogfile sslmode sslnegotiation sslpassword sslrootcert sslsni target_session_attrs tcp_user_timeout user
""".split()  # noqa: SIM905

Database = dict[Literal[("url", "conn_id", *LIBPQ_KEYWORDS)], Text | None]  # type: ignore[valid-type]
Tolerance = Annotated[Decimal, Field(ge=0)]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True, hide_input_in_errors=True, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _omit_unset(cls, settings: object) -> object:
        """A key without a value is as if omitted, unless that would widen or guess what is compared."""
        if not isinstance(settings, dict):
            return settings
        optional = cls.model_fields.keys() - {"key_columns", "columns", "mask"}
        return {key: value for key, value in settings.items() if value is not None or key not in optional}


class Databases(Section):
    source: Database = Field(repr=False, description="Any libpq keywords, or url, or (in Airflow) conn_id.")
    target: Database = Field(repr=False, description="Any libpq keywords, or url, or (in Airflow) conn_id.")

    @field_validator("source", "target")
    @classmethod
    def _check_database(cls, database: dict[str, str | None]) -> dict[str, str | None]:
        given = {key: value if "password" in key else value.strip() for key, value in database.items() if value}
        if not given:
            raise ValueError("is empty. Give host and dbname, or url, or (in Airflow) conn_id.")
        if "conn_id" in given and len(given) > 1:
            raise ValueError("has other keys beside conn_id. Put them in the Airflow connection.")
        if any("://" in value or "password=" in value for key, value in given.items() if key in ("host", "dbname")):
            raise ValueError("has a connection string as its host or dbname. Put it under url.")
        if not given.get("port", "0").replace(",", "").isdecimal():
            raise ValueError("has a port that is not a number.")
        return dict(given)


class ColumnSettings(Section):
    normalizer: Normalizers = Field([], description="One normalizer, or several to apply in order.")
    date_order: Annotated[DateOrder, Word] | None = Field(None, description="How normalize_date reads 05/01/2024.")
    synonyms: SynonymCategory | None = Field(None, description="A value category of tlf-core, such as sex.")
    tolerance: Tolerance | None = Field(None, description="The largest gap that agrees; seconds for times.")
    relative_tolerance: Tolerance | None = Field(None, description="Likewise, as a share of the larger number.")
    severity: Annotated[Severity, Word] | None = Field(None, description="Default: the table's severity.")
    mask: Flag = Field(False, description="Compare the column, but never show it.")

    @model_validator(mode="after")
    def _check_date_order(self) -> ColumnSettings:
        if self.date_order and "normalize_date" not in self.normalizer:
            raise ValueError("has date_order, which needs normalizer: normalize_date.")
        return self

    @property
    def normalizes(self) -> bool:
        return bool(self.normalizer or self.synonyms)

    @property
    def tolerates(self) -> bool:
        return self.tolerance is not None or self.relative_tolerance is not None


class Policy(Section):
    """Keys that are set for the whole audit and that a table may override."""

    fail_on: Annotated[Literal["low", "medium", "high", "critical", "never"], Word] = Field(
        "low", description="The lowest severity that fails the audit."
    )
    max_missing: float = Field(
        0.25, ge=0, le=1, description="A side that lacks more than this share of the keys, and over 100, gets no grace."
    )
    missing_grace: Duration = Field(timedelta(hours=72), description="How long a row may stay on one side.")
    mismatch_grace: Duration = Field(timedelta(0), description="How long an edit on one side may wait to sync.")
    strict: Flag = Field(False, description="Whatever would warn fails.")
    fingerprint: Annotated[Literal["fast", "sha256"], Word] = Field(
        "fast", description="sha256 is slower, and holds against deliberate tampering."
    )


class TableEntry(Policy):
    source_table: Reference = Field(description="name, schema.name, or a pattern such as public.*")
    target_table: Reference | None = Field(None, description="Default: the same name. For a pattern: schema.*")
    exclude_tables: References = Field([], description="Names or patterns that a pattern leaves out.")
    key_columns: Names | None = Field(None, description="The columns that identify a row. Omitted: detected.")
    columns: Names | None = Field(None, description="The columns to compare, beside the key. Omitted: all.")
    exclude_columns: Names = Field([], description="Columns to leave out.")
    column_mapping: dict[str, Text] = Field({}, description="Source name: target name.")
    where: Condition | None = Field(None, description="A SQL condition for both sides. :'name' is a var, quoted.")
    source_where: Condition | None = Field(None, description="A further condition for the source.")
    target_where: Condition | None = Field(None, description="A further condition for the target.")
    incremental: Flag = Field(False, description="Compare the contents of only those rows written since the last run.")
    severity: Annotated[Severity, Word] = Field(Severity.MEDIUM, description="For missing rows, and columns' default.")
    column_settings: dict[str, ColumnSettings] = Field({}, description="Settings by source column.")

    @field_validator("key_columns", "columns")
    @classmethod
    def _refuse_empty(cls, names: list[str] | None) -> list[str]:
        if not names:
            raise ValueError("is empty. Name at least one column, or remove the key.")
        return names

    @model_validator(mode="after")
    def _check_pattern(self) -> TableEntry:
        source, target = self.reference(Side.SOURCE), self.reference(Side.TARGET)
        if not source.is_pattern and (target.is_pattern or self.exclude_tables):
            raise ValueError("has exclude_tables or a pattern as target_table, so source_table must be a pattern.")
        one_schema = target.schema and not target.schema.is_pattern
        if (
            source.is_pattern
            and target != source
            and not (one_schema and target.table.text in ("*", source.table.text))
        ):
            raise ValueError("has a pattern as source_table, so target_table can only name a schema, as in archive.*")
        return self

    @property
    def is_pattern(self) -> bool:
        return self.reference(Side.SOURCE).is_pattern

    def table(self, side: Side) -> str:
        return self.target_table if side is Side.TARGET and self.target_table else self.source_table

    def reference(self, side: Side) -> TableReference:
        return TableReference.parse(self.table(side))

    def conditions(self, side: Side) -> list[str]:
        return [text for text in (self.where, getattr(self, f"{side}_where")) if text]


class Config(Policy):
    """What to audit, and how. The engine gets this, and never the databases' credentials."""

    name: Text = Field("", description="Names the run history. Default: the file's stem, or DAG id and task id.")
    output_dir: Text = Field("pgreconcile-runs", min_length=1, description="A path or an object store's URL.")
    keep_runs: int = Field(90, ge=1, description="Older runs are deleted. Findings keep their age.")
    vars: dict[str, Text] = Field({}, description="Values for :'name' in filters.")
    max_connections: int = Field(2, ge=1, le=64, description="For each database, and so the tables compared at once.")
    max_parallel_workers: int | None = Field(None, ge=0, le=1024, description="For each query. Default: the server's.")
    statement_timeout: Duration | None = Field(None, description="For each query. Default: the server's.")
    lock_timeout: Duration = Field(timedelta(seconds=30), description="How long to wait for a locked table.")
    tables: list[TableEntry] = Field(min_length=1)

    @model_validator(mode="after")
    def _pass_policy_to_tables(self) -> Config:
        for entry in self.tables:
            for key in Policy.model_fields.keys() - entry.model_fields_set:
                setattr(entry, key, getattr(self, key))
        return self

    def entry_for(self, unit: Unit) -> TableEntry:
        """Each task of a run reads the config for itself, so it may have been edited since the plan."""
        if [entry.source_table for entry in self.tables[unit.entry : unit.entry + 1]] != [unit.entry_name]:
            raise ConfigError("The config's tables have changed since this run was planned. Run the whole audit again.")
        return self.tables[unit.entry]


class FullConfig(Config):
    """An audit of two Postgres databases."""

    model_config = ConfigDict(title="pgreconcile config")

    databases: Databases

    def without_databases(self) -> Config:
        return Config.model_construct(**{key: getattr(self, key) for key in Config.model_fields})
