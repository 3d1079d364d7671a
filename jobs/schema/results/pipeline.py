"""The results of `ingest` and `extract`."""

from typing import TypedDict

from jobs.schema.results.summary import ContentSummary


class UnusedInput(TypedDict):
    """A mask, table, directory or file that was found in a source and not used."""

    location: str
    reason: str


class ScanSummary(ContentSummary):
    """The keys that a run and a dry run have in common."""

    store: str
    left_out: dict[str, int]
    """Number of listed images that were not ingested, by reason."""
    unmatched_rows: int
    """Number of label table rows that match no image."""
    unused: list[UnusedInput]
    unreachable: dict[str, str]
    """Reason by location, for each source, mask location or table that is unavailable."""
    gone: list[str]
    """IDs of stored images that no source lists."""
    removed: list[str]
    """IDs of the rows that the run removed."""


class PipelineResult(ScanSummary):
    """The result of a run."""

    seconds: float
    ingested: int
    """Number of images whose pixels were written."""
    corrected: list[str]
    """IDs of the images whose pixels or mask an older release had decoded incorrectly."""
    computed: dict[str, int]
    """Number of images whose features were computed, by family."""


class DryRunResult(ScanSummary):
    """The result of a dry run."""

    dry_run: bool
    to_read: int
    to_compute: dict[str, int]
    """Upper bound on the number of images to compute, by family."""
    job_script: str
    """The workers' job script. Empty unless the cluster uses a job queue."""
