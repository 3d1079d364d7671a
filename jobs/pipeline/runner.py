"""One run: scan the sources, ingest what is new, and compute the features that are missing or stale.

Dask and Zarr are imported only when there is work, so that a run with nothing new is quick.
"""

import logging
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from jobs.execution.lazy_pool import LazyWorkerPool
from jobs.io.overwrite import OutputGuard
from jobs.pipeline.extract.plan import plan_extraction
from jobs.pipeline.ingest.annotations import list_scan_warnings
from jobs.pipeline.ingest.plan import IngestContext, IngestPlan, plan_first_pass, plan_ingest
from jobs.pipeline.ingest.removal import check_removal_is_safe, plan_removal
from jobs.pipeline.ingest.report import ScanReport, build_scan_report
from jobs.pipeline.ingest.scan import SourceScan, check_availability, list_scan_input, scan_sources
from jobs.pipeline.ingest.scan_record import add_scan_record, find_scan_report
from jobs.pipeline.options import PipelineOptions
from jobs.pipeline.results import build_scan_summary, check_run_result
from jobs.pipeline.stored_settings import (
    build_new_recipes,
    dump_persisted_settings,
    get_library_versions,
    load_fingerprints,
)
from jobs.pipeline.task_result import RunSummary
from jobs.schema.results.pipeline import DryRunResult, PipelineResult, ScanSummary
from jobs.store.commit_log import Store
from jobs.store.fingerprints import Fingerprints
from jobs.store.lease import check_not_busy
from jobs.store.records import Commit, SourceLocations
from jobs.store.writer import Writer

if TYPE_CHECKING:
    from jobs.execution.pool import WorkerPool

logger = logging.getLogger("dermascale.pipeline")


@dataclass(frozen=True)
class PreparedRun:
    """The validated inputs of a run, collected before the store's lease is taken."""

    options: PipelineOptions
    store: Store
    fingerprints: Fingerprints
    scan: SourceScan | ScanReport
    """A report if a scan record shows that the scan would change no row."""
    locations: SourceLocations
    """The locations that the store is to record."""
    start_time: float
    """Value of `time.monotonic` before the store was opened."""


@dataclass(frozen=True)
class _RunPlan:
    context: IngestContext | None
    """None only if `first_pass` has no items."""
    first_pass: IngestPlan
    removed_ids: list[str]
    damaged_arrays: frozenset[str]


def run_pipeline(options: PipelineOptions) -> PipelineResult | DryRunResult:
    """Run ingest or extract once.

    Parameters
    ----------
    options : PipelineOptions

    Returns
    -------
    PipelineResult or DryRunResult
        The latter if `options.dry_run` is set.

    Raises
    ------
    UserError
        If the run cannot start, or if it completes and counts as failed. In the second case, the error's
        `result` holds the result.
    """
    prepared_run = prepare_run(options)
    return preview_run(prepared_run) if options.dry_run else execute_run(prepared_run)


def prepare_run(options: PipelineOptions) -> PreparedRun:
    """Open the store, resolve the settings and scan the sources. No store is created and no row changes."""
    start_time = time.monotonic()
    if options.performance_report:
        OutputGuard("performance-report", overwrite=options.overwrite).check(options.performance_report)
    store = Store(
        options.store,
        missing_ok=bool(options.sources) and not options.requires_existing_store,
        repair=options.repair and not options.dry_run,
    )
    if not options.dry_run:
        check_not_busy(store)
    return _scan_inputs(options, store, start_time)


def preview_run(prepared_run: PreparedRun) -> DryRunResult:
    """Return the work that `execute_run` would do. Only the in-memory state of the store changes."""
    from jobs.execution.cluster_selection import render_job_script

    options = prepared_run.options
    fingerprints = prepared_run.fingerprints
    store = prepared_run.store
    plan = _plan_run(prepared_run, store.state.apply)
    pending_ids = {item.entry.id for item in plan.first_pass.items}
    extraction_items = plan_extraction(
        store.state, fingerprints, retry_failed=options.repair, damaged_arrays=plan.damaged_arrays
    )
    stale_counts = Counter(
        family for item in extraction_items if item.row.id not in pending_ids for family in item.families
    )
    run_summary = RunSummary(removed_ids=plan.removed_ids)
    return {
        **_summarize_scan(prepared_run, run_summary),
        "dry_run": True,
        "to_read": len(pending_ids),
        "to_compute": {family: stale_counts[family] + len(pending_ids) for family in fingerprints.recipes},
        "job_script": render_job_script(fingerprints.settings, options.cluster, options.workers),
    }


def execute_run(prepared_run: PreparedRun) -> PipelineResult:
    """Take the store's lease, run both stages, and return the result. See `run_pipeline`."""
    options = prepared_run.options
    store = prepared_run.store
    scanned_commit_number = store.state.number
    with Writer(store, options.command, get_library_versions()) as writer:
        if writer.previous_number != scanned_commit_number:
            # Another run has committed while the sources were being listed.
            prepared_run = _scan_inputs(options, store, prepared_run.start_time)
        plan = _plan_run(prepared_run, writer.record)
        run_summary = _run_stages(prepared_run, plan, writer)
        scan_summary = _summarize_scan(prepared_run, run_summary)
        writer.run.gone = len(scan_summary["gone"])
        if isinstance(prepared_run.scan, SourceScan):
            add_scan_record(prepared_run.scan, writer.state, writer.record)
    result: PipelineResult = {
        **scan_summary,
        "seconds": round(time.monotonic() - prepared_run.start_time, 2),
        "ingested": writer.run.ingested,
        "corrected": sorted(run_summary.corrected_ids),
        "computed": {
            family: writer.run.computed.get(family, 0) for family in prepared_run.fingerprints.recipes
        },
    }
    check_run_result(result, run_summary, options, store.state, plan.damaged_arrays)
    return result


def _scan_inputs(options: PipelineOptions, store: Store, start_time: float) -> PreparedRun:
    fingerprints = load_fingerprints(options, store)
    state = store.state
    scan_input = list_scan_input(options, state, fingerprints.settings)
    if report := find_scan_report(scan_input, state, options):
        check_availability(report.unreachable, options, state.locations)
        _log_warnings(report.warnings)
        return PreparedRun(options, store, fingerprints, report, scan_input.locations, start_time)
    scan = scan_sources(scan_input, state)
    check_availability(scan.catalog.unreachable, options, state.locations)
    _log_warnings(list_scan_warnings(scan, state))
    check_removal_is_safe(state, scan, prune=options.prune)
    return PreparedRun(options, store, fingerprints, scan, scan.locations, start_time)


def _log_warnings(messages: list[str]) -> None:
    for message in messages:
        logger.warning("%s", message)


def _plan_run(prepared_run: PreparedRun, apply_commit: Callable[[Commit], None]) -> _RunPlan:
    """Apply the changes that need no worker, and plan the first ingest pass."""
    options = prepared_run.options
    scan = prepared_run.scan
    state = prepared_run.store.state
    if isinstance(scan, ScanReport):
        plan = _RunPlan(None, IngestPlan(Commit(), [], []), [], frozenset())
    else:
        damaged_arrays = _find_damaged_arrays(prepared_run.store) if options.repair else frozenset()
        # Rows are removed first, so that a file that conflicted with one can take its ID in this run.
        removal = plan_removal(state, scan, damaged_arrays, prune=options.prune)
        apply_commit(removal)
        context = IngestContext(state, scan, damaged_arrays, options.accept_replaced, options.repair)
        plan = _RunPlan(context, plan_first_pass(context), list(removal.images), damaged_arrays)

    settings = dump_persisted_settings(prepared_run.fingerprints.settings, state)
    commit = plan.first_pass.commit
    commit.settings = None if settings == state.settings else settings
    commit.locations = None if prepared_run.locations == state.locations else prepared_run.locations
    commit.recipes.update(build_new_recipes(prepared_run.fingerprints, state))
    apply_commit(commit)
    return plan


def _summarize_scan(prepared_run: PreparedRun, run_summary: RunSummary) -> ScanSummary:
    scan = prepared_run.scan
    report = scan if isinstance(scan, ScanReport) else build_scan_report(scan, prepared_run.store.state)
    return build_scan_summary(prepared_run.store, report, prepared_run.fingerprints, run_summary)


def _find_damaged_arrays(store: Store) -> frozenset[str]:
    from jobs.store.verify import find_damaged_arrays

    array_names = frozenset(find_damaged_arrays(store))
    for name in sorted(array_names):
        logger.warning("Rebuilding the damaged array %s.", name)
    return array_names


def _run_stages(prepared_run: PreparedRun, plan: _RunPlan, writer: Writer) -> RunSummary:
    options = prepared_run.options
    fingerprints = prepared_run.fingerprints
    summary = RunSummary(removed_ids=list(plan.removed_ids))
    with LazyWorkerPool(
        fingerprints.settings,
        options.cluster,
        options.workers,
        report=options.performance_report,
        overwrite=options.overwrite,
    ) as lazy_pool:
        ingest_pass = plan.first_pass
        if plan.context and ingest_pass.items:
            from jobs.pipeline.stages import run_ingest

            # The pool is sized once, for both stages.
            image_count = len(ingest_pass.items) + len(plan_extraction(writer.state, fingerprints))
            pool = _get_pool(lazy_pool, writer, image_count)
            while ingest_pass.items:
                summary += run_ingest(pool, writer, ingest_pass.items, fingerprints)
                ingest_pass = plan_ingest(plan.context, ingest_pass.deferred_entries)
                writer.record(ingest_pass.commit)
        extraction_items = plan_extraction(
            writer.state,
            fingerprints,
            retry_failed=options.repair,
            damaged_arrays=plan.damaged_arrays,
        )
        if extraction_items:
            from jobs.pipeline.stages import run_extraction

            pool = _get_pool(lazy_pool, writer, len(extraction_items))
            summary += run_extraction(pool, writer, extraction_items, fingerprints)
        if lazy_pool.is_started or writer.has_leftover_work:
            from jobs.pipeline.merge.stage import merge_small_arrays

            merge_small_arrays(writer, fingerprints.settings, lambda: _get_pool(lazy_pool, writer, 1))
    return summary


def _get_pool(lazy_pool: LazyWorkerPool, writer: Writer, image_count: int) -> "WorkerPool":
    """Return the pool. When it starts, record its dashboard and check that it can use the store."""
    from jobs.pipeline.stages import check_store_access

    was_started = lazy_pool.is_started
    pool = lazy_pool.get_pool(image_count)
    if not was_started:
        writer.run.dashboard = pool.dashboard or ""
        check_store_access(pool, writer.store.url)
    return pool
