"""Connects to a running scheduler, or starts a cluster for the duration of a run."""

import logging
import pkgutil
import sys
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import dask.config
from dask.system import CPU_COUNT
from distributed import Client, LocalCluster, SpecCluster
from distributed.system import MEMORY_LIMIT

from cluster import job_arguments
from cluster.errors import ClusterError
from cluster.interrupts import defer_interrupt
from cluster.respawn import format_submit_error, start_worker_respawn
from cluster.settings import ClusterSettings

logger = logging.getLogger("dermascale.cluster")
_MIN_WORKER_MEMORY_BYTES = 2**30
_MAX_CONNECT_SECONDS = 30
# map_batches decides what to retry after a worker dies. Scheduler retries would only crash more workers.
_NO_SCHEDULER_RETRIES = {"distributed.scheduler.allowed-failures": 0}
# glibc's arenas for other threads than the main one cannot reuse a block of over 64 MB.
_ONE_MALLOC_ARENA = {"distributed.nanny.pre-spawn-environ.MALLOC_ARENA_MAX": 1}
# Only the dashboard shows these measurements, and their timers cost 3% of a core for each worker.
_NO_MONITORING = {
    "distributed.worker.profile.enabled": False,
    "distributed.admin.tick.interval": "1s",
    "distributed.admin.tick.cycle": "10s",
    "distributed.admin.system-monitor.interval": "10s",
    "distributed.admin.system-monitor.disk": False,
    "distributed.admin.system-monitor.gil.enabled": False,
}


def count_local_workers() -> int:
    """Return the default number of local workers: one per core, limited by memory."""
    return max(1, min(CPU_COUNT, MEMORY_LIMIT // _MIN_WORKER_MEMORY_BYTES))


@contextmanager
def open_client(settings: ClusterSettings, max_workers: int, *, dashboard: bool) -> Iterator[Client]:
    """Open a client on `settings.address`, on a new `settings.class_name` cluster, or on a local cluster.

    Parameters
    ----------
    settings : ClusterSettings
    max_workers : int
        Size of a local cluster, or the upper bound of an adaptive cluster.
    dashboard : bool
        Whether a local cluster serves the Dask dashboard.

    Raises
    ------
    ClusterError
        If the scheduler is unreachable or the cluster cannot start.
    """
    with ExitStack() as stack:
        if settings.address:
            yield stack.enter_context(_connect_to_scheduler(settings))
            return
        config = _NO_SCHEDULER_RETRIES | _ONE_MALLOC_ARENA | ({} if dashboard else _NO_MONITORING)
        stack.enter_context(dask.config.set(config))
        if settings.class_name:
            cluster = stack.enter_context(_start_configured_cluster(settings, max_workers))
        else:
            stack.enter_context(_hide_main_module())
            cluster = stack.enter_context(_start_local_cluster(settings, max_workers, dashboard))
        # An interrupt would cancel the submissions that these steps await, and leave their jobs queued.
        with defer_interrupt():
            _enable_respawn(cluster)
            if settings.class_name:
                _start_scaling(cluster, max_workers)
                logger.info("Started %s, with up to %d workers.", settings.class_name, max_workers)
            client = stack.enter_context(Client(cluster))
        yield client


def get_dashboard_link(client: Client, settings: ClusterSettings) -> str:
    """Return the dashboard URL. Dask reports the scheduler's host even for a dashboard on loopback."""
    link = urlsplit(client.dashboard_link)
    is_job_queue = client.cluster is not None and job_arguments.is_job_queue(type(client.cluster))
    if is_job_queue and link.port and _get_dashboard_address(settings).startswith("127.0.0.1:"):
        link = link._replace(netloc=f"127.0.0.1:{link.port}")
    return link.geturl()


def render_job_script(settings: ClusterSettings, max_workers: int) -> str | None:
    """Return the script of each worker job, or None if `settings` describes no job queue."""
    if settings.address or not settings.class_name:
        return None
    if not job_arguments.is_job_queue(_import_cluster_class(settings)):
        return None
    # A real cluster gives the exact script. This one submits no jobs and listens on loopback only.
    idle_arguments = {
        "n_workers": 0,
        "scheduler_options": {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"},
    }
    idle_settings = settings.model_copy(update={"arguments": settings.arguments | idle_arguments})
    with _start_configured_cluster(idle_settings, max_workers) as cluster:
        return str(cluster.job_script()).replace(urlsplit(cluster.scheduler_address).netloc, "SCHEDULER:PORT")


def _connect_to_scheduler(settings: ClusterSettings) -> Client:
    is_scheduler_file = settings.address.endswith(".json")
    # Dask would wait for a missing file without a timeout.
    if is_scheduler_file and not Path(settings.address).is_file():
        raise ClusterError(
            f"The scheduler file {settings.address} does not exist. Start the scheduler first."
        )
    location = {"scheduler_file" if is_scheduler_file else "address": settings.address}
    try:
        return Client(**location, timeout=min(settings.wait_seconds, _MAX_CONNECT_SECONDS))
    except (OSError, ValueError, TypeError, RuntimeError) as error:
        raise ClusterError(
            f"Cannot connect to a Dask scheduler at {settings.address}: {error}. Check that it is running."
        ) from error


def _start_local_cluster(settings: ClusterSettings, worker_count: int, dashboard: bool) -> LocalCluster:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Port .* is already in use")  # The logged link has the actual port.
        cluster = LocalCluster(
            n_workers=worker_count,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=_get_dashboard_address(settings) if dashboard else "127.0.0.1:0",
            scheduler_kwargs={"dashboard": dashboard},
            # A worker near its limit would pause permanently, because it holds no data that it can spill.
            memory_limit=0,
            silence_logs=logging.CRITICAL,
            preload=[*dask.config.get("distributed.worker.preload"), "cluster.preload"],
        )
    if dashboard:
        logger.info("No cluster is configured, so a local one was started, with %d workers.", worker_count)
    return cluster


def _start_configured_cluster(settings: ClusterSettings, max_workers: int) -> Any:
    cluster_class = _import_cluster_class(settings)
    dashboard_address = _get_dashboard_address(settings)
    arguments = settings.arguments
    if job_arguments.is_job_queue(cluster_class):
        from cluster.job_cluster import extend_cluster_class

        arguments = job_arguments.build_cluster_arguments(
            cluster_class, arguments, dashboard_address, max_workers
        )
        cluster_class = extend_cluster_class(cluster_class)
    elif cluster_class.__module__.startswith("dask_kubernetes.operator"):
        from cluster.kubernetes import KubernetesCluster

        cluster_class = KubernetesCluster
        arguments = {
            "dashboard_address": dashboard_address,
            "startup_seconds": settings.wait_seconds,
        } | arguments
    elif issubclass(cluster_class, LocalCluster):
        arguments = {"dashboard_address": dashboard_address, "threads_per_worker": 1} | arguments
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Port .* is already in use|Using a temporary security")
            return cluster_class(**arguments)
    except ClusterError:
        raise
    except Exception as error:
        raise ClusterError(
            f"Cannot start {settings.class_name}: {format_submit_error(error)}. Check cluster.arguments."
        ) from error


def _enable_respawn(cluster: Any) -> None:
    if not isinstance(cluster, SpecCluster):
        return
    try:
        cluster.sync(start_worker_respawn, cluster)
    except (OSError, RuntimeError, ValueError) as error:
        raise ClusterError(
            f"Cannot start a worker: {format_submit_error(error)}. Check cluster.arguments."
        ) from None


def _start_scaling(cluster: Any, max_workers: int) -> None:
    if isinstance(cluster, SpecCluster):
        # A slow scale-down keeps the workers during the pause between two stages.
        cluster.adapt(minimum=1, maximum=max_workers, target_duration="1s", wait_count=60)
    else:
        cluster.adapt(minimum=1, maximum=max_workers)


def _import_cluster_class(settings: ClusterSettings) -> type:
    try:
        cluster_class = pkgutil.resolve_name(settings.class_name)
    except (ImportError, AttributeError, ValueError) as error:
        raise ClusterError(
            f"Cannot import cluster.class={settings.class_name!r}: {error}. Install its package"
            + (""" with: pip install ".[kubernetes]\"""" if "dask_kubernetes" in settings.class_name else ".")
        ) from error
    if not (isinstance(cluster_class, type) and hasattr(cluster_class, "adapt")):
        raise ClusterError(
            f"Invalid cluster.class={settings.class_name!r}: expected a Dask cluster class with an adapt() "
            "method, such as 'dask_jobqueue.SLURMCluster'."
        )
    return cluster_class


def _get_dashboard_address(settings: ClusterSettings) -> str:
    host, _, port = settings.dashboard.rpartition(":")
    return f"{host or '127.0.0.1'}:{port}"


@contextmanager
def _hide_main_module() -> Iterator[None]:
    """Prevent multiprocessing from executing the user's script again in each new worker process."""
    main_namespace = vars(sys.modules["__main__"])
    # Libraries support the state of an interactive interpreter: no __file__, and a __spec__ of None.
    saved_attributes: dict[str, Any] = {
        name: main_namespace.pop(name) for name in ("__file__", "__spec__") if name in main_namespace
    }
    main_namespace["__spec__"] = None
    try:
        yield
    finally:
        main_namespace.update(saved_attributes)
