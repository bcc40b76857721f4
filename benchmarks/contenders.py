"""How each tool is run on a workload, and how its answer is read."""

from __future__ import annotations

import json
import re
import shutil
import subprocess
import sys
import uuid
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

import yaml
from psycopg.conninfo import conninfo_to_dict

from dev.airflow_home import AirflowHome
from dev.binaries import ROOT, environment, postgres_bin

OURS = str(Path(sys.executable).with_name("pgreconcile"))
_PEERS = ROOT / ".work/peers/bin"

Answer = dict[str, int]  # mismatches, forgiven and missing


@dataclass(frozen=True)
class Job:
    """One workload, on one pair of servers."""

    urls: Sequence[str]
    tables: list[dict[str, Any]]
    columns: list[str]
    folder: Path
    settings: dict[str, Any]

    def write_config(self, databases: Sequence[object], tables: object, /, **settings: object) -> Path:
        path = self.folder / "audit.yaml"
        sides = dict(zip(("source", "target"), databases, strict=True))
        path.write_text(yaml.safe_dump({"databases": sides, "tables": tables or None, **settings}))
        return path


@dataclass(frozen=True)
class Command:
    arguments: Sequence[str | Path]
    read_answer: Callable[[str], Answer] | None
    environment: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Contender:
    name: str
    prepare: Callable[[Job], Command]
    is_peer: bool = False


def _our_config(job: Job) -> tuple[Path, Callable[[str], Answer]]:
    runs = job.folder / "runs"
    shutil.rmtree(runs, ignore_errors=True)
    name = uuid.uuid4().hex  # or Airflow would miss the history of the run before

    def read_answer(_: str) -> Answer:
        summary = json.loads(max(runs.glob("*/*/summary.json")).read_bytes())
        if summary["verdict"] == "error":
            raise RuntimeError(summary["error"] or [table["error"] for table in summary["tables"]])
        counts = sum((Counter(table["counts"]) for table in summary["tables"]), Counter[str]())
        return {
            "mismatches": counts["value_mismatch"] + counts["duplicate_key"],
            "groups off": sum(check["groups_off"] for check in summary["aggregates"]),
            "forgiven": counts["same_after_normalization"],
            "missing": counts["only_in_source"] + counts["only_in_target"],
        }

    return job.write_config(
        [{"url": url} for url in job.urls], job.tables, output_dir=str(runs), name=name, **job.settings
    ), read_answer


def _command(job: Job) -> Command:
    config, read_answer = _our_config(job)
    return Command([OURS, "run", "--config", config], read_answer)


def _sync(job: Job) -> Command:
    config, read_answer = _our_config(job)
    return Command([OURS, "sync", "--config", config, "--apply"], read_answer)


def _repair(job: Job) -> Command:
    config, read_answer = _our_config(job)

    def audit(_: str = "") -> Answer:
        subprocess.run([OURS, "run", "--config", config, "--quiet"], check=False)
        return read_answer("")

    audit()
    return Command([OURS, "repair", "--config", config, "--mode", "upsert", "--apply"], audit)


def _piped_copy(job: Job) -> Command:
    [table] = job.tables
    psql = postgres_bin() / "psql"
    pipe = '"$0" "$1" -c "COPY $2 TO STDOUT" | "$0" "$3" -c "COPY $4 FROM STDIN"'
    names = [job.urls[0], table["source_table"], job.urls[1], table["target_table"]]
    return Command(["/bin/sh", "-c", pipe, psql, *names], None, environment(psql.parent))


@cache
def _airflow(folder: Path) -> AirflowHome:
    return AirflowHome(folder / "airflow", Path(__file__).with_name("dags"))


def in_airflow(name: str, dag_id: str) -> Contender:
    def prepare(job: Job) -> Command:
        config, read_answer = _our_config(job)
        variables = _airflow(job.folder).environment | {"AUDIT_CONFIG": str(config)}
        arguments = [sys.executable, "-m", "airflow", "dags", "test", dag_id]
        return Command(arguments, None if dag_id == "nothing" else read_answer, variables)

    return Contender(name, prepare)


def reladiff(*flags: str) -> Contender:
    def read_answer(printed: str) -> Answer:
        numbers = {kind: sum(map(int, re.findall(rf"(\d+) rows {kind}", printed))) for kind in ("updated", "exclusive")}
        if "rows unchanged" not in printed:
            raise RuntimeError(printed[-500:])
        return {"mismatches": numbers["updated"], "missing": numbers["exclusive"]}

    def prepare(job: Job) -> Command:
        [table] = job.tables
        tables = [job.urls[0], table["source_table"], job.urls[1], table["target_table"]]
        return Command([_PEERS / "reladiff", *tables, "-k", "id", "-c", "%", "-j", "2", "--stats", *flags], read_answer)

    return Contender("reladiff", prepare, is_peer=True)


def _tlf_pgreconcile(job: Job) -> Command:
    def read_answer(printed: str) -> Answer:
        lines = re.findall(r"Summary: \d+ rows compared, (\d+) real .*?, (\d+) same .*?, (\d+) missing", printed)
        if len(lines) != len(job.tables):
            raise RuntimeError(printed[-500:])
        totals = (sum(map(int, column)) for column in zip(*lines, strict=True))
        return dict(zip(("mismatches", "forgiven", "missing"), totals, strict=True))

    tables = [table | {"key_columns": ["id"], "columns": list(job.columns)} for table in job.tables]
    config = job.write_config([conninfo_to_dict(url) for url in job.urls], tables)
    return Command([_PEERS / "pgreconcile", "run", "--config", config], read_answer)


def _ace_method(job: Job) -> Command:
    script = Path(__file__).with_name("ace_method.py")
    return Command([sys.executable, script, *job.urls], lambda printed: {"mismatches": int(printed)})


def bare_sql(*statements: str) -> Contender:
    script = Path(__file__).with_name("bare_sql.py")
    return Contender("bare SQL", lambda job: Command([sys.executable, script, *job.urls, *statements], None), True)


COMMAND = Contender("pgreconcile", _command)
SYNC = Contender("pgreconcile sync", _sync)
REPAIR = Contender("pgreconcile repair", _repair)
PIPED_COPY = Contender("piped COPY", _piped_copy, is_peer=True)
HELP = Contender("pgreconcile --help", lambda job: Command([OURS, "--help"], None))
VALIDATE = Contender(
    "pgreconcile validate", lambda job: Command([OURS, "validate", "--config", _our_config(job)[0]], None)
)
_SDK = "from airflow.sdk import DAG, BaseOperator, BaseSensorOperator, TaskGroup"
IMPORT_SDK = Contender("importing airflow.sdk", lambda _: Command([sys.executable, "-c", _SDK], None))
IMPORT_PROVIDER = Contender(
    "importing the task group too",
    lambda _: Command([sys.executable, "-c", f"{_SDK}; import airflow_provider_pgreconcile.task_group"], None),
)
OPERATOR = in_airflow("single operator", "operator")
TASK_GROUP = in_airflow("task group", "group")
EMPTY_DAG = in_airflow("a DAG that does nothing", "nothing")
TLF_PGRECONCILE = Contender("tlf-pgreconcile", _tlf_pgreconcile, is_peer=True)
ACE_METHOD = Contender("ACE's method", _ace_method, is_peer=True)
