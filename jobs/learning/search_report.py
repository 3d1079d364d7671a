"""What the search passes to the evaluation."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from jobs.execution.lazy_pool import LazyWorkerPool
from jobs.learning.splits import Split
from jobs.schema.results.metrics import CandidateSummary, FailedCandidate


@dataclass(frozen=True)
class SearchReport:
    """The inputs of the metrics that only training can supply.

    Attributes
    ----------
    family_scores : dict of str to ndarray
        Uncalibrated scores of `plan.test_rows`, from a model on each family alone.
    outer_winners : list of CandidateSummary
        The selected candidate of each outer split.
    failed_candidates : list of FailedCandidate
        Failures in the search for the saved model.
    notes, warnings : list of str
        The limits that applied to the search, and its problems.
    out_of_fold_probabilities : ndarray of shape (len(plan.final_train_rows), class_count)
        The saved model's cross-validated predictions.
    predict_splits : callable
        Refits the saved model's candidate on each split's training rows, and returns the probabilities of
        each split's test rows, with the saved calibration.
    pool : LazyWorkerPool
        The workers of the run.
    """

    family_scores: dict[str, np.ndarray]
    outer_winners: list[CandidateSummary]
    failed_candidates: list[FailedCandidate]
    notes: list[str]
    warnings: list[str]
    out_of_fold_probabilities: np.ndarray
    predict_splits: Callable[[Sequence[Split]], list[np.ndarray]]
    pool: LazyWorkerPool
