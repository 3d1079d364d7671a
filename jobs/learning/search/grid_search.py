"""Grid search with dask-ml, on a feature matrix that the workers already hold."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import dask
import numpy as np
from dask_ml.model_selection import GridSearchCV
from distributed import Future
from sklearn.pipeline import Pipeline

from cluster.monitor import WorkerMonitor
from jobs.learning.estimators.adapters import CandidateClassifier, FeatureScaler, score_fold
from jobs.learning.estimators.candidate import Candidate
from jobs.learning.splits import RowLabels, Split


@dataclass(frozen=True)
class Trial:
    """The cross-validation results of a candidate, on the first folds only if it was pruned.

    Attributes
    ----------
    candidate : Candidate
    fold_aucs : list of float
        AUC of each completed fold.
    fold_scores : list of ndarray
        Uncalibrated scores of each completed fold's test rows.
    """

    candidate: Candidate
    fold_aucs: list[float]
    fold_scores: list[np.ndarray]

    @property
    def auc(self) -> float:
        return float(np.mean(self.fold_aucs))

    @property
    def rank_key(self) -> tuple[int, float]:
        """The fold count, then the mean AUC, rounded so that rounding error cannot break a tie."""
        return len(self.fold_aucs), round(self.auc, 9)


@dataclass(frozen=True)
class FailedTrial:
    """A candidate that could not be fitted on every fold."""

    candidate: Candidate
    error: str


@dataclass(frozen=True)
class RemoteDataset:
    """Labels, with a future for the feature matrix on the workers."""

    x: Future
    labels: RowLabels


def run_grid_search(
    monitor: WorkerMonitor, dataset: RemoteDataset, splits: Sequence[Split], candidates: Sequence[Candidate]
) -> list[Trial | FailedTrial]:
    """Cross-validate candidates on the workers.

    Parameters
    ----------
    monitor : WorkerMonitor
        Bounds every wait for a result by `cluster.wait_seconds` without workers.
    dataset : RemoteDataset
        The rows that `splits` index.
    splits : sequence of Split
        Cross-validation folds.
    candidates : sequence of Candidate
        What to fit.

    Returns
    -------
    list of Trial or FailedTrial
        One for each candidate, in order.
    """
    outcomes: list[Any] = []

    def compute_graph(graph: Any, keys: list[Any], **_: Any) -> list[Any]:
        results = [monitor.wait_for_result(future) for future in monitor.client.get(graph, keys, sync=False)]
        outcomes.extend(fold_auc.outcome for _fit_seconds, fold_auc, _score_seconds in results)
        return results

    labels = dataset.labels
    search = GridSearchCV(
        Pipeline([("scale", FeatureScaler()), ("classify", CandidateClassifier(None, labels.class_count))]),
        {"classify__candidate": list(candidates)},
        scoring=score_fold,
        cv=[(split.train_rows, split.test_rows) for split in splits],
        iid=False,
        refit=False,
        cache_cv=False,
        # Given the client itself, dask-ml would retry a failing task indefinitely.
        scheduler=compute_graph,
    )
    # dask-ml ranks the candidates, and the rank of a failed one is undefined.
    with np.errstate(invalid="ignore"):
        search.fit(
            dask.delayed(dataset.x),
            labels.y,
            classify__groups=labels.groups,
            classify__sources=labels.sources,
            classify__diagnoses=labels.diagnoses,
        )

    trials: list[Trial | FailedTrial] = []
    for index, candidate in enumerate(candidates):
        fold_outcomes = outcomes[index :: len(candidates)]
        errors = [outcome for outcome in fold_outcomes if isinstance(outcome, str)]
        fold_aucs = [
            float(search.cv_results_[f"split{fold}_test_score"][index]) for fold in range(len(splits))
        ]
        trials.append(
            FailedTrial(candidate, errors[0]) if errors else Trial(candidate, fold_aucs, fold_outcomes)
        )
    return trials
