"""Search results as two-dimensional tables, which the report colors by AUC."""

import json
from collections.abc import Sequence
from dataclasses import dataclass

import pandas as pd

_SUBSET_SCORE_NAMES = ("auc", "accuracy", "sensitivity", "specificity", "f1")


@dataclass(frozen=True)
class Heatmap:
    """The scores of the best candidate in each cell, by row label. A cell is None if all of them failed."""

    column_labels: list[str]
    rows: dict[str, list[dict[str, float] | None]]


@dataclass(frozen=True)
class GridHeatmap:
    """One model's AUC by one or two of its parameters."""

    model_name: str
    column_parameter: str
    row_parameter: str | None
    fold_count: int
    heatmap: Heatmap


def build_grid_heatmaps(search_table: pd.DataFrame) -> list[GridHeatmap]:
    """For each model, on its best subset, tabulate the best AUC by the two parameters with most values."""
    heatmaps = []
    for model_name, model_trials in search_table.groupby("model", sort=False):
        if model_trials["auc"].isna().all():
            continue
        best_subset = _rank_trials(model_trials)["subset"].iloc[0]
        trials = model_trials[model_trials["subset"] == best_subset]
        # Candidates that were dropped early are comparable only on the folds that they completed.
        fold_count = int(trials["folds"].min())
        fold_aucs = trials[[f"auc_fold_{fold + 1}" for fold in range(fold_count)]]
        trials = trials.assign(auc=fold_aucs.mean(axis=1), folds=fold_count)
        records = [
            {name: str(value) for name, value in json.loads(text).items()} for text in trials["parameters"]
        ]
        parameters = pd.DataFrame(records, index=trials.index)
        value_counts = parameters.nunique().sort_values(ascending=False, kind="stable")
        varied_parameters = value_counts.index[value_counts > 1].tolist()
        if not varied_parameters:
            continue
        column_parameter = varied_parameters[0]
        row_parameter = varied_parameters[1] if len(varied_parameters) > 1 else None
        row_labels = "AUC" if row_parameter is None else parameters[row_parameter]
        cells = trials.assign(row=row_labels, column=parameters[column_parameter])
        heatmaps.append(
            GridHeatmap(
                model_name, column_parameter, row_parameter, fold_count, _build_heatmap(cells, ["auc"])
            )
        )
    return heatmaps


def build_subset_heatmap(search_table: pd.DataFrame) -> Heatmap | None:
    """Tabulate each model's best candidate on each column subset. Returns None with only one subset."""
    if search_table["subset"].nunique() < 2:
        return None
    return _build_heatmap(
        search_table.rename(columns={"subset": "row", "model": "column"}), _SUBSET_SCORE_NAMES
    )


def _rank_trials(trials: pd.DataFrame) -> pd.DataFrame:
    return trials.dropna(subset="auc").sort_values(["folds", "auc"], ascending=False, kind="stable")


def _build_heatmap(cells: pd.DataFrame, score_names: Sequence[str]) -> Heatmap:
    best_cells = _rank_trials(cells).drop_duplicates(["row", "column"]).set_index(["row", "column"])
    scores = best_cells[list(score_names)].to_dict("index")
    column_labels = cells["column"].unique().tolist()
    rows = {row: [scores.get((row, column)) for column in column_labels] for row in cells["row"].unique()}
    return Heatmap(column_labels, rows)
