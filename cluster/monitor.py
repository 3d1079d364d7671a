"""Tracks the available workers, so that every wait for a worker or a result has a timeout."""

import concurrent.futures
import logging
import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

from distributed import Client, Future, KilledWorker, WorkerPlugin
from distributed.comm import CommClosedError

from cluster.errors import ClusterError, WorkerLossError
from cluster.health import ReportsStartupFailure

logger = logging.getLogger("dermascale.cluster")
Result = TypeVar("Result")

RESULT_POLL_SECONDS = 0.5
_WORKER_POLL_SECONDS = 2.0
_REMINDER_INTERVAL_SECONDS = 60.0
_MIN_PENDING_TASKS = 1024
_MAX_ATTEMPTS = 3


class WorkerMonitor:
    """Watches the workers of one client.

    Parameters
    ----------
    client : distributed.Client
    timeout_seconds : float
        Every wait raises `ClusterError` after this long without a running worker.
    max_workers : int, default 0
        Size to which an adaptive cluster may grow, or 0 for a cluster that the run does not control.
    has_dashboard : bool, default False
        Whether finished tasks are to stay visible on the dashboard.
    """

    def __init__(
        self, client: Client, timeout_seconds: float, *, max_workers: int = 0, has_dashboard: bool = False
    ) -> None:
        self.client = client
        self.has_dashboard = has_dashboard
        self.thread_count = 0
        self._timeout_seconds = timeout_seconds
        self._max_workers = max_workers
        self._last_poll_time = -math.inf
        self._last_reminder_time = -math.inf
        self._outage_start_time: float | None = None

    @property
    def capacity(self) -> int:
        """Number of tasks that can run concurrently once the cluster is at its full size."""
        return max(self.thread_count, self._max_workers, 1)

    @property
    def max_pending_tasks(self) -> int:
        """Number of tasks to keep submitted: two per thread, and enough to show on the dashboard."""
        return max(2 * self.capacity, _MIN_PENDING_TASKS)

    def poll_workers(self) -> None:
        """Update `thread_count`. Raises `ClusterError` if the scheduler is lost or the timeout expires."""
        now = time.monotonic()
        if self.thread_count and now - self._last_poll_time < _WORKER_POLL_SECONDS:
            return
        self._last_poll_time = now
        if self.client.status in ("closing", "closed"):
            raise ClusterError(
                "The connection to the scheduler was lost. Restart it and run again: finished work is kept."
            )
        workers = self.client.scheduler_info(n_workers=-1).get("workers", {}).values()
        self.thread_count = sum(worker["nthreads"] for worker in workers if worker["status"] != "paused")
        if self.thread_count:
            self._outage_start_time = None
            return
        cluster = self.client.cluster
        if isinstance(cluster, ReportsStartupFailure) and cluster.startup_failure:
            raise ClusterError(cluster.startup_failure)
        if self._outage_start_time is None:
            self._outage_start_time = now
        outage_seconds = now - self._outage_start_time
        if outage_seconds > self._timeout_seconds:
            raise ClusterError(
                f"No worker was available for cluster.wait_seconds={self._timeout_seconds:g}. Check the job "
                "queue and the worker logs, or raise the setting, and run again: finished work is kept."
            )
        is_reminder_due = now - self._last_reminder_time > _REMINDER_INTERVAL_SECONDS
        if outage_seconds > _WORKER_POLL_SECONDS and is_reminder_due:
            self._last_reminder_time = now
            logger.info("Waiting for workers, for up to %g s.", self._timeout_seconds)

    def wait_for_workers(self) -> None:
        """Block until at least one worker is running."""
        self._last_poll_time = -math.inf
        self.poll_workers()
        while not self.thread_count:
            time.sleep(0.25)
            self.poll_workers()

    def request_result(self, future: Future) -> concurrent.futures.Future[Any]:
        """Fetch a result in the background. `future.result()` would block while no worker can compute it."""
        request: concurrent.futures.Future[Any] = concurrent.futures.Future()

        # asyncio.run_coroutine_threadsafe would turn Dask's CancelledError into a BaseException.
        async def fetch_result() -> None:
            try:
                request.set_result(await _await_result(future))
            except Exception as error:
                request.set_exception(error)

        client_loop: Any = self.client.loop
        client_loop.add_callback(fetch_result)
        return request

    def wait_for_result(self, future: Future) -> Any:
        """Return the result of `future`, or raise its exception, while polling the workers."""
        request = self.request_result(future)
        while not concurrent.futures.wait([request], timeout=RESULT_POLL_SECONDS).done:
            self.poll_workers()
        return request.result()

    def run_with_retries(self, attempt: Callable[[], Result]) -> Result:
        """Call `attempt`, and repeat it if a worker dies. Raises `WorkerLossError` after three attempts.

        A dead worker fails its own tasks, and cancels the tasks whose input only it held.
        """
        for attempt_number in range(1, _MAX_ATTEMPTS + 1):
            self.wait_for_workers()
            try:
                return attempt()
            except (concurrent.futures.CancelledError, CommClosedError, KilledWorker):
                logger.warning("A worker died during attempt %d of %d.", attempt_number, _MAX_ATTEMPTS)
                time.sleep(0.3)  # The client learns of lost data shortly after it learns of the failed task.
        raise WorkerLossError(
            f"Workers died during all {_MAX_ATTEMPTS} attempts, possibly from lack of memory. "
            "Use fewer --workers, or give each more memory."
        )

    def run_on_workers(self, function: Callable[[], Any]) -> dict[str, Any]:
        """Call `function` on every worker, and return the results by address. Dead workers are omitted."""
        self.wait_for_workers()
        results = self.client.run(function, on_error="return")
        for result in results.values():
            if isinstance(result, Exception) and not isinstance(result, OSError):
                raise result
        return {address: result for address, result in results.items() if not isinstance(result, OSError)}

    @contextmanager
    def register_worker_setup(self, name: str, callback: Callable[[], None]) -> Iterator[None]:
        """Within the block, call `callback` on every current and future worker before its first task."""
        with suppress(OSError):  # The replacement of a worker that dies now gets the plugin when it joins.
            self.client.register_plugin(_SetupPlugin(callback), name=name)
        try:
            yield
        finally:
            # The scheduler may outlive this run, or may already be closed.
            if self.client.status == "running":
                with suppress(OSError):
                    self.client.unregister_worker_plugin(name)


async def _await_result(future: Future) -> Any:
    for _ in range(_MAX_ATTEMPTS - 1):
        # A proxy or a port forward can drop the connection that fetches the result.
        with suppress(CommClosedError):
            return await future
    return await future


class _SetupPlugin(WorkerPlugin):
    def __init__(self, callback: Callable[[], None]) -> None:
        self.callback = callback

    def setup(self, worker: Any) -> None:
        self.callback()
