"""Measure the time and memory of jobs.train, on a store as it is or enlarged to any number of rows.

    python -m benchmarks.training STORE [--rows 2150 21500] [--config quick] [--set train.folds=2]

An enlarged table repeats the store's rows with noise, as additional images of the same lesions. It is built
in memory from a local store, so the figures exclude reading a store of that size and searching it for
duplicates, which benchmarks.duplicates measures.
"""

import argparse
import json
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack, suppress
from copy import copy
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import psutil
from msgspec.structs import replace

from benchmarks.commands import run_python
from jobs.duplicates.descriptors import DESCRIPTOR_DTYPE, VERSION
from jobs.store.commit_log import Store
from jobs.store.duplicate_files import Manifest, make_block_name, write_block, write_manifest
from jobs.store.records import Commit
from jobs.table.feature_table import FeatureTable, read_table
from jobs.train import train

_NOISE_IQR_FRACTION = 0.2
"""The standard deviation of the added noise, as a fraction of each column's interquartile range."""
_NOISE_CHUNK_SIZE = 4096
_MEMORY_POLL_SECONDS = 0.2


def enlarge_table(table: FeatureTable, row_count: int, store_path: Path) -> FeatureTable:
    """Return a table of noisy copies of the rows, attached to a new store that links to their pixels."""
    rng = np.random.default_rng(0)
    source_rows = np.arange(row_count) % len(table.rows)
    image_ids = [f"row-{index:07d}" for index in range(row_count)]
    source_ids = dict(zip(image_ids, table.rows["id"].iloc[source_rows], strict=True))
    source_matrix = table.read_matrix()
    interquartile_ranges = np.subtract(*np.nanpercentile(source_matrix, [75, 25], axis=0))
    noise_sd = _NOISE_IQR_FRACTION * interquartile_ranges.astype(np.float32)

    def read_matrix(rows: Any) -> np.ndarray:
        matrix = source_matrix[source_rows[rows]]
        for chunk in np.array_split(matrix, 1 + len(matrix) // _NOISE_CHUNK_SIZE):
            chunk += noise_sd * rng.standard_normal(chunk.shape, np.float32)
        return matrix

    store = Store(store_path, missing_ok=True)
    store.create()
    source_state = table.store.state
    images: dict[str, Any] = {
        image_id: replace(source_state.images[source_id], id=image_id, content_hash=image_id)
        for image_id, source_id in source_ids.items()
    }
    store.state.apply(Commit(images=images, arrays=source_state.arrays))
    for name in source_state.arrays:
        (store_path / "arrays" / name).symlink_to(Path(table.store.url, "arrays", name))
    # Copies that share pixels would all match, so the store gets blank descriptors that count as compared.
    block_name = make_block_name()
    write_block(store.storage, block_name, bytes(row_count * DESCRIPTOR_DTYPE.itemsize), image_ids)
    write_manifest(store.storage, Manifest(VERSION, {block_name: image_ids}, {block_name}))
    enlarged: Any = copy(table)
    enlarged.rows = (
        table.rows.iloc[source_rows].reset_index(drop=True).assign(id=image_ids, content_hash=image_ids)
    )
    enlarged.rows["lesions"] = [(str(row),) for row in source_rows]
    enlarged.metadata = table.metadata.iloc[source_rows].reset_index(drop=True)
    enlarged.store = store
    enlarged.read_matrix = read_matrix
    return enlarged


def train_in_process(arguments: argparse.Namespace, row_count: int) -> dict[str, Any]:
    """Train while sampling the memory of all processes. If `row_count` is 0, the store is used as it is."""
    settings = {"config": arguments.config, "overrides": arguments.set}
    with ExitStack() as stack:
        work_directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        if row_count:
            table = enlarge_table(
                read_table(arguments.store, **settings), row_count, work_directory / "store.zarr"
            )
            stack.enter_context(patch("jobs.workflows.training.read_table", return_value=table))
        future = stack.enter_context(ThreadPoolExecutor(1)).submit(
            train,
            store=arguments.store,
            out=arguments.out or work_directory / "out",
            workers=arguments.workers,
            **settings,
        )
        peak_bytes = 0
        while wait([future], _MEMORY_POLL_SECONDS).not_done:
            peak_bytes = max(peak_bytes, _measure_resident_bytes())
        metrics = future.result()
    return {
        "rows": metrics["data"]["images"],
        "winner": metrics["model"]["name"],
        "cross_validated_auc": round(metrics["cv"]["auc"], 3),
        "peak_gb_of_all_processes": round(peak_bytes / 1e9, 2),
    }


def _measure_resident_bytes() -> int:
    current_process = psutil.Process()
    total_bytes = 0
    for process in (current_process, *current_process.children(recursive=True)):
        with suppress(psutil.NoSuchProcess):
            total_bytes += process.memory_info().rss
    return total_bytes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("store")
    parser.add_argument("--rows", type=int, nargs="+", default=[0], help="default: the store as it is")
    parser.add_argument("--config")
    parser.add_argument("--set", action="append", default=[])
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--out", help="directory in which to keep the results of the last run")
    parser.add_argument("--child-rows", type=int, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.child_rows is not None:
        print(json.dumps(train_in_process(arguments, arguments.child_rows)))
        return
    for row_count in arguments.rows:
        run = run_python("-m", "benchmarks.training", *sys.argv[1:], "--child-rows", row_count)
        times = {"cpu_s": round(run.cpu_seconds), "wall_s": round(run.wall_seconds)}
        print(json.dumps(run.result | times), flush=True)


if __name__ == "__main__":
    main()
