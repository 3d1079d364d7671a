"""Safe default arguments for every dask-jobqueue cluster class."""

import logging
import re
import sys
from pathlib import Path
from typing import Any

import dask.config
from dask.utils import parse_bytes

from cluster.errors import ClusterError

logger = logging.getLogger("dermascale.cluster")
_WALLTIME_PATTERN = re.compile(r"(?:(\d+)-)?(\d+):(\d\d?):(\d\d?)")
_MAX_RETIREMENT_MARGIN_SECONDS = 300


def is_job_queue(cluster_class: type) -> bool:
    """Return whether `cluster_class` is a dask-jobqueue class, without importing that package."""
    module = sys.modules.get("dask_jobqueue")
    return module is not None and issubclass(cluster_class, module.JobQueueCluster)


def build_cluster_arguments(
    cluster_class: Any, user_arguments: dict[str, Any], dashboard_address: str, max_workers: int
) -> dict[str, Any]:
    """Add TLS, loopback dashboards, one thread per process and a worker lifetime to `user_arguments`.

    A job with more processes than `max_workers` is reduced to that many, with its cores and memory.
    """
    config_name = user_arguments.get("config_name") or cluster_class.job_cls.config_name

    def get_argument(name: str) -> Any:
        return user_arguments.get(name) or dask.config.get(f"jobqueue.{config_name}.{name}", None)

    for name, value in user_arguments.items():
        if isinstance(value, str) and not value.isprintable():
            raise ClusterError(f"Invalid cluster.arguments.{name}={value!r}: expected one line of text.")
    worker_arguments = list(get_argument("worker_extra_args") or [])
    if not any("--dashboard-address" in argument for argument in worker_arguments):
        worker_arguments += ["--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    if not any("--lifetime" in argument for argument in worker_arguments):
        worker_arguments += build_lifetime_arguments(get_argument("walltime"))
    scheduler_options = {"dashboard_address": dashboard_address} | (get_argument("scheduler_options") or {})
    prologue = list(get_argument("job_script_prologue") or [])
    # `python -m` puts the working directory on sys.path, where a user's features.py would shadow the package.
    if Path.cwd() != Path(__file__).parents[1]:
        prologue.insert(0, "export PYTHONSAFEPATH=1")
    arguments = user_arguments | {
        # dask-jobqueue disables TLS for None, but fails on False.
        "security": user_arguments.get("security", True) or None,
        "job_script_prologue": prologue,
        "worker_extra_args": worker_arguments,
        "scheduler_options": scheduler_options,
    }
    cores = get_argument("cores")
    memory = get_argument("memory")
    if not (cores and memory):
        return arguments
    processes = get_argument("processes") or cores
    if processes <= max_workers:
        return arguments | {"processes": processes}
    return arguments | {
        "processes": max_workers,
        "cores": cores // processes * max_workers,
        "memory": f"{parse_bytes(memory) // processes * max_workers}B",
    }


def build_lifetime_arguments(walltime: object) -> list[str]:
    """Build the `dask worker` arguments that retire a worker shortly before `walltime` expires."""
    match = _WALLTIME_PATTERN.fullmatch(str(walltime))
    if not match:
        logger.warning(
            "Workers cannot retire before walltime=%r. Use the format HH:MM:SS, or add --lifetime to "
            "cluster.arguments.worker_extra_args.",
            walltime,
        )
        return []
    days, hours, minutes, seconds = (int(group or 0) for group in match.groups())
    total_seconds = ((days * 24 + hours) * 60 + minutes) * 60 + seconds
    margin_seconds = min(_MAX_RETIREMENT_MARGIN_SECONDS, total_seconds // 5)
    return [
        "--lifetime",
        f"{total_seconds - margin_seconds}s",
        "--lifetime-stagger",
        f"{margin_seconds // 3}s",
    ]
