"""The result of `compare`, which is also the content of comparison.json."""

from typing import NotRequired, TypedDict

from jobs.schema.results.metrics import PairedDifference, Scores


class ComparedRun(TypedDict):
    name: str
    """The shortest end of the directory's path that no other run has."""
    directory: str
    model: str
    test_images: int
    """All of the run's test images, shared or not."""
    scores: Scores
    """On the shared test images."""


class Comparison(PairedDifference):
    """First minus second in the primary metric, and in every metric under `differences`."""

    first: str
    second: str
    adjusted_p_value: float
    """Holm's correction for the number of pairs."""
    differences: dict[str, PairedDifference]


class ComparisonResult(TypedDict):
    notice: str
    task: str
    metric: str
    images: int
    groups: int
    classes: dict[str, int]
    runs: list[ComparedRun]
    comparisons: list[Comparison]
    warnings: list[str]
    out: str | None
    difference: NotRequired[float]
    difference_ci: NotRequired[list[float]]
    p_value: NotRequired[float]
