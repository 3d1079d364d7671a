"""The features of stored images under simulated changes of acquisition, computed on workers."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from cluster.batches import BatchResult, map_batches
from cluster.watchdog import enforce_timeout
from features.computation import compute_features
from features.errors import NoLesion
from features.perturbations import COMBINED, perturb_image
from jobs.errors import convert_dependency_errors
from jobs.execution.batching import pack_batches
from jobs.execution.lazy_pool import LazyWorkerPool
from jobs.execution.worker_setup import warm_up_worker
from jobs.settings.model import Settings
from jobs.store.arrays import iter_pixels
from jobs.store.commit_log import Store
from jobs.store.records import ArrayInfo, ImageRow
from jobs.store.storage import StorageBackend

_BATCH_SIZE = 40
"""Each worker that gets a batch must first load the kernels, which costs as much as dozens of images."""

FeatureRows = dict[str, NDArray[np.float32]]
"""A feature row by image ID."""


@dataclass(frozen=True)
class PerturbationItem:
    """A stored image, and the seed of its perturbation."""

    row: ImageRow
    array_info: ArrayInfo
    seed: tuple[int, int]


@dataclass(frozen=True)
class PerturbationTask:
    """A picklable function from a batch of items to the features of one perturbed copy of each."""

    storage: StorageBackend
    settings: Settings
    hang_seconds: float

    def __call__(self, items: Sequence[PerturbationItem]) -> FeatureRows:
        families = self.settings.families
        warm_up_worker(families, self.settings)
        rows = {}
        pixels = iter_pixels(self.storage, ((item.row, item.array_info) for item in items))
        for item, (rgb, mask) in zip(items, pixels, strict=True):
            with enforce_timeout(self.hang_seconds), convert_dependency_errors():
                try:
                    image = perturb_image(COMBINED, rgb, mask, np.random.default_rng(item.seed))
                except NoLesion:
                    continue
                batch = compute_features([image], families, self.settings)
            if batch.indices:
                rows[item.row.id] = batch.values[0]
        return rows


def compute_perturbed_features(
    store: Store, image_ids: Sequence[str], settings: Settings, seed: int, lazy_pool: LazyWorkerPool
) -> FeatureRows:
    """Compute the features of one perturbed copy of each image. A copy that fails has no row.

    Raises
    ------
    UserError
        If the workers cannot read the store, or lack what a family needs.
    """
    state = store.state
    items = []
    for index, image_id in enumerate(image_ids):
        row = state.images[image_id]
        items.append(PerturbationItem(row, state.arrays[row.array], (seed, index)))
    items.sort(key=lambda item: item.row.array)
    pool = lazy_pool.get_pool(len(items))
    pool.warm_up(settings.families)
    task = PerturbationTask(store.storage, settings, pool.hang_seconds)
    rows: FeatureRows = {}
    for outcome in map_batches(pool.monitor, "perturb_images", task, pack_batches([items], _BATCH_SIZE)):
        if isinstance(outcome, BatchResult):
            rows |= outcome.result
    return rows
