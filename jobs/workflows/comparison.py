"""The body of `jobs.compare`."""

from collections.abc import Sequence
from typing import Any

import pandas as pd

from jobs.errors import ConfigError
from jobs.io.json_types import convert_to_json_types
from jobs.io.types import Config, Location, Overrides, to_string_list
from jobs.learning.evaluation.comparison import align_predictions, compare_predictions
from jobs.learning.evaluation.run_predictions import read_run_predictions
from jobs.schema.results.comparison import ComparisonResult
from jobs.settings.loading import load_settings
from jobs.workflows.report_directory import ReportDirectory

_FILENAMES = (
    "comparison.html",
    "comparison.csv",
    "comparison.json",
    "comparison_roc.svg",
    "comparison_precision_recall.svg",
)


def run_comparison(
    directories: Sequence[Location],
    *,
    out: Location | None,
    metric: str | None,
    config: Config,
    overrides: Overrides,
    overwrite: bool,
) -> ComparisonResult:
    """Run `jobs.compare.compare`, which documents the parameters."""
    locations = to_string_list(directories)
    if len(locations) < 2:
        raise ConfigError(f"compare needs two or more directories, but got {len(locations)}.")
    output = None
    if out is not None:
        output = ReportDirectory(out, "compare", _FILENAMES, overwrite=overwrite, inputs=[config])
    settings = load_settings(config, overrides)
    shared = align_predictions([read_run_predictions(location) for location in locations])
    result = convert_to_json_types(compare_predictions(shared, metric, settings.train))
    if output is None:
        return result

    # Matplotlib is slow to import.
    from jobs.report.comparison_page import draw_overlaid_curves, render_comparison

    result["out"] = output.create()
    figures = draw_overlaid_curves(shared)
    contents: list[Any] = [
        render_comparison(result, figures).encode(),
        _build_table(result),
        result,
        *figures,
    ]
    output.publish(dict(zip(_FILENAMES, contents, strict=True)))
    return result


def _build_table(result: ComparisonResult) -> pd.DataFrame:
    scores: dict[str, Any] = {run["name"]: run["scores"] for run in result["runs"]}
    records = [
        {
            "first": pair["first"],
            "second": pair["second"],
            "metric": metric,
            "first_value": scores[pair["first"]][metric],
            "second_value": scores[pair["second"]][metric],
            "difference": difference["difference"],
            "difference_low": difference["difference_ci"][0],
            "difference_high": difference["difference_ci"][1],
            "p_value": difference["p_value"],
            "adjusted_p_value": pair["adjusted_p_value"] if metric == result["metric"] else None,
        }
        for pair in result["comparisons"]
        for metric, difference in pair["differences"].items()
    ]
    return pd.DataFrame(records)
