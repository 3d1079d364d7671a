"""Paired comparison of runs on the test images that all of them share."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import combinations
from pathlib import Path

import numpy as np
import pandas as pd

from jobs.duplicates.components import label_components
from jobs.errors import ConfigError, UserError
from jobs.learning.evaluation.run_predictions import RunPredictions
from jobs.learning.metrics import bootstrap_differences, bootstrap_scores, make_score_function
from jobs.schema.results.comparison import ComparedRun, Comparison, ComparisonResult
from jobs.schema.results.metrics import NOTICE
from jobs.schema.targets import TARGETS
from jobs.settings.training import TrainSettings

_SMALL_CLASS_GROUP_COUNT = 20


@dataclass(frozen=True)
class SharedPredictions:
    """Several runs' predictions for the same images.

    Attributes
    ----------
    runs : sequence of RunPredictions
    names, class_names : list of str
        A short name for each run, and the name of each class index.
    y, groups : int ndarray of shape (image_count,)
    probabilities : list of ndarray
        For each run, of shape (image_count,) in a binary task and (image_count, class_count) otherwise.
    predicted_labels : list of int ndarray of shape (image_count,)
    """

    runs: Sequence[RunPredictions]
    names: list[str]
    class_names: list[str]
    y: np.ndarray
    groups: np.ndarray
    probabilities: list[np.ndarray]
    predicted_labels: list[np.ndarray]


def align_predictions(runs: Sequence[RunPredictions]) -> SharedPredictions:
    """Select the image IDs that every run tested. Images that any run groups together form one group.

    Raises
    ------
    UserError
        If the tasks or the shared images' labels differ, or the shared images have fewer than two classes.
    """
    first = runs[0]
    for run in runs:
        if run.task != first.task:
            raise UserError(
                f"{first.directory} has task={first.task}, but {run.directory} has task={run.task}. "
                "Compare runs of one task."
            )
    ids = reduce(pd.Index.intersection, (run.rows.index for run in runs)).sort_values()
    remedy = "Train with the same store and train.seed, or evaluate every model on one other store."
    if ids.empty:
        raise UserError(f"The runs have no test image in common. {remedy}")
    labels = first.rows.loc[ids, "label"]
    for run in runs:
        differing_ids = ids[run.rows.loc[ids, "label"] != labels]
        if len(differing_ids):
            raise UserError(
                f"{len(differing_ids)} test images, such as {differing_ids[0]!r}, have different labels in "
                f"{first.directory} and {run.directory}. Either the labels have changed, or the IDs name "
                "different images. Evaluate both models on one store."
            )
    if labels.nunique() < 2:
        raise UserError(f"All {len(ids)} shared test images are of the class {labels.iloc[0]!r}. {remedy}")

    class_index = pd.Index(dict.fromkeys(name for run in runs for name in run.probabilities))
    # A model gives probability 0 to a class that it was not trained on.
    probabilities = [
        run.probabilities.loc[ids].reindex(columns=class_index, fill_value=0.0).to_numpy() for run in runs
    ]
    if first.task in TARGETS:
        probabilities = [values[:, 1] for values in probabilities]
    positions = pd.Series(np.arange(len(ids)), ids)
    first_positions = [positions.groupby(run.rows.loc[ids, "group"]).transform("first") for run in runs]
    return SharedPredictions(
        runs=runs,
        names=_shorten_paths([run.directory for run in runs]),
        class_names=class_index.tolist(),
        y=class_index.get_indexer(labels),
        groups=label_components(len(ids), np.tile(positions, len(runs)), np.concatenate(first_positions)),
        probabilities=probabilities,
        predicted_labels=[class_index.get_indexer(run.rows.loc[ids, "prediction"]) for run in runs],
    )


def compare_predictions(
    shared: SharedPredictions, metric: str | None, settings: TrainSettings
) -> ComparisonResult:
    """Score each run, and test each pair of runs by a paired bootstrap over groups.

    Parameters
    ----------
    shared : SharedPredictions
    metric : str or None
        The primary metric. None selects the task's default.
    settings : TrainSettings
        Supplies the seed and the number of resamples.

    Raises
    ------
    ConfigError
        If `metric` is unknown.
    """
    task = shared.runs[0].task
    metric = metric or ("auc" if task in TARGETS else "balanced_accuracy")
    resampling = (shared.groups, settings.bootstraps, settings.seed)
    predictions = list(zip(shared.probabilities, shared.predicted_labels, strict=True))
    functions = [make_score_function(shared.y, *prediction) for prediction in predictions]
    metric_names = functions[0](np.ones((1, len(shared.y))))
    if metric not in metric_names:
        raise ConfigError(f"Invalid --metric {metric!r}: expected one of {', '.join(metric_names)}.")

    pairs = list(combinations(range(len(functions)), 2))
    pair_differences = [
        bootstrap_differences(functions[first], functions[second], *resampling) for first, second in pairs
    ]
    adjusted_p_values = adjust_p_values([differences[metric]["p_value"] for differences in pair_differences])
    comparisons = [
        Comparison(
            first=shared.names[first],
            second=shared.names[second],
            **differences[metric],
            adjusted_p_value=adjusted_p_value,
            differences=differences,
        )
        for (first, second), differences, adjusted_p_value in zip(
            pairs, pair_differences, adjusted_p_values, strict=True
        )
    ]
    runs = [
        ComparedRun(
            name=name,
            directory=str(run.directory),
            model=run.model,
            test_images=len(run.rows),
            scores=bootstrap_scores(shared.y, probabilities, y_pred, *resampling),
        )
        for name, run, (probabilities, y_pred) in zip(shared.names, shared.runs, predictions, strict=True)
    ]
    class_sizes = np.bincount(shared.y, minlength=len(shared.class_names)).tolist()
    result = ComparisonResult(
        notice=NOTICE,
        task=task,
        metric=metric,
        images=len(shared.y),
        groups=len(np.unique(shared.groups)),
        classes=dict(zip(shared.class_names, class_sizes, strict=True)),
        runs=runs,
        comparisons=comparisons,
        warnings=_build_warnings(shared),
        out=None,
    )
    if len(pairs) == 1:
        return {**result, **pair_differences[0][metric]}
    return result


def adjust_p_values(p_values: Sequence[float]) -> list[float]:
    """Apply Holm's step-down correction."""
    order = np.argsort(p_values)
    adjusted = np.empty(len(order))
    adjusted[order] = np.maximum.accumulate(np.take(p_values, order) * np.arange(len(order), 0, -1))
    return np.minimum(adjusted, 1).tolist()


def _shorten_paths(paths: Sequence[Path]) -> list[str]:
    """Return the fewest final components that distinguish the paths, or else number them."""
    for length in range(1, max(len(path.parts) for path in paths) + 1):
        names = [str(Path(*path.parts[-length:])) for path in paths]
        if len(set(names)) == len(names):
            return names
    return [f"{path.name} ({number})" for number, path in enumerate(paths, 1)]


def _build_warnings(shared: SharedPredictions) -> list[str]:
    warnings = [
        f"Only {len(shared.y):,} of the {len(run.rows):,} test images of {name} are shared, so its scores "
        "differ from those in its own report."
        for name, run in zip(shared.names, shared.runs, strict=True)
        if len(run.rows) > len(shared.y)
    ]
    for label, group_count in pd.Series(shared.groups).groupby(shared.y).nunique().items():
        if group_count < _SMALL_CLASS_GROUP_COUNT:
            warnings.append(
                f"Only {group_count} groups have the class {shared.class_names[label]}, so the intervals "
                "and p-values are imprecise."
            )
    return warnings
