from dataclasses import replace

import numpy as np
import pytest

from features import computation, families, registry
from features.computation import compute_features, get_chunk_size
from features.errors import Unavailable
from features.families import compute_family
from features.lesion import prepare_lesion
from features.settings import FeatureSettings
from tests.features.samples import make_disk_mask, make_image

SETTINGS = FeatureSettings(size=64)
MASKS = [make_disk_mask((48, 64), radius) for radius in range(10, 15)]
IMAGES = [(make_image(mask), mask) for mask in MASKS]


@pytest.fixture
def replace_fractal(monkeypatch):
    """Return a function that overrides fields of the `fractal` family."""

    def apply_changes(**changes):
        family = replace(registry.load_family("fractal"), **changes)
        for module in (computation, families):
            monkeypatch.setattr(module, "load_family", lambda name: family)

    return apply_changes


def test_rows_follow_requested_family_order():
    batch = compute_features(IMAGES[:2], ["fractal", "abruptness"], SETTINGS)
    lesions = [prepare_lesion(*image, SETTINGS) for image in IMAGES[:2]]
    expected = np.hstack([compute_family(lesions, name, SETTINGS) for name in ("fractal", "abruptness")])
    np.testing.assert_array_equal(batch.values, expected, strict=True)
    assert batch.indices == [0, 1]
    assert batch.qualities == [lesion.quality for lesion in lesions]
    assert batch.failures == {}
    assert list(batch.cpu_seconds) == ["prepare", "fractal", "abruptness"]


def test_empty_input_gives_empty_matrix():
    assert compute_features([], ["fractal"], SETTINGS).values.shape == (0, 28)


def test_black_image_gets_permanent_failure_and_no_row():
    rgb, mask = IMAGES[0]
    batch = compute_features([(rgb * 0, mask), IMAGES[1]], ["fractal"], SETTINGS)
    assert batch.indices == [1]
    assert batch.values.shape == (1, 28)
    assert batch.failures[0].reason == "the image is black"
    assert not batch.failures[0].is_retryable


def test_failure_in_batched_family_affects_only_its_image(replace_fractal):
    call_sizes = []

    def compute_areas(lesions, section):
        call_sizes.append(len(lesions))
        if any(lesion.area == MASKS[2].sum() for lesion in lesions):
            raise MemoryError("allocation failed")
        return [[lesion.area] * 28 for lesion in lesions]

    assert get_chunk_size(["fractal"]) == 1
    replace_fractal(compute_batch=compute_areas, is_batched=True)
    batch = compute_features(IMAGES * 4, ["fractal"], SETTINGS)
    assert call_sizes == [16, *[1] * 16, 4, *[1] * 4]
    assert list(batch.failures) == [2, 7, 12, 17]
    assert batch.failures[2].reason == "MemoryError: allocation failed"
    assert batch.failures[2].is_retryable
    assert batch.indices == [index for index in range(20) if index % 5 != 2]
    assert batch.values[:, 0].tolist() == [MASKS[index % 5].sum() for index in batch.indices]


def test_unavailable_family_aborts_batch(replace_fractal):
    def raise_unavailable(lesions, section):
        raise Unavailable("weights are missing")

    replace_fractal(compute_batch=raise_unavailable)
    with pytest.raises(Unavailable, match="weights are missing"):
        compute_features(IMAGES, ["fractal"], SETTINGS)


def test_wrong_column_count_is_reported(replace_fractal):
    replace_fractal(compute_batch=lambda lesions, section: [[1.0]])
    failure = compute_features(IMAGES[:1], ["fractal"], SETTINGS).failures[0]
    assert "'fractal' returned an array of shape (1, 1); expected (1, 28)" in failure.reason
