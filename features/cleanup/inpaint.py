"""Inpainting of thin holes by directional interpolation, which is much faster than `cv2.inpaint`."""

import cv2
import numpy as np

from features import simd
from features.image.morphology import scale_length
from features.kernels import kernel
from features.measures.regions import Regions
from features.measures.run_length import ROW, START, STOP

_RAY_DIRECTIONS = ((0, 1), (0, -1), (1, 0), (-1, 0), (1, 1), (-1, -1), (1, -1), (-1, 1))
_LANE_COUNT = 16
_PIXEL_LANES = 4
_RAY_LENGTH = 14
"""In pixels at working size 750."""


def inpaint_holes(rgb: np.ndarray, hole_mask: np.ndarray) -> np.ndarray:
    """Interpolate each hole pixel from the nearest intact pixel along each of eight rays.

    Parameters
    ----------
    rgb : ndarray of shape (height, width, 3), uint8
    hole_mask : ndarray of shape (height, width), uint8
        Non-zero on the pixels to replace.

    Returns
    -------
    ndarray of shape (height, width, 3), uint8
        A new image. A hole pixel with no intact pixel in range keeps its value.
    """
    inpainted = np.array(rgb, order="C")
    ray_length = scale_length(_RAY_LENGTH, rgb, minimum=8)
    # No ray ends in the padding, because that counts as a hole.
    margins = (ray_length, ray_length, ray_length, ray_length + _LANE_COUNT)
    padded_holes = cv2.copyMakeBorder(hole_mask, *margins, cv2.BORDER_CONSTANT, value=(1,))
    _interpolate_in_place(inpainted, padded_holes, Regions.from_labels(hole_mask > 0).runs, ray_length)
    return inpainted


@kernel
def _interpolate_in_place(
    rgb: np.ndarray, padded_holes: np.ndarray, runs: np.ndarray, ray_length: int
) -> None:
    """Cast each ray from a vector of adjacent pixels at once, and then interpolate pixel by pixel."""
    width = rgb.shape[1]
    stride = padded_holes.shape[1]
    # With inverse distance weights, two opposite rays interpolate linearly. Distance 0 means no end point.
    weights = np.zeros((len(_RAY_DIRECTIONS), ray_length))
    for ray, (row_step, column_step) in enumerate(_RAY_DIRECTIONS):
        for distance in range(1, ray_length):
            weights[ray, distance] = 1 / (distance * (2**0.5 if row_step and column_step else 1.0))
    distances = np.empty((len(_RAY_DIRECTIONS), _LANE_COUNT), np.uint16)
    color = np.empty(_PIXEL_LANES)
    for run in range(len(runs)):
        row = runs[run, ROW]
        for start in range(runs[run, START], runs[run, STOP], _LANE_COUNT):
            origin = (row + ray_length) * stride + start + ray_length
            for ray, (row_step, column_step) in enumerate(_RAY_DIRECTIONS):
                nearest = simd.fill(np.uint16(0), _LANE_COUNT)
                for distance in range(ray_length - 1, 0, -1):
                    index = origin + distance * (row_step * stride + column_step)
                    nearest = simd.select(simd.load(padded_holes, index, _LANE_COUNT) != 0, nearest, distance)
                simd.store(distances, ray * _LANE_COUNT, nearest)
            for lane in range(min(runs[run, STOP] - start, _LANE_COUNT)):
                sums = simd.fill(0.0, _PIXEL_LANES)
                total_weight = 0.0
                for ray in range(len(_RAY_DIRECTIONS)):
                    row_step, column_step = _RAY_DIRECTIONS[ray]
                    distance = distances[ray, lane]
                    pixel = row * width + start + lane + distance * (row_step * width + column_step)
                    levels = simd.convert(simd.load_padded(rgb, 3 * pixel, _PIXEL_LANES), np.float64)
                    sums = sums + levels * weights[ray, distance]
                    total_weight += weights[ray, distance]
                if total_weight:
                    simd.store(color, 0, sums / total_weight + 0.5)
                    for channel in range(3):
                        rgb[row, start + lane, channel] = color[channel]
