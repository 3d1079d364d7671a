"""Builds the result of a run, and decides whether the run has failed."""

from collections.abc import Iterable

from jobs.archive.catalog import Catalog
from jobs.errors import UserError
from jobs.pipeline.ingest.report import ScanReport
from jobs.pipeline.options import PipelineOptions
from jobs.pipeline.task_result import RunSummary
from jobs.schema.results.pipeline import PipelineResult, ScanSummary, UnusedInput
from jobs.store.commit_log import Store
from jobs.store.fingerprints import FeatureIndex, Fingerprints
from jobs.store.state import State
from jobs.store.summary import summarize_contents


def build_scan_summary(
    store: Store, report: ScanReport, fingerprints: Fingerprints, run_summary: RunSummary
) -> ScanSummary:
    """Summarize the store's contents, and the inputs that the scan found and did not use."""
    state = store.state
    feature_index = FeatureIndex(state, fingerprints) if state.extraction_failures else None
    left_out_counts = dict(report.left_out)
    if run_summary.erased_count:
        left_out_counts["erased"] = left_out_counts.get("erased", 0) + run_summary.erased_count
    unused = ((url, reason) for reason, urls in report.unused_locations.items() for url in urls)
    return {
        "store": store.url,
        **summarize_contents(state, fingerprints.settings, feature_index),
        "left_out": left_out_counts,
        "unmatched_rows": report.unmatched_rows,
        "unused": _format_unused_inputs(unused),
        "unreachable": report.unreachable,
        "gone": report.gone,
        "removed": sorted(run_summary.removed_ids),
    }


def list_unused_inputs(catalog: Catalog) -> list[UnusedInput]:
    """Return the `unused` key of a result, sorted by location."""
    return _format_unused_inputs(catalog.unused.items())


def _format_unused_inputs(pairs: Iterable[tuple[str, str]]) -> list[UnusedInput]:
    return [{"location": location, "reason": reason} for location, reason in sorted(pairs)]


def check_run_result(
    result: PipelineResult,
    run_summary: RunSummary,
    options: PipelineOptions,
    state: State,
    damaged_arrays: frozenset[str],
) -> None:
    """Raise `UserError`, with `result` attached, if a completed run counts as failed."""
    # A run without work must not decode the rows.
    rows = state.images.values() if damaged_arrays else ()
    damaged_ids = sorted(row.id for row in rows if row.array in damaged_arrays)
    failures = run_summary.failures
    if damaged_ids:
        cause = dict(failures).get(damaged_ids[0], "it is in no source; restore its file")
        message = (
            f"{len(damaged_ids):,} damaged images cannot be rebuilt. {damaged_ids[0]}: {cause}. "
            "To drop such an image, take its file out of the source and add --prune."
        )
    elif len(failures) >= len(run_summary.attempted_urls) > 0 and not options.repair:
        image_id, reason = min(failures)
        message = f"Nothing succeeded. {image_id}: {reason}"
    elif not result["images"] and "erased" not in result["left_out"]:
        message = "No image could be used. Check the sources."
    elif options.strict and (result["failed"] or result["unreachable"]):
        message = "--strict: some images failed, or a source is unavailable."
    else:
        return
    raise UserError(message, result=result)
