"""Measure how a store grows under single arrivals and idle rounds, against one run over the same images.

    python -m benchmarks.growth [--url s3://bucket/prefix] [--arrivals 200] [--idle-rounds 500]

Every run is a call of `extract` with the default settings, on two workers that stay up. The images are
synthetic. With `--url`, the two stores are written under that prefix, and are left there.
"""

import argparse
import json
import statistics
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import fsspec
import numpy as np

from cluster.client import open_client
from cluster.settings import ClusterSettings
from jobs.extract import extract
from jobs.store.commit_log import Store
from jobs.table.feature_table import read_table
from jobs.workflows.synthetic_data import write_lesions


def measure_growth(
    arrival_count: int, idle_round_count: int, work_directory: Path, url: str | None
) -> dict[str, Any]:
    source = write_lesions(work_directory / "source", arrival_count, width=256)
    reference_store = f"{url or work_directory}/one-run.zarr"
    store = f"{url or work_directory}/arrivals.zarr"
    with open_client(ClusterSettings(), 2, dashboard=False) as client:
        run_extract = partial(extract, source, cluster=client.scheduler.address)
        run_extract(store=reference_store)
        waiting_directory = (source / "images").rename(work_directory / "waiting")
        (source / "images").mkdir()
        arrival_seconds = []
        file_counts = []
        merged_row_counts: dict[str, int] = {}
        for path in sorted(waiting_directory.iterdir()):
            path.rename(source / "images" / path.name)
            arrival_seconds.append(_measure_seconds(partial(run_extract, store=store)))
            file_counts.append(_measure_size(store)["files"])
            row_counts = Store(store).state.columns.count_images_by_array()
            merged_row_counts |= {name: count for name, count in row_counts.items() if count > 1}
        size_after_arrivals = _measure_size(store)
        idle_seconds = [_measure_seconds(partial(run_extract, store=store)) for _ in range(idle_round_count)]
    matrices = [read_table(location).read_matrix() for location in (store, reference_store)]
    return {
        "one_run": _measure_size(reference_store),
        "after_arrivals": size_after_arrivals,
        "after_idle_rounds": _measure_size(store),
        "max_files_during_arrivals": max(file_counts),
        "rewrites_per_image": sum(merged_row_counts.values()) / arrival_count,
        "median_arrival_s": statistics.median(arrival_seconds),
        "max_arrival_s": max(arrival_seconds),
        "median_idle_round_s": statistics.median(idle_seconds),
        "features_are_identical": np.array_equal(matrices[0], matrices[1], equal_nan=True),
    }


def _measure_seconds(function: Callable[[], object]) -> float:
    start_time = time.perf_counter()
    function()
    return time.perf_counter() - start_time


def _measure_size(store: str) -> dict[str, int]:
    filesystem, path = fsspec.url_to_fs(store, use_listings_cache=False)
    sizes = filesystem.du(path, total=False)
    return {"files": len(sizes), "bytes": sum(sizes.values())}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--url", help="an empty prefix for the stores; by default, a temporary directory")
    parser.add_argument("--arrivals", type=int, default=200, help="number of runs with one new image")
    parser.add_argument("--idle-rounds", type=int, default=500, help="number of runs with nothing new")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="dermascale-benchmark-") as directory:
        results = measure_growth(arguments.arrivals, arguments.idle_rounds, Path(directory), arguments.url)
    print(json.dumps(results, indent=2))


if __name__ == "__main__":
    main()
