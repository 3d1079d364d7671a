"""Extends any dask-jobqueue cluster class with safe scripts, whole-job scaling and failure reports."""

import asyncio
import logging
import os
import shutil
import time
import uuid
from contextlib import suppress
from pathlib import Path
from typing import Any

import dask.config
from dask_jobqueue import JobQueueCluster, SLURMCluster
from tornado.ioloop import PeriodicCallback

from cluster.health import format_startup_failure
from cluster.job_scaling import JobAdaptive
from cluster.job_script import RecordedJob

logger = logging.getLogger("dermascale.cluster")
_CHECK_INTERVAL_MILLISECONDS = 1000
_QUEUE_POLL_SECONDS = 15
_MAX_FAILED_JOBS = 3
_SLURM_FAILURE_STATES = {"BOOT_FAIL", "COMPLETED", "FAILED", "NODE_FAIL", "OUT_OF_MEMORY", "TIMEOUT"}


def extend_cluster_class(cluster_class: Any) -> type:
    """Return a subclass of the dask-jobqueue `cluster_class` with the behavior of this module."""
    job_class = type(cluster_class.job_cls.__name__, (RecordedJob, cluster_class.job_cls), {})
    return type(cluster_class.__name__, (_MonitoredCluster, cluster_class), {"job_cls": job_class})


class _MonitoredCluster(JobQueueCluster):
    job_cls: Any
    startup_failure: str | None = None

    def __init__(self, **arguments: Any) -> None:
        config_name = arguments.get("config_name") or self.job_cls.config_name
        shared_directory = arguments.get("shared_temp_directory") or dask.config.get(
            f"jobqueue.{config_name}.shared_temp_directory", None
        )
        shared_path = Path(os.path.expandvars(shared_directory or ".")).expanduser().absolute()
        self._status_directory = shared_path / f".dermascale-jobs-{uuid.uuid4().hex[:12]}"
        self._connected_job_names: set[str] = set()
        self._failed_job_count = 0
        self._last_queue_poll_time = time.monotonic()
        self.workers_per_job = arguments.get("processes", 1)
        arguments |= {"shared_temp_directory": str(shared_path), "status_directory": self._status_directory}
        super().__init__(**arguments)
        self._status_directory.mkdir(mode=0o700)

    def is_job_connected(self, job_name: str) -> bool:
        """Return whether a worker of the job is connected to the scheduler."""
        worker_names = {f"{job_name}{suffix}" for suffix in self.new_spec.get("group", [""])}
        return not worker_names.isdisjoint(self.observed)

    def adapt(self, *, minimum: int, maximum: int, **options: Any) -> Any:  # type: ignore[override]
        """Submit as many whole jobs as `maximum` workers allow, and then follow the load."""
        maximum -= maximum % self.workers_per_job
        self.scale(maximum)
        timer = PeriodicCallback(self._replace_failed_jobs, _CHECK_INTERVAL_MILLISECONDS)
        self.periodic_callbacks["replace-failed-jobs"] = timer
        assert self.loop is not None
        self.loop.add_callback(timer.start)
        return super().adapt(Adaptive=JobAdaptive, minimum=minimum, maximum=maximum, **options)

    async def _close(self) -> None:
        try:
            await super()._close()
        finally:
            shutil.rmtree(self._status_directory, ignore_errors=True)

    def _update_worker_status(self, op: str, msg: Any) -> None:
        super()._update_worker_status(op, msg)
        if op == "add":
            names = (name.rpartition("-")[0] if self.workers_per_job > 1 else name for name in self.observed)
            self._connected_job_names.update(names)

    async def _replace_failed_jobs(self) -> None:
        """Find jobs that ended before they connected. If no job has ever connected, report the failure."""
        waiting_jobs = {
            name: job
            for name, job in self.workers.items()
            if job.job_id and name not in self._connected_job_names
        }
        if not waiting_jobs or self.startup_failure:
            return
        queue_states = await self._read_failure_states([job.job_id for job in waiting_jobs.values()])
        # Listing the directory also refreshes an NFS client's cache of missing files.
        file_names = set(os.listdir(self._status_directory))
        for name, job in waiting_jobs.items():
            if name in self._connected_job_names:
                continue
            if job.exit_status_path.name in file_names:
                await asyncio.sleep(0.2)  # The log is written by another process.
                subject = f"Job {job.job_id} exited with status {job.exit_status_path.read_text().strip()}"
            elif job.job_id in queue_states:
                subject = f"Job {job.job_id} ended in the state {queue_states[job.job_id]}"
            else:
                continue
            await self._handle_failed_job(name, job, subject)

    async def _handle_failed_job(self, name: str, job: RecordedJob, subject: str) -> None:
        if job.log_path.exists():
            message = format_startup_failure(subject, job.log_path.read_text(errors="replace"))
        else:
            message = (
                f"{format_startup_failure(subject, '')} It left no log in {self._status_directory.parent}. "
                "If the nodes cannot write there, set cluster.arguments.shared_temp_directory."
            )
        self._failed_job_count += 1
        if not self._connected_job_names and self._failed_job_count >= min(
            _MAX_FAILED_JOBS, len(self.worker_spec)
        ):
            self.startup_failure = self.startup_failure or message
            return
        if self._connected_job_names:
            logger.warning("%s", message)
        # A new name gives the replacement files of its own. Adaptive scaling submits it.
        self._i += 1
        await self.scale_down([name])

    async def _read_failure_states(self, job_ids: list[str]) -> dict[str, str]:
        """Ask SLURM about jobs that could not record their exit status in the shared directory."""
        now = time.monotonic()
        if not isinstance(self, SLURMCluster) or now - self._last_queue_poll_time < _QUEUE_POLL_SECONDS:
            return {}
        self._last_queue_poll_time = now
        command = ["squeue", "--noheader", "--states=all", "--format=%i %T", f"--jobs={','.join(job_ids)}"]
        with suppress(OSError, RuntimeError):
            output = await asyncio.wait_for(self.job_cls._call(command), _QUEUE_POLL_SECONDS)
            states = (line.partition(" ") for line in output.splitlines())
            return {job_id: state for job_id, _, state in states if state in _SLURM_FAILURE_STATES}
        return {}
