"""The task that ingests images and computes their features, so that new pixels are not read back."""

from collections.abc import Sequence
from dataclasses import dataclass

from jobs.pipeline.extract.task import ExtractionTask, FeatureAccumulator
from jobs.pipeline.ingest.item import IngestItem
from jobs.pipeline.ingest.task import IngestTask
from jobs.pipeline.task_result import TaskResult


@dataclass(frozen=True)
class CombinedTask:
    """A picklable function from a batch of `IngestItem` to one commit with its pixels and features.

    The extraction stage handles what this task leaves: images that replace a row, whose features may be
    current, and images whose features fail, so that each failure is recorded once.
    """

    ingest: IngestTask
    extraction: ExtractionTask

    def __call__(self, items: Sequence[IngestItem]) -> TaskResult:
        accumulator = FeatureAccumulator(self.extraction, tuple(self.extraction.recipe_keys))
        result = self.ingest(items, on_new_image=accumulator.add_image)
        # The ingest timer was running during the calls of `add_image`.
        result.cpu_seconds["ingest"] -= sum(accumulator.cpu_seconds.values())
        features = accumulator.write_array()
        result.commit.arrays.update(features.commit.arrays)
        result.commit.blocks.update(features.commit.blocks)
        result.cpu_seconds.update(features.cpu_seconds)
        return result
