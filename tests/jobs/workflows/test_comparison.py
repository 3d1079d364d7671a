import json

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, softmax
from sklearn.metrics import roc_auc_score

from jobs.compare import compare
from jobs.errors import UserError
from jobs.io.spreadsheet import escape_formulas
from jobs.learning.evaluation.comparison import adjust_p_values
from jobs.report.comparison_text import format_comparison
from tests.jobs.learning.synthetic_tables import make_synthetic_store

Y = np.arange(120) % 3 == 0
NOISE = np.random.default_rng(0).standard_normal((3, len(Y)))
OVERRIDES = {"train.bootstraps": 200}


def make_predictions(scores, y=Y):
    """Return the columns that release 0.1.0 wrote."""
    ids = [f"{index:04d}" for index in range(len(y))]
    columns = {"id": ids, "label": y * 1, "probability": expit(scores), "prediction": (scores > 0) * 1}
    return pd.DataFrame(columns).assign(threshold=0.5, group=ids, source="", notice="")


def write_run(directory, predictions, task="melanoma", **model):
    directory.mkdir(parents=True)
    (directory / "metrics.json").write_text(json.dumps({"task": task, "model": {"name": "stack", **model}}))
    escape_formulas(predictions).to_csv(directory / "predictions.csv", index=False)
    return directory


def compare_frames(directory, *frames, **options):
    runs = [write_run(directory / f"run{index}", frame) for index, frame in enumerate(frames)]
    return compare(runs, overrides=OVERRIDES, **options)


def test_difference_is_first_minus_second_on_shared_rows(tmp_path):
    strong = make_predictions(3 * Y + NOISE[0] - 1)
    weak = make_predictions(0.5 * Y + NOISE[1])
    result = compare_frames(tmp_path, strong[:100], weak[10:].sample(frac=1, random_state=0))
    aucs = [roc_auc_score(Y[10:100], frame["probability"][10:100]) for frame in (strong, weak)]
    assert result["images"] == 90
    assert result["difference"] == pytest.approx(aucs[0] - aucs[1])
    assert 0 < result["difference_ci"][0] < result["difference"] < result["difference_ci"][1]
    assert result["p_value"] < 0.02
    assert "Only 90 of the 100 test images of run0" in format_comparison(result)


@pytest.mark.slow
@pytest.mark.parametrize("task", ["melanoma", "diagnosis"])
def test_scores_equal_those_of_training_report(train_synthetic, tmp_path, task):
    store = make_synthetic_store(tmp_path / "store", row_count=150)
    if task == "diagnosis":
        store.rows["label"] = np.where(store.rows["label"], "MEL", np.tile(["NV", "BKL"], 75))
    metrics = train_synthetic(store, overrides={"task": task})
    scores = compare([metrics["out"]] * 2, overrides=OVERRIDES)["runs"][0]["scores"]
    for name in ("auc", "balanced_accuracy", "brier"):
        assert scores[name] == pytest.approx(metrics["test"][name])


def test_run_does_not_differ_from_itself(tmp_path):
    run = write_run(tmp_path / "run", make_predictions(Y + NOISE[0]))
    result = compare([run, run], overrides=OVERRIDES)
    assert (result["difference"], result["difference_ci"], result["p_value"]) == (0, [0, 0], 1)
    assert [entry["name"] for entry in result["runs"]] == ["run (1)", "run (2)"]


def test_copies_grouped_by_either_run_do_not_narrow_interval(tmp_path):
    frames = [make_predictions(Y + noise) for noise in NOISE[:2]]
    copies = [
        pd.concat(frame.assign(id=frame["id"] + suffix) for suffix in "abcd").reset_index()
        for frame in frames
    ]
    copies[0]["group"] = copies[0]["id"]
    expected = compare_frames(tmp_path / "single", *frames)
    result = compare_frames(tmp_path / "copies", *copies)
    assert result["groups"] == len(Y)
    assert result["difference_ci"] == pytest.approx(expected["difference_ci"])


def test_three_runs_write_escaped_page_and_tables(tmp_path):
    names = ["<script>$a^$", "=1+1", "_plain"]
    runs = [
        write_run(tmp_path / name, make_predictions(index * Y + NOISE[index]))
        for index, name in enumerate(names)
    ]
    result = compare(runs, out=tmp_path / "out", metric="partial_auc", overrides=OVERRIDES)
    page = (tmp_path / "out/comparison.html").read_text()
    table = pd.read_csv(tmp_path / "out/comparison.csv")
    assert "difference" not in result
    assert [pair["adjusted_p_value"] for pair in result["comparisons"]] == adjust_p_values(
        [pair["differences"]["partial_auc"]["p_value"] for pair in result["comparisons"]]
    )
    assert "<script" not in page
    assert "&lt;script&gt;" in page
    assert page.count("data:image/svg+xml") == 2
    assert set(table["second"]) == {"'=1+1", "_plain"}
    assert json.loads((tmp_path / "out/comparison.json").read_text()) == result


def test_adjust_p_values_applies_holm():
    assert adjust_p_values([0.04, 0.01, 0.03, 0.6]) == pytest.approx([0.09, 0.04, 0.09, 0.6])


def test_diagnosis_runs_are_aligned_by_class_name(tmp_path):
    labels = np.array(["MEL", "NV", "=other"])[np.arange(len(Y)) % 3]
    runs = []
    accuracies = []
    for index, classes in enumerate([["MEL", "NV", "=other"], ["=other", "BCC", "NV", "MEL"]]):
        noise = np.random.default_rng(index).standard_normal((len(Y), len(classes)))
        probabilities = softmax(2 * (labels[:, None] == classes) + noise, axis=1)
        frame = make_predictions(NOISE[0]).assign(
            label=labels, prediction=np.take(classes, probabilities.argmax(1))
        )
        frame[[f"probability_{name}" for name in classes]] = probabilities
        runs.append(write_run(tmp_path / str(index), frame, "diagnosis", classes=classes))
        accuracies.append((frame["prediction"] == labels).groupby(labels).mean().mean())
    result = compare(runs, out=tmp_path / "out", overrides=OVERRIDES)
    expected_auc = np.mean(
        [roc_auc_score(labels == name, frame[f"probability_{name}"]) for name in set(labels)]
    )
    assert result["metric"] == "balanced_accuracy"
    assert result["difference"] == pytest.approx(accuracies[0] - accuracies[1])
    assert result["runs"][1]["scores"]["auc"] == pytest.approx(expected_auc)


def test_predictions_saved_by_spreadsheet_give_same_result(tmp_path):
    frames = [make_predictions(Y + noise) for noise in NOISE[:2]]
    expected = compare_frames(tmp_path, *frames)
    frames[0].to_csv(
        tmp_path / "run0/predictions.csv", index=False, sep=";", decimal=",", encoding="utf-8-sig"
    )
    assert compare([tmp_path / "run0", tmp_path / "run1"], overrides=OVERRIDES) == expected


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda frame: frame.assign(id="x" + frame["id"]), "no test image in common"),
        (lambda frame: frame.assign(label=1 - frame["label"]), "120 test images, .* have different labels"),
        (lambda frame: frame[frame["label"] == 1], "are of the class 'melanoma'"),
        (lambda frame: frame.drop(columns="probability"), "lacks a column: probability"),
        (lambda frame: frame.assign(probability=2), "not between 0 and 1"),
        (lambda frame: frame.assign(prediction="yes"), "unexpected value 'yes'"),
        (lambda frame: pd.concat([frame, frame]), "occurs more than once"),
    ],
)
def test_incomparable_predictions_are_refused(tmp_path, change, message):
    frame = make_predictions(NOISE[0])
    with pytest.raises(UserError, match=message):
        compare_frames(tmp_path, frame, change(frame), out=tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_invalid_arguments_are_refused(tmp_path):
    run = write_run(tmp_path / "a", make_predictions(NOISE[0]))
    with pytest.raises(UserError, match="has task=malignant"):
        compare([run, write_run(tmp_path / "b", make_predictions(NOISE[0]), "malignant")])
    with pytest.raises(UserError, match=r"has no metrics\.json"):
        compare([run, tmp_path / "missing"])
    with pytest.raises(UserError, match="two or more"):
        compare([run])
    with pytest.raises(UserError, match="Invalid --metric 'aoc'"):
        compare([run, run], metric="aoc")
