"""The parts of a run's result that come from its scan."""

from collections import Counter, defaultdict

from msgspec import Struct

from jobs.archive.catalog import LoggedRead
from jobs.pipeline.ingest.annotations import list_scan_warnings
from jobs.pipeline.ingest.removal import find_missing_ids
from jobs.pipeline.ingest.scan import SourceScan
from jobs.store.state import State


class ScanReport(Struct, frozen=True):
    """All that a run needs from a scan that has no row to change. `ScanSummary` documents most fields."""

    left_out: dict[str, int]
    unmatched_rows: int
    unused_locations: dict[str, list[str]]
    """By reason."""
    unreachable: dict[str, str]
    gone: list[str]
    is_image_listing_complete: bool
    warnings: list[str]
    reads: list[LoggedRead]


def build_scan_report(scan: SourceScan, state: State) -> ScanReport:
    """Summarize `scan` in relation to the rows of `state`."""
    catalog = scan.catalog
    left_out_counts = Counter(catalog.left_out.values())
    if scan.erased_count:
        left_out_counts["erased"] = scan.erased_count
    unused_locations = defaultdict(list)
    for location, reason in catalog.unused.items():
        unused_locations[reason].append(location)
    return ScanReport(
        left_out=dict(left_out_counts),
        unmatched_rows=catalog.unmatched_rows,
        unused_locations=dict(unused_locations),
        unreachable=catalog.unreachable,
        gone=find_missing_ids(state, scan),
        is_image_listing_complete=scan.is_image_listing_complete,
        warnings=list_scan_warnings(scan, state),
        reads=catalog.reads,
    )
