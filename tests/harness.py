"""Two fresh databases, and ways to audit them."""

import itertools
import json
from dataclasses import dataclass, field
from datetime import datetime, timedelta, timezone
from pathlib import Path

import duckdb
import yaml

from airflow_provider_pgreconcile.api.runs import publish, run_audit
from airflow_provider_pgreconcile.connections import direct_connectors
from airflow_provider_pgreconcile.engine.audit import Audit
from airflow_provider_pgreconcile.engine.config import load_config
from airflow_provider_pgreconcile.engine.diff.locate import Tuning
from airflow_provider_pgreconcile.engine.model import Status
from airflow_provider_pgreconcile.engine.store import Store, new_run
from airflow_provider_pgreconcile.reports.terminal import render_terminal
from dev.cluster import Cluster, free_port

_numbers = itertools.count()
_TONIGHT = datetime.now(timezone.utc).replace(hour=2, minute=0, second=0, microsecond=0)  # fixed, should midnight pass


@dataclass(frozen=True)
class Strategy:
    tuning: Tuning = field(default_factory=Tuning)
    settings: dict = field(default_factory=dict)
    shards: int = 1


# Each forces on a small table a path that the engine takes on large ones.
STRATEGIES = {
    "default": Strategy(),
    "sha256": Strategy(settings={"fingerprint": "sha256"}),
    "many-sieves": Strategy(Tuning(small_table_bytes=0, first_buckets=4, worthwhile_bytes=0, saturated_share=1)),
    "hot-columns": Strategy(Tuning(small_table_bytes=0, saturated_share=-1, hot_share=0, sample_rows=10**6)),
    "glimpse": Strategy(Tuning(small_table_bytes=0, glimpse_from_rows=0, hot_share=0, sample_rows=100)),
    "many-batches": Strategy(
        Tuning(small_table_bytes=0, batch_bytes=30_000, first_buckets=1, most_buckets=1, saturated_share=1)
    ),
    "shards": Strategy(shards=3),
}


class Database:
    def __init__(self, cluster: Cluster, options=""):
        self.cluster = cluster
        self.name = f"db{next(_numbers)}"
        self.url = cluster.url(self.name)
        cluster.create_database(self.name, options)

    def sql(self, statements):
        return self.cluster.execute(statements.replace(":DBNAME", self.name), self.name)

    def contents(self, *tables):
        """Each table's rows, as Postgres prints them."""
        return {
            table: sorted(row for (row,) in self.sql(f"SELECT whole::text FROM {table} whole"))
            for table in tables or "t"
        }

    def drop(self):
        self.cluster.execute(f"DROP DATABASE {self.name} WITH (FORCE)")

    def url_for_reader(self, grants="GRANT SELECT ON ALL TABLES IN SCHEMA public TO {role}", options=""):
        role = f"reader{next(_numbers)}"
        self.sql(f"CREATE ROLE {role} LOGIN PASSWORD '{self.cluster.password}' {options}; {grants.format(role=role)}")
        self.sql(f"REVOKE TEMPORARY ON DATABASE {self.name} FROM PUBLIC")
        return self.url.replace("postgres:", f"{role}:")


@dataclass
class Databases:
    source: Database
    target: Database
    folder: Path

    def load(self, both="", source="", target=""):
        for database, own in ((self.source, source), (self.target, target)):
            for statements in filter(None, (both, own)):
                database.sql(statements)
        return self

    def settings(self, *tables, **settings):
        entries = [{"source_table": table} if isinstance(table, str) else table for table in tables]
        return {
            "output_dir": str(self.folder / "runs"),
            "databases": {"source": {"url": self.source.url}, "target": {"url": self.target.url}},
            **({"tables": entries or [{"source_table": "t"}]} if entries or "aggregates" not in settings else {}),
            **settings,
        }

    def config_file(self, *tables, **settings):
        path = self.folder / "audit.yaml"
        path.write_text(yaml.safe_dump(self.settings(*tables, **settings), allow_unicode=True), encoding="utf-8")
        return path

    def audit(self, *tables, strategy="default", at=None, only=(), run=None, as_of=None, **settings):
        chosen = STRATEGIES[strategy]
        config = load_config(self.settings(*tables, **chosen.settings, **settings))
        for entry in config.tables:
            entry.shards = max(entry.shards, chosen.shards)
        store = Store.at(config.output_dir, config.name)
        with Audit(config.without_databases(), direct_connectors(config), store, chosen.tuning) as audit:
            result = run_audit(audit, run or new_run(config.name, at, as_of=as_of), only, at)
        return Audited(publish(result, store, config.keep_runs), store)


@dataclass
class Fleet:
    """Devices d1, d2 and so on, each with its number as the var `officer`."""

    dbs: Databases
    devices: dict
    urls: dict = field(default_factory=dict)  # of those that are not where they should be

    def __getitem__(self, name):
        return self.dbs.source if name == "central" else self.devices[name]

    def load(self, everywhere):
        for database in (self.dbs.source, *self.devices.values()):
            database.sql(everywhere)
        return self

    def unplug(self, name):
        self.urls[name] = self[name].cluster.url(self[name].name, free_port())

    @property
    def databases(self):
        targets = {
            name: {"url": self.urls.get(name, device.url), "vars": {"officer": name[1:]}}
            for name, device in self.devices.items()
        }
        return {"source": {"url": self.urls.get("central", self.dbs.source.url)}, "targets": targets}

    def audit(self, *tables, **settings):
        return self.dbs.audit(*tables, databases=self.databases, **settings)

    def config_file(self, *tables, **settings):
        return self.dbs.config_file(*tables, databases=self.databases, **settings)


def night(number):
    return _TONIGHT + timedelta(days=number)


class Audited:
    def __init__(self, report, store):
        self.report = report
        self.result = report.result
        self.verdict = report.result.verdict
        self.store = store

    @property
    def table(self):
        [table] = self.result.tables
        return table

    @property
    def counts(self):
        """Those that are not zero."""
        assert self.table.error is None, self.table.error
        return {str(status): count for status in Status if (count := self.table.rows.count(status))}

    @property
    def left_out(self):
        return {str(reason): count for reason, count in self.table.rows.left_out.items()}

    @property
    def terminal(self):
        return render_terminal(self.report)

    @property
    def summary(self):
        return json.loads(Path(self.report.summary_location).read_bytes())

    @property
    def drift(self):
        return sorted((item["kind"], item["column"] or item["table"] or "") for item in self.summary["schema"])

    @property
    def findings(self):
        files = [self.store.location(path) for table in self.result.tables for path in table.rows.findings_files]
        if not files:
            return []
        with duckdb.connect() as connection:
            rows = connection.execute("FROM read_parquet(?, union_by_name = true) ORDER BY key, nth", [files])
            return [dict(zip((column[0] for column in rows.description), row, strict=True)) for row in rows.fetchall()]
