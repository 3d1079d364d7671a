"""A novelty detector for any model. One of format 1 has none, so it is rebuilt from the scorer."""

import numpy as np

from jobs.learning.inference.novelty import (
    FALSE_ALARM_RATE,
    NoveltyDetector,
    fit_detector,
    import_detector,
    sample_reference_rows,
)
from jobs.learning.model import Model
from jobs.learning.scorers import Chain, Columns, Kernel, Neighbours, Scaling, Scorer, SideBySide

_MODELS_WITHOUT_TRAINING_ROWS = ("rbf_network",)
"""Their kernel basis holds cluster centers."""
_SUPPORT_VECTOR_FALSE_ALARM_RATE = 0.004
"""Support vectors lie closer to each other than ordinary images lie to them."""
_MIN_REFERENCE_ROWS = 20
_RMS_LIMIT_BY_COLUMN_COUNT = {200: 1.9, 1000: 1.38}
"""About 2% of training images are this many robust deviations from the median. Few columns vary more."""


def get_detector(model: Model) -> NoveltyDetector | None:
    """Return the saved detector, or else the best one that the scorer allows, if any."""
    if detector := import_detector(model.extras):
        return detector
    scorer = model.classifier.scorer
    if not (isinstance(scorer, Chain) and isinstance(scaling := scorer.steps[0], Scaling)):
        return None
    column_count = len(model.columns)
    scaling = Scaling(scaling.centre[:column_count], scaling.factor[:column_count], scaling.bound)
    scaled = _recover_training_rows(scorer, len(model.input_columns))[:, :column_count]
    model_name = model.training_summary["model"]["name"]
    if len(scaled) >= _MIN_REFERENCE_ROWS and model_name not in _MODELS_WITHOUT_TRAINING_ROWS:
        scaled = scaled[sample_reference_rows(np.arange(len(scaled)))]
        # Oversampling repeats rows.
        groups = np.array([hash(row.tobytes()) for row in scaled])
        rate = _SUPPORT_VECTOR_FALSE_ALARM_RATE if model_name.startswith("svm") else FALSE_ALARM_RATE
        return fit_detector(scaling, scaled, model.columns, groups, rate)
    return build_median_detector(scaling)


def build_median_detector(scaling: Scaling) -> NoveltyDetector:
    """Return a detector whose only reference row is the training median."""
    is_variable = scaling.factor > 0
    column_counts, limits = zip(*_RMS_LIMIT_BY_COLUMN_COUNT.items(), strict=True)
    limit = np.interp(is_variable.sum(), column_counts, limits)
    median_row = np.zeros((1, len(is_variable)), np.int8)
    return NoveltyDetector(scaling, median_row, np.where(is_variable, 0, -1), np.array([limit]))


def _recover_training_rows(scorer: Scorer, column_count: int) -> np.ndarray:
    """Return the scaled rows that kernels and kNN keep, with 0 in the columns that they do not use."""
    bases: list[tuple[np.ndarray, np.ndarray]] = []

    def visit(step: Scorer, columns: np.ndarray | None) -> np.ndarray | None:
        """Return the scaled columns that leave `step` unchanged, or None once they are transformed."""
        if columns is None or isinstance(step, Scaling):
            return columns
        match step:
            case Chain():
                for inner_step in step.steps:
                    columns = visit(inner_step, columns)
                return columns
            case Columns():
                return columns[step.chosen]
            case SideBySide():
                for member in step.members:
                    visit(member, columns)
            case Kernel() | Neighbours():
                bases.append((columns, step.basis))
        return None

    visit(scorer, np.arange(column_count))
    # The members of a stack share their rows.
    scaled = np.zeros((len(bases[0][1]) if bases else 0, column_count), np.float32)
    for columns, basis in bases:
        scaled[:, columns] = basis
    return scaled
