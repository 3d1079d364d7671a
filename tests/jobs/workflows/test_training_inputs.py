"""Training with diagnosis classes, covariates and a user's estimator, on synthetic feature tables."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import balanced_accuracy_score
from sklearn.naive_bayes import GaussianNB

from jobs.errors import ModelError, UserError
from jobs.learning.model_file import TRUSTED_TYPES_VARIABLE, load_model
from jobs.workflows.evaluation import run_evaluation
from tests.jobs.learning.synthetic_tables import make_synthetic_store


class CustomBayes(GaussianNB):
    """A class that skops does not trust."""


def make_diagnosis_store(path, class_sizes, seed=0):
    names = np.repeat(list(class_sizes), list(class_sizes.values()))
    store = make_synthetic_store(path, len(names), signal=0, seed=seed)
    store.rows["label"] = pd.Series(names, dtype=str)
    store.stored_settings["task"] = "diagnosis"
    for index, name in enumerate(["MEL", "NV", "BCC"]):
        store.x[names == name, 20 * index : 20 * index + 20] += 1.5
    return store


def test_diagnosis_drops_rare_classes_and_evaluates_by_class_name(
    train_synthetic, synthetic_stores, tmp_path
):
    store = make_diagnosis_store(tmp_path / "store", {"NV": 90, "DF": 3, "BCC": 30, "MEL": 30})
    result = train_synthetic(store)
    assert result["model"]["classes"] == ["MEL", "NV", "BCC"]
    assert result["data"]["left_out"] == {"rare_class": 3}
    assert any("cannot predict them: 3 DF" in warning for warning in result["warnings"])
    assert set(pd.read_csv(tmp_path / "out" / "split.csv")["label"]) == {"MEL", "NV", "BCC"}

    other = make_diagnosis_store(tmp_path / "other", {"BCC": 20, "SCC": 4, "NV": 20}, seed=1)
    synthetic_stores[other.url] = other
    evaluation = run_evaluation(model=result["out"], store=other.url, out=tmp_path / "evaluation")
    predictions = pd.read_csv(tmp_path / "evaluation" / "predictions.csv")
    assert evaluation["data"]["left_out"] == {"unknown_class": 4}
    assert predictions.filter(like="probability_").sum(axis=1).to_numpy() == pytest.approx(1)
    expected = balanced_accuracy_score(predictions["label"], predictions["prediction"])
    assert evaluation["test"]["balanced_accuracy"] == pytest.approx(expected)
    assert expected > 0.9


def test_covariates_are_inputs_and_are_scored_alone(train_synthetic, synthetic_stores, tmp_path):
    store = make_synthetic_store(tmp_path / "store", 300, signal=0)
    ages = np.random.default_rng(0).normal(45, 10, 300) + 20 * store.rows["label"].to_numpy(int)
    store.metadata = {"age": ages.round().astype(str), "sex": ["male", "female", ""] * 100}
    overrides = {"train.grids.stack": {"alpha": 0.3}}
    result = train_synthetic(store, overrides=overrides, models="stack", covariates="age,sex")
    assert min(result["test"]["auc"], result["families"]["covariates"]["auc_alone"]) > 0.75
    assert any("'sex' is missing for 100 of 300" in warning for warning in result["warnings"])
    options = {"model": result["out"], "store": store.url, "out": tmp_path / "evaluation"}
    assert run_evaluation(**options)["test"]["auc"] == pytest.approx(result["test"]["auc"])
    del store.metadata["age"]
    with pytest.raises(UserError, match="'age' is not a metadata column"):
        run_evaluation(**options)


def test_custom_estimator_is_searched_and_loaded_only_when_trusted(train_synthetic, tmp_path, monkeypatch):
    store = make_synthetic_store(tmp_path / "store", 150, signal=2)
    overrides = {"train.grids.CustomBayes": {"var_smoothing": np.array([1e-3, 1e-2, 0.1])}}
    result = train_synthetic(store, overrides=overrides, models=[CustomBayes()])
    assert (result["model"]["name"], result["model"]["grid_edges"]) == ("CustomBayes", ["var_smoothing"])
    type_name = f"{__name__}.CustomBayes"
    for phrase in ("var_smoothing=0.001 is at the edge", f"{TRUSTED_TYPES_VARIABLE}={type_name}"):
        assert any(phrase in warning for warning in result["warnings"])
    with pytest.raises(ModelError, match=r"not trusted: .*CustomBayes"):
        load_model(result["out"])
    monkeypatch.setenv(TRUSTED_TYPES_VARIABLE, type_name)
    classifier = load_model(result["out"]).classifier
    assert (classifier.predict_probabilities(store.x).argmax(axis=1) == store.rows["label"]).mean() > 0.95
