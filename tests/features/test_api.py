import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import Image
from pydantic import ValidationError
from threadpoolctl import threadpool_info

import features
from features.errors import InvalidImageError, NoLesion
from features.families import get_columns
from features.registry import DEFAULT_FAMILIES
from features.settings import FeatureSettings
from tests.features.samples import make_blob_mask, make_disk_mask, make_image

MASK = make_blob_mask(0, (240, 320), 80)
IMAGE = make_image(MASK)
SETTINGS = {"size": 128}


def test_extract_gives_equal_values_for_all_input_types(tmp_path):
    Image.fromarray(IMAGE).save(tmp_path / "image.png")
    Image.fromarray(MASK).save(tmp_path / "mask.png")
    expected = features.extract(IMAGE, MASK, settings=SETTINGS)
    columns = [column for name in DEFAULT_FAMILIES for column in get_columns(name, FeatureSettings())]
    assert list(expected) == columns
    assert len(expected) == 2033
    for image, mask in [
        (tmp_path / "image.png", str(tmp_path / "mask.png")),
        (Image.fromarray(IMAGE).convert("RGBA"), Image.fromarray(MASK).convert("RGB")),
        (IMAGE / 255, MASK.astype(float)),
        (IMAGE.astype(np.uint16) * 257, MASK.astype(np.uint8)),
        (IMAGE.astype(int), MASK[..., None] * 255),
    ]:
        np.testing.assert_equal(features.extract(image, mask, settings=FeatureSettings(**SETTINGS)), expected)


def test_extract_selects_families_and_settings_by_name():
    settings = SETTINGS | {"fractal": {"max_step": 3}}
    assert len(features.extract(IMAGE, MASK, families="fractal", settings=settings)) == 13
    assert (
        len(features.extract(IMAGE, MASK, families="fractal, abruptness,fractal", settings=settings)) == 166
    )


def test_extract_rejects_unknown_family_and_setting():
    with pytest.raises(ValueError, match="unknown feature family 'colour'; expected one of graph"):
        features.extract(IMAGE, MASK, families=["colour"])
    with pytest.raises(ValidationError, match=r"graph\.node"):
        features.extract(IMAGE, MASK, settings={"graph": {"node": 5}})


@pytest.mark.parametrize(
    ("image", "mask", "error_class", "message"),
    [
        (IMAGE, MASK & False, NoLesion, "empty"),
        (IMAGE * 0, None, NoLesion, "black"),
        (IMAGE * 0, MASK, NoLesion, "black"),
        (IMAGE, MASK[:100], InvalidImageError, "320 x 100"),
        (np.moveaxis(IMAGE, -1, 0), MASK, InvalidImageError, r"\(3, 240, 320\)"),
        (IMAGE * np.nan, MASK, InvalidImageError, "NaN"),
        (IMAGE - 128.0, MASK, InvalidImageError, "scale them"),
        (__file__, MASK, InvalidImageError, "test_api.py"),
    ],
)
def test_extract_rejects_invalid_input(image, mask, error_class, message):
    with pytest.raises(error_class, match=message):
        features.extract(image, mask, settings=SETTINGS)


def test_extract_preserves_input_arrays_and_thread_settings():
    image = IMAGE.copy()
    mask = MASK.copy()
    original_thread_count = cv2.getNumThreads()
    features.warm_up()
    thread_pools = threadpool_info()
    cv2.setNumThreads(3)
    try:
        features.extract(image, mask, settings={"size": 320})
        assert cv2.getNumThreads() == 3
        assert threadpool_info() == thread_pools
    finally:
        cv2.setNumThreads(original_thread_count)
    assert np.array_equal(image, IMAGE)
    assert np.array_equal(mask, MASK)


def test_superpixel_graph_rejects_small_lesion():
    mask = make_disk_mask((60, 60), 4)
    with pytest.raises(NoLesion, match=r"graph\.nodes=20"):
        features.superpixel_graph(make_image(mask), mask, settings={"size": 60})


def test_heavy_libraries_are_imported_only_when_needed():
    script = """
import sys
import features
from features.families import build_recipe, get_columns
from features.registry import DEFAULT_FAMILIES, list_families
from features.settings import FeatureSettings

for name in list_families():
    get_columns(name, FeatureSettings())
    build_recipe(name, FeatureSettings())
assert not {"numpy", "numba", "cv2", "PIL", "torch", "transformers", "huggingface_hub"} & set(sys.modules)

from features.kernels import is_compiled
from features.segmentation import segment_image
from tests.features.drawn_lesions import draw_lesion

features.warm_up()
assert is_compiled(DEFAULT_FAMILIES)
assert segment_image(draw_lesion((96, 128))[0]).mask.any()
assert not {"sklearn", "pandas", "skimage", "networkx", "torch", "onnx", "onnxruntime"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True, cwd=Path(__file__).parents[2])
