"""The training images of a store that are nearest to one image."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from jobs.learning.estimators.scaling import fit_scaling
from jobs.learning.inference.novelty import assign_family_blocks, sample_reference_rows
from jobs.learning.model import Model

if TYPE_CHECKING:
    from jobs.table.feature_table import FeatureTable

_ROW_CHUNK_SIZE = 8192


def find_similar_cases(model: Model, table: FeatureTable, features: np.ndarray, count: int) -> pd.DataFrame:
    """Rank the rows of `table` that `model` was trained on by their distance from `features`.

    Returns
    -------
    DataFrame
        Up to `count` rows of `table.rows`, nearest first. `distance` is the RMS difference in robust
        standard deviations, with equal weight for each family.
    """
    # A model keeps no image IDs, and so also recognizes its images in another store or under another name.
    training_hashes = {row.tobytes() for row in model.training_keys.hashes}
    images = table.store.state.images
    is_training = table.rows["id"].map(lambda image_id: images[image_id].perceptual_hash in training_hashes)
    rows = np.flatnonzero(is_training.to_numpy(bool) & table.rows["label"].notna().to_numpy())
    if not len(rows):
        return table.rows[:0].assign(distance=0.0)
    sample = table.read_matrix(sample_reference_rows(rows))
    scaling = fit_scaling(sample, np.arange(len(sample)))
    blocks = assign_family_blocks(model.columns, is_used=np.ones(len(features), bool))
    weights = 1 / (np.bincount(blocks)[blocks] * (blocks.max() + 1))
    squared_distances = [
        (scaling(table.read_matrix(chunk)) - scaling(features)) ** 2 @ weights
        for chunk in np.array_split(rows, 1 + len(rows) // _ROW_CHUNK_SIZE)
    ]
    distances = np.sqrt(np.concatenate(squared_distances))
    return table.rows.iloc[rows].assign(distance=distances).nsmallest(count, "distance")
