"""The result of the status command."""

from typing import Any, NotRequired, TypedDict

from jobs.schema.results.summary import ContentSummary


class FamilyCounts(TypedDict):
    current: int
    stale: int


class StoredLocations(TypedDict):
    sources: tuple[str, ...]
    masks: tuple[str, ...]
    tables: tuple[str, ...]


class RunSummary(TypedDict):
    """One past or live run. `started` and `updated` are Unix timestamps."""

    number: int
    command: str
    host: str
    started: float
    versions: dict[str, str]
    updated: float
    outcome: str
    """One of running, finished, failed, interrupted and killed."""
    stage: str
    done: int
    total: int
    dashboard: str
    ingested: int
    measured: int
    failed: int
    gone: int
    computed: dict[str, int]
    cpu_seconds: dict[str, float]
    seconds: float
    images_per_second: float


class StatusResult(ContentSummary):
    store: str
    format: int
    erased: int
    """Number of image IDs that have been erased."""
    erasure_pending: bool
    """Whether an interrupted erasure has left files to delete."""
    stale: int
    families: dict[str, FamilyCounts]
    settings: dict[str, Any]
    places: StoredLocations
    runs: list[RunSummary]
    damaged: NotRequired[list[str]]
    """With `--verify`, the names of the damaged arrays and log records."""
