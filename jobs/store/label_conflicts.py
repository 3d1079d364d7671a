"""Labels that are withheld because identical images have opposite labels.

These conflicts are derived from the rows and never stored, so correcting a label or removing an image
resolves them without an update to any other row.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from jobs.schema.cells import normalize_label, unify_spellings
from jobs.schema.diagnosis_classes import get_custom_class, get_diagnosis_class
from jobs.schema.targets import DIAGNOSIS_TASK, TARGETS, Label
from jobs.settings.archive import LabelSettings
from jobs.store.columns import compute_digest
from jobs.store.records import ImageRow
from jobs.store.state import State


def get_labels(
    rows: Sequence[ImageRow], task: str, settings: LabelSettings | None = None
) -> dict[str, Label | None]:
    """Return the label of each row.

    Parameters
    ----------
    rows : sequence of ImageRow
        All included rows of a store, before any filter.
    task : {"melanoma", "malignant", "diagnosis"}
    settings : LabelSettings, optional
        Names the class column of `task=diagnosis`.

    Returns
    -------
    dict
        Label by image ID. None if the image has no label, or if images with its content hash have
        different labels in `task`.
    """
    labels = get_stated_labels(rows, task, settings)
    digests = np.array([compute_digest(row.content_hash) for row in rows], np.uint64)
    return dict(zip(labels, _withhold_conflicts(digests, list(labels.values())), strict=True))


def list_included_labels(
    state: State, task: str, settings: LabelSettings | None = None
) -> list[Label | None]:
    """Return the values of `get_labels` for a store's included rows, without holding the rows in memory."""
    columns = state.columns
    image_indices = state.find_included_images()
    labels: list[Label | None]
    if task == DIAGNOSIS_TASK:
        rows = (row for row in state.iter_images() if row.id not in state.exclusions)
        class_names = get_stated_labels(rows, task, settings)
        labels = [class_names[image_id] for image_id in columns.get_ids(image_indices)]
    else:
        labels = list(columns.get_labels(task, image_indices))
    return _withhold_conflicts(columns.images["content"][image_indices], labels)


def get_stated_labels(
    rows: Iterable[ImageRow], task: str, settings: LabelSettings | None = None
) -> dict[str, Label | None]:
    """Return each row's own label, even if an identical image has another. See `get_labels`."""
    if task == DIAGNOSIS_TASK:
        return _get_class_names(rows, settings or LabelSettings())
    return {row.id: row.get_label(task) for row in rows}


def find_label_conflicts(state: State) -> dict[str, str]:
    """Return the reason by included ID for every conflict, between tables or between identical images."""
    columns = state.columns
    image_indices = state.find_included_images()
    conflicts = {
        image_id: reason for image_id, reason in columns.conflicts.items() if image_id not in state.exclusions
    }
    for task in TARGETS:
        labels = columns.get_labels(task, image_indices)
        for positions in _find_conflicting_groups(columns.images["content"][image_indices], labels):
            group = {columns.ids[image_indices[position]]: labels[position] for position in positions}
            positive_id = min(image_id for image_id, label in group.items() if label)
            negative_id = min(image_id for image_id, label in group.items() if not label)
            reason = (
                f"{positive_id} is labeled {task} and the identical image {negative_id} is not; "
                "correct one label, or remove one image"
            )
            for image_id in group:
                conflicts.setdefault(image_id, reason)
    return conflicts


def _get_class_names(rows: Iterable[ImageRow], settings: LabelSettings) -> dict[str, Label | None]:
    names: dict[str, str | None] = {}
    for row in rows:
        if row.label_withheld:
            names[row.id] = None
        elif settings.classes:
            names[row.id] = get_custom_class(row.annotation, settings.classes)
        else:
            names[row.id] = get_diagnosis_class(row.annotation, settings.label)
    unknown_labels = set(map(normalize_label, settings.unknown))
    spellings = {
        name: spelling
        for name, spelling in unify_spellings(filter(None, names.values())).items()
        if normalize_label(name) not in unknown_labels
    }
    return {image_id: spellings.get(name or "") for image_id, name in names.items()}


def _withhold_conflicts(
    content_digests: NDArray[np.uint64], labels: list[Label | None]
) -> list[Label | None]:
    for group in _find_conflicting_groups(content_digests, labels):
        for position in group:
            labels[position] = None
    return labels


def _find_conflicting_groups(
    content_digests: NDArray[np.uint64], labels: Sequence[Label | None]
) -> list[list[int]]:
    """Return the positions of the labeled images of each content that has different labels."""
    sorted_digests = np.sort(content_digests)
    repeated_digests = sorted_digests[1:][sorted_digests[1:] == sorted_digests[:-1]]
    if not repeated_digests.size:
        return []
    nearest_digests = repeated_digests.take(repeated_digests.searchsorted(content_digests), mode="clip")
    positions = np.flatnonzero(nearest_digests == content_digests)
    groups: defaultdict[int, list[int]] = defaultdict(list)
    for position, digest in zip(positions.tolist(), content_digests[positions].tolist(), strict=True):
        if labels[position] is not None:
            groups[digest].append(position)
    return [group for group in groups.values() if len({labels[position] for position in group}) > 1]
