"""A worker pool that starts on first use, so that a run without work does not import Dask."""

from __future__ import annotations

from contextlib import ExitStack
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from jobs.execution.pool import WorkerPool
    from jobs.io.types import Cluster, Location
    from jobs.settings.model import Settings


class LazyWorkerPool(ExitStack):
    """Context manager that stops the pool on exit if it was started. See `start_workers` for parameters."""

    def __init__(
        self,
        settings: Settings,
        cluster: Cluster,
        workers: int | None,
        *,
        report: Location | None = None,
        overwrite: bool = False,
    ) -> None:
        super().__init__()
        self._settings = settings
        self._cluster = cluster
        self._workers = workers
        self._report = report
        self._overwrite = overwrite
        self._pool: WorkerPool | None = None

    @property
    def is_started(self) -> bool:
        return self._pool is not None

    @property
    def is_cluster_requested(self) -> bool:
        return bool(self._cluster)

    def get_pool(self, image_count: int) -> WorkerPool:
        """Return the pool. The first call starts it, with a size that suits `image_count` images."""
        if self._pool is None:
            from jobs.execution.pool import start_workers

            self._pool = self.enter_context(
                start_workers(
                    self._settings,
                    self._cluster,
                    self._workers,
                    images=image_count,
                    report=self._report,
                    overwrite=self._overwrite,
                )
            )
        return self._pool
