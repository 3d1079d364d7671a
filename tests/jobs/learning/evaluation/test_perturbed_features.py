import numpy as np

from features.computation import compute_features
from features.perturbations import COMBINED, perturb_image
from jobs.execution.lazy_pool import LazyWorkerPool
from jobs.learning.evaluation.perturbed_features import compute_perturbed_features
from jobs.table.feature_table import read_table


def test_workers_measure_a_seeded_perturbation_of_each_image(reference_run, scheduler):
    table = read_table(reference_run[0].with_name("store.zarr"))
    settings = table.settings
    image_ids = table.rows["id"][::-20].tolist()
    with LazyWorkerPool(settings, scheduler, None) as pool:
        rows = compute_perturbed_features(table.store, image_ids, settings, 3, pool)
    stored_rows = table.read_matrix(table.rows.index[::-20])
    for index, (rgb, mask) in enumerate(table.read_pixels(image_ids)):
        image = perturb_image(COMBINED, rgb, mask, np.random.default_rng((3, index)))
        expected = compute_features([image], settings.families, settings).values[0]
        np.testing.assert_allclose(rows[image_ids[index]], expected, rtol=1e-4, atol=1e-5)
        assert not np.allclose(expected, stored_rows[index], equal_nan=True)
