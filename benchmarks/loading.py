"""Fills the two servers with the workloads' data."""

from __future__ import annotations

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from dev.cluster import Cluster, free_port

TARGET_ONLY_SCRIPTS = ("few", "percent", "cosmetic", "extremes", "unfilled")
DEVICES, DEVICES_ONLINE = 50, 45


def load(clusters: Sequence[Cluster], scripts: Sequence[str], rows: int) -> None:
    def fill(cluster: Cluster) -> None:
        is_target = cluster is clusters[1]
        for name in dict.fromkeys(scripts):
            script = Path(__file__).with_name("data").joinpath(f"{name}.sql").read_text()
            script = script.replace(":rows", str(rows)).replace(":edit", str(is_target))
            if name == "fleet" and is_target:
                for number in range(1, DEVICES_ONLINE + 1):
                    cluster.create_database(f"device{number}")
                    cluster.execute(script.replace(":officers", f"{number}, {number}"), f"device{number}")
            elif is_target or name not in TARGET_ONLY_SCRIPTS:
                cluster.execute(script.replace(":officers", f"1, {DEVICES}"))
        cluster.execute("VACUUM (FREEZE, ANALYZE)")
        cluster.execute("CHECKPOINT")

    with ThreadPoolExecutor() as threads:
        list(threads.map(fill, clusters))


def fleet_on(cluster: Cluster) -> dict[str, object]:
    """The config's `targets`. Nothing listens where the last few should be."""
    return {
        f"device-{number:02}": {
            "url": cluster.url(f"device{number}", None if number <= DEVICES_ONLINE else free_port()),
            "vars": {"officer": number},
        }
        for number in range(1, DEVICES + 1)
    }
