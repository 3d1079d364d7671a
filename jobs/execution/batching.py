"""Divides work into batches."""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import TypeVar

from jobs.settings.model import Settings

Item = TypeVar("Item")
MIN_IMAGES_PER_WORKER = 16
"""Fewer images than this do not justify another worker or another stored array."""
_MAX_BATCH_BYTES = 150 * 2**20
_BYTES_PER_PIXEL = 4


def compute_batch_size(image_count: int, thread_count: int, settings: Settings) -> int:
    """Return a batch size that fits in memory and gives each thread the same number of batches."""
    memory_limited_size = _MAX_BATCH_BYTES // (_BYTES_PER_PIXEL * settings.size**2)
    max_batch_size = max(1, min(settings.batch_size, memory_limited_size))
    batches_per_thread = max(1, math.ceil(image_count / (max_batch_size * thread_count)))
    even_batch_size = math.ceil(image_count / (batches_per_thread * thread_count))
    return min(max_batch_size, max(MIN_IMAGES_PER_WORKER, even_batch_size))


def pack_batches(groups: Iterable[Sequence[Item]], max_batch_size: int) -> Iterator[list[Item]]:
    """Pack `groups` into batches in order. Only a group larger than `max_batch_size` is split."""
    batch: list[Item] = []
    for group in groups:
        for start in range(0, len(group), max_batch_size):
            chunk = group[start : start + max_batch_size]
            if len(batch) + len(chunk) > max_batch_size:
                yield batch
                batch = []
            batch += chunk
    if batch:
        yield batch
