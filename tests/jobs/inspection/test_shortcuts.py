import numpy as np
import pandas as pd
import pytest

from jobs.inspection.labeled_sample import InsufficientDataError, select_labeled_rows
from jobs.inspection.shortcuts import MISSING_LEVEL, score_column
from jobs.settings.training import TrainSettings

SETTINGS = TrainSettings(bootstraps=100)
GROUPS = np.arange(400) // 4
Y = GROUPS % 3 == 0
LABELED = select_labeled_rows(pd.Series(np.where(Y, "melanoma", "other")), pd.Series(GROUPS), SETTINGS)
VALUES = 1000 * Y + np.arange(400)


def score_values(values, labeled=LABELED):
    return score_column("column", "metadata", pd.Series(values).astype(str), labeled, SETTINGS)


@pytest.mark.parametrize(
    "values",
    [
        np.where(Y, "clinic a", "clinic b"),
        VALUES,
        np.datetime64("2020-01-01") + VALUES,
        np.where(np.arange(400) == 0, "about 40", VALUES),
    ],
    ids=["text", "numbers", "dates", "numbers with text"],
)
def test_predictive_column_scores_highly(values):
    assert score_values(values)["auc"] > 0.97


def test_missing_value_is_level():
    shortcut = score_values(np.where(Y, "yes", ""))
    assert (shortcut["auc"], shortcut["lowest_level"], shortcut["highest_fraction"]) == (1, MISSING_LEVEL, 1)


@pytest.mark.parametrize("values", [[f"patient {group}" for group in GROUPS], ["x"] * 400, [""] * 400])
def test_group_id_and_constant_score_chance(values):
    assert score_values(values)["auc"] == 0.5


def test_best_predicted_class_is_reported():
    labels = pd.Series(np.array(["NV", "MEL", "BCC"])[GROUPS % 3]).mask(GROUPS == 0, "rare")
    labeled = select_labeled_rows(labels, pd.Series(GROUPS), SETTINGS)
    shortcut = score_values(labels == "BCC", labeled)
    assert "rare" not in labeled.class_names
    assert (shortcut["class_name"], shortcut["auc"]) == ("BCC", 1)


def test_small_class_is_named():
    with pytest.raises(InsufficientDataError, match="there are 99 other, 1 melanoma"):
        select_labeled_rows(pd.Series(np.where(GROUPS, "other", "melanoma")), pd.Series(GROUPS), SETTINGS)
