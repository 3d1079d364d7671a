import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from jobs.learning.evaluation.importance import rank_features


@pytest.mark.parametrize("class_count", [2, 3])
def test_feature_aucs_match_scikit_learn_with_ties(class_count):
    rng = np.random.default_rng(0)
    y = rng.integers(class_count, size=200)
    x = (rng.standard_normal((200, 4)) + np.outer(y, [1, -1, 0.3, 0])).round().astype(np.float32)
    features = rank_features(x, y, np.arange(200), np.arange(4), "abcd", "auc")
    assert {feature.get("label") for feature in features} == ({0, 1, 2} if class_count == 3 else {None})
    for feature in features:
        values = x[:, "abcd".index(feature["feature"])] * (1 if feature["higher_in_positives"] else -1)
        assert feature["training_auc"] == pytest.approx(roc_auc_score(y == feature.get("label", 1), values))
