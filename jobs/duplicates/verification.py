"""Verification of a candidate pair: align the two images, then correlate their fine detail.

Dirt on a lens, a ruler or a caption can align two unrelated images, but the skin around it then disagrees.
A pair's score is therefore the lower quartile of the correlations of small tiles, from 0 to 1.
"""

import cv2
import numpy as np
from numpy.typing import NDArray

from jobs.duplicates.descriptors import GRID_MARGIN, GRID_SIZE, MARGIN_MASK_SIZE, THUMBNAIL_SIZE
from jobs.duplicates.geometry import match_keypoints, select_consistent_matches
from jobs.duplicates.keypoints import LONG_SIDE_UNITS
from jobs.schema.signature import compute_sign_correlation, orient_signatures

MIN_SCORE = 0.16

_MAX_ALIGNMENTS = 2
_MIN_INLIERS = 7
_INLIER_DISTANCE = 4.0
_RANSAC_ITERATIONS = 100
_MAX_MAGNIFICATION = 4.0
_TILE_SIZE = 8
_MIN_TILE_ENERGY = 1.0
_MIN_TILE_COUNT = 4
_FULL_TILE_COUNT = 24
"""A score from fewer tiles is noisier, and must be higher."""
_HIGH_PASS_SIZE = 5
_MIN_WHOLE_FRAME_CORRELATION = 0.85


def verify_keypoints(first: np.void, second: np.void) -> float:
    """Return the score of two descriptors after aligning their keypoints, or 0 if they are unrelated."""
    matches = match_keypoints(*_get_keypoints(first), *_get_keypoints(second))
    # The largest consistent set may lie on a ruler or on dirt, and the next one on the lesion.
    for _ in range(_MAX_ALIGNMENTS):
        is_consistent = select_consistent_matches(matches)
        if np.count_nonzero(is_consistent) < _MIN_INLIERS:
            break
        if score := _score_alignment(first, second, matches[is_consistent]):
            return score
        matches = matches[~is_consistent]
    return 0.0


def verify_orientation(first: np.void, second: np.void, orientation: int) -> float:
    """Return the score of two descriptors whose frames coincide in an EXIF orientation of `first`, or 0."""
    _, (thumbnail,) = orient_signatures(
        first["hash"][None], first["thumbnail"][None], np.array([orientation])
    )
    correlation = float(compute_sign_correlation(thumbnail, second["thumbnail"]))
    # This also accepts a copy of a lesion that was cut out too small to fill enough tiles.
    if correlation >= _MIN_WHOLE_FRAME_CORRELATION:
        return correlation
    last = THUMBNAIL_SIZE - 1
    transforms = {
        1: [[1, 0, 0], [0, 1, 0]],
        2: [[-1, 0, last], [0, 1, 0]],
        3: [[-1, 0, last], [0, -1, last]],
        4: [[1, 0, 0], [0, -1, last]],
        5: [[0, 1, 0], [1, 0, 0]],
        6: [[0, -1, last], [1, 0, 0]],
        7: [[0, -1, last], [-1, 0, last]],
        8: [[0, 1, 0], [-1, 0, last]],
    }
    return _correlate_detail(first, second, np.array(transforms[orientation], float))


def _score_alignment(first: np.void, second: np.void, matches: np.ndarray) -> float:
    transform, is_inlier = cv2.estimateAffine2D(
        _convert_to_cells(matches[:, 0], first),
        _convert_to_cells(matches[:, 1], second),
        ransacReprojThreshold=_INLIER_DISTANCE * GRID_SIZE / LONG_SIDE_UNITS,
        maxIters=_RANSAC_ITERATIONS,
    )
    if transform is None or is_inlier.sum() < _MIN_INLIERS:
        return 0.0
    magnification = np.sqrt(abs(cv2.determinant(transform[:, :2])))
    if not 1 / _MAX_MAGNIFICATION < magnification < _MAX_MAGNIFICATION:
        return 0.0
    # The image that shows less skin supplies the grid, so that the overlap has as many tiles as possible.
    if magnification < 1:
        return _correlate_detail(second, first, cv2.invertAffineTransform(transform))
    return _correlate_detail(first, second, transform)


def _get_keypoints(descriptor: np.void) -> tuple[np.ndarray, np.ndarray]:
    return descriptor["codes"][: descriptor["keypoint_count"]], descriptor["poses"]


def _convert_to_cells(poses: np.ndarray, descriptor: np.void) -> NDArray[np.float32]:
    """Return the positions of keypoints as columns and rows of the thumbnail."""
    aspect_ratio = float(descriptor["aspect_ratio"])
    frame_size = LONG_SIDE_UNITS * np.array([min(1, aspect_ratio), min(1, 1 / aspect_ratio)])
    return (poses[:, :2] * (GRID_SIZE / frame_size) - GRID_MARGIN - 0.5).astype(np.float32)


def _correlate_detail(first: np.void, second: np.void, transform: np.ndarray) -> float:
    """Return the score, or 0. `transform` maps the thumbnail of `first` to that of `second`."""
    first_signs = _unpack_signs(first)
    second_signs = _unpack_signs(second)
    warped_signs = cv2.warpAffine(first_signs, transform, second_signs.shape)
    is_covered = cv2.warpAffine(np.abs(first_signs), transform, second_signs.shape) > 0.99
    overlap = is_covered * np.abs(second_signs)

    # Wide areas of one sign follow a lesion's outline, which many lesions share.
    kernel_size = int(_HIGH_PASS_SIZE * np.sqrt(abs(cv2.determinant(transform[:, :2])))) | 1
    first_detail, second_detail = (
        (signs - cv2.blur(signs, (kernel_size, kernel_size))) * overlap
        for signs in (warped_signs, second_signs)
    )
    first_energy = _sum_tiles(first_detail**2)
    second_energy = _sum_tiles(second_detail**2)
    is_usable = (_sum_tiles(overlap) >= _TILE_SIZE**2 / 2) & (first_energy + second_energy > _MIN_TILE_ENERGY)
    tile_count = np.count_nonzero(is_usable)
    if tile_count < _MIN_TILE_COUNT:
        return 0.0
    correlations = _sum_tiles(first_detail * second_detail) / np.sqrt(first_energy * second_energy + 1e-3)
    score = float(np.sort(correlations[is_usable])[(tile_count - 1) // 4])
    return score if score >= MIN_SCORE * np.sqrt(max(1, _FULL_TILE_COUNT / tile_count)) else 0.0


def _unpack_signs(descriptor: np.void) -> NDArray[np.float32]:
    """Return the thumbnail as -1 and 1, with 0 in the margins."""
    bits = np.unpackbits(descriptor["thumbnail"]).reshape(THUMBNAIL_SIZE, THUMBNAIL_SIZE)
    is_content = np.unpackbits(~descriptor["margin_mask"]).reshape(MARGIN_MASK_SIZE, MARGIN_MASK_SIZE)
    return (2 * bits.astype(np.float32) - 1) * cv2.resize(
        is_content, bits.shape, interpolation=cv2.INTER_NEAREST
    )


def _sum_tiles(values: np.ndarray) -> np.ndarray:
    tiles_per_side = THUMBNAIL_SIZE // _TILE_SIZE
    return _TILE_SIZE**2 * cv2.resize(values, (tiles_per_side, tiles_per_side), interpolation=cv2.INTER_AREA)
