"""Training and evaluation on synthetic feature tables."""

import json
from pathlib import Path
from typing import get_args, get_origin, get_type_hints, is_typeddict

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from jobs.errors import ConfigError, ModelError, OverwriteError, UserError
from jobs.learning.model_file import load_model
from jobs.report.training_text import format_metrics
from jobs.schema.results.metrics import MetricsResult
from jobs.store.model_records import read_model_records
from jobs.workflows import training
from jobs.workflows.evaluation import run_evaluation
from tests.jobs.learning.synthetic_tables import SIGNAL_COLUMN_COUNT, make_synthetic_store
from tests.support import ROOT

NEAREST_NEIGHBOR_OVERRIDES = {
    "train.models": "knn",
    "train.grids.knn": {"n_neighbors": 1, "select": "t_test", "balance": "oversample"},
}


@pytest.fixture
def synthetic_store(tmp_path):
    return make_synthetic_store(tmp_path / "store", 300)


def get_confounding_warnings(result):
    return [warning for warning in result["warnings"] if warning.startswith("Confounding")]


def read_output_files(directory):
    paths = [*directory.glob("[!.]*.*"), *directory.glob("figures/[!.]*")]
    return {path.name: path.read_bytes() for path in paths}


def check_schema(value, schema):
    """Assert that every nested dict has the keys of its TypedDict, and return all keys of those types."""
    keys = set()
    if is_typeddict(schema):
        field_types = get_type_hints(schema)
        assert schema.__required_keys__ <= value.keys() <= field_types.keys(), schema
        keys.update(field_types)
        for key, item in value.items():
            keys |= check_schema(item, field_types[key])
    elif get_origin(schema) in (list, dict):
        for item in value.values() if isinstance(value, dict) else value:
            keys |= check_schema(item, get_args(schema)[-1])
    return keys


def test_outputs_agree_with_each_other_and_with_synthetic_signal(train_synthetic, synthetic_store, tmp_path):
    result = train_synthetic(synthetic_store)
    out = tmp_path / "out"
    assert json.loads((out / "metrics.json").read_text()) | {"out": str(out)} == result
    predictions = pd.read_csv(out / "predictions.csv")
    assert set(predictions["id"]) == set(pd.read_csv(out / "split.csv").query("split == 'test'")["id"])
    assert (len(predictions), predictions["label"].sum()) == (60, 18)
    assert result["test"]["auc"] == pytest.approx(
        roc_auc_score(predictions["label"], predictions["probability"])
    )
    assert predictions["prediction"].eq(predictions["probability"] >= result["model"]["threshold"]).all()
    assert result["test"]["auc_ci"][0] > 0.5
    assert result["cv"]["sensitivity"] >= 0.85
    assert result["families"]["fractal"]["auc_alone"] > 0.8
    assert result["families"]["abruptness"]["auc_alone"] < 0.65
    assert result["families"]["fractal"]["auc_lost_when_shuffled"] > 0.2
    signal_columns = synthetic_store.read_table().columns[-SIGNAL_COLUMN_COUNT:]
    assert {entry["feature"] for entry in result["top_features"][:5]} <= set(signal_columns)
    assert result["data"]["without_patient_or_lesion_id"] == 300
    assert not get_confounding_warnings(result)

    text = format_metrics(result)
    assert "not a diagnosis" in text
    assert f"logistic      {result['leaderboard'][0]['auc']:.3f}" in text
    manual = (ROOT / "docs" / "metrics.md").read_text(encoding="utf-8")
    keys = {key.removesuffix("_ci") for key in check_schema(result, MetricsResult)}
    assert [key for key in keys if f"`{key}`" not in manual] == []
    (record,) = read_model_records(synthetic_store.url)
    assert (Path(record.directory), record.image_ids) == (out.resolve(), synthetic_store.rows["id"].tolist())


def test_model_selection_ignores_test_rows(train_synthetic, synthetic_store, tmp_path):
    overrides = {"train.grids.logistic": {"C": [0.01, 1], "select": "t_test"}}
    original = train_synthetic(synthetic_store, overrides=overrides)
    original_x = synthetic_store.x.copy()
    rows = synthetic_store.rows
    is_test = rows["id"].isin(pd.read_csv(tmp_path / "out" / "predictions.csv")["id"]).to_numpy()
    synthetic_store.x[is_test] *= 30
    rows.loc[is_test, "label"] = 1 - rows["label"][is_test]
    modified = train_synthetic(synthetic_store, overrides=overrides, out=tmp_path / "modified")
    assert (modified["model"], modified["cv"]) == (original["model"], original["cv"])
    assert np.array_equal(
        load_model(original["out"]).classifier.predict_probabilities(original_x),
        load_model(modified["out"]).classifier.predict_probabilities(original_x),
    )
    assert modified["test"]["auc"] < 0.5


@pytest.mark.parametrize(("copy_count", "protocol"), [(1, "holdout"), (3, "holdout"), (3, "nested")])
def test_random_labels_score_at_chance(train_synthetic, tmp_path, copy_count, protocol):
    store = make_synthetic_store(tmp_path / "store", 300, signal=0).select_rows(
        np.tile(np.arange(300), copy_count)
    )
    store.rows["id"] = store.rows["content_hash"] = [f"copy {index}" for index in range(300 * copy_count)]
    result = train_synthetic(
        store, overrides=NEAREST_NEIGHBOR_OVERRIDES | {"train.protocol": protocol, "train.folds": 3}
    )
    lower_bound, upper_bound = result["test"]["auc_ci"]
    assert lower_bound < 0.5 < upper_bound
    assert result["cv"]["auc"] < 0.6
    assert (result["data"]["lesions"], result["data"]["largest_group"]) == (300, copy_count)
    assert ("per_lesion" in result["test"]) == (copy_count > 1)
    check_schema(result, MetricsResult)


def test_random_labels_score_above_chance_with_undetected_duplicates(train_synthetic, tmp_path):
    """The positive control of test_random_labels_score_at_chance."""
    store = make_synthetic_store(tmp_path / "store", 300, signal=0)
    store.x = np.tile(store.x[:100], (3, 1))
    store.rows["label"] = np.tile(store.rows["label"][:100], 3)
    assert train_synthetic(store, overrides=NEAREST_NEIGHBOR_OVERRIDES)["test"]["auc_ci"][0] > 0.7


@pytest.mark.parametrize(("column", "values"), [("centre", ("b", "a")), ("width", (3000, 1024))])
def test_source_confounding_is_measured_and_reported(train_synthetic, tmp_path, column, values):
    store = make_synthetic_store(tmp_path / "store", 500, signal=0)
    is_second_source = (store.rows["label"] == 1).to_numpy(bool) ^ (
        np.random.default_rng(0).random(500) < 0.15
    )
    store.rows[column] = np.where(is_second_source, *values)
    store.x[is_second_source] += 1
    result = train_synthetic(store)
    confounding = result["confounding"]
    assert confounding["source"]["auc"] == pytest.approx(0.85, abs=0.1)
    assert confounding["image_size"]["auc"] == (0.5 if column == "centre" else confounding["source"]["auc"])
    assert confounding["within_source"]["auc"] < 0.7 < result["test"]["auc"]
    assert "the source alone" in get_confounding_warnings(result)[0]


def test_sources_protocol_tests_each_source_separately(train_synthetic, synthetic_store, tmp_path):
    with pytest.raises(UserError, match="from one source"):
        train_synthetic(synthetic_store, overrides={"train.protocol": "sources"})
    synthetic_store.rows["centre"] = ["a", "b", "c"] * 100
    result = train_synthetic(synthetic_store, overrides={"train.protocol": "sources"})
    assert (result["test"]["images"], len(result["outer_winners"])) == (300, 3)
    predictions = pd.read_csv(tmp_path / "out" / "predictions.csv")
    assert predictions.groupby("threshold")["source"].nunique().eq(1).all()


def test_area_confounding_and_dataset_shift_are_reported(train_synthetic, synthetic_store, tmp_path):
    test_store = make_synthetic_store(tmp_path / "test", 150, seed=1)
    rows = test_store.rows
    test_store.rows = rows.assign(
        scale=0.2, mask_source="unet", area=rows["area"] + rows["label"].astype(int)
    )
    result = train_synthetic(synthetic_store, test_store)
    assert (result["cv"]["images"], result["test"]["images"]) == (300, 150)
    assert result["confounding"]["area"]["auc"] == 1
    for phrase in ("lesion area alone", "resampled very differently", "unet masks"):
        assert any(phrase in warning for warning in result["warnings"])
    assert read_model_records(test_store.url)[0].image_ids == rows["id"].tolist()


def test_row_limits_are_applied_and_reported(train_synthetic, synthetic_store):
    overrides = {
        "train.search_rows": 100,
        "train.kernel_rows": 50,
        "train.grids.stack": {"landmarks": 40, "alpha": 1},
    }
    result = train_synthetic(synthetic_store, overrides=overrides, models=["stack", "knn"])
    assert (result["cv"]["images_searched"], result["cv"]["images"], len(result["notes"])) == (100, 240, 3)


@pytest.mark.parametrize(
    ("labels", "stale_count", "message"),
    [
        ([None] * 300, 0, "None of the 300 images .* has a label .* Add labels"),
        ([0] * 300, 0, "only one class: no melanoma .* Add labelled images"),
        ([1] * 4 + [0] * 296, 0, "too few melanoma images: 3, .* 5 folds"),
        ([1, 0] * 150, 100, "100 of the 400 images .* stale .* jobs.extract"),
    ],
)
def test_unusable_data_is_rejected_before_any_write(
    train_synthetic, synthetic_store, tmp_path, monkeypatch, labels, stale_count, message
):
    monkeypatch.setattr("jobs.execution.pool.start_workers", None)
    synthetic_store.rows["label"] = pd.array(labels, "Int8")
    synthetic_store.left_out = dict.fromkeys(map(str, range(stale_count)), "stale")
    paths = set(tmp_path.rglob("*"))
    with pytest.raises(UserError, match=message):
        train_synthetic(synthetic_store)
    assert set(tmp_path.rglob("*")) == paths


def test_worker_count_decreases_with_matrix_size(monkeypatch):
    monkeypatch.setattr(training, "count_local_workers", lambda: 8)
    matrix_sizes = [row_count * 2033 * 4 for row_count in (2150, 100_000, 500_000)]
    assert [training.limit_worker_count(size, memory_bytes=12 * 10**9) for size in matrix_sizes] == [8, 2, 1]


def test_filter_selects_cohort_and_counts_other_rows(train_synthetic, synthetic_store):
    synthetic_store.metadata = {"confirmed": ["histology", "histology", "consensus"] * 100}
    data = train_synthetic(synthetic_store, where="confirmed == 'histology'")["data"]
    assert (data["images"], data["left_out"]) == (200, {"filtered": 100})


def test_output_keeps_user_files_and_last_complete_model(
    train_synthetic, synthetic_store, tmp_path, monkeypatch
):
    out = tmp_path / "out"
    out.mkdir()
    (out / "notes.txt").write_text("mine")
    (out / "report.html").write_text("mine")
    with pytest.raises(OverwriteError, match=r"report\.html .* --overwrite"):
        train_synthetic(synthetic_store)
    assert (out / "report.html").read_text() == "mine"
    train_synthetic(synthetic_store, overwrite=True)
    files = read_output_files(out)
    assert files["notes.txt"] == b"mine"
    with pytest.raises(OverwriteError, match="evaluate"):
        run_evaluation(model=out, store=synthetic_store.url, out=out)

    def save_to_full_disk(model, path):
        path.write_text("partial")
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("jobs.workflows.output.save_model", save_to_full_disk)
    with pytest.raises(UserError, match="No space left"):
        train_synthetic(synthetic_store, overrides={"train.seed": 1})
    assert read_output_files(out) == files


def test_evaluation_drops_training_images_and_rejects_other_settings(
    train_synthetic, synthetic_stores, synthetic_store, tmp_path
):
    trained = train_synthetic(synthetic_store)
    renamed = synthetic_store.select_rows(np.arange(300), str(tmp_path / "missing"))
    renamed.rows["id"] = renamed.rows["content_hash"] = "copy of " + renamed.rows["id"]
    synthetic_stores[renamed.url] = renamed
    options = {"model": trained["out"], "store": renamed.url, "out": tmp_path / "evaluation"}
    result = run_evaluation(overrides=["train.bootstraps=200", "train.models=logistic"], **options)
    check_schema(result, MetricsResult)
    assert (result["data"]["overlap"], result["model"]) == (240, trained["model"])
    for name in ("auc", "auc_ci", "sensitivity", "brier"):
        assert result["test"][name] == pytest.approx(trained["test"][name])

    with pytest.raises(
        ConfigError, match=r"train\.sensitivity=0\.95 cannot be applied .* train\.sensitivity=0\.85"
    ):
        run_evaluation(overrides=["train.sensitivity=0.95"], **options)
    with pytest.raises(ModelError, match="size is 300, where training had 750"):
        run_evaluation(overrides=["size=300"], **options)
    renamed.stored_settings["size"] = 256
    with pytest.raises(ModelError, match="size is 256, where training had 750"):
        run_evaluation(**options)
    with pytest.raises(ModelError, match="computed differently"):
        train_synthetic(synthetic_store, renamed)
