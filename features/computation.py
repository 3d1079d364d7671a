"""The one path from working-size images to feature rows, shared by extraction, prediction and the API."""

from __future__ import annotations

import time
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from features.errors import NoLesion, Unavailable
from features.families import compute_family, get_columns
from features.lesion import prepare_lesion
from features.quality import Quality
from features.registry import load_family

if TYPE_CHECKING:
    from features.settings import FeatureSettings

ImageWithMask = tuple[NDArray[np.uint8], NDArray[np.bool_] | None]

_BATCHED_CHUNK_SIZE = 16


@dataclass(frozen=True)
class ImageFailure:
    """The exception that prevented one image from getting a feature row."""

    error: Exception

    @property
    def is_retryable(self) -> bool:
        """False if the image itself is the cause, so that another attempt would fail in the same way."""
        return not isinstance(self.error, NoLesion)

    @property
    def reason(self) -> str:
        """The message to record and to show to the user."""
        return f"{type(self.error).__name__}: {self.error}" if self.is_retryable else str(self.error)


@dataclass(frozen=True, eq=False)
class FeatureBatch:
    """The result of `compute_features`. Each input index is in either `indices` or `failures`."""

    indices: list[int]
    """The input index of each row, ascending."""
    values: NDArray[np.float32]
    """Shape (row_count, column_count), with the families in the requested order."""
    qualities: list[Quality]
    """The quality record of each row."""
    failures: dict[int, ImageFailure]
    """Failures by input index."""
    cpu_seconds: dict[str, float]
    """Process CPU time by step: ``"prepare"`` and each family name."""


def get_chunk_size(families: Sequence[str]) -> int:
    """Return how many images are processed at a time: 1, for cache locality, unless a family batches."""
    return _BATCHED_CHUNK_SIZE if any(load_family(name).is_batched for name in families) else 1


def compute_features(
    images: Sequence[ImageWithMask], families: Sequence[str], settings: FeatureSettings
) -> FeatureBatch:
    """Segment, clean and measure images. The failure of one image does not affect the others.

    Parameters
    ----------
    images : sequence of (rgb, mask)
        `rgb` is uint8 of shape (height, width, 3) at the working size. `mask` is bool of shape
        (height, width), or None to segment the image.
    families : sequence of str
        Family names, in column order.
    settings : FeatureSettings
        Settings that `features.families.provision_families` has been applied to.

    Returns
    -------
    FeatureBatch

    Raises
    ------
    Unavailable
        If a family lacks a package, a file or weights, which would fail every image.
    """
    chunk_size = get_chunk_size(families)
    indices = range(len(images))
    pending_chunks = deque(indices[start : start + chunk_size] for start in indices[::chunk_size])
    column_count = sum(len(get_columns(name, settings)) for name in families)
    values = np.empty((len(images), column_count), np.float32)
    qualities: dict[int, Quality] = {}
    failures: dict[int, ImageFailure] = {}
    timer = _StepTimer()
    while pending_chunks:
        chunk = pending_chunks.popleft()
        try:
            with timer.time_step("prepare"):
                lesions = [prepare_lesion(*images[index], settings) for index in chunk]
                chunk_qualities = [lesion.quality for lesion in lesions]
            family_values = []
            for name in families:
                with timer.time_step(name):
                    family_values.append(compute_family(lesions, name, settings))
        except Unavailable:
            raise
        except Exception as error:
            if len(chunk) == 1:
                failures[chunk.start] = ImageFailure(error)
            else:
                # Retry the images one at a time to identify those that fail.
                pending_chunks.extendleft(range(index, index + 1) for index in reversed(chunk))
        else:
            if family_values:
                values[chunk] = np.hstack(family_values)
            qualities.update(zip(chunk, chunk_qualities, strict=True))
    row_indices = list(qualities)
    return FeatureBatch(
        row_indices, values[row_indices], list(qualities.values()), failures, timer.cpu_seconds
    )


class _StepTimer:
    """Accumulates process CPU time by step name."""

    def __init__(self) -> None:
        self.cpu_seconds: dict[str, float] = {}

    @contextmanager
    def time_step(self, step: str) -> Iterator[None]:
        start_time = time.process_time()
        yield
        self.cpu_seconds[step] = self.cpu_seconds.get(step, 0.0) + time.process_time() - start_time
