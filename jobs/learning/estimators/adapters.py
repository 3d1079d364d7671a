"""A candidate as a scikit-learn pipeline, so that dask-ml fits every learned step inside the fold."""

from typing import Self

import numpy as np
from scipy.special import log_softmax
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.pipeline import Pipeline

from jobs.learning.estimators.candidate import Candidate, ScaledRows, fit_scaled_candidate, score_rows
from jobs.learning.estimators.scaling import fit_scaling
from jobs.learning.metrics import compute_auc
from jobs.learning.scorers import apply_in_chunks
from jobs.learning.splits import RowLabels


class FeatureScaler(BaseEstimator):
    """Imputes and scales. dask-ml fits it once per fold for all candidates of a search."""

    def fit(self, x: np.ndarray, y: np.ndarray | None = None) -> Self:
        self.scaling_ = fit_scaling(x, np.arange(len(x)))
        return self

    def transform(self, x: np.ndarray) -> np.ndarray:
        return apply_in_chunks(self.scaling_, x)

    def fit_transform(self, x: np.ndarray, y: np.ndarray | None = None) -> ScaledRows:
        return ScaledRows(self.fit(x).transform(x), self.scaling_.factor)


class CandidateClassifier(ClassifierMixin, BaseEstimator):
    """Fits a candidate. It keeps the error of a failed fit, since `error_score` fails across processes."""

    def __init__(self, candidate: Candidate | None = None, class_count: int = 2) -> None:
        self.candidate = candidate
        self.class_count = class_count

    def fit(
        self,
        x: ScaledRows,
        y: np.ndarray,
        groups: np.ndarray,
        sources: np.ndarray,
        diagnoses: np.ndarray | None,
    ) -> Self:
        assert self.candidate is not None
        self.error_ = ""
        try:
            self.scorer_ = fit_scaled_candidate(
                self.candidate, x, RowLabels(y, groups, sources, self.class_count, diagnoses)
            )
        except Exception as error:
            self.error_ = _format_error(error)
        return self


class FoldAuc(float):
    """The AUC of one fold. dask-ml takes only numbers, so it also carries the rows' scores or the error."""

    outcome: np.ndarray | str


def score_fold(pipeline: Pipeline, x: np.ndarray, y: np.ndarray) -> FoldAuc:
    """Score the test rows of a fold. This is the scoring function of the grid search."""
    classifier = pipeline[-1]
    result = FoldAuc(np.nan)
    result.outcome = classifier.error_
    if not classifier.error_:
        try:
            if len(np.unique(y)) < 2:
                raise ValueError("the test rows of a fold have only one class; lower train.folds")
            scores = score_rows(classifier.scorer_, pipeline[0].transform(x))
            result = FoldAuc(compute_auc(y, normalize_scores(scores)))
            result.outcome = scores
        except Exception as error:
            result.outcome = _format_error(error)
    return result


def normalize_scores(scores: np.ndarray) -> np.ndarray:
    """Make each class's score relative to the row's other scores, so that it ranks rows."""
    return scores if scores.ndim == 1 else log_softmax(scores, axis=1)


def _format_error(error: Exception) -> str:
    return f"{type(error).__name__}: {' '.join(str(error).split())}"
