"""Predictions for a set of rows, in the form that `jobs.learning.metrics` scores."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, TypeVar, cast

import numpy as np

from jobs.learning.data.split_plan import SplitPlan
from jobs.learning.metrics import MIN_RESAMPLED_GROUPS, bootstrap_scores
from jobs.learning.model import Classifier
from jobs.learning.splits import count_classes_by_group
from jobs.schema.results.metrics import BriefScores, Scores
from jobs.schema.targets import Target
from jobs.settings.training import TrainSettings

Schema = TypeVar("Schema")


@dataclass(frozen=True)
class Predictions:
    """True labels, and what a model predicted.

    Attributes
    ----------
    y, y_pred : int ndarray of shape (row_count,)
        True and predicted class indices.
    probabilities : ndarray of shape (row_count,) or (row_count, class_count)
        Probability of the positive class or, for a target without one, of each class.
    groups : int ndarray of shape (row_count,)
        The units that the bootstrap resamples.
    """

    y: np.ndarray
    probabilities: np.ndarray
    y_pred: np.ndarray
    groups: np.ndarray

    @classmethod
    def from_probabilities(
        cls, plan: SplitPlan, rows: np.ndarray, probabilities: np.ndarray, classifier: Classifier
    ) -> Predictions:
        """Apply a classifier's decision rule to `probabilities`, of shape (len(rows), class_count)."""
        y_pred = classifier.predict_labels(probabilities)
        return cls(plan.y[rows], select_scored_columns(probabilities, plan.target), y_pred, plan.groups[rows])

    @classmethod
    def concatenate(cls, parts: list[Predictions]) -> Predictions:
        return cls(*map(np.concatenate, zip(*(vars(part).values() for part in parts), strict=True)))

    @property
    def is_binary(self) -> bool:
        return self.probabilities.ndim == 1

    def select_rows(self, rows: np.ndarray) -> Predictions:
        return Predictions(self.y[rows], self.probabilities[rows], self.y_pred[rows], self.groups[rows])

    def select_class(self, label: int) -> Predictions:
        """Return the binary predictions of one class against all others."""
        y = (self.y == label).astype(int)
        return Predictions(y, self.probabilities[:, label], (self.y_pred == label).astype(int), self.groups)

    def get_outcomes(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the events that the reported `probability` refers to, as 0 or 1, and those probabilities.

        The event is the positive class or, for a target without one, a correct prediction.
        """
        if self.is_binary:
            return self.y, self.probabilities
        return (self.y == self.y_pred).astype(int), self.probabilities[np.arange(len(self.y)), self.y_pred]

    def count_images(self) -> dict[str, int]:
        return {"images": len(self.y)} | ({"positives": int(self.y.sum())} if self.is_binary else {})

    def compute_scores(self, settings: TrainSettings) -> Scores:
        """Compute every score with its interval."""
        return bootstrap_scores(
            self.y, self.probabilities, self.y_pred, self.groups, settings.bootstraps, settings.seed
        )

    def compute_brief_scores(self, settings: TrainSettings) -> BriefScores:
        """Compute the main scores. One that needs two classes has no interval if either is too small."""
        scores = self.compute_scores(settings)
        group_counts = np.count_nonzero(count_classes_by_group(self.y, self.groups)[1], axis=0)
        if np.count_nonzero(group_counts >= MIN_RESAMPLED_GROUPS) < 2:
            scores["auc_ci"] = scores["balanced_accuracy_ci"] = [np.nan] * 2
        return select_fields({**self.count_images(), **scores}, BriefScores)


def select_scored_columns(probabilities: np.ndarray, target: Target) -> np.ndarray:
    """Return the column of the positive class or, for a target without one, all columns."""
    return probabilities[:, 1] if target.has_positive_class else probabilities


def select_fields(values: dict[str, Any], schema: type[Schema]) -> Schema:
    """Return the items of `values` whose keys are fields of the TypedDict `schema`."""
    return cast(Schema, {name: value for name, value in values.items() if name in schema.__annotations__})
