"""Starts the first worker of a cluster, and replaces lost workers.

Dask keeps counting a job that was rejected, cancelled or retired, and would never replace it.
"""

import logging
import time
from typing import Any

from distributed import SpecCluster, Status
from tornado.ioloop import PeriodicCallback

logger = logging.getLogger("dermascale.cluster")
_LOST_JOB_TIMEOUT_SECONDS = 20
_CHECK_INTERVAL_MILLISECONDS = 3000


async def start_worker_respawn(cluster: SpecCluster) -> None:
    """Submit the first job and start the periodic check. Must run on the cluster's event loop.

    If the job queue rejects the first job, its error propagates.
    """
    last_seen_times: dict[Any, float] = {}

    async def start_missing_jobs() -> None:
        try:
            if cluster.worker_spec.keys() - cluster.workers.keys():
                await cluster
        finally:
            for job_name, job in cluster.workers.items():
                if job.status == Status.created:
                    job.status = Status.failed
                    last_seen_times[job_name] = time.monotonic()

    async def replace_lost_jobs() -> None:
        worker_names = {worker["name"] for worker in cluster.scheduler_info["workers"].values()}
        now = time.monotonic()
        for job_name in last_seen_times.keys() - cluster.workers.keys():
            del last_seen_times[job_name]
        # Dask closes a lost single-process job by itself, but not a multi-process job.
        for job_name, job_spec in list(cluster.worker_spec.items()):
            absent_seconds = now - last_seen_times.get(job_name, now)
            if any(f"{job_name}{suffix}" in worker_names for suffix in job_spec.get("group", ())):
                last_seen_times[job_name] = now
            elif job_name in cluster.workers and absent_seconds > _LOST_JOB_TIMEOUT_SECONDS:
                del last_seen_times[job_name]
                await cluster.workers.pop(job_name).close()
        try:
            await start_missing_jobs()
        except Exception as error:
            logger.warning("Cannot start a worker: %s", format_submit_error(error))

    if not cluster.worker_spec:
        cluster.worker_spec.update(cluster.new_worker_spec())
        await start_missing_jobs()
    timer = PeriodicCallback(replace_lost_jobs, _CHECK_INTERVAL_MILLISECONDS)
    cluster.periodic_callbacks["replace-lost-jobs"] = timer
    timer.start()


def format_submit_error(error: Exception) -> str:
    """Format `error` on one line. Of a failed submit command, only its standard error is kept."""
    return " ".join(str(error).rpartition("stderr:")[2].split())
