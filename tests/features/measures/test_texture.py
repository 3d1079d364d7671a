"""Co-occurrence matrices, local binary patterns and pyramid features."""

import numpy as np
import pytest
from scipy import ndimage, stats
from skimage import feature

from features.measures.column_names import HARALICK_NAMES, PYRAMID_NAMES
from features.measures.cooccurrence import compute_cooccurrence, compute_haralick_features
from features.measures.lbp import compute_lbp_codes
from features.measures.pyramid import compute_pyramid_features
from features.measures.regions import Regions
from tests.features.samples import make_blob_mask, make_label_map, make_smooth_noise

ANGLES = np.arange(4) * np.pi / 4
SCIKIT_IMAGE_PROPERTIES = (
    "contrast",
    "dissimilarity",
    "homogeneity",
    "energy",
    "correlation",
    "entropy",
    "variance",
)


def make_plane(seed, shape, scale=1.0):
    return np.clip(128 + 40 * make_smooth_noise(seed, shape, scale), 0, 255).astype(np.uint8)


def compute_expected_matrices(plane, mask, low, high):
    levels = (np.clip(plane, low, high).astype(int) - low) * 32 // (high - low + 1)
    return feature.graycomatrix(np.where(mask, levels, 32).astype(np.uint8), [1], ANGLES, 33)[:32, :32]


def compute_expected_haralick(probabilities):
    """Apply the definitions of the features that scikit-image does not have."""
    i, j = np.indices(probabilities.shape)
    weights = probabilities.ravel()
    sums = (i + j).ravel()
    differences = abs(i - j).ravel()
    independent = np.outer(probabilities.sum(0), probabilities.sum(1)).ravel()
    joint_entropy = stats.entropy(weights)
    cross_entropy = -(weights[weights > 0] * np.log(independent[weights > 0])).sum()
    return {
        "sum_average": (sums * weights).sum(),
        "sum_variance": np.cov(sums, aweights=weights, ddof=0),
        "sum_entropy": stats.entropy(np.bincount(sums, weights), base=2),
        "difference_variance": np.cov(differences, aweights=weights, ddof=0),
        "difference_entropy": stats.entropy(np.bincount(differences, weights), base=2),
        "information_1": (joint_entropy - cross_entropy) / stats.entropy(probabilities.sum(0)),
        "information_2": np.sqrt(1 - np.exp(-2 * (stats.entropy(independent) - joint_entropy))),
    }


def split_into_blocks(values, block_size):
    row_count, column_count = np.array(values.shape) // block_size
    cropped = values[: row_count * block_size, : column_count * block_size]
    return cropped.reshape(row_count, block_size, column_count, block_size).swapaxes(1, 2)


@pytest.mark.parametrize(("low", "high"), [(0, 255), (60, 190), (120, 130), (128, 128), (3, 249)])
def test_cooccurrence_matches_scikit_image_in_every_region(low, high):
    label_map = make_label_map(low)
    planes = [make_plane(seed, label_map.shape) for seed in (1, 2)]
    actual = compute_cooccurrence(planes, Regions.from_labels(label_map, 3), np.array([[low, high]] * 2))
    for label, plane_index in np.ndindex(3, 2):
        expected = compute_expected_matrices(planes[plane_index], label_map == label + 1, low, high)[:, :, 0]
        assert np.array_equal(actual[label, plane_index], np.moveaxis(expected, -1, 0))


def test_quantization_is_exact_for_every_range():
    ramp = np.tile(np.arange(256, dtype=np.uint8), (2, 1))
    ranges = np.array([[0, high] for high in range(256)])
    matrices = compute_cooccurrence([ramp] * 256, Regions.from_labels(np.ones_like(ramp)), ranges)
    for high, (_, _, vertical_matrix, _) in enumerate(matrices[0]):
        expected = np.bincount(np.minimum(np.arange(256), high) * 32 // (high + 1), minlength=32)
        assert np.array_equal(vertical_matrix.diagonal(), expected)


@pytest.mark.parametrize("seed", range(3))
def test_haralick_features_match_scikit_image_and_definitions(seed):
    mask = make_blob_mask(seed)
    plane = make_plane(seed, mask.shape, 0.5 + seed)
    counts = compute_expected_matrices(plane, mask, 20, 230)
    symmetric = counts + counts.transpose(1, 0, 2, 3)
    expected = {name: feature.graycoprops(symmetric, name).mean() for name in SCIKIT_IMAGE_PROPERTIES}
    expected["entropy"] /= np.log(2)
    rows = [
        compute_expected_haralick(matrix / matrix.sum()) for matrix in np.moveaxis(symmetric[:, :, 0], -1, 0)
    ]
    expected |= {name: np.mean([row[name] for row in rows]) for name in rows[0]}

    matrices = compute_cooccurrence([plane], Regions.from_labels(mask), np.array([[20, 230]]))
    actual = compute_haralick_features(matrices)[0, 0]

    assert dict(zip(HARALICK_NAMES, actual, strict=True)) == pytest.approx(expected, rel=1e-9)


def test_lbp_codes_match_scikit_image():
    mask = make_blob_mask(0)
    plane = make_plane(0, mask.shape, 0.7)
    interior = ndimage.binary_erosion(mask, np.ones((3, 3)))
    # Where a diagonal sample equals the center exactly, scikit-image's result depends on rounding.
    is_tied = np.zeros_like(mask)
    for dy, dx in [(1, 1), (1, -1), (-1, 1), (-1, -1)]:
        side_sums = np.roll(plane, dy, 0).astype(int) + np.roll(plane, dx, 1)
        is_tied |= (side_sums == 2 * plane.astype(int)) & (np.roll(plane, (dy, dx), (0, 1)) == plane)
    is_comparable = interior & ~is_tied
    expected = feature.local_binary_pattern(plane, 8, 1, "uniform")

    actual = compute_lbp_codes(plane, mask)

    assert is_comparable.sum() > 0.99 * interior.sum()
    assert np.array_equal(actual[is_comparable], expected[is_comparable])
    assert (actual[~interior] == 10).all()
    assert (compute_lbp_codes(np.full_like(plane, 7), mask)[interior] == 8).all()


def test_pyramid_features_match_definitions():
    mask = make_blob_mask(3, (121, 163))
    plane = make_plane(3, mask.shape)
    expected = {}
    mean_ranges = []
    for level, size in enumerate((2, 4, 8, 16), 1):
        blocks = split_into_blocks(plane.astype(float), size)[split_into_blocks(mask, size).all((2, 3))]
        mean_ranges.append(np.ptp(blocks, axis=(1, 2)).mean())
        low_pass = np.ones(size)
        high_pass = np.repeat([1, -1], size // 2)
        filters = {
            "h": np.outer(high_pass, low_pass),
            "v": np.outer(low_pass, high_pass),
            "d": np.outer(high_pass, high_pass),
            "a": np.outer(low_pass, low_pass),
        }
        for band, wavelet in filters.items():
            squares = (blocks * wavelet / size).sum((1, 2)) ** 2
            expected[f"haar_{band}{level}_energy"] = np.log1p(squares.mean())
            expected[f"haar_{band}{level}_entropy"] = stats.entropy(squares, base=len(squares))
    expected["box_dimension"] = 3 - np.polyfit(np.log([1, 3, 7, 15]), np.log(mean_ranges), 1)[0]
    (actual,) = compute_pyramid_features([plane], mask)
    np.testing.assert_allclose(actual, [expected[name] for name in PYRAMID_NAMES])


def test_box_dimension_increases_with_roughness():
    mask = np.ones((96, 96), bool)
    ramp = np.indices(mask.shape).sum(0).astype(np.uint8)
    planes = [ramp, *(make_plane(0, mask.shape, scale) for scale in (3, 1, 0.1))]
    with np.errstate(divide="ignore", invalid="ignore"):
        dimensions = compute_pyramid_features(planes, mask)[:, PYRAMID_NAMES.index("box_dimension")]
    assert dimensions[0] == pytest.approx(2)
    assert (np.diff(dimensions) > 0).all()
    assert dimensions[-1] < 3
