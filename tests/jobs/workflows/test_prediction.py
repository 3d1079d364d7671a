"""From image files to a store, a model and predictions, on real workers."""

import json
import shutil
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from jobs.errors import ConfigError, ModelError, OverwriteError, UserError
from jobs.evaluate import evaluate
from jobs.extract import extract
from jobs.predict import predict
from jobs.report.prediction_text import format_prediction_result
from jobs.train import train
from jobs.workflows.synthetic_data import write_lesions
from tests.support import SMALL, get_image_path

TRAIN_OVERRIDES = ["train.folds=3", "train.grids.logistic.C=[-1, 0.1]"]


@pytest.fixture(scope="module")
def trained(tmp_path_factory, scheduler):
    directory = tmp_path_factory.mktemp("prediction")
    source = directory / "lesions"
    store = directory / "store"
    model = directory / "model"
    write_lesions(source, 45, width=128)
    (source / "images" / "broken.jpg").write_text("not an image")
    extract(source, store=store, overrides=SMALL, cluster=scheduler)
    metrics = train(store=store, out=model, cluster=scheduler, config="quick", overrides=TRAIN_OVERRIDES)
    return SimpleNamespace(source=source, store=store, model=model, metrics=metrics)


def list_imported_modules(statement, module_names, *arguments):
    script = f"import sys; {statement}; print(*[name for name in {module_names!r} if name in sys.modules])"
    return subprocess.check_output([sys.executable, "-c", script, *arguments], text=True).split()


def test_train_reports_candidate_error_from_worker_process(trained):
    assert "'C' parameter" in trained.metrics["failed_candidates"][0]["error"]
    assert trained.metrics["cv"]["auc"] > 0.7


def test_train_evaluate_and_predict_give_equal_probabilities(trained, tmp_path):
    evaluation = evaluate(model=trained.model, store=trained.store, out=tmp_path / "evaluation")
    assert evaluation["test"] == trained.metrics["test"]
    predict(store=trained.store, model=trained.model, out=tmp_path / "store.csv")
    result = predict(trained.source, model=trained.model, out=tmp_path / "files.csv")
    from_training = pd.read_csv(trained.model / "predictions.csv", index_col="id")
    from_store = pd.read_csv(tmp_path / "store.csv", index_col="id")
    from_files = pd.read_csv(tmp_path / "files.csv", index_col="id")
    pd.testing.assert_frame_equal(from_store, from_files, rtol=1e-9)
    columns = ["probability", "prediction"]
    pd.testing.assert_frame_equal(
        from_files.loc[from_training.index, columns], from_training[columns], check_dtype=False, rtol=1e-9
    )
    assert (result["images"], result["scored"]) == (46, 45)
    assert from_files.loc["broken", columns].isna().all()
    assert from_files.loc["broken", "reason"] == result["failed"][0]["reason"] != ""
    assert "not a diagnosis" in format_prediction_result(result)


def test_predict_applies_filter_and_rejects_invalid_requests(trained, tmp_path):
    options = {"model": trained.model, "out": tmp_path / "out.csv"}
    images = trained.source / "images"
    assert predict(store=trained.store, where="label == 1", **options)["filtered"] == 30
    with pytest.raises(UserError, match="--strict"):
        predict(store=trained.store, strict=True, **options)
    with pytest.raises(UserError, match="No image could be scored"):
        predict(images / "broken.jpg", **options)
    assert pd.read_csv(options["out"])["id"].tolist() == ["broken"]
    with pytest.raises(ModelError, match="size is 300"):
        predict(images, overrides=["size=300"], **options)
    with pytest.raises(ConfigError, match="cannot be applied"):
        predict(images, overrides=["train.sensitivity=0.99"], **options)
    with pytest.raises(ConfigError, match="either the images"):
        predict(**options)
    shutil.copy(trained.source / "labels.csv", options["out"])
    with pytest.raises(OverwriteError):
        predict(images, **options)


def test_predict_reports_black_image_and_unused_file(trained, tmp_path):
    source = tmp_path / "source"
    source.mkdir()
    shutil.copy(get_image_path(trained.source, 0), source / "lesion.jpg")
    Image.new("RGB", (128, 96)).save(source / "black.png")
    Image.fromarray(np.pad(np.ones((40, 72), bool), 28)).save(source / "black_mask.png")
    shutil.copy(source / "black_mask.png", source / "orphan_mask.png")
    result = predict(source, model=trained.model, out=tmp_path / "out.csv")
    assert (result["scored"], [failure["id"] for failure in result["failed"]]) == (1, ["black"])
    assert [entry["location"].rpartition("/")[2] for entry in result["unused"]] == ["orphan_mask.png"]


def test_one_class_error_suggests_task_with_both_classes(trained, run_extract, store, tmp_path):
    for index, class_name in enumerate(["benign", "malignant"]):
        directory = tmp_path / "classes" / class_name
        directory.mkdir(parents=True)
        shutil.copy(get_image_path(trained.source, index), directory)
    run_extract(tmp_path / "classes")
    with pytest.raises(UserError, match=r"only one class.* --set task=malignant"):
        train(store=store, out=tmp_path / "model")


def test_predict_from_file_avoids_heavy_imports(trained, tmp_path):
    statement = "from jobs.predict import predict; predict(sys.argv[1], model=sys.argv[2], out=sys.argv[3])"
    heavy_modules = ("dask", "dask_ml", "matplotlib", "zarr", "torch")
    arguments = (get_image_path(trained.source, 0), trained.model, tmp_path / "out.csv")
    assert list_imported_modules(statement, heavy_modules, *arguments) == []


def test_prediction_task_does_not_import_scikit_learn():
    assert list_imported_modules("import jobs.workflows.prediction_task", ("sklearn",)) == []


@pytest.mark.slow
def test_train_command_with_one_worker_gives_same_result(trained, tmp_path):
    command = [sys.executable, "-m", "jobs.train", "--store", trained.store, "--out", tmp_path, "--json"]
    command += ["--workers", "1", "--config", "quick", *(f"--set={override}" for override in TRAIN_OVERRIDES)]
    result = json.loads(subprocess.check_output(command))
    for section in ("model", "cv", "test"):
        assert result[section] == trained.metrics[section]
