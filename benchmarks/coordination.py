"""The CPU time per batch of the client and the scheduler, when batches complete as fast as possible.

The workers return immediately without computing features, which imitates a large cluster. The messages,
results and commits are those of the real extraction stage. This leaves the store unusable.
"""

import subprocess
import sys
import time
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import psutil
from distributed import Client

from jobs.execution.pool import start_workers
from jobs.pipeline import stages
from jobs.pipeline.extract.plan import ExtractionItem, plan_extraction
from jobs.pipeline.extract.task import ExtractionTask
from jobs.pipeline.stored_settings import get_library_versions
from jobs.pipeline.task_result import TaskResult
from jobs.settings.loading import load_settings
from jobs.store.commit_log import Store
from jobs.store.fingerprints import Fingerprints
from jobs.store.records import ArrayInfo, Commit, FeatureBlock, Quality
from jobs.store.writer import Writer

_WARM_UP_ITEM_COUNT = 64


class NoOpExtractionTask(ExtractionTask):
    """Returns a commit of realistic size that refers to an array that does not exist."""

    def __call__(self, items: Sequence[ExtractionItem]) -> TaskResult:
        array_name = f"features-{uuid.uuid4().hex}"
        block = FeatureBlock(
            array=array_name,
            recipes=self.recipe_keys,
            ids=[item.row.id for item in items],
            inputs=[item.input_key for item in items],
            quality=[Quality("given", 1 / 3) for _ in items],
        )
        commit = Commit(arrays={array_name: ArrayInfo(0, 0)}, blocks={array_name: block})
        return TaskResult(commit, dict.fromkeys(self.recipe_keys, 0.0))


def measure_coordination(store_path: Path, work_directory: Path) -> dict[str, float]:
    store = Store(store_path)
    scheduler_file = work_directory / "scheduler.json"
    # Changing a preparation setting makes every row stale.
    settings = load_settings(None, {"stretch": True}, store.state.settings)
    fingerprints = Fingerprints(settings, settings.families)
    items = plan_extraction(store.state, fingerprints)
    with (
        _start_cluster(scheduler_file) as scheduler_process,
        start_workers(settings, scheduler_file, None) as pool,
        Writer(store, "benchmark", get_library_versions()) as writer,
        mock.patch.object(stages, "ExtractionTask", NoOpExtractionTask),
    ):
        stages.run_extraction(pool, writer, items[:_WARM_UP_ITEM_COUNT], fingerprints)
        initial_block_count = len(store.state.blocks)
        scheduler_start = _get_cpu_seconds(scheduler_process)
        client_start = time.process_time()
        stages.run_extraction(pool, writer, items[_WARM_UP_ITEM_COUNT:], fingerprints)
        client_seconds = time.process_time() - client_start
        scheduler_seconds = _get_cpu_seconds(scheduler_process) - scheduler_start
        batch_count = len(store.state.blocks) - initial_block_count
    return {
        "client_ms_per_batch": 1000 * client_seconds / batch_count,
        "scheduler_ms_per_batch": 1000 * scheduler_seconds / batch_count,
    }


def _get_cpu_seconds(process: psutil.Process) -> float:
    cpu_times = process.cpu_times()
    return cpu_times.user + cpu_times.system


@contextmanager
def _start_cluster(scheduler_file: Path) -> Iterator[psutil.Process]:
    """Start a scheduler and two workers on loopback, and yield the scheduler's process."""
    options = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    options += ["--scheduler-file", str(scheduler_file)]
    processes = [
        subprocess.Popen([sys.executable, "-m", "dask", *subcommand, *options], stderr=subprocess.DEVNULL)
        for subcommand in (["scheduler", "--port", "0"], ["worker", "--nworkers", "2", "--nthreads", "1"])
    ]
    try:
        with Client(scheduler_file=scheduler_file) as client:
            client.wait_for_workers(2, timeout=120)
        yield psutil.Process(processes[0].pid)
    finally:
        for process in reversed(processes):
            process.terminate()
            process.wait()
