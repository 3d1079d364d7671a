"""Likely label errors: images whose label contradicts a model that has not seen their group."""

import numpy as np
import pandas as pd

from jobs.inspection.labeled_sample import LabeledRows
from jobs.learning.estimators.calibration import fit_calibration
from jobs.learning.estimators.candidate import fit_candidate
from jobs.learning.search.grids import build_candidates
from jobs.learning.splits import RowLabels
from jobs.table.feature_table import FeatureTable

MAX_LABEL_PROBABILITY = 0.25
LABEL_COLUMNS = ["id", "label", "alternative", "label_probability", "suspected"]
_READ_CHUNK_SIZE = 50_000


def predict_out_of_fold(table: FeatureTable, labeled: LabeledRows) -> np.ndarray:
    """Fit the `stack` model on the sample without each fold, and score all rows of that fold.

    Parameters
    ----------
    table : FeatureTable
    labeled : LabeledRows
        Its index holds row positions of `table`.

    Returns
    -------
    ndarray of shape (len(labeled.y), class_count)
        Calibrated probabilities.
    """
    settings = table.settings.train.model_copy(update={"models": ("stack",), "subsets": {}})
    candidate = build_candidates(table.columns, settings, table.recipes)["stack"][0]
    sample = labeled.sample
    x = table.read_matrix(labeled.index[sample])
    sources = np.zeros(len(sample), int)
    labels = RowLabels(labeled.y[sample], labeled.groups[sample], sources, len(labeled.class_names))
    scorers = {
        fold: fit_candidate(candidate, x, labels, np.flatnonzero(labeled.folds[sample] != fold))
        for fold in np.unique(labeled.folds)
    }

    positions = []
    scores = []
    for start in range(0, len(labeled.y), _READ_CHUNK_SIZE):
        chunk = slice(start, start + _READ_CHUNK_SIZE)
        x = table.read_matrix(labeled.index[chunk])
        for fold in np.unique(labeled.folds[chunk]):
            rows = np.flatnonzero(labeled.folds[chunk] == fold)
            positions.append(start + rows)
            scores.append(scorers[fold](x[rows]))
    ordered_scores = np.concatenate(scores)[np.concatenate(positions).argsort()]
    return fit_calibration(labeled.y, ordered_scores)(ordered_scores)


def rank_labels(ids: pd.Series, labeled: LabeledRows, probabilities: np.ndarray) -> pd.DataFrame:
    """Order images by how strongly the out-of-fold probabilities contradict their labels.

    Parameters
    ----------
    ids : Series
        The ID of each of the labeled rows.
    labeled : LabeledRows
    probabilities : ndarray of shape (len(ids), class_count)

    Returns
    -------
    DataFrame
        `id`, `label`, `label_probability`, `alternative` (the most probable other class) and `suspected`.
    """
    y = labeled.y
    is_given = np.eye(len(labeled.class_names), dtype=bool)[y]
    alternatives = np.where(is_given, -1, probabilities).argmax(axis=1)
    given = probabilities[is_given]
    odds = given / np.maximum(probabilities[np.arange(len(y)), alternatives], np.finfo(float).tiny)
    # A rare class is improbable for every image, so its prior is not held against it.
    class_sizes = np.bincount(y)
    odds *= np.maximum(class_sizes[alternatives] / class_sizes[y], 1)
    label_probabilities = 1 - 1 / (1 + odds)
    class_names = np.array(labeled.class_names, object)
    columns = {
        "id": ids.to_numpy(),
        "label": class_names[y],
        "alternative": class_names[alternatives],
        "label_probability": label_probabilities,
        "suspected": label_probabilities < MAX_LABEL_PROBABILITY,
    }
    return pd.DataFrame(columns).sort_values(["label_probability", "id"], ignore_index=True)
