"""Test scores by subgroup, and warnings about large differences between subgroups."""

from collections.abc import Mapping
from itertools import permutations
from typing import Any

import numpy as np
import pandas as pd

from jobs.learning.evaluation.predictions import Predictions
from jobs.schema.results.metrics import BriefScores, Subgroups
from jobs.settings.training import TrainSettings

MIN_RATE_GAP = 0.15
MIN_AUC_GAP = 0.1
MIN_COMPARED_IMAGES = 20
"""A score is compared only if it rests on this many images of each class that it needs."""


def score_subgroups(
    predictions: Predictions, levels: Mapping[str, pd.Series], settings: TrainSettings
) -> Subgroups:
    """Score each level that occurs. `levels` holds a categorical value for each row of `predictions`."""
    subgroups: Subgroups = {}
    for name, values in levels.items():
        rows_by_level = {level: np.flatnonzero(values == level) for level in values.cat.categories}
        subgroups[name] = {
            level: predictions.select_rows(rows).compute_brief_scores(settings)
            for level, rows in rows_by_level.items()
            if len(rows)
        }
    return subgroups


def build_subgroup_warnings(subgroups: Subgroups) -> list[str]:
    """Name each column's clearest gap: a large difference between scores whose intervals do not overlap."""
    warnings = []
    for column, levels in subgroups.items():
        gaps = []
        for (low_level, low_scores), (high_level, high_scores) in permutations(levels.items(), 2):
            low: Mapping[str, Any] = low_scores
            high: Mapping[str, Any] = high_scores
            for name in _list_comparable_scores(low_scores) & _list_comparable_scores(high_scores):
                separation = high[f"{name}_ci"][0] - low[f"{name}_ci"][1]
                min_gap = MIN_AUC_GAP if name == "auc" else MIN_RATE_GAP
                if separation > 0 and high[name] - low[name] >= min_gap:
                    warning = (
                        f"Subgroups of {column}: {'AUC' if name == 'auc' else name} is {low[name]:.2f} for "
                        f"{low_level!r}, against {high[name]:.2f} for {high_level!r}."
                    )
                    gaps.append((separation, warning))
        if gaps:
            warnings.append(max(gaps)[1])
    return warnings


def _list_comparable_scores(scores: BriefScores) -> set[str]:
    if "positives" in scores:
        class_sizes = {
            "sensitivity": scores["positives"],
            "specificity": scores["images"] - scores["positives"],
        }
        sizes = class_sizes | {"auc": min(class_sizes.values())}
    else:
        # Macro averages of two subgroups may cover different classes.
        sizes = {"accuracy": scores["images"]}
    return {name for name, size in sizes.items() if size >= MIN_COMPARED_IMAGES}
