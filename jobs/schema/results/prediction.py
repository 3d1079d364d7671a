"""Schemas of the results of `jobs.predict`, `jobs.recalibrate` and `jobs.explain --model`."""

from typing import NotRequired, TypedDict

from jobs.schema.results.pipeline import UnusedInput
from jobs.schema.results.summary import ImageReason


class PredictionResult(TypedDict):
    notice: str
    task: str
    images: int
    scored: int
    positive: int | None
    threshold: float | None
    classes: dict[str, int]
    """Number of images by predicted class."""
    out_of_distribution: int | None
    batch_out_of_distribution: bool | None
    batch_shift: float | None
    filtered: int
    failed: list[ImageReason]
    unused: list[UnusedInput]
    warnings: list[str]
    out: str


class SimilarCase(TypedDict):
    id: str
    label: str
    diagnosis: str | None
    distance: float


class ScoreExplanation(TypedDict):
    explained_class: str
    probability: float
    prediction: int | str
    threshold: float | None
    out_of_distribution: bool | None
    baseline_log_odds: float
    contributions: dict[str, float]
    """Change of the log-odds of `explained_class` by group of inputs, largest magnitude first."""
    similar_cases: list[SimilarCase]
    warnings: list[str]
    notice: str


class LocalScores(TypedDict):
    """A model's scores on the local set. The optional keys need a task with a positive class."""

    balanced_accuracy: float
    brier: float
    threshold: NotRequired[float]
    sensitivity: NotRequired[float]
    specificity: NotRequired[float]
    mean_probability: NotRequired[float]


class RecalibrationResult(TypedDict):
    notice: str
    task: str
    images: int
    classes: dict[str, int]
    """Number of images by true class."""
    left_out: dict[str, int]
    target_sensitivity: float | None
    before: LocalScores
    after: LocalScores
    """Cross-validated, except for `threshold`, which is the saved one."""
    warnings: list[str]
    out: str
