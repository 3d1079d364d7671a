"""Results of the export, segment and explain commands."""

from typing import NotRequired, TypedDict

from jobs.schema.results.pipeline import UnusedInput
from jobs.schema.results.prediction import ScoreExplanation
from jobs.schema.results.summary import ImageReason


class ExportResult(TypedDict):
    out: str
    rows: int
    features: int
    left_out: dict[str, int]
    """Number of images without a row, by reason."""


class SegmentationResult(TypedDict):
    out: str
    segmenter: str
    images: int
    segmented: int
    low_confidence: list[str]
    failed: list[ImageReason]
    unused: list[UnusedInput]


class ExplanationResult(TypedDict):
    """After `id` and `out` come the fields of `features.lesion.Quality`."""

    id: str
    out: str
    mask_source: str
    area: float
    confidence: float | None
    low_confidence: bool
    cut_by_frame: bool
    tiny: bool
    several_pieces: bool
    grayscale: bool
    score: NotRequired[ScoreExplanation]
    """Only with a model."""
