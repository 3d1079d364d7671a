"""Every way to apply a saved model: from Python, `predict`, `explain` and `recalibrate`."""

import shutil

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from scipy.special import expit

import dermascale
from dermascale import PredictionWarning, UserError, load_model
from jobs.report.output_text import format_explanation_result
from jobs.report.prediction_text import format_prediction_result, format_recalibration_result
from tests.support import get_image_id

CLASS_COLUMNS = ["probability_BKL", "probability_MEL", "probability_NV"]


def predict_table(out, *sources, **options):
    result = dermascale.predict(sources, out=out, **options)
    return result, pd.read_csv(out, index_col="id")


@pytest.mark.filterwarnings("ignore::dermascale.PredictionWarning")
def test_binary_model_scores_like_command(study, tmp_path):
    result, table = predict_table(tmp_path / "out.csv", model=study.binary_model, store=study.store)
    model = load_model(study.binary_model)
    probabilities = model.predict_proba(study.images[:6], study.masks[:6])
    np.testing.assert_allclose(probabilities[:, 1], table["probability"][:6])
    np.testing.assert_allclose(probabilities.sum(axis=1), 1)
    assert model.predict(study.images[0], study.masks[0]).tolist() == [table["prediction"].iloc[0]]
    assert result["batch_out_of_distribution"] is False
    assert result["out_of_distribution"] == table["out_of_distribution"].sum() < 6
    with pytest.raises(ValueError, match="fewer items"):
        model.predict_proba(study.images[:2], study.masks[:1])


def test_recolored_batch_is_out_of_distribution(study, tmp_path):
    for index in range(6):
        swapped = np.array(Image.open(study.images[index]))[..., ::-1]
        Image.fromarray(swapped).save(tmp_path / f"{index}.png")
        shutil.copy(study.masks[index], tmp_path / f"{index}_mask.png")
    result, table = predict_table(tmp_path / "out.csv", tmp_path, model=study.binary_model)
    assert table["out_of_distribution"].all()
    assert (table["novelty"] > 1).all()
    assert "This batch is outside" in format_prediction_result(result)
    model = load_model(study.binary_model)
    with pytest.warns(PredictionWarning, match="1 of 1 images are outside"):
        model.predict_proba(swapped, study.masks[5])
    scores = model.score_images(pd.Series([np.zeros((60, 80, 3), np.uint8)], ["black"]), on_error="nan")
    assert "black" in scores.loc["black", "reason"]


def test_diagnosis_model_reads_covariates_from_store_tables_and_frame(study, tmp_path):
    out = tmp_path / "out.csv"
    options = {"model": study.diagnosis_model}
    result, expected = predict_table(out, store=study.store, **options)
    assert set(expected["prediction"]) == set(result["classes"]) == {"MEL", "NV", "BKL"}
    assert result["threshold"] is None
    assert "Predicted: " in format_prediction_result(result)
    np.testing.assert_allclose(expected[CLASS_COLUMNS].sum(axis=1), 1)
    expected = expected[CLASS_COLUMNS][:6]

    source = tmp_path / "new"
    source.mkdir()
    for path in (*study.images[:6], *study.masks[:6]):
        shutil.copy(path, source)
    result, without_table = predict_table(out, source, **options)
    assert "--labels" in " ".join(result["warnings"])
    assert not np.allclose(without_table[CLASS_COLUMNS], expected)
    metadata = study.metadata[["image_id", "age", "sex"]][:6]
    metadata.to_csv(tmp_path / "patients.csv", index=False)
    given = predict_table(out, source, labels=tmp_path / "patients.csv", **options)[1]
    pd.testing.assert_frame_equal(given[CLASS_COLUMNS], expected)
    shutil.copy(tmp_path / "patients.csv", source / "metadata.csv")
    result, found = predict_table(out, source, where="sex == 'male'", **options)
    assert result["unused"] == []
    pd.testing.assert_frame_equal(found[CLASS_COLUMNS], expected[1::2])

    model = load_model(study.diagnosis_model)
    with pytest.warns(PredictionWarning, match="'age' is missing for 1 of 6"):
        probabilities = model.predict_proba(metadata.assign(image=study.images[:6], mask=study.masks[:6]))
    np.testing.assert_allclose(probabilities, expected[[f"probability_{name}" for name in model.classes_]])
    with pytest.raises(ValueError, match="pass them as metadata"):
        model.predict_proba(study.images[:1])
    with pytest.raises(ValueError, match="metadata has 6 rows"):
        model.predict_proba(study.images[:1], study.masks[:1], metadata=metadata)


def test_explanation_adds_up_to_prediction_and_shows_training_cases(study, tmp_path):
    split = pd.read_csv(study.diagnosis_model / "split.csv")
    training_ids = split["id"][split["split"] == "train"].tolist()
    index = int(training_ids[0][-2:])
    result = dermascale.explain(
        study.images[index],
        mask=study.masks[index],
        model=study.diagnosis_model,
        labels=study.source / "labels.csv",
        out=tmp_path / "figure.png",
    )
    score = result["score"]
    expected = predict_table(tmp_path / "out.csv", store=study.store, model=study.diagnosis_model)[1].iloc[
        index
    ]
    assert score["prediction"] == expected["prediction"]
    assert score["probability"] == pytest.approx(expected["probability"])
    log_odds = score["baseline_log_odds"] + sum(score["contributions"].values())
    assert expit(log_odds) == pytest.approx(expected["probability"])
    assert "covariates.age" in score["contributions"]
    assert (score["similar_cases"][0]["id"], score["similar_cases"][0]["distance"]) == (training_ids[0], 0)
    assert {case["id"] for case in score["similar_cases"]} < set(training_ids)
    assert "not a diagnosis" in format_explanation_result(result)


@pytest.mark.parametrize("model_name", ["binary_model", "diagnosis_model"])
def test_recalibrated_model_keeps_scorer_and_excludes_local_images(study, tmp_path, model_name):
    model = getattr(study, model_name)
    out = tmp_path / "local"
    where = f"id >= '{get_image_id(42)}'"
    original_bytes = (model / "model.skops").read_bytes()
    result = dermascale.recalibrate(model=model, store=study.store, out=out, where=where)
    assert result["images"] == 18
    assert "cross-validated" in format_recalibration_result(result)
    before, after = (
        predict_table(tmp_path / "out.csv", store=study.store, model=path)[1] for path in (model, out)
    )
    assert not np.allclose(before["probability"], after["probability"])
    if model_name == "binary_model":
        assert before["probability"].rank().equals(after["probability"].rank())
        assert load_model(out).threshold == result["after"]["threshold"]
    with pytest.raises(UserError, match="All 18 images"):
        dermascale.evaluate(model=out, store=study.store, out=tmp_path / "evaluation", where=where)
    erasure = dermascale.erase(get_image_id(0), store=study.store, dry_run=True)
    assert str(out) in [entry["directory"] for entry in erasure["models"]]
    with pytest.raises(UserError, match="Recalibration needs 5"):
        dermascale.recalibrate(model=model, store=study.store, out=out, where=f"id >= '{get_image_id(54)}'")
    with pytest.raises(UserError, match="is an input"):
        dermascale.recalibrate(model=model, store=study.store, out=model, overwrite=True)
    assert (model / "model.skops").read_bytes() == original_bytes
