import numpy as np
import pytest

from features.lesion import Lesion
from features.measures.color_spaces import LEVEL_ORIGIN, LEVEL_STEP
from features.measures.nearest import assign_nearest_centers


@pytest.mark.parametrize("spatial_weight", [0.0, 0.7])
def test_assignment_matches_exhaustive_search(spatial_weight):
    rng = np.random.default_rng(1)
    lesion = Lesion(rng.integers(0, 256, (40, 53, 3), np.uint8), rng.random((40, 53)) < 0.9)
    mask = lesion.cropped_mask
    lab_planes = lesion.get_planes("lab")
    centers = rng.uniform((0, -60, -60, 0, 0), (100, 60, 60, 40, 53), (30, 5))
    lab = np.moveaxis(lab_planes, 0, -1) * LEVEL_STEP["lab"] + LEVEL_ORIGIN["lab"]
    points = np.dstack([lab, *np.indices((40, 53))])[mask]
    distances = ((points[:, None] - centers) ** 2 * (1, 1, 1, spatial_weight, spatial_weight)).sum(-1)

    label_map = assign_nearest_centers(lab_planes, lesion.region, centers, spatial_weight)

    assigned_distances = distances[np.arange(len(points)), label_map[mask] - 1]
    # The kernel compares squared distances at a resolution of 1/16.
    assert (assigned_distances - distances.min(1)).max() < 0.07
    assert not label_map[~mask].any()
