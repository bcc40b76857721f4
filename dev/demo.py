"""`make demo`: runs the example DAGs in real Airflow against two throwaway servers."""

import json
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from .airflow_home import AirflowHome
from .binaries import ROOT
from .cluster import Cluster

OUTPUT = ROOT / ".work/demo"
_DATA = Path(__file__).with_name("demo_data")


@contextmanager
def demo_databases() -> Iterator[dict[str, str]]:
    """Yields the environment variables that give Airflow the connections `central` and `device`."""
    with Cluster() as central, Cluster() as device:
        central.execute((_DATA / "1_both.sql").read_text(encoding="utf-8"))
        for script in sorted(_DATA.glob("*.sql")):
            device.execute(script.read_text(encoding="utf-8"))
        yield {"AIRFLOW_CONN_CENTRAL": central.url(), "AIRFLOW_CONN_DEVICE": device.url()}


def main() -> None:
    OUTPUT.mkdir(parents=True, exist_ok=True)
    earlier = set(OUTPUT.glob("*/*/summary.json"))
    log = OUTPUT / "airflow.log"
    print("Starting two Postgres servers and Airflow ...", flush=True)
    with demo_databases() as connections, tempfile.TemporaryDirectory() as home, log.open("w") as log_file:
        airflow = AirflowHome(Path(home), ROOT / "dags")
        (airflow.folder / "pgreconcile-runs").symlink_to(OUTPUT)
        for dag_id in ("device_sync", "nightly_audit"):
            print(f"Running the DAG {dag_id} ...", flush=True)
            log_file.write(airflow.run("dags", "test", dag_id, **connections).stdout)

    summaries = set(OUTPUT.glob("*/*/summary.json")) - earlier
    if not summaries:
        sys.exit(f"The audit left no report. See {log}")
    path = summaries.pop()
    summary = json.loads(path.read_bytes())
    print()
    for table in summary["tables"]:
        print(f"{table['source_table']}: {table['verdict']}", *table["reasons"], sep="\n  ")
    print(f"\nVerdict: {summary['verdict']} (the demo's data holds one real conflict)")
    print(f"Report: {path.with_name('report.html')}\nAirflow's log: {log}")
    if summary["verdict"] == "error":
        sys.exit(1)


if __name__ == "__main__":
    main()
