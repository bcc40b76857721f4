"""`make demo`: runs the example DAGs in real Airflow against two throwaway servers."""

import json
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime, timedelta, timezone
from functools import partial
from pathlib import Path

import psycopg

from airflow_provider_pgreconcile.api.runs import publish, run_audit
from airflow_provider_pgreconcile.connections import direct_connectors
from airflow_provider_pgreconcile.engine.audit import Audit
from airflow_provider_pgreconcile.engine.config import load_config
from airflow_provider_pgreconcile.engine.store import Store, new_run

from .airflow_home import AirflowHome
from .binaries import ROOT
from .cluster import Cluster

OUTPUT = ROOT / ".work/demo"
DATA = Path(__file__).with_name("demo_data")


@contextmanager
def demo_databases(
    before_the_devices_edits: Callable[[Sequence[str]], None] = lambda _: None,
) -> Iterator[dict[str, str]]:
    """Yields the environment variables that give Airflow the connections `central` and `device`."""
    with Cluster() as central, Cluster() as device:
        for cluster in (central, device):
            cluster.execute((DATA / "1_both.sql").read_text(encoding="utf-8"))
        before_the_devices_edits([central.url(), device.url()])
        device.execute((DATA / "2_device.sql").read_text(encoding="utf-8"))
        yield {"AIRFLOW_CONN_CENTRAL": central.url(), "AIRFLOW_CONN_DEVICE": device.url()}


def _audit_nights_ago(nights: Sequence[int], urls: Sequence[str]) -> None:
    """As the example DAG would have, so that its report has a past."""
    databases = {side: {"url": url} for side, url in zip(("source", "target"), urls, strict=True)}
    config = load_config(ROOT / "dags/inspections.yaml", {"databases": databases, "output_dir": str(OUTPUT)})
    store = Store.at(config.output_dir, config.name)
    for moment in (datetime.now(timezone.utc) - timedelta(days=night) for night in nights):
        with Audit(config.without_databases(), direct_connectors(config), store) as audit:
            publish(run_audit(audit, new_run(config.name, moment), now=moment), store, config.keep_runs)


def main() -> None:
    shutil.rmtree(OUTPUT, ignore_errors=True)
    OUTPUT.mkdir(parents=True)
    log = OUTPUT / "airflow.log"
    print("Starting two Postgres servers, and auditing the last six nights ...", flush=True)
    with (
        demo_databases(partial(_audit_nights_ago, [6, 5])) as connections,
        tempfile.TemporaryDirectory() as home,
        log.open("w") as log_file,
    ):
        _audit_nights_ago([4, 3, 2, 1], list(connections.values()))
        for side, url in zip(("central", "device"), connections.values(), strict=True):
            with psycopg.connect(url) as connection:
                connection.execute((DATA / f"today/{side}.sql").read_bytes())
        earlier = set(OUTPUT.glob("*/*/summary.json"))
        airflow = AirflowHome(Path(home), ROOT / "dags")
        (airflow.folder / "pgreconcile-runs").symlink_to(OUTPUT)
        for dag_id in ("device_sync", "nightly_audit"):
            print(f"Running the DAG {dag_id} in Airflow ...", flush=True)
            log_file.write(airflow.run("dags", "test", dag_id, **connections).stdout)

    summaries = set(OUTPUT.glob("*/*/summary.json")) - earlier
    if not summaries:
        sys.exit(f"The audit left no report. See {log}")
    path = summaries.pop()
    summary = json.loads(path.read_bytes())
    print()
    for table in summary["tables"]:
        print(f"{table['source_table']}: {table['verdict']}", *table["reasons"], *table["hints"], sep="\n  ")
    print(f"\nVerdict: {summary['verdict']} (as it should be, on the demo's data)")
    print(f"Report: {path.with_name('report.html')}\nAirflow's log: {log}")
    if summary["verdict"] == "error":
        sys.exit(1)


if __name__ == "__main__":
    main()
