"""Maps a function over batches with dask.delayed, and isolates items that crash their worker."""

import concurrent.futures
import math
import queue
import uuid
from collections import deque
from collections.abc import Callable, Generator, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, Generic, TypeVar

import dask
from distributed import Client, Future, KilledWorker
from distributed.comm import CommClosedError
from distributed.protocol.pickle import dumps

from cluster.errors import ClusterError, WorkerLossError
from cluster.monitor import RESULT_POLL_SECONDS, WorkerMonitor

Item = TypeVar("Item")
Result = TypeVar("Result")

_RETRY_SPLIT_COUNT = 8
_SUBMIT_CHUNK_SIZE = 32
_MAX_ISOLATED_CRASHES = 2


@dataclass(frozen=True)
class BatchResult(Generic[Item, Result]):
    """The return value of the mapped function for one batch."""

    items: Sequence[Item]
    result: Result


@dataclass(frozen=True)
class CrashedItem(Generic[Item]):
    """An item that crashed or hung its worker twice while no other task was running."""

    item: Item


@dataclass(frozen=True)
class _Batch(Generic[Item]):
    items: Sequence[Item]
    crash_count: int = 0
    is_isolated: bool = False

    @property
    def is_retry(self) -> bool:
        return self.is_isolated or self.crash_count > 0


def map_batches(
    monitor: WorkerMonitor,
    task_name: str,
    function: Callable[[Sequence[Item]], Result],
    batches: Iterable[Sequence[Item]],
    *,
    max_concurrent_batches: int | None = None,
    retry_function: Callable[[Sequence[Item]], Result] | None = None,
) -> Generator[BatchResult[Item, Result] | CrashedItem[Item], None, None]:
    """Apply `function` to each batch on the workers.

    When a worker dies, Dask fails every task that it held, whatever the cause. A failed batch is therefore
    first retried, then split, and its items finally run in isolation after all other work.

    Parameters
    ----------
    monitor : WorkerMonitor
    task_name : str
        Name of the tasks on the dashboard.
    function : callable
        Takes a batch. An exception that it raises propagates to the caller.
    batches : iterable of sequences
    max_concurrent_batches : int, optional
        Limit on submitted batches. The default is `monitor.max_pending_tasks`.
    retry_function : callable, optional
        Replaces `function` for the items of a batch whose worker has died.

    Yields
    ------
    BatchResult or CrashedItem
        In completion order. Every item occurs in exactly one outcome.
    """
    pending_batches = deque(_Batch(items) for items in batches)
    isolated_batches: deque[_Batch[Item]] = deque()
    running: dict[concurrent.futures.Future[Result], tuple[_Batch[Item], Future]] = {}
    completed_requests: queue.SimpleQueue[concurrent.futures.Future[Result]] = queue.SimpleQueue()
    progress_markers: list[Future] = []
    try:
        while pending_batches or isolated_batches or running:
            monitor.poll_workers()
            free_slot_count = (max_concurrent_batches or monitor.max_pending_tasks) - len(running)
            new_batches = [
                pending_batches.popleft() for _ in range(min(free_slot_count, len(pending_batches)))
            ]
            if not new_batches and not running:
                new_batches = [isolated_batches.popleft()]
            tasks = [
                partial((retry_function or function) if batch.is_retry else function, batch.items)
                for batch in new_batches
            ]
            futures = _submit_tasks(monitor.client, task_name, tasks)
            for batch, future in zip(new_batches, futures, strict=True):
                request = monitor.request_result(future)
                running[request] = (batch, future)
                request.add_done_callback(completed_requests.put)
            for request in _drain_queue(completed_requests):
                batch, future = running.pop(request)
                future.release()
                try:
                    result = _unwrap_result(request)
                except KilledWorker:
                    if batch.is_isolated and batch.crash_count + 1 == _MAX_ISOLATED_CRASHES:
                        yield CrashedItem(batch.items[0])
                        continue
                    for retry in _plan_retries(batch):
                        (isolated_batches if retry.is_isolated else pending_batches).append(retry)
                else:
                    if monitor.has_dashboard:
                        _add_progress_marker(monitor.client, task_name, progress_markers)
                    yield BatchResult(batch.items, result)
    finally:
        for _, future in running.values():
            future.release()
        progress_markers.clear()


def run_once(monitor: WorkerMonitor, task_name: str, function: Callable[[], Result]) -> Result:
    """Call `function` on one worker, with the retries of `map_batches`."""
    (outcome,) = map_batches(monitor, task_name, lambda _: function(), [[None]])
    if isinstance(outcome, CrashedItem):
        raise WorkerLossError(
            f"Workers died repeatedly in the task {task_name!r}. Check their logs, and give them more memory."
        )
    return outcome.result


def _plan_retries(batch: _Batch[Item]) -> list[_Batch[Item]]:
    if batch.is_isolated or batch.crash_count == 0:
        return [_Batch(batch.items, batch.crash_count + 1, batch.is_isolated)]
    if len(batch.items) == 1:
        return [_Batch(batch.items, is_isolated=True)]
    chunk_size = math.ceil(len(batch.items) / _RETRY_SPLIT_COUNT)
    starts = range(0, len(batch.items), chunk_size)
    return [_Batch(batch.items[start : start + chunk_size], crash_count=1) for start in starts]


def _submit_tasks(client: Client, task_name: str, tasks: Sequence[Callable[[], Any]]) -> list[Future]:
    # A nested function is pickled by value, so the scheduler forwards bytes and imports no project code.
    def run_pickled_task(payload: bytes) -> Any:
        import pickle

        return pickle.loads(payload)()

    delay_task = dask.delayed(run_pickled_task, name=task_name)
    delayed_tasks = [
        delay_task(dumps(task), dask_key_name=f"{task_name}-{uuid.uuid4().hex}") for task in tasks
    ]
    futures = []
    for start in range(0, len(delayed_tasks), _SUBMIT_CHUNK_SIZE):
        futures += client.compute(delayed_tasks[start : start + _SUBMIT_CHUNK_SIZE], optimize_graph=False)
    return futures


def _add_progress_marker(client: Client, task_name: str, markers: list[Future]) -> None:
    """Keep one finished task on the dashboard's progress bar, which counts only keys that still exist.

    The task's own key would hold its result in memory, and Dask would run it again if its worker died.
    """

    async def scatter_marker() -> None:
        # The marker is only for display, so the loss of its worker is no error.
        with suppress(Exception):
            key = f"{task_name}-{uuid.uuid4().hex}"
            markers.extend((await client.scatter({key: None}, asynchronous=True)).values())

    client_loop: Any = client.loop
    client_loop.add_callback(scatter_marker)


def _drain_queue(items: queue.SimpleQueue[Item]) -> list[Item]:
    try:
        first_item = items.get(timeout=RESULT_POLL_SECONDS)
    except queue.Empty:
        return []
    return [first_item, *(items.get() for _ in range(items.qsize()))]


def _unwrap_result(request: concurrent.futures.Future[Result]) -> Result:
    try:
        return request.result()
    except (concurrent.futures.CancelledError, CommClosedError) as error:
        raise ClusterError(
            "The scheduler is unreachable or cancelled the work. Run again: finished work is kept."
        ) from error
    except ImportError as error:
        raise ClusterError(
            f"A worker cannot import a package ({error}). Install this environment on every worker."
        ) from error
