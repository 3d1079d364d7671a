"""Runs batches that read a store: on the workers, or in this process if starting them would take longer."""

from __future__ import annotations

import logging
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, TypeVar

from jobs.errors import UserError
from jobs.execution.lazy_pool import LazyWorkerPool
from jobs.settings.loading import load_settings
from jobs.store.errors import StoreError
from jobs.store.storage import ROOT_METADATA, open_storage

if TYPE_CHECKING:
    from jobs.execution.pool import WorkerPool

logger = logging.getLogger("dermascale.duplicates")

Item = TypeVar("Item")
Result = TypeVar("Result")

_MAX_IN_PROCESS_SECONDS = 3.0
"""About the time that local workers take to start."""
_SECONDS_PER_IMAGE = 0.01
"""Converts an estimated duration to the image count by which a pool is sized."""
_NO_LARGE_GRAPH_WARNING = {"distributed.admin.large-graph-warning-threshold": "1 TB"}
"""A batch can hold descriptors that no worker can load: those of a model, or of a read-only store."""


@dataclass(frozen=True)
class Stage:
    """The name under which progress is reported, and the estimated CPU time of all batches."""

    name: str
    estimated_seconds: float


class BatchRunner(ExitStack):
    """Context manager that stops the local pool that it may have started.

    Parameters
    ----------
    store_url : str
    pool : LazyWorkerPool or None
        The caller's pool. Without one, or if its workers cannot read the store, a local pool is used.
    """

    def __init__(self, store_url: str, pool: LazyWorkerPool | None) -> None:
        super().__init__()
        self._store_url = store_url
        self._lazy_pool = pool
        self._pool: WorkerPool | None = None

    def count_threads(self, stage: Stage) -> int:
        """Return how many batches of `stage` run at once. This starts the workers if it needs them."""
        pool = self._get_pool(stage)
        return 1 if pool is None else max(1, pool.monitor.capacity)

    def submit_optional_task(self, stage: Stage, function: Callable[[], None]) -> None:
        """Start `function` on a worker, if `stage` uses workers. Its result and its errors are ignored."""
        pool = self._get_pool(stage)
        if pool is not None:
            future = pool.monitor.client.submit(function, pure=False)
            self.callback(future.release)

    def map_batches(
        self, stage: Stage, function: Callable[[Sequence[Item]], Result], batches: Sequence[Sequence[Item]]
    ) -> Iterator[Result]:
        """Yield the result of `function` for each batch, or for each part of a retried one, in any order."""
        pool = self._get_pool(stage)
        if pool is None:
            yield from map(function, batches)
            return
        import dask

        from cluster.batches import CrashedItem, map_batches
        from cluster.progress import track_progress
        from jobs.execution.pool import CRASH_REASON

        task = partial(_run_on_worker, function)
        with (
            dask.config.set(_NO_LARGE_GRAPH_WARNING),
            track_progress(stage.name, len(batches), "batches") as advance,
        ):
            for outcome in map_batches(pool.monitor, f"{stage.name}_images", task, batches):
                if isinstance(outcome, CrashedItem):
                    raise UserError(
                        f"The stage {stage.name!r} failed on a batch: {CRASH_REASON}. "
                        "Give the workers more memory and run again."
                    )
                advance(1)
                yield outcome.result

    def _get_pool(self, stage: Stage) -> WorkerPool | None:
        lazy_pool = self._lazy_pool
        prefers_pool = lazy_pool is not None and (lazy_pool.is_started or lazy_pool.is_cluster_requested)
        if self._pool is None and (prefers_pool or stage.estimated_seconds > _MAX_IN_PROCESS_SECONDS):
            # The caller goes on to use its pool, so this stage does not limit that pool's size.
            self._pool = None if lazy_pool is None else lazy_pool.get_pool(image_count=0)
            if self._pool is None or not self._can_read_store(self._pool):
                local_pool = self.enter_context(LazyWorkerPool(load_settings(), None, None))
                self._pool = local_pool.get_pool(math.ceil(stage.estimated_seconds / _SECONDS_PER_IMAGE))
        return self._pool

    def _can_read_store(self, pool: WorkerPool) -> bool:
        """Training sends its matrix to the workers, so it may use a cluster that cannot reach the store."""
        probe = partial(_is_store_readable, self._store_url)
        if pool.is_local or all(pool.monitor.run_on_workers(probe).values()):
            return True
        logger.info("The workers cannot read %s, so local workers read its images.", self._store_url)
        return False


def _is_store_readable(store_url: str) -> bool:
    try:
        return open_storage(store_url).read([ROOT_METADATA]) != [None]
    except StoreError:
        return False


def _run_on_worker(function: Callable[[Sequence[Item]], Result], batch: Sequence[Item]) -> Result:
    from jobs.execution.worker_setup import configure_worker_process

    configure_worker_process()
    return function(batch)
