"""Prints a Markdown table of the measurements. Exits with 1 if one of our own answers was wrong."""

from __future__ import annotations

import argparse
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from dev.cluster import Cluster

from .contenders import Contender
from .loading import load
from .measure import Measurement, measure
from .workloads import Workload, workloads

_LONG_SECONDS = 11  # a run that takes longer is not repeated


def main() -> int:
    parser = argparse.ArgumentParser(prog="make bench ARGS=...")
    parser.add_argument("--rows", type=int, default=2_000_000)
    parser.add_argument("--repeats", type=int, default=3, help="the median is shown")
    parser.add_argument("--only", nargs="+", metavar="WORKLOAD")
    parser.add_argument("--no-peers", action="store_true")
    options = parser.parse_args()
    chosen = [one for one in workloads(options.rows) if not options.only or one.name in options.only]
    if len(chosen) < len(options.only or ()):
        parser.error(f"the workloads are: {[one.name for one in workloads(options.rows)]}")

    all_right = True
    with Cluster() as source, Cluster() as target, tempfile.TemporaryDirectory() as folder:
        print("Loading ...", file=sys.stderr)
        load([source, target], [script for workload in chosen for script in workload.scripts], options.rows)
        print(f"Postgres {source.execute('SHOW server_version')[0][0]}, {options.rows:,} rows\n")
        print("| Workload | Tool | Time | Ratio | Peak memory | Server CPU | Wire, per side |")
        print("|---|---|--:|--:|--:|--:|--:|")
        for workload in chosen:
            our_seconds = None
            for contender in (workload.ours, *(() if options.no_peers else workload.others)):
                try:
                    result = _median(contender, workload, [source, target], Path(folder), options.repeats)
                except RuntimeError as error:
                    all_right &= contender.is_peer
                    print(
                        f"| {workload.name} | {contender.name} | no right answer: {str(error)[-200:]!r} |", flush=True
                    )
                    continue
                print(_row(workload, contender, result, our_seconds if contender.is_peer else None), flush=True)
                our_seconds = result.seconds if contender is workload.ours else our_seconds
    return 0 if all_right else 1


def _median(
    contender: Contender, workload: Workload, clusters: Sequence[Cluster], folder: Path, repeats: int
) -> Measurement:
    delayed = workload.round_trip_seconds > 0
    runs = [measure(contender, workload, clusters, folder, relayed=delayed)]
    is_long = runs[0].seconds > _LONG_SECONDS
    runs += [
        measure(contender, workload, clusters, folder, relayed=delayed) for _ in range(0 if is_long else repeats - 1)
    ]
    result = replace(sorted(runs)[len(runs) // 2], peak_bytes=max(run.peak_bytes for run in runs))
    if workload.count_bytes and not delayed and not (contender.is_peer and workload.name != "few"):
        # In a run of its own, since the relay takes processor time.
        return replace(result, wire_bytes=measure(contender, workload, clusters, folder, relayed=True).wire_bytes)
    return result


def _row(workload: Workload, contender: Contender, result: Measurement, our_seconds: float | None) -> str:
    wire = result.wire_bytes
    cells = [
        workload.name if contender is workload.ours else "",
        contender.name,
        f"{result.seconds:.2f} s",
        f"{result.seconds / our_seconds:.1f}x" if our_seconds else "",
        f"{result.peak_bytes / 1e6:.0f} MB",
        f"{result.server_seconds:.1f} s",
        "" if wire is None else f"{wire / 1e3:.0f} kB" if wire < 1e6 else f"{wire / 1e6:.1f} MB",
    ]
    return f"| {' | '.join(cells)} |"


sys.exit(main())
