"""The analyses and documents that training and evaluation add to the test scores."""

import re
from dataclasses import replace
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics as sklearn_metrics

from jobs.errors import UserError
from jobs.learning.evaluation import perturbed_features
from jobs.learning.model_file import load_model, save_model
from jobs.report.figures import FIGURE_NAMES
from jobs.report.training_text import format_metrics
from jobs.schema.results.metrics import MetricsResult
from jobs.workflows.evaluation import run_evaluation
from tests.jobs.learning.synthetic_tables import SIGNAL_COLUMN_COUNT, make_synthetic_store
from tests.jobs.workflows.test_training import check_schema


def has_warning(result, phrase):
    return any(phrase in warning for warning in result["warnings"])


def test_left_out_sources_reveal_a_signal_that_does_not_transfer(train_synthetic, tmp_path):
    store = make_synthetic_store(tmp_path / "store", 450, signal=0)
    sources = np.arange(450) % 3
    y = store.rows["label"].to_numpy(int)
    for source in range(3):
        store.x[(sources == source) & (y == 1), 10 * source : 10 * source + 10] += 2
    store.metadata = {"dataset": np.array(["a", "b", "c"])[sources]}
    result = train_synthetic(store)
    left_out = result["generalization"]["leave_one_source_out"]
    assert left_out["auc"] < 0.6 < 0.85 < result["test"]["auc"]
    assert left_out["auc"] == pytest.approx(np.mean([left_out["sources"][name]["auc"] for name in "abc"]))
    assert left_out["images"] == result["cv"]["images"]
    assert result["generalization"]["cross_validated"]["images"] == 450
    assert has_warning(result, "on a source left out of training, AUC falls")
    assert f"mean of 3 sources: AUC {left_out['auc']:.3f}" in format_metrics(result)
    assert load_model(result["out"]).training_summary["generalization"] == result["generalization"]


def test_single_source_is_scored_on_perturbed_test_images(train_synthetic, tmp_path, monkeypatch):
    store = make_synthetic_store(tmp_path / "store", 500, signal=1)
    requested_ids = []

    def remove_signal(_, image_ids, *__):
        requested_ids.extend(image_ids)
        x = pd.DataFrame(store.x, store.rows["id"]).loc[image_ids[1:]]
        x.iloc[:, -SIGNAL_COLUMN_COUNT:] = 0
        return dict(zip(x.index, x.to_numpy(), strict=True))

    monkeypatch.setattr(perturbed_features, "compute_perturbed_features", remove_signal)
    result = train_synthetic(store, overrides={"train.perturbed_images": 40})
    perturbed = result["generalization"]["perturbed"]
    sample = pd.read_csv(tmp_path / "out" / "predictions.csv", index_col="id").loc[requested_ids]
    assert (len(sample), sample["label"].sum(), perturbed["images"], perturbed["failed"]) == (40, 20, 39, 1)
    expected_auc = sklearn_metrics.roc_auc_score(sample["label"][1:], sample["probability"][1:])
    assert perturbed["original"]["auc"] == pytest.approx(expected_auc)
    assert perturbed["auc_change"]["difference"] == pytest.approx(perturbed["auc"] - expected_auc)
    assert has_warning(result, "under simulated changes of acquisition, AUC falls")
    check_schema(result, MetricsResult)


def test_evaluation_reports_calibration_operating_points_and_subgroups(
    train_synthetic, synthetic_stores, tmp_path
):
    trained = train_synthetic(make_synthetic_store(tmp_path / "store", 300))
    assert not has_warning(trained, "Calibration is off: the mean probability")
    external = make_synthetic_store(tmp_path / "external", 300, seed=1)
    external.x[:, -SIGNAL_COLUMN_COUNT:] -= 0.6
    external.metadata = {"operator": ["x", "y"] * 150}
    synthetic_stores[external.url] = external
    options = {"model": trained["out"], "store": external.url, "overrides": ["train.bootstraps=100"]}
    with pytest.raises(UserError, match="'device', which is not a column"):
        run_evaluation(out=tmp_path / "evaluation", subgroups="device", **options)
    assert not (tmp_path / "evaluation").exists()

    result = run_evaluation(out=tmp_path / "evaluation", subgroups="operator", **options)
    assert has_warning(result, "Calibration is off: the mean probability")
    assert result["generalization"] == trained["generalization"]
    assert [scores["images"] for scores in result["subgroups"]["operator"].values()] == [150, 150]
    predictions = pd.read_csv(tmp_path / "evaluation" / "predictions.csv")
    points = result["operating_points"]
    assert [point["target_sensitivity"] for point in points] == [0.8, 0.85, 0.9, 0.95, 0.99]
    for point, trained_point in zip(points, trained["operating_points"], strict=True):
        assert point["threshold"] == trained_point["threshold"]
        y_pred = predictions["probability"] >= point["threshold"]
        assert point["sensitivity"] == pytest.approx(
            sklearn_metrics.recall_score(predictions["label"], y_pred)
        )

    model = load_model(trained["out"])
    model_path = tmp_path / "out" / "model.skops"
    save_model(replace(model, classifier=replace(model.classifier, operating_thresholds={})), model_path)
    for point in run_evaluation(out=tmp_path / "evaluation", **options)["operating_points"]:
        assert point["selected_on_test"] == (point["target_sensitivity"] != 0.85)
        assert (point["sensitivity"] >= point["target_sensitivity"]) == point["selected_on_test"]


def test_methods_and_figures_state_the_facts_of_the_run(train_synthetic, tmp_path):
    store = make_synthetic_store(tmp_path / "store", 300)
    store.rows.loc[:9, "label"] = pd.NA
    ages = np.random.default_rng(0).normal(50 + 15 * store.rows["label"].fillna(0).to_numpy(float), 10)
    store.metadata = {"age": ages.round().astype(str), "site": ["a|b <i>$x^$\x07", "腹部"] * 150}
    result = train_synthetic(store, covariates="age", overrides={"train.seed": 7})
    out = tmp_path / "out"
    methods = (out / "methods.md").read_text(encoding="utf-8")
    split = pd.read_csv(out / "split.csv").merge(store.rows[["id"]].assign(age=ages.round()))
    counts = split[split["age"] < 40]["split"].value_counts()
    assert re.search(rf"\| under 40 \| {counts['train']} \([\d.]+%\) \| {counts['test']} \(", methods)
    for fact in ("| Left out: without a label | 10 |", "| Used | 290 |", "(seed 7)", "the covariates age"):
        assert fact in methods
    assert r"a\|b \<i\>\$x^\$" in methods
    assert set(re.findall(r"figures/(\w+)\.svg", methods)) == set(FIGURE_NAMES)
    texts = {
        name: list(ElementTree.parse(out / f"figures/{name}.svg").getroot().itertext())
        for name in FIGURE_NAMES
    }
    assert {"a|b <i>$x^$ ", "腹部"} <= set(texts["subgroups"])
    assert "300 images available" in texts["flow"]

    baselines = result["baselines"]
    assert baselines["covariates"]["auc_ci"][0] > 0.5 > baselines["area"]["auc_ci"][0]
    assert baselines["area"]["p_value"] < 0.05
    for baseline in baselines.values():
        assert baseline["difference"] == pytest.approx(result["test"]["auc"] - baseline["auc"])


@pytest.mark.parametrize("class_names", [["MEL", "NV"], ["MEL", "NV", "BCC", "BKL"]])
def test_diagnosis_scores_agree_with_predictions(train_synthetic, tmp_path, class_names):
    store = make_synthetic_store(tmp_path / "store", 400, signal=0)
    y = np.random.default_rng(0).integers(len(class_names), size=400)
    store.rows["label"] = np.array(class_names)[y]
    store.x[np.arange(400), y] += 3
    result = train_synthetic(store, overrides={"task": "diagnosis"})
    check_schema(result, MetricsResult)
    table = pd.read_csv(tmp_path / "out" / "predictions.csv")
    test = result["test"]
    columns = (table["label"], table["prediction"])
    assert 0.6 < test["balanced_accuracy"] == pytest.approx(sklearn_metrics.balanced_accuracy_score(*columns))
    matrix = [list(row.values()) for row in test["confusion_matrix"].values()]
    assert matrix == sklearn_metrics.confusion_matrix(*columns, labels=class_names).tolist()
    for name in class_names:
        expected_auc = sklearn_metrics.roc_auc_score(table["label"] == name, table[f"probability_{name}"])
        assert test["classes"][name]["auc"] == pytest.approx(expected_auc)
    best_features = result["top_features"][: len(class_names)]
    assert {entry["feature"] for entry in best_features} == set(
        store.read_table().columns[: len(class_names)]
    )
    assert min(entry["test_auc"] for entry in best_features) > 0.85
    assert "Scores by class" in (tmp_path / "out" / "report.html").read_text(encoding="utf-8")
    assert f"balanced accuracy  {test['balanced_accuracy']:.3f}" in format_metrics(result)
