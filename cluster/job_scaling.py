"""Adaptive scaling in whole jobs.

Dask counts workers. When its target is not a multiple of the workers in a job, it cancels a queued job and
submits it again, so the job never reaches the front of a busy queue.
"""

import math
from typing import Any

from distributed.deploy import Adaptive


class JobAdaptive(Adaptive):
    """Scales a dask-jobqueue cluster whose jobs each run `workers_per_job` workers."""

    def __init__(self, cluster: Any, **options: Any) -> None:
        self._workers_per_job = cluster.workers_per_job
        self._surplus_count = 0
        # The scheduler retires workers with equal keys together. A lambda is pickled by value.
        group_by_job = (lambda worker: worker.name.rpartition("-")[0]) if self._workers_per_job > 1 else None
        super().__init__(cluster, worker_key=group_by_job, **options)

    async def recommendations(self, target: int) -> dict[str, Any]:
        cluster: Any = self.cluster
        job_names = list(cluster.worker_spec)
        target_job_count = math.ceil(target / self._workers_per_job)
        target_worker_count = target_job_count * self._workers_per_job
        if target_job_count > len(job_names):
            self._surplus_count = 0
            return {"status": "up", "n": target_worker_count}
        # The run submits no task before a worker arrives, so a low target means nothing until then.
        if target_job_count == len(job_names) or not self.observed:
            self._surplus_count = 0
            return {"status": "same"}
        self._surplus_count += 1
        if self._surplus_count < self.wait_count:
            return {"status": "same"}
        self._surplus_count = 0
        queued_jobs = [name for name in reversed(job_names) if not cluster.is_job_connected(name)]
        workers = queued_jobs[: len(job_names) - target_job_count]
        workers = workers or await self.workers_to_close(target_worker_count)
        return {"status": "down", "workers": workers} if workers else {"status": "same"}
