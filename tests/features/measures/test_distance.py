import numpy as np
import pytest
from scipy import ndimage

from features.measures.distance import compute_squared_distances


@pytest.mark.parametrize("max_distance", [1, 3, 17, 102])
def test_distances_match_clipped_scipy(max_distance):
    targets = np.random.default_rng(max_distance).random((90, 230)) < 0.02 / max_distance
    targets[5, 7] = True
    expected = np.minimum(np.rint(ndimage.distance_transform_edt(~targets) ** 2), max_distance**2)
    assert np.array_equal(compute_squared_distances(targets, max_distance), expected)
    assert (compute_squared_distances(np.zeros((4, 5), bool), max_distance) == max_distance**2).all()
