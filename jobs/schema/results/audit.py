"""The result of `audit`, which is also the content of audit.json."""

from typing import TypedDict


class ConflictCounts(TypedDict):
    """Numbers of groups with several labels or diagnoses, and of images whose tables disagree."""

    label: int
    diagnosis: int
    tables: int


class OverlapSummary(TypedDict):
    boundary: str
    """Either "split" or "test_store"."""
    test_images: int
    overlapping_test_images: int
    overlapping_training_images: int
    relations: dict[str, int]
    """Overlapping test images by their closest relation to a training image."""


class LabelErrorSummary(TypedDict):
    scored: int
    suspected: int
    auc: float
    """Out-of-fold AUC of the model that scored the labels. With several classes, their mean."""


class Shortcut(TypedDict):
    """How well one column predicts `class_name`. A fraction is that of the class within the level."""

    column: str
    origin: str
    """One of "metadata", "outcome" (it records or follows from the diagnosis) and "image" (measured)."""
    class_name: str
    auc: float
    auc_ci: list[float]
    missing_fraction: float
    highest_level: str
    highest_fraction: float
    lowest_level: str
    lowest_fraction: float


class AuditResult(TypedDict):
    store: str
    out: str
    task: str
    images: int
    labelled: int
    findings: list[str]
    duplicate_groups: dict[str, int]
    label_conflicts: ConflictCounts
    overlap: list[OverlapSummary]
    doubtful: dict[str, int]
    label_errors: LabelErrorSummary | None
    shortcuts: list[Shortcut]
    skipped: dict[str, str]
    """Why a section was not computed, by its key in this result."""
