"""The outcome of one batch, and the sum of such outcomes over a run."""

from dataclasses import dataclass, field
from typing import Self

from jobs.store.records import Commit


@dataclass
class TaskResult:
    """The changes that the client must commit for one batch. The worker has written the arrays."""

    commit: Commit = field(default_factory=Commit)
    cpu_seconds: dict[str, float] = field(default_factory=dict)
    """CPU time by step."""
    corrected_ids: list[str] = field(default_factory=list)
    """Images whose pixels or mask an older reader had decoded incorrectly."""
    stale_ids: set[str] = field(default_factory=set)
    """Images whose stored features must be computed again although their fingerprints match."""
    erased_count: int = 0
    """Number of files that hold an erased image."""


@dataclass
class RunSummary:
    """What a run, or a part of it, did that cannot be read from the store afterwards."""

    attempted_urls: set[str] = field(default_factory=set)
    """The files that were read, or whose features were computed."""
    failures: list[tuple[str, str]] = field(default_factory=list)
    """Pairs of image ID and failure reason."""
    corrected_ids: list[str] = field(default_factory=list)
    removed_ids: list[str] = field(default_factory=list)
    erased_count: int = 0

    def __iadd__(self, other: Self) -> Self:
        self.attempted_urls |= other.attempted_urls
        self.failures += other.failures
        self.corrected_ids += other.corrected_ids
        self.removed_ids += other.removed_ids
        self.erased_count += other.erased_count
        return self
