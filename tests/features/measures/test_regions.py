import numpy as np
import pytest
from scipy import ndimage
from skimage import measure

from features.measures.regions import Regions
from features.measures.run_length import ROW, START


def test_label_map_round_trips(label_map):
    assert np.array_equal(Regions.from_labels(label_map, 3).to_label_map(label_map.shape), label_map)


@pytest.mark.parametrize("diagonal", [False, True])
def test_components_match_scikit_image(label_map, diagonal):
    expected = measure.label(label_map, connectivity=1 + diagonal)
    components = Regions.from_labels(label_map, 3).find_components(diagonal=diagonal)
    runs = components.runs
    assert np.array_equal(components.run_labels + 1, expected[runs[:, ROW], runs[:, START]])
    assert np.array_equal(components.areas, np.bincount(expected.ravel())[1:])


def test_fill_holes_matches_scipy(label_map):
    for mask in (label_map == 2, label_map > 0):
        filled = Regions.from_labels(mask).fill_holes().to_label_map(mask.shape)
        assert np.array_equal(filled, ndimage.binary_fill_holes(mask))


def test_adjacent_pairs_are_4_connected(label_map):
    labels = measure.label(label_map, connectivity=1) - 1
    shifted_maps = [(labels[1:], labels[:-1]), (labels[:, 1:], labels[:, :-1])]
    pairs = {
        frozenset(pair)
        for first, second in shifted_maps
        for pair in zip(first.flat, second.flat, strict=True)
    }
    actual = Regions.from_labels(label_map, 3).find_components(diagonal=False).find_adjacent_pairs()
    assert set(map(frozenset, actual)) == {pair for pair in pairs if len(pair) == 2 and -1 not in pair}


def test_sums_and_histograms_match_numpy(label_map):
    planes = np.random.default_rng(0).integers(0, 256, (3, *label_map.shape), np.uint8)
    regions = Regions.from_labels(label_map, 3)
    for label in range(3):
        pixels = planes[:, label_map == label + 1]
        histograms = [np.bincount(channel, minlength=256) for channel in pixels]
        assert np.array_equal(regions.sum_planes(planes)[label], pixels.sum(1))
        assert np.array_equal(regions.compute_histograms(planes)[label], histograms)
        assert np.array_equal(regions.compute_histograms(planes[1:2])[label], histograms[1:2])
