"""The extraction task: a worker reads stored pixels, computes features, and writes one feature array."""

import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict, dataclass

import numpy as np
from numpy.typing import NDArray

from cluster.watchdog import enforce_timeout
from features.computation import compute_features, get_chunk_size
from jobs.errors import UserError, convert_dependency_errors
from jobs.execution.worker_setup import warm_up_worker
from jobs.pipeline.extract.plan import ExtractionItem
from jobs.pipeline.task_result import TaskResult
from jobs.settings.model import Settings
from jobs.store.arrays import ImagePixels, iter_pixels, write_features
from jobs.store.fingerprints import Fingerprints
from jobs.store.records import Commit, ExtractionFailure, FeatureBlock, ImageRow, Quality
from jobs.store.storage import StorageBackend

_FINGERPRINT_MISMATCH = (
    "A worker has other feature fingerprints than the client, so it would compute other values. "
    "Install the same release, weights and palette files on every worker."
)


@dataclass(frozen=True)
class ExtractionTask:
    """A picklable function from a batch of `ExtractionItem` with equal `families` to its `TaskResult`."""

    storage: StorageBackend
    settings: Settings
    recipe_keys: dict[str, str]
    """The client's recipe key by family."""
    hang_seconds: float
    """Timeout for one image."""

    def __call__(self, items: Sequence[ExtractionItem]) -> TaskResult:
        accumulator = FeatureAccumulator(self, items[0].families)
        # A worker can have other segmenter weights than the client.
        if any(accumulator.fingerprints.compute_input_key(item.row) != item.input_key for item in items):
            raise UserError(_FINGERPRINT_MISMATCH)
        images = iter_pixels(self.storage, ((item.row, item.array_info) for item in items))
        for item in items:
            start_time = time.process_time()
            pixels = next(images)
            accumulator.cpu_seconds["read"] += time.process_time() - start_time
            accumulator.add_image(item.row, pixels)
        return accumulator.write_array()


def build_crash_commit(item: ExtractionItem, recipe_keys: dict[str, str], reason: str) -> Commit:
    """Build the commit that fails `item` until the image or one of its recipes changes."""
    recipes = {family: recipe_keys[family] for family in item.families}
    failure = ExtractionFailure(item.row.id, item.input_key, recipes, reason)
    return Commit(extraction_failures={item.row.id: failure})


class FeatureAccumulator:
    """Computes `families` for the images of one task, and accumulates their rows and failures."""

    def __init__(self, task: ExtractionTask, families: tuple[str, ...]) -> None:
        self.fingerprints = Fingerprints(task.settings, families)
        # A worker can join after the version check, and can have other weights or another palette file.
        if not self.fingerprints.recipe_keys.items() <= task.recipe_keys.items():
            raise UserError(_FINGERPRINT_MISMATCH)
        warm_up_worker(families, task.settings)
        self.cpu_seconds: defaultdict[str, float] = defaultdict(float)
        self._task = task
        self._families = families
        self._chunk_size = get_chunk_size(families)
        self._pending_rows: list[ImageRow] = []
        self._pending_pixels: list[ImagePixels] = []
        self._commit = Commit()
        self._rows: list[ImageRow] = []
        self._qualities: list[Quality] = []
        self._values: list[NDArray[np.float32]] = []

    def add_image(self, row: ImageRow, pixels: ImagePixels) -> None:
        """Add an image at the working size. It is computed as soon as it completes a chunk."""
        self._pending_rows.append(row)
        self._pending_pixels.append(pixels)
        if len(self._pending_rows) == self._chunk_size:
            self._compute_pending_images()

    def write_array(self) -> TaskResult:
        """Write the accumulated values, and return the result of the task."""
        if self._pending_rows:
            self._compute_pending_images()
        if self._rows:
            array_name, array_info = write_features(self._task.storage, np.stack(self._values))
            self._commit.arrays[array_name] = array_info
            self._commit.blocks[array_name] = FeatureBlock(
                array=array_name,
                recipes=self.fingerprints.recipe_keys,
                ids=[row.id for row in self._rows],
                inputs=[self.fingerprints.compute_input_key(row) for row in self._rows],
                quality=self._qualities,
            )
        return TaskResult(self._commit, dict(self.cpu_seconds))

    def _compute_pending_images(self) -> None:
        with enforce_timeout(self._task.hang_seconds * self._chunk_size), convert_dependency_errors():
            batch = compute_features(self._pending_pixels, self._families, self._task.settings)
        self._rows.extend(self._pending_rows[index] for index in batch.indices)
        self._qualities.extend(Quality(**asdict(quality)) for quality in batch.qualities)
        self._values.extend(batch.values)
        for index, failure in batch.failures.items():
            row = self._pending_rows[index]
            input_key = self.fingerprints.compute_input_key(row)
            self._commit.extraction_failures[row.id] = ExtractionFailure(
                row.id, input_key, self.fingerprints.recipe_keys, failure.reason, failure.is_retryable
            )
        for step, seconds in batch.cpu_seconds.items():
            self.cpu_seconds[step] += seconds
        self._pending_rows.clear()
        self._pending_pixels.clear()
