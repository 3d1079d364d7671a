"""Keypoints with 64-bit codes that survive rotation, mirroring, rescaling and changes of brightness.

A keypoint is an extremum of the difference of Gaussians. Its code holds the signs of the Fourier-Bessel
coefficients of the surrounding disk, after the disk is rotated and mirrored into a canonical pose.
"""

from functools import cache

import cv2
import numpy as np
from numpy.typing import NDArray

from features.kernels import kernel

MAX_KEYPOINTS = 160
POSE_LENGTH = 5
"""A pose is five bytes: x, y, scale, angle, and whether the disk was mirrored."""
LONG_SIDE_UNITS = 255
"""Length of an image's longer side, in the unit of a pose's x, y and scale."""
SCALE_STEPS_PER_OCTAVE = 32
ANGLE_STEPS = 256

_BASE_SIGMA = 1.3
_OCTAVE_COUNT = 3
_LEVELS_PER_OCTAVE = 3
_LEVEL_RATIO = 2 ** (1 / _LEVELS_PER_OCTAVE)
_MAX_CURVATURE_RATIO = 6.0
"""Rejects extrema on lines, such as hairs and the marks of a ruler."""
_MAX_SUBPIXEL_OFFSET = 0.7
_MIN_RESPONSE = 0.001
_LOG_LEVELS = np.log(np.arange(256, dtype=np.float32) + 30)
"""The logarithm makes contrast independent of exposure. The offset limits the gain on noise in shadows."""
_PATCH_SIZE = 16
_PATCH_RADIUS_SIGMAS = 8.0
_MIN_CLEARANCE_SIGMAS = 4.0
_MODE_COUNT = 33
_ORDER_PENALTY = 0.3
"""An error of the canonical angle disturbs a mode in proportion to its angular order."""


def detect_keypoints(
    gray: NDArray[np.uint8], is_content: NDArray[np.bool_]
) -> tuple[NDArray[np.uint8], NDArray[np.uint64]]:
    """Find the strongest keypoints of an image.

    Parameters
    ----------
    gray : uint8 ndarray of shape (height, width)
        About 50,000 pixels, and at least 8 on each side.
    is_content : bool ndarray of two dimensions
        A grid over the whole image. Keypoints keep a distance from its false cells.

    Returns
    -------
    poses : uint8 ndarray of shape (keypoint_count, POSE_LENGTH)
    codes : uint64 ndarray of shape (keypoint_count,)
        The least significant bits are the most repeatable.
    """
    pyramid = _build_pyramid(gray)
    extrema = [_find_extrema(differences) for differences in pyramid]
    octaves = np.repeat(np.arange(_OCTAVE_COUNT), [len(rows) for rows in extrema])
    x, y, levels, responses = np.concatenate(extrema).T
    sigmas = _BASE_SIGMA * _LEVEL_RATIO**levels
    strides = 2.0**octaves

    clearances = _measure_clearances(x * strides, y * strides, gray.shape, is_content)
    eligible = np.flatnonzero(clearances > _MIN_CLEARANCE_SIGMAS * sigmas * strides)
    priorities = np.abs(responses) * np.sqrt(sigmas * strides)
    selected = np.sort(eligible[np.argsort(-priorities[eligible], kind="stable")[:MAX_KEYPOINTS]])

    disks = np.column_stack([x, y, levels, _PATCH_RADIUS_SIGMAS * sigmas])[selected]
    patches = [
        _sample_patches(differences, disks[octaves[selected] == octave])
        for octave, differences in enumerate(pyramid)
    ]
    angles, is_mirrored, codes = _encode_patches(np.concatenate(patches), responses[selected] > 0)

    unit = LONG_SIDE_UNITS / max(gray.shape)
    poses = [
        (x * strides + 0.5)[selected] * unit,
        (y * strides + 0.5)[selected] * unit,
        SCALE_STEPS_PER_OCTAVE * (np.log2((sigmas * strides)[selected] * unit) + 2),
        np.rint(angles * ANGLE_STEPS / (2 * np.pi)) % ANGLE_STEPS,
        is_mirrored,
    ]
    return np.rint(np.column_stack(poses)).clip(0, 255).astype(np.uint8), codes


def _build_pyramid(gray: NDArray[np.uint8]) -> list[NDArray[np.float32]]:
    """Return each octave's differences of Gaussians, with shape (level, y, x)."""
    image = cv2.GaussianBlur(cv2.LUT(gray, _LOG_LEVELS), (0, 0), _BASE_SIGMA)
    pyramid = []
    for _ in range(_OCTAVE_COUNT):
        differences = np.empty((_LEVELS_PER_OCTAVE + 2, *image.shape), np.float32)
        blurred = [image]
        for level, difference in enumerate(differences):
            sigma = _BASE_SIGMA * _LEVEL_RATIO**level * np.sqrt(_LEVEL_RATIO**2 - 1)
            kernel_size = 2 * int(np.ceil(2.7 * sigma)) + 1
            blurred.append(cv2.GaussianBlur(blurred[-1], (kernel_size, kernel_size), sigma))
            np.subtract(blurred[-1], blurred[-2], out=difference)
        pyramid.append(differences)
        image = np.ascontiguousarray(blurred[_LEVELS_PER_OCTAVE][::2, ::2])
    return pyramid


def _measure_clearances(
    x: np.ndarray, y: np.ndarray, shape: tuple[int, ...], is_content: NDArray[np.bool_]
) -> np.ndarray:
    """Return the approximate distance in pixels from each point to the nearest margin or edge."""
    padded = cv2.copyMakeBorder(is_content.view(np.uint8), 1, 1, 1, 1, cv2.BORDER_CONSTANT, value=0)
    distances = cv2.distanceTransform(padded, cv2.DIST_L2, 3)[1:-1, 1:-1]
    cell_height, cell_width = np.divide(shape, is_content.shape)
    cell_distances = distances[(y / cell_height).astype(int), (x / cell_width).astype(int)]
    return cell_distances * np.sqrt(cell_height * cell_width)


def _encode_patches(
    patches: NDArray[np.float32], is_dark: NDArray[np.bool_]
) -> tuple[np.ndarray, NDArray[np.bool_], NDArray[np.uint64]]:
    """Return the canonical angle, whether the canonical pose is mirrored, and the code of each patch."""
    magnitudes = np.abs(patches)
    # Saturation keeps one hair or one edge from deciding every bit.
    saturated = patches / (magnitudes + magnitudes.mean(axis=1, keepdims=True))
    basis, orders = _build_basis()
    coefficients = (saturated @ basis.view(np.float32)).view(np.complex64)
    angles = np.angle(coefficients[:, 0])
    rotations = np.exp(-1j * angles[:, None] * np.arange(1.0, orders.max() + 1)).astype(np.complex64)
    rotated = coefficients[:, 1:] * rotations.take(orders[1:] - 1, axis=1)
    # Mirroring conjugates every coefficient.
    is_mirrored = rotated[:, 0].imag < 0
    rotated[is_mirrored] = rotated[is_mirrored].conj()
    bits = rotated.view(np.float32) > 0
    # The first imaginary part is now always positive, so its bit can hold the polarity.
    bits[:, 1] = is_dark
    return angles, is_mirrored, np.packbits(bits, axis=1, bitorder="little").view("<u8").ravel()


@cache
def _build_basis() -> tuple[NDArray[np.complex64], np.ndarray]:
    """Return the lowest modes of the disk, with shape (pixel, mode), and their angular orders.

    Order 0 is left out, because it is nearly the same for every blob.
    """
    from scipy import special

    modes = [(order, zero) for order in range(1, 16) for zero in special.jn_zeros(order, 8)]
    modes.sort(key=lambda mode: mode[1] + _ORDER_PENALTY * mode[0])
    orders, zeros = np.transpose(modes[:_MODE_COUNT])
    axis = (np.arange(_PATCH_SIZE) + 0.5) / _PATCH_SIZE * 2 - 1
    points = (axis + 1j * axis[:, None]).reshape(-1, 1)
    radial = special.jv(orders, zeros * np.abs(points)) * (np.abs(points) < 1)
    return (radial * np.exp(1j * orders * np.angle(points))).astype(np.complex64), orders.astype(int)


@kernel
def _find_extrema(differences: np.ndarray) -> np.ndarray:
    """Return the interpolated x, y and level, and the response, of each blob-like extremum."""
    level_count, height, width = differences.shape
    extrema = np.empty((level_count * height * width // 2, 4))
    count = 0
    is_peak = np.zeros(width, np.bool_)
    for level in range(1, level_count - 1):
        for y in range(2, height - 2):
            above = differences[level, y - 1]
            row = differences[level, y]
            below = differences[level, y + 1]
            # Without branches, this loop vectorizes.
            for x in range(width - 2):
                value = row[x + 1]
                highest = max(row[x], row[x + 2], above[x + 1], below[x + 1], np.float32(_MIN_RESPONSE))
                lowest = min(row[x], row[x + 2], above[x + 1], below[x + 1], np.float32(-_MIN_RESPONSE))
                is_peak[x] = (value > highest) | (value < lowest)
            for x in range(1, width - 1):
                if not is_peak[x - 1]:
                    continue
                value = row[x]
                finer = differences[level - 1, y, x]
                coarser = differences[level + 1, y, x]
                if (value - finer) * value <= 0 or (value - coarser) * value <= 0:
                    continue
                dxx = row[x + 1] + row[x - 1] - 2 * value
                dyy = below[x] + above[x] - 2 * value
                dxy = (below[x + 1] - below[x - 1] - above[x + 1] + above[x - 1]) / 4
                determinant = dxx * dyy - dxy * dxy
                if determinant * (_MAX_CURVATURE_RATIO + 1) ** 2 <= (dxx + dyy) ** 2 * _MAX_CURVATURE_RATIO:
                    continue
                dx = (row[x + 1] - row[x - 1]) / 2
                dy = (below[x] - above[x]) / 2
                x_offset = (dxy * dy - dyy * dx) / determinant
                y_offset = (dxy * dx - dxx * dy) / determinant
                if max(abs(x_offset), abs(y_offset)) > _MAX_SUBPIXEL_OFFSET:
                    continue
                extrema[count, 0] = x + x_offset
                extrema[count, 1] = y + y_offset
                extrema[count, 2] = level + (finer - coarser) / (2 * (finer + coarser - 2 * value))
                extrema[count, 3] = value
                count += 1
    return extrema[:count]


@kernel
def _sample_patches(differences: np.ndarray, disks: np.ndarray) -> np.ndarray:
    """Sample the bounding square of each disk (x, y, level, radius) bilinearly, one level finer."""
    _, height, width = differences.shape
    patches = np.empty((len(disks), _PATCH_SIZE * _PATCH_SIZE), np.float32)
    # Unsigned indices save numba the check for negative ones.
    lefts = np.empty(_PATCH_SIZE, np.uint32)
    x_fractions = np.empty(_PATCH_SIZE)
    for index in range(len(disks)):
        plane = differences[max(0, int(disks[index, 2] - 0.5))]
        spacing = 2 * disks[index, 3] / _PATCH_SIZE
        for j in range(_PATCH_SIZE):
            x = min(max(disks[index, 0] + (j - (_PATCH_SIZE - 1) / 2) * spacing, 0.0), width - 1.001)
            lefts[j] = int(x)
            x_fractions[j] = x - int(x)
        for i in range(_PATCH_SIZE):
            y = min(max(disks[index, 1] + (i - (_PATCH_SIZE - 1) / 2) * spacing, 0.0), height - 1.001)
            top = int(y)
            above, below = plane[top], plane[top + 1]
            for j in range(_PATCH_SIZE):
                left = lefts[j]
                upper = above[left] + x_fractions[j] * (above[left + 1] - above[left])
                lower = below[left] + x_fractions[j] * (below[left + 1] - below[left])
                patches[index, i * _PATCH_SIZE + j] = upper + (y - top) * (lower - upper)
    return patches
