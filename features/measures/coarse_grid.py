"""A region's colors downsampled to a small grid, on which multi-scale filtering is cheap."""

import math
from dataclasses import dataclass

import cv2
import numpy as np

from features import simd
from features.kernels import kernel
from features.measures.regions import Regions
from features.measures.run_length import ROW, START, STOP

_LANE_COUNT = 16
_MARGIN_CELLS = 2
_COVERAGE = 3
"""Index of the coverage in the last axis of `CoarseGrid.sums`."""
_MIN_COVERAGE = 0.5001
"""Slightly above 0.5, which many cells equal exactly, so that rounding errors cannot change the mask."""


@dataclass(frozen=True)
class CoarseGrid:
    """Cell averages to which no pixel outside the region contributes.

    Attributes
    ----------
    sums : float64 ndarray of shape (row_count, column_count, 4)
        Each cell's three channel means multiplied by its coverage, followed by the coverage.
    """

    sums: np.ndarray

    @classmethod
    def from_planes(cls, planes: np.ndarray, region: Regions, scale: float) -> "CoarseGrid":
        """Resample a region to a grid with a margin of two empty cells.

        Parameters
        ----------
        planes : uint8 ndarray of shape (3, height, width)
        region : Regions
            The pixels to average.
        scale : float
            Cells per pixel along each axis.
        """
        # Integer blocks are summed first, because cv2.resize is slow on a large four-channel array.
        block_size = max(int(0.5 / scale), 1)
        row_count = math.ceil(planes.shape[1] / block_size)
        column_count = math.ceil(planes.shape[2] / block_size)
        block_sums = np.zeros((row_count, column_count, 4))
        _sum_blocks(planes, region.runs, block_size, block_sums)
        grid_width = max(round(column_count * block_size * scale), 1)
        grid_height = max(round(row_count * block_size * scale), 1)
        interpolation = cv2.INTER_AREA if scale < 1 else cv2.INTER_LINEAR
        sums = cv2.resize(block_sums, (grid_width, grid_height), interpolation=interpolation) / block_size**2
        margin = _MARGIN_CELLS
        return cls(cv2.copyMakeBorder(sums, margin, margin, margin, margin, cv2.BORDER_CONSTANT))

    @property
    def coverage(self) -> np.ndarray:
        """The fraction of each cell that lies in the region."""
        return self.sums[..., _COVERAGE]

    @property
    def mask(self) -> np.ndarray:
        """True on the cells of which more than half lies in the region."""
        return self.coverage > _MIN_COVERAGE

    def blur_colors(self, sigmas: tuple[int, ...], cells: np.ndarray | slice = slice(None)) -> np.ndarray:
        """Compute Gaussian-weighted mean colors within the region (normalized convolution).

        Parameters
        ----------
        sigmas : tuple of int
            Standard deviations in cells. 0 gives each cell's own mean.
        cells : bool ndarray of shape (row_count, column_count), optional
            The cells to return. The default is the whole grid.

        Returns
        -------
        ndarray of shape (sigma_count, row_count, column_count, 3) or (sigma_count, cell_count, 3)
        """
        grids = (apply_gaussian_blur(self.sums, sigma) if sigma else self.sums for sigma in sigmas)
        sums = np.array([grid[cells] for grid in grids])
        return sums[..., :_COVERAGE] / sums[..., _COVERAGE:]


def apply_gaussian_blur(values: np.ndarray, sigma: int) -> np.ndarray:
    """Convolve with a Gaussian truncated at 3 sigma, with zero padding."""
    return cv2.GaussianBlur(values, (6 * sigma + 1,) * 2, sigma, borderType=cv2.BORDER_CONSTANT)


@kernel
def _sum_blocks(planes: np.ndarray, runs: np.ndarray, block_size: int, block_sums: np.ndarray) -> None:
    """Sum the three planes and the mask over each block: first by column, then across the columns."""
    _, height, width = planes.shape
    stride = block_sums.shape[1] * block_size + _LANE_COUNT
    column_sums = np.zeros((4, stride), np.uint32)
    lanes = simd.enumerate_lanes(np.uint8, _LANE_COUNT)
    for run in range(len(runs)):
        y = runs[run, ROW]
        stop = runs[run, STOP]
        for x in range(runs[run, START], stop, _LANE_COUNT):
            is_in_run = lanes < min(stop - x, _LANE_COUNT)
            for channel in range(4):
                levels = simd.fill(np.uint8(1), _LANE_COUNT)
                if channel != _COVERAGE:
                    levels = simd.load_padded(planes, (channel * height + y) * width + x, _LANE_COUNT)
                increments = simd.convert(simd.select(is_in_run, levels, 0), np.uint32)
                index = channel * stride + x
                simd.store(column_sums, index, simd.load(column_sums, index, _LANE_COUNT) + increments)
        if run + 1 < len(runs) and runs[run + 1, ROW] // block_size == y // block_size:
            continue
        for column in range(block_sums.shape[1]):
            first_sum = second_sum = third_sum = pixel_count = 0
            for i in range(np.uint32(column * block_size), np.uint32((column + 1) * block_size)):
                first_sum += column_sums[0, i]
                second_sum += column_sums[1, i]
                third_sum += column_sums[2, i]
                pixel_count += column_sums[_COVERAGE, i]
            block_sums[y // block_size, column] = (first_sum, second_sum, third_sum, pixel_count)
        column_sums[:] = 0
