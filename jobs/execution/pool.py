"""The worker pool behind `--cluster` and `--workers`: start-up, checks and kernel compilation."""

import logging
import math
import shutil
import tempfile
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from pathlib import Path

from distributed import performance_report

import jobs
from cluster.batches import run_once
from cluster.client import count_local_workers, get_dashboard_link, open_client
from cluster.errors import ClusterError
from cluster.monitor import WorkerMonitor
from features import kernels
from jobs.archive.access.fetch import check_readable
from jobs.archive.catalog import CatalogEntry
from jobs.archive.images.loading import is_from_api
from jobs.errors import UserError
from jobs.execution import worker_setup
from jobs.execution.batching import MIN_IMAGES_PER_WORKER
from jobs.execution.cluster_selection import select_cluster
from jobs.io.overwrite import OutputGuard
from jobs.io.types import Cluster, Location
from jobs.settings.model import Settings

logger = logging.getLogger("dermascale.cluster")
CRASH_REASON = "it crashed or hung its worker twice, with no other task running"
_MAX_PROBED_DIRECTORIES = 8


@dataclass
class WorkerPool:
    """The workers of one run, as `start_workers` yields them."""

    monitor: WorkerMonitor
    settings: Settings
    is_local: bool
    dashboard: str
    """URL of the dashboard, or an empty string if there is none."""
    hang_seconds: float
    _exit_stack: ExitStack
    _warmed_up_families: set[str] = field(default_factory=set)

    @property
    def api_batches(self) -> int:
        """Number of batches that may download from the ISIC API concurrently."""
        return min(self.settings.archive.api_batches, self.monitor.capacity)

    def check_workers(self, description: str, find_problem: Callable[[], str | None], remedy: str) -> None:
        """Call `find_problem` on every remote worker, and raise `UserError` if one returns a message."""
        if self.is_local:
            return
        for address, problem in self.monitor.run_on_workers(find_problem).items():
            if problem:
                raise UserError(f"The worker {address} {description}: {problem}. {remedy}")

    def check_sources(self, entries: Sequence[CatalogEntry]) -> None:
        """Raise `UserError` unless every remote worker can read a sample of the files of `entries`."""
        if self.is_local:
            return
        archive_settings = self.settings.archive
        # Concurrent requests from all workers would exceed the API's rate limit.
        file_entries = (entry for entry in entries if not is_from_api(entry))
        files = (file for entry in file_entries for file in (entry.image, entry.mask) if file)
        file_by_directory = {file.url.rpartition("/")[0]: file for file in files}
        remedy = "Put the source where all workers can read it, or ingest without --cluster first."
        for file in islice(file_by_directory.values(), _MAX_PROBED_DIRECTORIES):
            find_problem = partial(check_readable, file, archive_settings)
            # A file that the client cannot read either will fail by itself, and is not a cluster fault.
            if not find_problem():
                self.check_workers(f"cannot read {file.url}", find_problem, remedy)

    def warm_up(self, families: Sequence[str]) -> None:
        """Compile the kernels of `families` on one worker, and send the machine code to the others."""
        if self._warmed_up_families.issuperset(families):
            return
        self._warmed_up_families.update(families)
        if not self._is_compiled(families):
            logger.info("Compiling the feature kernels. This takes under a minute, once.")
        elif self.is_local:
            return
        compile_task = partial(worker_setup.compile_kernels, families, self.settings)
        cache_files = run_once(self.monitor, "compile_kernels", compile_task)
        if not self.is_local:
            plugin_name = f"dermascale-kernels-{uuid.uuid4().hex}"
            import_cache = partial(kernels.import_cache, cache_files)
            self._exit_stack.enter_context(self.monitor.register_worker_setup(plugin_name, import_cache))

    def _is_compiled(self, families: Sequence[str]) -> bool:
        is_compiled = partial(kernels.is_compiled, families)
        return is_compiled() if self.is_local else all(self.monitor.run_on_workers(is_compiled).values())


@contextmanager
def start_workers(
    settings: Settings,
    cluster: Cluster,
    workers: int | None,
    *,
    images: int | None = None,
    report: Location | None = None,
    overwrite: bool = False,
) -> Iterator[WorkerPool]:
    """Start or join a cluster for the duration of the block.

    Parameters
    ----------
    settings : Settings
    cluster : bool, str, path or None
        See `select_cluster`.
    workers : int or None
        Maximum number of workers. The default is one per core, or `cluster.max_workers`.
    images : int, optional
        Number of images to process. A small number reduces the default worker count.
    report : path, optional
        Where to write Dask's performance report.
    overwrite : bool, default False
        Whether `report` may replace a file that is not an earlier report.

    Raises
    ------
    UserError
        If the cluster cannot start, or fails within the block.
    """
    cluster_settings = select_cluster(settings, cluster)
    is_local = not (cluster_settings.address or cluster_settings.class_name)
    max_workers = workers or (count_local_workers() if is_local else cluster_settings.max_workers)
    if images and not workers:
        max_workers = min(max_workers, math.ceil(images / MIN_IMAGES_PER_WORKER))
    try:
        with ExitStack() as stack:
            client = stack.enter_context(open_client(cluster_settings, max_workers, dashboard=bool(cluster)))
            dashboard = get_dashboard_link(client, cluster_settings) if cluster else ""
            if dashboard:
                logger.info("Dashboard: %s", dashboard)
            monitor = WorkerMonitor(
                client,
                cluster_settings.wait_seconds,
                max_workers=0 if cluster_settings.address else max_workers,
                has_dashboard=bool(dashboard),
            )
            pool = WorkerPool(monitor, settings, is_local, dashboard, cluster_settings.hang_seconds, stack)
            pool.check_workers(
                "cannot run this work", _make_version_check(), "Install this release on every worker."
            )
            if report:
                stack.enter_context(_record_performance_report(report, overwrite))
            yield pool
    except ClusterError as error:
        raise UserError(str(error)) from error


@contextmanager
def _record_performance_report(path: Location, overwrite: bool) -> Iterator[None]:
    guard = OutputGuard("performance-report", overwrite=overwrite)
    guard.check(path)
    # The run stays outside guard.write, which would report any OSError as a failure to write the report.
    with tempfile.TemporaryDirectory() as directory:
        html_path = Path(directory, "report.html")
        with performance_report(str(html_path), mode="inline"):
            yield
        with guard.write(path) as temporary_path:
            shutil.copyfile(html_path, temporary_path)


def _make_version_check() -> Callable[[], str | None]:
    expected_version = jobs.__version__

    # A nested function is pickled by value, so it also runs on a worker that lacks the package.
    def find_version_mismatch() -> str | None:
        from importlib import import_module

        try:
            worker_version = getattr(import_module("jobs"), "__version__", None)
        except ImportError:
            worker_version = None
        if worker_version is None:
            return "Dermascale is not installed there"
        if worker_version != expected_version:
            return f"it has Dermascale {worker_version}, and this run has {expected_version}"
        return None

    return find_version_mismatch
