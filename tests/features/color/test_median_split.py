import numpy as np
import pytest
from scipy import ndimage
from skimage import measure

from features.color import Settings
from features.color.analysis import analyze_colors
from features.color.columns import SEGMENT_MEASURE_NAMES
from features.lesion import Lesion
from features.measures.color_spaces import LEVEL_STEP
from tests.features.samples import compute_named_values, make_disk_mask, make_lesion, select_by_prefix

LUMINANCE_WEIGHTS = (0.30, 0.59, 0.11)


def find_median_threshold(values):
    return min(np.unique(values)[:-1], key=lambda level: abs((values <= level).mean() - 0.5))


def compute_expected_measures(lesion, segment, skin_color):
    image = lesion.image.astype(float)
    mask = lesion.mask
    lesion_size = np.sqrt(lesion.area)
    ring = mask & ~ndimage.binary_erosion(mask)
    other_segments = mask & ~segment
    blobs = measure.label(segment)
    blob_areas = np.bincount(blobs.ravel())
    largest_blob = blobs == blob_areas[1:].argmax() + 1
    mean_color = image[segment].mean(0)
    points = np.argwhere(segment)
    offsets = points - np.argwhere(mask).mean(0)
    inner_boundary = segment & ndimage.binary_dilation(other_segments)
    outer_boundary = other_segments & ndimage.binary_dilation(segment)
    color_drop = image[inner_boundary].mean(0) - image[outer_boundary].mean(0)
    expected = {
        "area": segment.sum(),
        "area_share": segment.sum() / mask.sum(),
        "ring_value": segment[ring].mean(),
        "ring_ratio": segment.sum() / ring.sum(),
        "blobs": blobs.max(),
        "filled_blobs": measure.label(ndimage.binary_fill_holes(segment & (blob_areas[blobs] >= 26))).max(),
        "largest_blob_area": largest_blob.sum(),
        "largest_blob_filled_area": ndimage.binary_fill_holes(largest_blob).sum(),
        "largest_blob_share": largest_blob.sum() / segment.sum(),
        "luminance": mean_color @ LUMINANCE_WEIGHTS,
        "relative_luminance": (mean_color - skin_color) @ LUMINANCE_WEIGHTS,
        "skin_distance": np.linalg.norm(mean_color - skin_color),
        "red_chromaticity": mean_color[0] / mean_color.sum(),
        "centroid_y": points[:, 0].mean(),
        "centroid_x": points[:, 1].mean(),
        "distance": np.linalg.norm(offsets.mean(0)),
        "normalized_distance": np.linalg.norm(offsets.mean(0)) / np.sqrt(segment.sum()),
        "mean_distance": np.hypot(*offsets.T).mean(),
        "normalized_mean_distance": np.hypot(*offsets.T).mean() / lesion_size,
    }
    colors = {
        "mean": mean_color,
        "relative": mean_color - skin_color,
        "drop": color_drop,
        "normalized_drop": color_drop / lesion_size,
    }
    for name, rgb in colors.items():
        expected |= {f"{name}_{channel}": value for channel, value in zip("rgb", rgb, strict=True)}
    for prefix, pixels in (("", segment), ("largest_blob_", largest_blob)):
        total = measure.perimeter_crofton(pixels)
        external = measure.perimeter_crofton(ndimage.binary_fill_holes(pixels))
        for part, length in {"": total, "external_": external, "internal_": total - external}.items():
            expected[f"{prefix}{part}perimeter"] = length
            expected[f"normalized_{prefix}{part}perimeter"] = length / lesion_size
    return expected


def make_concentric_lesion():
    """The largest blob of the darkest color lies in a hole of a thinner ring of that color."""
    rings = sum(make_disk_mask((120, 160), radius).astype(int) for radius in (50, 44, 42, 34, 22))
    return Lesion(np.array([210, 160, 30, 120, 70, 30], np.uint8)[rings, None].repeat(3, -1), rings > 0)


@pytest.mark.parametrize("space", ["rgb", "hsv", "lab", "luv"])
def test_median_split_halves_widest_bin_three_times(space):
    lesion = make_lesion(1)
    pixels = lesion.get_planes(space)[:, lesion.cropped_mask].T * LEVEL_STEP[space]
    bins = [np.arange(len(pixels))]
    for _ in range(3):
        ranges = np.array([np.ptp(pixels[indices], axis=0) for indices in bins])
        widest_bin, channel = np.unravel_index(ranges.argmax(), ranges.shape)
        indices = bins[widest_bin]
        values = pixels[indices, channel]
        threshold = find_median_threshold(values)
        bins[widest_bin] = indices[values <= threshold]
        bins.append(indices[values > threshold])
    rgb = lesion.image[lesion.mask]
    bins.sort(key=lambda indices: rgb[indices].mean(0) @ LUMINANCE_WEIGHTS)

    labels = analyze_colors(lesion, Settings(space=space)).median_split.label_map[lesion.cropped_mask]

    for label, indices in enumerate(bins, 1):
        assert np.array_equal(np.flatnonzero(labels == label), indices)


@pytest.mark.parametrize("lesion", [*map(make_lesion, range(3)), make_concentric_lesion()])
def test_segment_measures_match_scipy_and_scikit_image(lesion):
    values = compute_named_values(lesion, "color")
    label_map = np.zeros(lesion.mask.shape, int)
    label_map[lesion.box] = analyze_colors(lesion, Settings()).median_split.label_map
    skin_color = np.array([values[f"skin_{channel}"] for channel in "rgb"])
    for label in range(1, 5):
        actual = {name: values[f"split{label}_{name}"] for name in SEGMENT_MEASURE_NAMES}
        expected = compute_expected_measures(lesion, label_map == label, skin_color)
        assert actual == pytest.approx(expected, rel=1e-4, abs=1e-5)


def test_third_segment_is_nan_for_two_color_lesion():
    image = np.where(make_disk_mask((80, 80), 10), 40, 120).astype(np.uint8)[..., None].repeat(3, -1)
    values = compute_named_values(Lesion(image, make_disk_mask((80, 80), 25)), "color")
    assert values["split1_mean_r"] == 40
    assert values["split2_mean_r"] == 120
    assert np.isnan(select_by_prefix(values, "split3")).all()
