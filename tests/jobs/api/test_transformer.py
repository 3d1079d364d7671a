import pickle

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import estimator_checks

from dermascale import FeatureExtractor, NoLesion, read_dataframe, read_images
from jobs.api import transformer
from jobs.workflows.synthetic_data import draw_lesion

SETTINGS = {"size": 96}
CHECKS_WITHOUT_DATA = [
    "check_do_not_raise_errors_in_init_or_set_params",
    "check_estimator_cloneable",
    "check_estimator_repr",
    "check_estimator_tags_renamed",
    "check_get_params_invariance",
    "check_mixin_order",
    "check_no_attributes_set_in_init",
    "check_parameters_default_constructible",
    "check_set_params",
    "check_valid_tag_types",
]
CHECKS_WITH_DATA = [
    "check_dict_unchanged",
    "check_dont_overwrite_parameters",
    "check_estimators_fit_returns_self",
    "check_estimators_overwrite_params",
    "check_estimators_pickle",
    "check_fit_idempotent",
    "check_fit_score_takes_y",
    "check_methods_sample_order_invariance",
    "check_methods_subset_invariance",
    "check_pipeline_consistency",
    "check_set_output_transform",
    "check_set_output_transform_pandas",
    "check_transformer_general",
    "check_transformers_unfitted_stateless",
]


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
def test_check_estimator_passes():
    results = estimator_checks.check_estimator(FeatureExtractor())
    assert {result["status"] for result in results} == {"passed"}


@pytest.mark.parametrize("name", CHECKS_WITHOUT_DATA + CHECKS_WITH_DATA)
def test_estimator_check_passes(name, monkeypatch):
    """The checks generate numeric rows, so each row becomes a lesion that depends on its first value."""
    pairs = [draw_lesion(seed, melanoma=True, width=48) for seed in range(5)]

    def iterate_lesions(rows):
        return (pairs[int(100 * abs(row.flat[0])) % len(pairs)] for row in np.asarray(rows))

    monkeypatch.setattr(transformer, "iterate_image_pairs", iterate_lesions)
    if name in CHECKS_WITH_DATA:
        tags = FeatureExtractor().__sklearn_tags__()
        tags.input_tags.two_d_array = True
        tags.input_tags.one_d_array = False
        tags.no_validation = True
        monkeypatch.setattr(FeatureExtractor, "__sklearn_tags__", lambda self: tags)
    extractor = FeatureExtractor("fractal", settings={"size": 48, "cleanup.hair": False}, n_jobs=1)
    getattr(estimator_checks, name)("FeatureExtractor", extractor)


def test_every_input_form_gives_stored_features(study):
    extractor = FeatureExtractor("fractal,color", settings=SETTINGS)
    frame = read_dataframe(study.store)
    expected = frame[frame.attrs["features"]][:2]
    pairs = list(zip(study.images[:2], study.masks[:2], strict=True))
    forms = [
        pairs,
        iter(pairs),
        np.array(pairs),
        pd.DataFrame(pairs, columns=["image", "mask"]),
        [(Image.open(image), Image.open(mask)) for image, mask in pairs],
        [(np.array(Image.open(image)), np.array(Image.open(mask))) for image, mask in pairs],
        read_images(study.store, expected.index),
    ]
    for images in forms:
        np.testing.assert_array_equal(extractor.transform(images), expected)
    assert list(extractor.get_feature_names_out()) == list(expected)
    assert extractor.transform([]).shape == (0, expected.shape[1])
    stack = np.array([Image.open(image) for image, _ in pairs])
    np.testing.assert_array_equal(extractor.transform(stack)[1:], extractor.transform(study.images[1]))


def test_failed_image_raises_or_gives_nan(study, tmp_path):
    images = [(study.images[0], study.masks[0]), np.zeros((60, 80, 3), np.uint8), tmp_path / "absent.jpg"]
    extractor = FeatureExtractor("fractal", settings=SETTINGS)
    with pytest.raises(NoLesion, match="index 1"):
        extractor.transform(images)
    assert np.isnan(extractor.set_params(on_error="nan").transform(images)).all(axis=1).tolist() == [0, 1, 1]
    for invalid_images, message in [(tmp_path, "is a directory"), (np.ones((5, 7)), "expected a path")]:
        with pytest.raises(TypeError, match=message):
            extractor.transform(invalid_images)


def test_grid_search_tunes_extractor_beside_other_columns(study):
    frame = pd.DataFrame({"image": study.images, "mask": study.masks, "weight": 1.0})[:12]
    extractor = FeatureExtractor("fractal", settings=SETTINGS)
    columns = make_column_transformer((extractor, ["image", "mask"]), remainder="passthrough")
    pipeline = make_pipeline(columns, SimpleImputer(), StandardScaler(), LogisticRegression())
    grid = {"columntransformer__featureextractor__families": ["color"]}
    search = GridSearchCV(pipeline, grid, cv=2, error_score="raise").fit(frame, np.arange(12) % 3 == 0)
    best = pickle.loads(pickle.dumps(search.best_estimator_))
    assert best[0].get_feature_names_out()[0].startswith("featureextractor__color.")
    assert best.predict(frame[:3]).tolist() == [True, False, False]


@pytest.mark.slow
def test_worker_processes_give_same_values(study):
    pairs = list(zip(study.images, study.masks, strict=True))
    serial, parallel = (
        FeatureExtractor("color", settings=SETTINGS, n_jobs=n).transform(pairs) for n in (1, 2)
    )
    np.testing.assert_array_equal(serial, parallel)
