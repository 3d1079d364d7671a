"""The area A(k) of an intensity surface at increasing steps k, and the dimension that its slope gives."""

from dataclasses import dataclass

import numpy as np

from features import simd
from features.fractal.settings import Settings
from features.kernels import kernel
from features.lesion import Lesion
from features.measures.run_length import ROW, START, STOP
from features.measures.statistics import fit_slopes

_LANE_COUNT = 32
_SUM_LANE_COUNT = _LANE_COUNT // 4


@dataclass(frozen=True)
class HiguchiCurves:
    """ln A(k) against ln k^2 for R, G and B, with least-squares lines."""

    log_squared_steps: np.ndarray
    """Of shape (step_count,)."""
    log_areas: np.ndarray
    """Of shape (3, step_count). NaN where no cell fits in the lesion or the area is 0."""
    slopes: np.ndarray
    """Of shape (3,)."""

    @property
    def dimensions(self) -> np.ndarray:
        """The fractal dimension of each channel."""
        return 1 - self.slopes

    @property
    def fitted_log_areas(self) -> np.ndarray:
        """The values of the fitted lines at each step."""
        trends = self.slopes[:, None] * self.log_squared_steps
        intercepts = np.ma.masked_invalid(self.log_areas - trends).mean(1, keepdims=True)
        return trends + intercepts.filled(np.nan)

    def to_vector(self) -> np.ndarray:
        """Return all values of the family, in column order."""
        return np.concatenate([self.dimensions, [self.dimensions.mean()], self.log_areas.ravel()])


@np.errstate(divide="ignore", invalid="ignore")
def fit_higuchi_curves(lesion: Lesion, settings: Settings) -> HiguchiCurves:
    """Measure A(k) for k = 1 to `settings.max_step`, on the cells with all four corners in the lesion."""
    steps = np.arange(1, settings.max_step + 1)
    product_sums = np.zeros((3, len(steps)), np.int64)
    cell_counts = np.zeros(len(steps), np.int64)
    mask = lesion.cropped_mask.view(np.uint8)
    _accumulate_cells(lesion.get_planes("rgb"), mask, lesion.region.runs, product_sums, cell_counts)
    log_areas = np.log(np.where(product_sums > 0, product_sums, np.nan) / cell_counts / steps**4)
    log_squared_steps = 2 * np.log(steps)
    return HiguchiCurves(log_squared_steps, log_areas, fit_slopes(log_squared_steps, log_areas))


@kernel
def _accumulate_cells(
    planes: np.ndarray, mask: np.ndarray, runs: np.ndarray, product_sums: np.ndarray, cell_counts: np.ndarray
) -> None:
    """For each step, count the cells and sum ab + cd, the products of the differences along their sides.

    The grids of all offsets (m, m) together contain the pixels whose row and column are congruent modulo the
    step. Visiting every pixel and masking the others is faster than striding, because it vectorizes.
    """
    height, width = mask.shape
    max_step = len(cell_counts)
    grid_pattern = np.empty(width + max_step + _LANE_COUNT, np.uint8)
    lanes = simd.enumerate_lanes(np.uint8, _LANE_COUNT)
    for step in range(1, max_step + 1):
        for x in range(len(grid_pattern)):
            grid_pattern[x] = x % step == 0
        below = step * width
        for run in range(len(runs)):
            y = runs[run, ROW]
            start = runs[run, START]
            length = min(runs[run, STOP], width - step) - start
            if y + step >= height:
                continue
            phase = (start - y) % step
            for channel in range(3):
                cell_count = 0
                run_sums = simd.fill(np.uint32(0), _SUM_LANE_COUNT)
                for x in range(0, length, _LANE_COUNT):
                    index = y * width + start + x
                    corners = simd.load(grid_pattern, phase + x, _LANE_COUNT)
                    for offset in (step, below, below + step):
                        corners = corners & simd.load_padded(mask, index + offset, _LANE_COUNT)
                    is_cell = (corners != 0) & (lanes < min(length - x, _LANE_COUNT))
                    cell_count += simd.count_true(is_cell)
                    index += channel * mask.size
                    p = simd.load_padded(planes, index, _LANE_COUNT)
                    q = simd.load_padded(planes, index + step, _LANE_COUNT)
                    r = simd.load_padded(planes, index + below + step, _LANE_COUNT)
                    s = simd.load_padded(planes, index + below, _LANE_COUNT)
                    a = simd.split_pairs(simd.select(is_cell, simd.subtract_absolute(p, q), 0), np.uint16)
                    b = simd.split_pairs(simd.subtract_absolute(q, r), np.uint16)
                    c = simd.split_pairs(simd.select(is_cell, simd.subtract_absolute(r, s), 0), np.uint16)
                    d = simd.split_pairs(simd.subtract_absolute(s, p), np.uint16)
                    for products in (a[0] * b[0], a[1] * b[1], c[0] * d[0], c[1] * d[1]):
                        even, odd = simd.split_pairs(products, np.uint32)
                        run_sums = run_sums + (even + odd)
                product_sums[channel, step - 1] += simd.sum_lanes(run_sums)
            cell_counts[step - 1] += cell_count
