"""The speedup of `jobs.extract` from one worker to many, relative to that of processes without Dask.

Cores share caches, memory bandwidth and the disk, so independent processes do not scale linearly either.
They decode, store and measure the same files, and their speedup is the limit for this machine.
"""

import multiprocessing
import shutil
import time
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from itertools import cycle, islice
from pathlib import Path
from threading import Barrier
from typing import Any

from benchmarks.commands import Measurement, link_copies, run_command
from benchmarks.isic_directory import FilePair
from features.computation import compute_features
from jobs.archive.images.decoding import FileContent, decode_image
from jobs.execution.worker_setup import warm_up_worker
from jobs.schema.signature import compute_signature
from jobs.settings.model import Settings
from jobs.store.arrays import write_features, write_pixels
from jobs.store.storage import ROOT_METADATA, open_storage

_SETTINGS = Settings()
_SHORT_RUN_BATCH_COUNT = 1
_LONG_RUN_BATCH_COUNT = 5
"""For each worker. The difference of the two runs leaves out the start-up."""


def measure_worker_scaling(
    pairs: Sequence[FilePair], worker_count: int, work_directory: Path
) -> dict[str, Any]:
    """Return the images per second of one worker and of `worker_count` workers, with and without Dask."""
    warm_up_worker(_SETTINGS.families, _SETTINGS)
    batch = list(islice(cycle(pairs), _SETTINGS.batch_size))
    one, many = (_measure_rates(batch, count, work_directory) for count in (1, worker_count))
    speedup = many["images_per_second"] / one["images_per_second"]
    bare_speedup = many["bare_images_per_second"] / one["bare_images_per_second"]
    return {
        "one_worker": one,
        "all_workers": many,
        "speedup": speedup,
        "bare_speedup": bare_speedup,
        "fraction_of_bare_speedup": speedup / bare_speedup,
    }


def _measure_rates(batch: Sequence[FilePair], worker_count: int, work_directory: Path) -> dict[str, float]:
    short_run, long_run = (
        _run_extract(batch, batch_count * worker_count, worker_count, work_directory / "run")
        for batch_count in (_SHORT_RUN_BATCH_COUNT, _LONG_RUN_BATCH_COUNT)
    )
    batch_count = _LONG_RUN_BATCH_COUNT - _SHORT_RUN_BATCH_COUNT
    image_count = batch_count * len(batch) * worker_count
    marginal_seconds = long_run.wall_seconds - short_run.wall_seconds
    bare_seconds = _time_bare_processes(batch, batch_count, worker_count, work_directory / "bare")
    return {
        "workers": worker_count,
        "images_per_second": image_count / marginal_seconds,
        "bare_images_per_second": image_count / bare_seconds,
        "cpu_ms_per_image": 1000 * (long_run.cpu_seconds - short_run.cpu_seconds) / image_count,
        "startup_seconds": short_run.wall_seconds - marginal_seconds * _SHORT_RUN_BATCH_COUNT / batch_count,
    }


def _run_extract(
    batch: Sequence[FilePair], batch_count: int, worker_count: int, directory: Path
) -> Measurement:
    source = link_copies(batch, directory / "source", batch_count)
    measurement = run_command(
        "extract", source, "--store", directory / "store.zarr", "--workers", worker_count
    )
    shutil.rmtree(directory)
    return measurement


def _time_bare_processes(
    batch: Sequence[FilePair], batch_count: int, process_count: int, directory: Path
) -> float:
    """Return the mean elapsed time of processes that each process `batch` `batch_count` times."""
    open_storage(directory).create(ROOT_METADATA, b"{}")
    context = multiprocessing.get_context("spawn")
    with context.Manager() as manager, ProcessPoolExecutor(process_count, context) as executor:
        barrier = manager.Barrier(process_count, timeout=300)
        futures = [
            executor.submit(_time_batches, batch, batch_count, directory, barrier)
            for _ in range(process_count)
        ]
        seconds = sum(future.result() for future in futures) / process_count
    shutil.rmtree(directory)
    return seconds


def _time_batches(batch: Sequence[FilePair], batch_count: int, directory: Path, barrier: Barrier) -> float:
    warm_up_worker(_SETTINGS.families, _SETTINGS)
    _process_batch(batch[:2], directory)
    barrier.wait()
    start_time = time.perf_counter()
    for _ in range(batch_count):
        _process_batch(batch, directory)
    return time.perf_counter() - start_time


def _process_batch(batch: Sequence[FilePair], directory: Path) -> None:
    images = []
    for pair in batch:
        image_file, mask_file = (FileContent(path.name, path.read_bytes()) for path in pair)
        images.append(
            decode_image(pair.image.stem, image_file, [mask_file], _SETTINGS.size, _SETTINGS.archive)
        )
    storage = open_storage(directory)
    thumbnails = [compute_signature(image.rgb)[1] for image in images]
    write_pixels(storage, [(image.unenlarged_rgb, image.mask) for image in images], thumbnails)
    features = compute_features([(image.rgb, image.mask) for image in images], _SETTINGS.families, _SETTINGS)
    assert not features.failures, features.failures
    write_features(storage, features.values)
