"""Applies a function to stored images, on the workers."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import TypeVar

from jobs.duplicates.runner import BatchRunner, Stage
from jobs.execution.lazy_pool import LazyWorkerPool
from jobs.store.arrays import ImagePixels, iter_pixels
from jobs.store.commit_log import Store
from jobs.store.records import ArrayInfo, ImageRow
from jobs.store.storage import StorageBackend

Result = TypeVar("Result")
_Item = tuple[ImageRow, ArrayInfo]

_SECONDS_PER_IMAGE = 0.025


def map_stored_pixels(
    stage_name: str,
    function: Callable[[ImageRow, ImagePixels], Result],
    store: Store,
    image_ids: Iterable[str],
    pool: LazyWorkerPool,
) -> dict[str, Result]:
    """Return the result of the picklable `function` by image ID. Each pixel array is read once."""
    batches: defaultdict[str, list[_Item]] = defaultdict(list)
    for image_id in image_ids:
        row = store.state.images[image_id]
        batches[row.array].append((row, store.state.arrays[row.array]))
    results: dict[str, Result] = {}
    if not batches:
        return results
    stage = Stage(stage_name, _SECONDS_PER_IMAGE * sum(map(len, batches.values())))
    task = partial(_process_batch, function, store.storage)
    with BatchRunner(store.url, pool) as runner:
        for batch_results in runner.map_batches(stage, task, list(batches.values())):
            results |= batch_results
    return results


def _process_batch(
    function: Callable[[ImageRow, ImagePixels], Result], storage: StorageBackend, items: Sequence[_Item]
) -> dict[str, Result]:
    pixels = iter_pixels(storage, items)
    return {row.id: function(row, image) for (row, _), image in zip(items, pixels, strict=True)}
