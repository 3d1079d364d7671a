"""format-1/ was saved by the first release, with every scorer class in it. Never regenerate it."""

import os
import pickle
from dataclasses import is_dataclass, replace
from pathlib import Path

import numpy as np
import pytest

from jobs.errors import ConfigError, ModelError
from jobs.learning import scorers
from jobs.learning.compatibility import check_recipes, load_model_settings
from jobs.learning.covariates import Covariate
from jobs.learning.model_file import MODEL_FILENAME, TRUSTED_TYPES, import_skops, load_model, save_model
from jobs.table.grouping import assign_groups
from tests.jobs.learning.synthetic_tables import make_synthetic_store

FORMAT_1_DIRECTORY = Path(__file__).parent / "format-1"
FORMAT_1_PATH = FORMAT_1_DIRECTORY / MODEL_FILENAME
skops = import_skops()


@pytest.fixture(scope="module")
def model():
    return load_model(FORMAT_1_DIRECTORY)


def test_format_1_model_gives_original_probabilities(model):
    expected = np.load(FORMAT_1_DIRECTORY / "expected.npz")
    assert model.classifier.predict_probabilities(expected["x"])[:, 1] == pytest.approx(
        expected["probability"], abs=1e-5
    )
    assert load_model_settings(model, None, ()).families == ("fractal",)


def test_format_1_model_recognizes_training_image(model, tmp_path):
    store = make_synthetic_store(tmp_path / "store", 3, seed=99)
    store.copy_signature(1, model.training_keys, 0)
    assert assign_groups(store.read_table()).find_overlap(model.training_keys).tolist() == [
        False,
        True,
        False,
    ]


def test_saved_model_round_trips_with_covariates_and_extras(model, tmp_path):
    covariates = (Covariate("age", {}), Covariate("sex", {"female": 0.25, "male": 0.75}))
    classifier = replace(model.classifier, operating_thresholds={0.9: 0.125})
    original = replace(model, classifier=classifier, covariates=covariates, extras={"a.b": np.arange(3)})
    save_model(original, tmp_path / MODEL_FILENAME)
    loaded = load_model(tmp_path)
    x = np.load(FORMAT_1_DIRECTORY / "expected.npz")["x"]
    assert np.array_equal(loaded.classifier.predict_probabilities(x), classifier.predict_probabilities(x))
    assert (loaded.target, loaded.covariates) == (model.target, covariates)
    assert loaded.classifier.operating_thresholds == {0.9: 0.125}
    assert loaded.classifier.threshold == classifier.threshold
    np.testing.assert_equal(loaded.extras, original.extras)
    np.testing.assert_equal(vars(loaded.training_keys), vars(model.training_keys))


def test_every_scorer_is_trusted_and_format_1_model_holds_no_scikit_learn_type():
    scorer_types = {
        f"{scorers.__name__}.{name}" for name, value in vars(scorers).items() if is_dataclass(value)
    }
    assert set(skops.get_untrusted_types(file=FORMAT_1_PATH)) < scorer_types <= set(TRUSTED_TYPES)
    assert b"sklearn" not in FORMAT_1_PATH.read_bytes()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (skops.dumps({"format": 1, "scorer": os.getcwd}), r"not trusted: .*getcwd"),
        (skops.dumps({"format": 3}), "format 3, from a later release"),
        (skops.dumps([1]), "not a Dermascale model"),
        (pickle.dumps({"format": 1}), "not a Dermascale model"),
        (b"", "damaged"),
    ],
    ids=["function", "later-format", "other-content", "pickle", "empty"],
)
def test_load_model_rejects_invalid_file(tmp_path, content, message):
    (tmp_path / MODEL_FILENAME).write_bytes(content)
    with pytest.raises(ModelError, match=message):
        load_model(tmp_path)


def test_check_recipes_rejects_new_version_and_accepts_new_setting():
    trained = {"color": {"version": 1, "settings": {"space": "rgb"}}}
    check_recipes(trained, {"color": {"version": 1, "settings": {"space": "rgb", "new": 1}}}, "S", "")
    with pytest.raises(ModelError, match=r"identity\.palette is ab"):
        check_recipes({"color": {"identity": {}}}, {"color": {"identity": {"palette": "ab"}}}, "S", "")
    with pytest.raises(ModelError, match="version is 2, where training had 1"):
        check_recipes(trained, {"color": {"version": 2, "settings": {"space": "rgb"}}}, "S", "")


@pytest.mark.parametrize(
    "override",
    ["train.sensitivity=0.99", "train.folds=17", "train.protocol=nested", "task=malignant", "families=color"],
)
def test_model_settings_reject_override_that_cannot_be_applied(model, override):
    key = override.partition("=")[0]
    with pytest.raises(ConfigError, match=f"{key}=.* cannot be applied to a saved model"):
        load_model_settings(model, None, [override], ("bootstraps",))


def test_model_settings_accept_training_configuration_unless_sensitivity_differs(model, tmp_path):
    sensitivity = model.training_summary["model"]["target_sensitivity"]
    overrides = {"train.sensitivity": sensitivity, "train.bootstraps": 300}
    assert load_model_settings(model, "quick", overrides, ("bootstraps",)).train.bootstraps == 300
    config = tmp_path / "settings.toml"
    config.write_text("train.sensitivity = 0.99")
    with pytest.raises(ConfigError, match=f"trained with train.sensitivity={sensitivity}"):
        load_model_settings(model, config, ())
