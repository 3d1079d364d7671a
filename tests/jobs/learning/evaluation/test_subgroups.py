from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from features.quality import QUALITY_FLAGS
from jobs.errors import UserError
from jobs.learning.evaluation.characteristics import read_characteristics
from jobs.learning.evaluation.predictions import Predictions
from jobs.learning.evaluation.subgroups import build_subgroup_warnings, score_subgroups
from jobs.settings.training import TrainSettings

SETTINGS = TrainSettings(bootstraps=200)


def read_levels(columns, requested=(), diagnosis_indices=-1):
    metadata = pd.DataFrame(columns, dtype=str)
    rows = pd.DataFrame({"source": "a", "centre": "", "mask_source": "given"}, metadata.index)
    rows = rows.assign(area=0.5, confidence=np.nan, width=9, height=9, **dict.fromkeys(QUALITY_FLAGS, False))
    rows["diagnosis_index"] = diagnosis_indices
    levels = read_characteristics(SimpleNamespace(rows=rows, metadata=metadata), requested).levels
    return {name: values.tolist() for name, values in levels.items()}


def draw_predictions(rng, shifts):
    y = (rng.random(len(shifts)) < 0.3).astype(int)
    scores = rng.standard_normal(len(y)) + 1.5 * y + shifts
    return Predictions(y, scores, (scores > 0.5).astype(int), np.arange(len(y)))


def test_default_columns_are_merged_and_normalized():
    columns = {
        "Sex": ["F", "female", "Male", "NA"],
        "age": ["39.9", "", "", ""],
        "age_approx": ["", "40", "85+", "-1"],
        "dx_type": ["histo", "Histo ", "histo", "follow_up"],
        "fitzpatrick_skin_type": ["", "", "", ""],
        "notes": list("abcd"),
    }
    assert read_levels(columns) == {
        "Sex": ["female", "female", "male", "unknown"],
        "age_approx": ["under 40", "40 to under 55", "70 and over", "unknown"],
        "dx_type": ["histo", "histo", "histo", "follow_up"],
    }


def test_diagnosis_comes_from_the_table_unless_the_classes_cover_more_rows():
    assert read_levels({"dx": ["mel", "nv", "scar"]}, (), [0, 1, -1]) == {"dx": ["mel", "nv", "scar"]}
    assert read_levels({"dx": ["", "", "scar"]}, (), [0, 1, -1]) == {"diagnosis": ["MEL", "NV", "scar"]}


def test_requested_columns_have_a_bounded_number_of_levels():
    columns = {"diameter": range(100), "operator": [f"name {index}" for index in range(100)]}
    levels = read_levels(columns, ["Diameter", "operator", "flagged"])
    assert pd.Series(levels["diameter"]).value_counts().to_dict() == dict.fromkeys(
        ["under 25", "25 to under 50", "50 to under 75", "75 and over"], 25
    )
    assert (len(set(levels["operator"])), levels["operator"].count("all others")) == (20, 81)
    assert set(levels["flagged"]) == {"False"}
    with pytest.raises(UserError, match=r"train\.subgroups names 'size'.* diameter, operator"):
        read_levels(columns, ["size"])


def test_one_class_subgroup_has_the_defined_scores_and_a_gap_gets_a_warning():
    rng = np.random.default_rng(0)
    predictions = draw_predictions(rng, np.repeat([0.8, -1.2], 200))
    predictions.y[200:] = 0
    levels = pd.Series(np.repeat(["histo", "follow_up"], 200), dtype="category")
    subgroups = score_subgroups(predictions, {"dx_type": levels}, SETTINGS)
    follow_up, histology = subgroups["dx_type"].values()
    assert histology["auc"] == pytest.approx(
        roc_auc_score(predictions.y[:200], predictions.probabilities[:200])
    )
    assert np.isnan([follow_up["auc"], follow_up["sensitivity"]]).all()
    assert follow_up["specificity"] == pytest.approx(1 - predictions.y_pred[200:].mean())
    assert build_subgroup_warnings(subgroups) == [
        f"Subgroups of dx_type: specificity is {histology['specificity']:.2f} for 'histo', "
        f"against {follow_up['specificity']:.2f} for 'follow_up'."
    ]


def test_random_subgroups_rarely_get_a_warning():
    rng = np.random.default_rng(0)
    levels = {str(index): pd.Series(rng.choice(list("abcd"), 400), dtype="category") for index in range(30)}
    subgroups = score_subgroups(draw_predictions(rng, np.zeros(400)), levels, SETTINGS)
    assert len(build_subgroup_warnings(subgroups)) <= 3
