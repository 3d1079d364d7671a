"""Selects the stored images whose features are missing or stale."""

from collections.abc import Iterator, Sequence
from itertools import groupby

from msgspec import Struct
from msgspec.structs import replace

from jobs.execution.batching import pack_batches
from jobs.schema.annotation import Annotation
from jobs.store.fingerprints import FeatureIndex, Fingerprints
from jobs.store.records import ArrayInfo, ImageRow
from jobs.store.state import State

_EMPTY_ANNOTATION = Annotation()


class ExtractionItem(Struct, frozen=True, gc=False):
    """One stored image and the families to compute for it."""

    row: ImageRow
    """The row without its annotation, which a worker does not need."""
    array_info: ArrayInfo
    input_key: str
    families: tuple[str, ...]


def plan_extraction(
    state: State,
    fingerprints: Fingerprints,
    *,
    retry_failed: bool = False,
    damaged_arrays: frozenset[str] = frozenset(),
) -> list[ExtractionItem]:
    """List the images that lack current values of some family.

    Parameters
    ----------
    state : State
    fingerprints : Fingerprints
        The families to compute and their expected fingerprints.
    retry_failed : bool
        Whether to include images with a permanent extraction failure.
    damaged_arrays : frozenset of str
        Pixel arrays whose images are skipped.

    Returns
    -------
    list of ExtractionItem
        Sorted by families and then by position in the store, so that each array is fetched once.
    """
    feature_index = FeatureIndex(state, fingerprints)
    failed = {} if retry_failed else feature_index.failed
    incomplete_indices = feature_index.find_incomplete_images()
    image_indices = {
        image_id: image_index
        for image_id, image_index in zip(
            state.columns.get_ids(incomplete_indices), incomplete_indices, strict=True
        )
        if image_id not in failed or failed[image_id].retry
    }
    items = [
        ExtractionItem(
            row=replace(row, annotation=_EMPTY_ANNOTATION),
            array_info=state.arrays[row.array],
            input_key=fingerprints.compute_input_key(row),
            families=feature_index.get_missing_families(image_indices[row.id]),
        )
        for row in state.find_images(image_indices).values()
        if row.array not in damaged_arrays
    ]
    array_indices = {name: index for index, name in enumerate(state.arrays)}
    return sorted(items, key=lambda item: (item.families, array_indices[item.row.array], item.row.index))


def split_into_batches(items: Sequence[ExtractionItem], batch_size: int) -> Iterator[list[ExtractionItem]]:
    """Split sorted `items` into batches whose items all need the same families."""
    for _, family_items in groupby(items, lambda item: item.families):
        array_groups = (list(group) for _, group in groupby(family_items, lambda item: item.row.array))
        yield from pack_batches(array_groups, batch_size)
