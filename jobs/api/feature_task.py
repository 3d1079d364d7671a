"""What a worker computes for the Python API. Workers import this module, so keep it light."""

import os
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from features.computation import compute_features
from features.errors import InvalidImageError
from features.image.loading import ImageSource, load_working_image
from features.quality import Quality
from jobs.execution.worker_setup import configure_worker_process
from jobs.settings.model import Settings


@dataclass(frozen=True)
class FeatureRow:
    """The features of one image."""

    values: NDArray[np.float32]
    quality: Quality


def compute_feature_rows(
    pairs: Sequence[tuple[ImageSource, ImageSource | None]], settings: Settings, client_pid: int
) -> list[FeatureRow | Exception]:
    """Return the features of each `(image, mask)`, or the exception that prevented them."""
    if os.getpid() != client_pid:
        configure_worker_process()
    results: dict[int, FeatureRow | Exception] = {}
    images = {}
    for index, (image, mask) in enumerate(pairs):
        try:
            images[index] = load_working_image(image, None if settings.segment_all else mask, settings.size)
        except (InvalidImageError, OSError) as error:
            results[index] = error
    indices = list(images)
    batch = compute_features(list(images.values()), settings.families, settings)
    for batch_index, values, quality in zip(batch.indices, batch.values, batch.qualities, strict=True):
        results[indices[batch_index]] = FeatureRow(values, quality)
    for batch_index, failure in batch.failures.items():
        if isinstance(image := pairs[indices[batch_index]][0], str):
            failure.error.add_note(f"The image is {image}.")
        results[indices[batch_index]] = failure.error
    return [results[index] for index in range(len(pairs))]
