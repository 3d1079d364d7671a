import numpy as np
import pytest
from scipy import ndimage
from skimage.filters import threshold_isodata
from sklearn.cluster import DBSCAN

from features.segmentation.dbscan import compute_intermeans_threshold, remove_noise_points
from tests.features.drawn_lesions import draw_lesion


@pytest.mark.parametrize(("eps", "min_samples"), [(5, 60), (2, 10)])
def test_clustered_points_match_scikit_learn(eps, min_samples):
    rng = np.random.default_rng(eps)
    point_mask = ndimage.gaussian_filter(rng.normal(size=(70, 90)), 4) + rng.normal(0, 0.04, (70, 90)) > 0
    expected = DBSCAN(eps=eps, min_samples=min_samples).fit_predict(np.argwhere(point_mask)) >= 0
    clustered_mask = remove_noise_points(point_mask, eps)
    assert 0 < expected.mean() < 1
    assert np.array_equal(clustered_mask[point_mask], expected)
    assert not clustered_mask[~point_mask].any()


@pytest.mark.parametrize("radius", [0.1, 0.3, 0.5])
def test_intermeans_threshold_matches_scikit_image_isodata(radius):
    blue = draw_lesion((96, 128), radius=radius)[0][..., 2]
    threshold = compute_intermeans_threshold(np.bincount(blue.ravel(), minlength=256))
    assert threshold in threshold_isodata(blue, return_all=True)
