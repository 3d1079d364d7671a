"""Features of many images in memory, on this machine's cores."""

import os
from collections.abc import Iterator
from itertools import chain, islice
from typing import Literal

from joblib import Parallel, delayed, effective_n_jobs

import features
from features import kernels
from jobs.api.feature_task import FeatureRow, compute_feature_rows
from jobs.api.images import ImagePair
from jobs.settings.model import Settings

OnError = Literal["raise", "nan"]

_IMAGE_CHUNK_SIZE = 16
_MIN_CHUNKS_FOR_WORKERS = 3
"""Fewer images are processed in this process, in less time than workers take to start."""
_MAX_PREFETCHED_CHUNKS = 16


def extract_rows(
    pairs: Iterator[ImagePair], settings: Settings, on_error: OnError, n_jobs: int | None
) -> Iterator[FeatureRow | Exception]:
    """Yield each image's result in order. With `on_error="raise"`, the first exception is raised instead."""
    if on_error not in ("raise", "nan"):
        raise ValueError(f'expected "raise" or "nan", got {on_error=}')
    chunks = iter(lambda: list(islice(pairs, _IMAGE_CHUNK_SIZE)), [])
    worker_count = effective_n_jobs(n_jobs)
    first_chunks = list(islice(chunks, _MAX_PREFETCHED_CHUNKS if worker_count > 1 else 0))
    if len(first_chunks) < _MIN_CHUNKS_FOR_WORKERS:
        worker_count = 1
    elif len(first_chunks) < _MAX_PREFETCHED_CHUNKS:
        worker_count = min(worker_count, len(first_chunks))
    with kernels.announce_compiling():
        if worker_count > 1 and not kernels.is_compiled(settings.families):
            features.warm_up(settings.families, settings)
        tasks = (
            delayed(compute_feature_rows)(chunk, settings, os.getpid())
            for chunk in chain(first_chunks, chunks)
        )
        # Memory-mapped arrays are read-only, for which numba would compile every kernel again.
        results = Parallel(worker_count, batch_size=1, max_nbytes=None, return_as="generator")(tasks)
        for index, result in enumerate(chain.from_iterable(results)):
            if isinstance(result, Exception) and on_error == "raise":
                result.add_note(f'The image at index {index} failed. Pass on_error="nan" to get NaN for it.')
                raise result
            yield result
