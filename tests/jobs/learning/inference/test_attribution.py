import numpy as np
import pytest

from jobs.learning.inference.attribution import attribute_score, group_columns
from jobs.learning.model import Calibration, Classifier

COLUMNS = ["a.x", "a.y", "b.x", "covariates.sex=female", "covariates.sex=male"]
INPUTS = np.array([1, 2, 3, 0, 1], np.float32)


def test_contributions_equal_exact_shapley_values():
    def compute_score(x):
        x = np.nan_to_num(x)
        return x[:, 0] - 4 * x[:, 4] + x[:, 1] * x[:, 2]

    classifier = Classifier(compute_score, Calibration(2.0, np.array([0, -1.0])), 0.5, np.full(2, 0.5))
    attribution = attribute_score(classifier, INPUTS, COLUMNS, label=1)
    assert attribution.baseline == -1
    assert attribution.contributions.to_dict() == {"a.*": 8, "covariates.sex": -8, "b.*": 6}


def test_contributions_sum_to_log_odds_of_one_of_several_classes():
    weights = np.random.default_rng(0).standard_normal((5, 3))
    calibration = Calibration(1.0, np.arange(3.0))
    classifier = Classifier(lambda x: np.tanh(np.nan_to_num(x) @ weights), calibration, None, np.ones(3) / 3)
    attribution = attribute_score(classifier, INPUTS, COLUMNS, label=2)
    probability = classifier.predict_probabilities(INPUTS[None])[0, 2]
    total = attribution.baseline + attribution.contributions.sum()
    assert total == pytest.approx(np.log(probability / (1 - probability)))


def test_columns_are_grouped_by_common_prefix():
    columns = [*(f"color.split{index}_area" for index in range(30)), "color.area", "redness.p5"]
    assert group_columns(columns)[-3:] == ["color.split*", "color (other)", "redness.*"]
