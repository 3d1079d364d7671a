"""The test scores of one binary model at several thresholds."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from jobs.learning.data.split_plan import SplitPlan
from jobs.learning.estimators.calibration import select_threshold
from jobs.learning.evaluation.predictions import Predictions, select_fields
from jobs.learning.model import Classifier, Model
from jobs.schema.results.metrics import OperatingPoint
from jobs.settings.training import TrainSettings


def score_operating_points(
    plan: SplitPlan,
    predictions: Predictions,
    classifiers: Sequence[Classifier],
    model: Model,
    settings: TrainSettings,
) -> list[OperatingPoint]:
    """Score the test rows at the model's own threshold and at those for other target sensitivities.

    Each outer split uses the thresholds of its own classifier. If the model has saved no other thresholds,
    as in format 1, they are selected on the test rows.
    """
    main_sensitivity = model.training_summary["model"]["target_sensitivity"]
    if main_sensitivity is None:
        return []
    split_sizes = [len(split.test_rows) for split in plan.outer_splits]

    def get_threshold(classifier: Classifier, sensitivity: float) -> float | None:
        if sensitivity == main_sensitivity:
            return classifier.threshold
        return classifier.operating_thresholds.get(sensitivity)

    points = []
    other_sensitivities = model.classifier.operating_thresholds or settings.operating_points
    for sensitivity in sorted({main_sensitivity, *other_sensitivities}):
        threshold = get_threshold(model.classifier, sensitivity)
        is_saved = threshold is not None
        if is_saved:
            thresholds = [get_threshold(classifier, sensitivity) for classifier in classifiers]
        else:
            threshold = select_threshold(predictions.y, predictions.probabilities, sensitivity)
            thresholds = [threshold] * len(classifiers)
        y_pred = predictions.probabilities >= np.repeat(np.array(thresholds, float), split_sizes)
        scores = replace(predictions, y_pred=y_pred.astype(int)).compute_scores(settings)
        point = {"target_sensitivity": sensitivity, "threshold": threshold, "selected_on_test": not is_saved}
        points.append(select_fields({**point, **scores}, OperatingPoint))
    return points
