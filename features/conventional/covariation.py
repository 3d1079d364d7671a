"""The covariance of L*, a* and b* over the lesion's pixels."""

import numpy as np

from features.kernels import kernel
from features.lesion import Lesion
from features.measures.color_spaces import LEVEL_STEP
from features.measures.covariance import compute_covariance_features
from features.measures.run_length import ROW, START, STOP

_QUANTIZATION_VARIANCE = 1 / 12


def measure_lab_covariation(lesion: Lesion) -> np.ndarray:
    """Return `COVARIANCE_NAMES` for the lesion's pixels."""
    product_sums = np.zeros((3, 3), np.int64)
    _accumulate_products(lesion.get_planes("lab"), lesion.region.runs, product_sums)
    mean_levels = lesion.get_histograms("lab") @ np.arange(256) / lesion.area
    level_covariance = product_sums / lesion.area - np.outer(mean_levels, mean_levels)
    covariance = level_covariance * np.outer(LEVEL_STEP["lab"], LEVEL_STEP["lab"])
    return compute_covariance_features(covariance, _QUANTIZATION_VARIANCE)


@kernel
def _accumulate_products(planes: np.ndarray, runs: np.ndarray, product_sums: np.ndarray) -> None:
    for run in range(len(runs)):
        y = runs[run, ROW]
        start = runs[run, START]
        stop = runs[run, STOP]
        for i in range(3):
            for j in range(i + 1):
                first = planes[i, y, start:stop]
                second = planes[j, y, start:stop]
                run_sum = np.int32(0)
                for x in range(len(first)):
                    run_sum = np.int32(run_sum + np.int32(first[x]) * np.int32(second[x]))
                product_sums[j, i] = product_sums[i, j] = product_sums[i, j] + run_sum
