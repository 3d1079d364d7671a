"""The held-out test set, which a store records so that no test image ever becomes a training image."""

import json
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from jobs.learning.data.cohort import Cohort
from jobs.learning.splits import select_holdout_rows
from jobs.settings.training import TrainSettings
from jobs.store.attachments import extend_attachments, read_attachments
from jobs.store.errors import StoreError

_RECORD_FORMAT = 1


@dataclass(frozen=True)
class HoldoutSplit:
    """The test set of a store, for one seed and one test fraction.

    Attributes
    ----------
    store_url, attachment_topic : str
        Where the split is recorded.
    is_test : bool ndarray of shape (labeled_row_count,)
        Assignment of each labeled row.
    unsaved_is_test : dict of str to bool
        The assignments that the store does not record yet, by image ID.
    reassigned_count : int
        Number of earlier training images whose group has merged with a test group.
    """

    store_url: str
    attachment_topic: str
    is_test: NDArray[np.bool_]
    unsaved_is_test: dict[str, bool]
    reassigned_count: int


def compute_holdout_split(labeled: Cohort, settings: TrainSettings) -> HoldoutSplit:
    """Extend the recorded split to all labeled rows. It ignores `--where`, so all cohorts share one split."""
    topic = f"split-{settings.seed}-{settings.test_share:g}"
    records = [json.loads(data) for data in read_attachments(labeled.store_url, topic)]
    previous_is_test = {image_id: False for record in records for image_id in record["train"]}
    previous_is_test |= {image_id: True for record in records for image_id in record["test"]}
    image_ids = labeled.rows["id"].tolist()
    is_test = select_holdout_rows(
        image_ids,
        labeled.y,
        labeled.groups,
        labeled.rows["arrival"].to_numpy(),
        test_fraction=settings.test_share,
        seed=settings.seed,
        previous_is_test=previous_is_test,
    )
    unsaved_is_test = {
        image_id: is_test_image
        for image_id, is_test_image in zip(image_ids, is_test.tolist(), strict=True)
        if previous_is_test.get(image_id) != is_test_image
    }
    reassigned_count = len(unsaved_is_test.keys() & previous_is_test.keys())
    return HoldoutSplit(labeled.store_url, topic, is_test, unsaved_is_test, reassigned_count)


def save_holdout_split(split: HoldoutSplit) -> list[str]:
    """Record the new assignments in the store. Returns a warning if the store is read-only."""
    if not split.unsaved_is_test:
        return []
    record = {
        "format": _RECORD_FORMAT,
        "train": [image_id for image_id, is_test in split.unsaved_is_test.items() if not is_test],
        "test": [image_id for image_id, is_test in split.unsaved_is_test.items() if is_test],
    }
    try:
        extend_attachments(split.store_url, split.attachment_topic, json.dumps(record).encode())
    except StoreError:
        return [
            "The store is read-only, so it cannot record the held-out test set. New images will not change "
            "that set, but new labels or patient ids may: pass this run's split.csv to --split to keep it."
        ]
    return []
