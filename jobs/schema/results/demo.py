"""Result of the demo command."""

from typing import NotRequired, TypedDict

from jobs.schema.results.metrics import MetricsResult
from jobs.schema.results.pipeline import PipelineResult


class DemoResult(TypedDict):
    extract: PipelineResult
    train: NotRequired[MetricsResult]
    """Absent only from `UserError.result`."""
