"""report.html, which is one self-contained file without scripts, and methods.md."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from jobs.learning.estimators.calibration import MAX_SOURCE_MISS_RATIO, MIN_SOURCE_POSITIVES
from jobs.learning.evaluation.scoring import Evaluation
from jobs.learning.inference.recalibration import count_recalibration_images
from jobs.report.heatmaps import build_grid_heatmaps, build_subset_heatmap
from jobs.report.misclassified import select_misclassified
from jobs.report.templating import render_template
from jobs.report.training_text import (
    BASELINE_TITLES,
    PARTITION_TITLES,
    SCORE_TITLES,
    TEST_SET_DESCRIPTIONS,
    describe_exclusion,
    list_main_scores,
)
from jobs.schema.results.metrics import Metrics
from jobs.schema.targets import Target
from jobs.table.feature_table import FeatureTable


def render_report(
    metrics: Metrics,
    evaluation: Evaluation,
    figures: Mapping[str, bytes],
    search_table: pd.DataFrame | None,
    table: FeatureTable,
) -> str:
    """Render the report. All user-supplied text is escaped.

    Parameters
    ----------
    metrics : Metrics
        The content of metrics.json.
    evaluation : Evaluation
        Supplies the test predictions.
    figures : mapping of str to bytes
        The result of `draw_figures`.
    search_table : DataFrame or None
        The content of search.csv, if there was a search.
    table : FeatureTable
        Supplies the pixels and the metadata of the test images.

    Returns
    -------
    str
        An HTML document.
    """
    return render_template(
        "report.html",
        **_build_context(metrics, evaluation.model.target),
        figures=figures,
        misclassified=select_misclassified(evaluation, table),
        grid_heatmaps=[] if search_table is None else build_grid_heatmaps(search_table),
        subset_heatmap=None if search_table is None else build_subset_heatmap(search_table),
    )


def render_methods(metrics: Metrics, evaluation: Evaluation, search_table: pd.DataFrame | None) -> str:
    """Render methods.md. The parameters are those of `render_report`."""
    trials = pd.DataFrame({"model": [], "folds": []}) if search_table is None else search_table
    return render_template(
        "methods.md",
        **_build_context(metrics, evaluation.model.target),
        settings=evaluation.settings,
        model_names=trials["model"].unique().tolist(),
        candidate_count=len(trials),
        dropped_count=(trials["folds"] < trials["folds"].max()).sum(),
        recalibration_size=count_recalibration_images(evaluation.model),
        min_source_positives=MIN_SOURCE_POSITIVES,
        max_source_miss_ratio=MAX_SOURCE_MISS_RATIO,
    )


def _build_context(metrics: Metrics, target: Target) -> dict[str, Any]:
    return {
        **metrics,
        "class_names": target.class_names,
        "is_binary": target.has_positive_class,
        "main_scores": list_main_scores(target.has_positive_class),
        "score_titles": SCORE_TITLES,
        "baseline_titles": BASELINE_TITLES,
        "partition_titles": PARTITION_TITLES,
        "describe_exclusion": describe_exclusion,
        "test_set_description": TEST_SET_DESCRIPTIONS[metrics["protocol"]],
    }
