"""Properties that hold for every default family and for any mask."""

import os
import subprocess
import sys

import numpy as np
import pytest
from scipy import ndimage

import features
from features.families import compute_family
from features.lesion import Lesion
from features.registry import DEFAULT_FAMILIES
from features.settings import FeatureSettings
from tests.features.samples import (
    compute_named_values,
    make_blob_mask,
    make_disk_mask,
    make_image,
    make_label_map,
    make_lesion,
)

SHAPE = (48, 67)
Y, X = np.indices(SHAPE)
DEGENERATE_MASKS = {
    "one pixel": (Y == 20) & (X == 30),
    "last pixel": (Y == 47) & (X == 66),
    "four corners": (Y % 47 == 0) & (X % 66 == 0),
    "row": Y == 0,
    "column": X == 66,
    "diagonal": Y == X,
    "ring": make_disk_mask(SHAPE, 22) & ~make_disk_mask(SHAPE, 15),
    "thin ring": make_disk_mask(SHAPE, 22) & ~make_disk_mask(SHAPE, 20.5),
    "two components": make_disk_mask(SHAPE, 9, (10, 10)) | make_disk_mask(SHAPE, 12, (34, 52)),
    "checkerboard": (Y + X) % 2 == 0,
    "comb": (X % 2 == 0) | (Y == 47),
    "whole frame": Y >= 0,
    "all but one pixel": (Y != 20) | (X != 30),
}
MAXIMAL_SETTINGS = FeatureSettings(
    graph={"nodes": 100, "compactness": 1, "weighting": "gaussian"},
    abruptness={"radii": (1, 2, 100), "contraction": "dynamic_scaling", "levels": 256, "step_width": 100},
    fractal={"max_step": 64},
    color={"space": "hsv", "palette": [[level] * 3 for level in range(250)]},
)
MINIMAL_SETTINGS = FeatureSettings(
    graph={"nodes": 3, "compactness": 100}, abruptness={"radii": (1,), "step_width": 1}
)


def assert_families_accept_mask(mask):
    noise = np.random.default_rng(0).integers(0, 256, (*mask.shape, 3), np.uint8)
    for image in (noise, np.full_like(noise, 150), np.zeros_like(noise), np.full_like(noise, 255)):
        for settings in (FeatureSettings(), MAXIMAL_SETTINGS, MINIMAL_SETTINGS):
            lesion = Lesion(image, mask)
            rows = {name: compute_family([lesion], name, settings)[0] for name in DEFAULT_FAMILIES}
            assert rows["conventional"][0] == rows["color"][0] == mask.sum()
            assert not any((abs(row) > 1e8).any() for row in rows.values())


def compute_all_values(lesion, families=DEFAULT_FAMILIES):
    return {
        f"{family}.{name}": value
        for family in families
        for name, value in compute_named_values(lesion, family).items()
    }


def find_changed_columns(first, second):
    return {name for name in first if not np.array_equal(first[name], second[name], equal_nan=True)}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", DEGENERATE_MASKS)
def test_families_accept_degenerate_masks(name):
    assert_families_accept_mask(DEGENERATE_MASKS[name])


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("shape", [(1, 1), (1, 200), (200, 1), (2, 3)])
def test_families_accept_degenerate_frames(shape):
    assert_families_accept_mask(np.ones(shape, bool))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("seed", range(4, 12))
def test_families_accept_random_masks(seed):
    shape = tuple(np.random.default_rng(seed).integers(4, 70, 2))
    assert_families_accept_mask(make_label_map(seed, shape, scale=seed / 4 - 0.9) > seed % 3)


@pytest.mark.slow
def test_kernels_stay_within_array_bounds(tmp_path):
    environment = os.environ | {"NUMBA_BOUNDSCHECK": "1", "NUMBA_CACHE_DIR": str(tmp_path)}
    command = [sys.executable, "-m", "pytest", "-q", "-x", __file__]
    process = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    assert process.returncode == 0, process.stdout


def test_lesion_too_small_for_graph_keeps_other_features():
    mask = make_disk_mask((60, 60), 4)
    lesion = Lesion(make_image(mask), mask)
    assert np.isnan(list(compute_named_values(lesion, "graph").values())).all()
    assert np.isfinite(compute_named_values(lesion, "graph", nodes=5)["color_gft_weighted_energy"])
    assert np.isfinite(compute_named_values(lesion, "conventional")["lab_l_glcm_contrast"])
    assert np.isfinite(compute_named_values(lesion, "fractal")["dimension_mean"])


@pytest.mark.parametrize("seed", range(3))
def test_pixels_outside_mask_change_only_skin_features(seed):
    lesion = make_lesion(seed)
    noise = np.random.default_rng(seed).integers(120, 256, lesion.image.shape).astype(np.uint8)
    modified_lesion = Lesion(np.where(lesion.mask[..., None], lesion.image, noise), lesion.mask)
    changed = find_changed_columns(compute_all_values(lesion), compute_all_values(modified_lesion))
    assert "color.skin_lab_l_sd" in changed
    assert not {name for name in changed if not any(part in name for part in ("skin", "relative", "sector"))}


@pytest.mark.parametrize("seed", range(3))
def test_distant_pixels_change_no_feature(seed):
    mask = make_blob_mask(seed, (200, 256))
    image = make_image(mask, seed)
    is_distant = ndimage.distance_transform_edt(~mask) > 50
    modified_image = np.where(is_distant[..., None], np.uint8([250, 240, 90]), image)
    before = features.extract(image, mask, settings={"size": 256})
    after = features.extract(modified_image, mask, settings={"size": 256})
    assert not find_changed_columns(before, after)


def test_translation_changes_only_centroids():
    mask = make_blob_mask(0, (200, 256))
    image = make_image(mask)
    before = compute_all_values(Lesion(image, mask))
    after = compute_all_values(Lesion(np.roll(image, (7, -13), (0, 1)), np.roll(mask, (7, -13), (0, 1))))
    assert find_changed_columns(before, after) == {name for name in before if "centroid" in name}


def test_values_do_not_depend_on_family_order_or_batch():
    expected = compute_all_values(make_lesion())
    assert not find_changed_columns(expected, compute_all_values(make_lesion(), DEFAULT_FAMILIES[::-1]))
    for name in DEFAULT_FAMILIES:
        batch = compute_family([make_lesion(1), make_lesion(), make_lesion(2)], name, FeatureSettings())
        assert batch[1].tolist() == [value for key, value in expected.items() if key.startswith(f"{name}.")]


def test_kernels_compile_one_signature_for_any_input():
    features.warm_up()
    lesion = make_lesion()
    read_only_image = lesion.image.copy()
    read_only_image.flags.writeable = False
    features.extract(read_only_image, lesion.mask, settings={"size": 160})
    features.extract(np.asfortranarray(lesion.image), np.asfortranarray(lesion.mask), settings={"size": 160})
    for mask in DEGENERATE_MASKS.values():
        compute_all_values(Lesion(make_image(mask), mask))
    modules = [module for name, module in sys.modules.items() if name.startswith("features.")]
    kernels = {value for module in modules for value in vars(module).values() if hasattr(value, "py_func")}
    assert len(kernels) > 25
    assert {kernel.__name__: kernel.signatures for kernel in kernels if len(kernel.signatures) > 1} == {}
