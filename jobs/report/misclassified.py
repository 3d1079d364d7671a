"""The most confidently misclassified test images, with thumbnails."""

from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import pandas as pd

from features.errors import NoLesion, Unavailable
from jobs.learning.evaluation.scoring import Evaluation
from jobs.report.thumbnails import encode_thumbnail
from jobs.table.feature_table import FeatureTable

_MAX_IMAGES = 12
_MAX_METADATA_ITEMS = 20


@dataclass(frozen=True)
class MisclassifiedImage:
    image_id: str
    predicted_class: str
    probability: float
    diagnosis: str
    source: str
    mask_source: str
    metadata: list[tuple[str, str]]
    jpeg: bytes


def select_misclassified(evaluation: Evaluation, table: FeatureTable) -> dict[int, list[MisclassifiedImage]]:
    """Return the worst errors by true label, most confident first and one per lesion."""
    predictions = evaluation.predictions
    target = evaluation.model.target
    probabilities = predictions.get_outcomes()[1]
    confidences = np.abs(probabilities - predictions.y) if predictions.is_binary else probabilities
    rows: pd.DataFrame = evaluation.rows.assign(
        prediction=predictions.y_pred, probability=probabilities, error=confidences
    )
    rows = rows[predictions.y != predictions.y_pred].sort_values(["error", "id"], ascending=[False, True])
    rows = rows.drop_duplicates("lesion").groupby("label").head(max(2, _MAX_IMAGES // target.class_count))
    metadata = table.metadata.set_axis(table.rows["id"])
    images = defaultdict(list)
    for row, (rgb, mask) in zip(rows.itertuples(), table.read_pixels(rows["id"].tolist()), strict=True):
        if row.mask_source != "given":
            mask = _recompute_mask(rgb, table)
        items = [(name, value) for name, value in metadata.loc[row.id].items() if value]
        image = MisclassifiedImage(
            image_id=row.id,
            predicted_class=target.class_names[row.prediction],
            probability=row.probability,
            diagnosis=row.diagnosis or target.class_names[row.label],
            source=row.source,
            mask_source=row.mask_source,
            metadata=items[:_MAX_METADATA_ITEMS],
            jpeg=encode_thumbnail(rgb, mask),
        )
        images[int(row.label)].append(image)
    return dict(sorted(images.items()))


def _recompute_mask(rgb: np.ndarray, table: FeatureTable) -> np.ndarray | None:
    """Repeat the segmentation of extraction, since automatic masks are not stored."""
    from features.segmentation import segment_image

    with suppress(NoLesion, Unavailable):
        return segment_image(rgb, table.settings.segmenter).mask
    return None
