"""Runs one contender on one workload, and checks its answer."""

from __future__ import annotations

import subprocess
import sys
import time
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import psutil

from dev.cluster import Cluster
from dev.relay import Relay

from .contenders import Contender, Job
from .loading import fleet_on
from .workloads import Workload


@dataclass(frozen=True, order=True)
class Measurement:
    seconds: float
    peak_bytes: int
    server_seconds: float  # of CPU, on both servers together
    wire_bytes: int | None  # on the busier side, in both directions


def measure(
    contender: Contender, workload: Workload, clusters: Sequence[Cluster], folder: Path, relayed: bool
) -> Measurement:
    with ExitStack() as stack:
        relays = [stack.enter_context(Relay(one.port, workload.round_trip_seconds)) for one in clusters if relayed]
        urls = [cluster.url(port=relays[n].port if relayed else None) for n, cluster in enumerate(clusters)]
        [first, *_] = workload.tables or workload.settings["aggregates"]
        columns = f"SELECT attname FROM pg_attribute WHERE attrelid = '{first['source_table']}'::regclass"
        names = [name for (name,) in clusters[0].execute(f"{columns} AND attnum > 0")]
        for statement in workload.reset:
            clusters[1].execute(statement)
        fleet = {"databases": {"source": {"url": urls[0]}, "targets": fleet_on(clusters[1])}}
        settings = workload.settings | (fleet if "fleet" in workload.scripts else {})
        command = contender.prepare(Job(urls, workload.tables, names, folder, settings))

        if workload.toggle and not contender.is_peer:
            clusters[1].execute(workload.toggle)
            subprocess.run(command.arguments, check=True, capture_output=True)
            clusters[1].execute(workload.toggle)
        if workload.second_night:
            subprocess.run(command.arguments, check=False, capture_output=True)

        cpu_before = _server_cpu(clusters)
        with (folder / "output").open("w") as output:
            bytes_before = [relay.bytes for relay in relays]
            launch = [sys.executable, "-S", str(Path(__file__).with_name("launch.py")), str(folder / "result")]
            subprocess.run([*launch, *command.arguments], stdout=output, stderr=output, env=command.environment or None)
    seconds, peak_bytes, failed = map(float, (folder / "result").read_text().split())
    server_seconds = _server_cpu(clusters) - cpu_before

    printed = (folder / "output").read_text()
    if command.read_answer:
        answer = {kind: count for kind, count in command.read_answer(printed).items() if count}
        if answer != {kind: count for kind, count in workload.answer.items() if count}:
            raise RuntimeError(f"answered {answer}, not {workload.answer}")
    elif failed:
        raise RuntimeError(printed[-500:])
    moved = (relay.bytes - before for relay, before in zip(relays, bytes_before, strict=True))
    return Measurement(seconds, int(peak_bytes), server_seconds, max(moved, default=None))


def _server_cpu(clusters: Sequence[Cluster]) -> float:
    time.sleep(0.2)  # a backend's time is added to its parent's once it has exited
    times = [psutil.Process(cluster.pid).cpu_times() for cluster in clusters]
    return sum(one.children_user + one.children_system for one in times)
