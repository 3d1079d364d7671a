"""Measure the speed and memory figures of docs/performance.md.

    python -m benchmarks DIRECTORY [--only families,throughput,workers,memory] [--every 5]

Run this on an idle machine. All suites together take about 10 minutes on two cores.
"""

import argparse
import json
import tempfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

from benchmarks.commands import compile_bytecode
from benchmarks.families import compare_with_baseline, compare_with_peers
from benchmarks.isic_directory import find_file_pairs
from benchmarks.peak_memory import measure_peak_memory
from benchmarks.throughput import measure_throughput
from benchmarks.worker_scaling import measure_worker_scaling
from cluster.client import count_local_workers


def run_suite(name: str, arguments: argparse.Namespace) -> dict[str, Any]:
    pairs = list(find_file_pairs(arguments.directory).values())[:: arguments.every]
    suites: dict[str, Callable[[Path], dict[str, Any]]] = {
        "families": lambda _: compare_with_baseline(pairs) | {"peers": compare_with_peers(pairs)},
        "throughput": lambda work_directory: measure_throughput(pairs, work_directory),
        "workers": lambda work_directory: measure_worker_scaling(
            pairs, count_local_workers(), work_directory
        ),
        "memory": lambda work_directory: measure_peak_memory(pairs[0], work_directory),
    }
    with tempfile.TemporaryDirectory(prefix="dermascale-benchmark-") as temporary_directory:
        return suites[name](Path(temporary_directory))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("directory", type=Path, help="contains images/ and masks/")
    parser.add_argument("--only", default="families,throughput,workers,memory", help="the suites to run")
    parser.add_argument("--every", type=int, default=1, help="use every n-th image of the directory")
    arguments = parser.parse_args()
    compile_bytecode()
    for name in arguments.only.split(","):
        # A child's peak memory includes its parent's at the fork, so each suite runs in a new process.
        with ProcessPoolExecutor(1) as executor:
            results = executor.submit(run_suite, name, arguments).result()
        print(json.dumps({name: results}, indent=2), flush=True)


if __name__ == "__main__":
    main()
