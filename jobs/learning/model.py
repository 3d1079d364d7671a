"""A trained model: its classifier, and the description of the features that it needs."""

from dataclasses import dataclass, field
from typing import Any, NotRequired, TypedDict

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import softmax

from jobs.learning.covariates import Covariate, append_covariates
from jobs.learning.scorers import Scorer, apply_in_chunks
from jobs.schema.results.metrics import (
    CrossValidationSummary,
    Generalization,
    LeaderboardEntry,
    ModelSummary,
    PreprocessingSummary,
    RankedFeature,
)
from jobs.schema.targets import Target
from jobs.table.grouping_keys import GroupingKeys

Recipes = dict[str, dict[str, Any]]
"""Everything that each family's values depend on, as JSON, by family name."""


def convert_to_logits(scores: np.ndarray) -> np.ndarray:
    """Return scores with one column for each class. The single score of two classes is relative to 0."""
    return np.column_stack([np.zeros(len(scores)), scores]) if scores.ndim == 1 else scores


@dataclass(frozen=True)
class Calibration:
    """Maps scores to probabilities of shape (row_count, class_count), by a softmax.

    Attributes
    ----------
    slope : float
        Factor of every score.
    intercepts : ndarray of shape (class_count,)
        Offset of each class's logit.
    """

    slope: float
    intercepts: np.ndarray

    def __call__(self, scores: np.ndarray) -> NDArray[np.float64]:
        return softmax(self.slope * convert_to_logits(scores) + self.intercepts, axis=1)


@dataclass(frozen=True)
class Classifier:
    """A scorer with its calibration and its decision rule.

    Attributes
    ----------
    scorer : Scorer
        Maps unscaled rows to scores.
    calibration : Calibration
        Maps scores to probabilities.
    threshold : float or None
        The lowest probability of label 1 that is positive. None if the task has no positive class.
    class_priors : ndarray of shape (class_count,)
        Fraction of each class among the rows that the calibration was fitted on.
    operating_thresholds : dict of float to float
        The threshold for each further target sensitivity.
    """

    scorer: Scorer
    calibration: Calibration
    threshold: float | None
    class_priors: np.ndarray
    operating_thresholds: dict[float, float] = field(default_factory=dict)

    def compute_scores(self, x: np.ndarray, rows: np.ndarray | None = None) -> np.ndarray:
        """Return the uncalibrated scores of `rows` (default: all) of the unscaled matrix `x`."""
        return apply_in_chunks(self.scorer, x, rows)

    def predict_probabilities(self, x: np.ndarray, rows: np.ndarray | None = None) -> NDArray[np.float64]:
        """Return the probabilities of `rows` (default: all) of `x`, of shape (row_count, class_count)."""
        return self.calibration(self.compute_scores(x, rows))

    def predict_labels(self, probabilities: np.ndarray) -> NDArray[np.intp]:
        """Apply the threshold or, without one, the rule that maximizes the expected balanced accuracy."""
        if self.threshold is None:
            priors = np.where(self.class_priors > 0, self.class_priors, np.inf)
            return (probabilities / priors).argmax(axis=1)
        return (probabilities[:, 1] >= self.threshold).astype(np.intp)


def build_prediction_columns(
    target: Target, classifier: Classifier, probabilities: np.ndarray
) -> dict[str, np.ndarray]:
    """Return the columns of an output table.

    They are `probability` of the positive class and `prediction` as 0 or 1. Without a positive class, they
    are `probability` and name of the predicted class, and `probability_<CLASS>` for every class.
    """
    labels = classifier.predict_labels(probabilities)
    if target.has_positive_class:
        return {"probability": probabilities[:, 1], "prediction": labels}
    return {
        "probability": probabilities[np.arange(len(labels)), labels],
        "prediction": np.array(target.class_names, object)[labels],
        **{f"probability_{name}": probabilities[:, label] for label, name in enumerate(target.class_names)},
    }


class TrainingSummary(TypedDict):
    """What training measured. The keys are part of the saved format."""

    model: ModelSummary
    cv: CrossValidationSummary
    images: PreprocessingSummary
    top_features: list[RankedFeature]
    leaderboard: list[LeaderboardEntry]
    train_settings: NotRequired[dict[str, Any]]
    generalization: NotRequired[Generalization]


@dataclass(frozen=True)
class Model:
    """Everything that a model file holds.

    Attributes
    ----------
    classifier : Classifier
        Maps rows of `input_columns` to probabilities.
    target : Target
        The task and its classes.
    columns : list of str
        Feature names, in the order of the matrix columns.
    extraction_settings : dict
        The preparation settings, the sections of the families, `families` and `task`, as JSON.
    recipes : dict
        Recipe of each family.
    training_summary : TrainingSummary
        Results of the search.
    training_keys : GroupingKeys
        Recognizes images that are related to the training images.
    covariates : tuple of Covariate
        The metadata columns that are inputs.
    extras : dict of str to ndarray
        Further statistics of the training set, under prefixed names.
    """

    classifier: Classifier
    target: Target
    columns: list[str]
    extraction_settings: dict[str, Any]
    recipes: Recipes
    training_summary: TrainingSummary
    training_keys: GroupingKeys
    covariates: tuple[Covariate, ...] = ()
    extras: dict[str, np.ndarray] = field(default_factory=dict)

    @property
    def input_columns(self) -> list[str]:
        """The feature names, followed by those of the encoded covariates."""
        return [*self.columns, *(column for covariate in self.covariates for column in covariate.columns)]

    @property
    def families(self) -> list[str]:
        return self.extraction_settings["families"]

    def build_inputs(self, x: NDArray[np.float32], metadata: pd.DataFrame | None) -> NDArray[np.float32]:
        """Append the covariates to feature rows. Raises `UserError` if `metadata` lacks their columns."""
        return append_covariates(x, self.covariates, metadata)
