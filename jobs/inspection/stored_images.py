"""A store's images as the audit sees them: with or without features, and with their stated labels."""

from dataclasses import dataclass

import pandas as pd

from jobs.errors import UserError
from jobs.schema.targets import DIAGNOSIS_TASK, TARGETS
from jobs.settings.model import Settings
from jobs.store.commit_log import Store
from jobs.store.errors import StoreError
from jobs.store.label_conflicts import get_stated_labels
from jobs.table.feature_table import build_metadata_frame, build_row_frame


@dataclass(frozen=True)
class StoredImages:
    """The images that no label table has excluded, in ID order.

    Attributes
    ----------
    store : Store
    rows : DataFrame
        The columns of `build_row_frame`, and `label_name`, `diagnosis`, `table_conflict`, `mask_hash`,
        `given_mask`, `original_size` and `url`. Identical images keep their conflicting labels.
    metadata : DataFrame
        The columns of `build_metadata_frame`.
    """

    store: Store
    rows: pd.DataFrame
    metadata: pd.DataFrame


def read_stored_images(store: Store, settings: Settings) -> StoredImages:
    """List a store's images, and raise `UserError` if it has none or has lost records."""
    if store.lost_records_message:
        raise StoreError(store.lost_records_message)
    images = sorted(store.state.get_included_rows(), key=lambda image: image.id)
    if not images:
        raise UserError(
            f"{store.url} holds no usable image. See why with: dermascale status --store {store.url}"
        )
    labels = get_stated_labels(images, settings.task, settings.labels)
    rows = build_row_frame(images, [None] * len(images), labels)
    metadata = build_metadata_frame(images, rows)
    label_names = rows["label"]
    if settings.task in TARGETS:
        label_names = label_names.map(dict(enumerate(TARGETS[settings.task].class_names)))
    rows = rows.assign(
        label_name=label_names.astype(object),
        diagnosis=rows["id"].map(get_stated_labels(images, DIAGNOSIS_TASK, settings.labels)).astype(object),
        table_conflict=[image.annotation.conflict for image in images],
        mask_hash=[image.mask_hash for image in images],
        given_mask=[bool(image.mask_hash) for image in images],
        original_size=rows[["width", "height"]].max(axis=1),
        url=[image.origin.url for image in images],
    )
    return StoredImages(store, rows, metadata)
