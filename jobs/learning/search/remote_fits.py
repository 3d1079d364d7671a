"""Fits candidates on the workers, which receive the feature matrix once."""

import operator
from collections.abc import Callable, Sequence
from functools import partial
from itertools import groupby
from typing import Any

import numpy as np
from distributed import Future

from cluster.errors import WorkerLossError
from cluster.monitor import WorkerMonitor
from jobs.execution.worker_setup import configure_worker_process
from jobs.learning.estimators.candidate import Candidate, ConstantFeaturesError, fit_candidate, score_split
from jobs.learning.scorers import Scorer
from jobs.learning.search.grid_search import FailedTrial, RemoteDataset, Trial, run_grid_search
from jobs.learning.splits import RowLabels, Split


class RemoteFitter:
    """Runs fits on subsets of the rows of one matrix, and repeats them if a worker is lost."""

    def __init__(self, monitor: WorkerMonitor, x: np.ndarray, labels: RowLabels) -> None:
        self._monitor = monitor
        self._x = x
        self._labels = labels
        self._remote_matrix: Future | None = None
        self._split_scores: dict[tuple[Candidate, bytes, bytes], np.ndarray] = {}

    def search_candidates(
        self, rows: np.ndarray, splits: Sequence[Split], candidates: Sequence[Candidate]
    ) -> list[Trial | FailedTrial]:
        """Run a grid search on `splits`, which index `rows`. A model that kills its workers fails alone."""

        def search_once() -> list[Trial | FailedTrial]:
            x = self._monitor.client.submit(operator.getitem, self._scatter_matrix(), rows, pure=False)
            return run_grid_search(
                self._monitor, RemoteDataset(x, self._labels.take(rows)), splits, candidates
            )

        try:
            return self._monitor.run_with_retries(search_once)
        except WorkerLossError as error:
            models = [list(group) for _, group in groupby(candidates, operator.attrgetter("model_name"))]
            if len(models) == 1:
                return [FailedTrial(candidate, str(error)) for candidate in candidates]
        return [trial for model in models for trial in self.search_candidates(rows, splits, model)]

    def fit_scorer(
        self, candidate: Candidate, rows: np.ndarray, splits: Sequence[Split] = ()
    ) -> tuple[Scorer, list[np.ndarray]]:
        """Fit a candidate on `rows` and, in parallel, return its test scores for each of `splits`."""
        tasks = [partial(score_split, candidate, split=split) for split in splits]
        scorer, *split_scores = self._run_tasks([partial(fit_candidate, candidate, rows=rows), *tasks])
        return scorer, split_scores

    def score_splits(self, pairs: Sequence[tuple[Candidate, Split]]) -> list[np.ndarray]:
        """Return the test scores of each candidate on its split. Each pair is fitted only once."""
        keys = [
            (candidate, split.train_rows.tobytes(), split.test_rows.tobytes()) for candidate, split in pairs
        ]
        tasks = {
            key: partial(_score_split_or_constant, candidate, split=split)
            for key, (candidate, split) in zip(keys, pairs, strict=True)
            if key not in self._split_scores
        }
        self._split_scores.update(zip(tasks, self._run_tasks(list(tasks.values())), strict=True))
        return [self._split_scores[key] for key in keys]

    def _run_tasks(self, tasks: Sequence[Callable[..., Any]]) -> list[Any]:
        """Call each task with the matrix and the labels."""

        def run_once() -> list[Any]:
            client = self._monitor.client
            futures = [
                client.submit(task, self._scatter_matrix(), self._labels, pure=False) for task in tasks
            ]
            return [self._monitor.wait_for_result(future) for future in futures]

        return self._monitor.run_with_retries(run_once)

    def _scatter_matrix(self) -> Future:
        """Return the matrix on the workers. It is sent again only if every worker that held it was lost."""
        if self._remote_matrix is None or self._remote_matrix.status != "finished":
            self._monitor.run_on_workers(_prepare_worker)
            self._remote_matrix = self._monitor.client.scatter(self._x, hash=False)
        return self._remote_matrix


def _prepare_worker() -> None:
    """Configure a worker. Loading this function imports the search's libraries on all workers at once."""
    configure_worker_process()


def _score_split_or_constant(
    candidate: Candidate, x: np.ndarray, labels: RowLabels, split: Split
) -> np.ndarray:
    try:
        return score_split(candidate, x, labels, split)
    except ConstantFeaturesError:
        row_count = len(split.test_rows)
        return np.zeros(row_count if labels.class_count == 2 else (row_count, labels.class_count))
