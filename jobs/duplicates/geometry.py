"""Compiled loops that find keypoint matches which agree on one rotation, scale and translation."""

from typing import Any

import numpy as np
from numba.extending import intrinsic

from features.kernels import kernel
from jobs.duplicates.keypoints import ANGLE_STEPS, MAX_KEYPOINTS, SCALE_STEPS_PER_OCTAVE

MAX_CODE_DISTANCE = 20
"""Of 64 bits. Larger distances are not matches."""

_MAX_ANGLE_ERROR = ANGLE_STEPS // 12
_MAX_SCALE_ERROR = SCALE_STEPS_PER_OCTAVE // 2
_RELATIVE_POSITION_TOLERANCE = 0.3
"""One match gives only a rough rotation and scale, so the tolerance grows with the distance from it."""
_POSITION_TOLERANCE = 3.0


def _define_popcount(_: Any, word_type: Any) -> Any:
    return word_type(word_type), lambda context, builder, signature, arguments: builder.ctpop(arguments[0])


popcount: Any = intrinsic(_define_popcount)


@kernel
def select_consistent_matches(matches: np.ndarray) -> np.ndarray:
    """Return a mask of the largest set of matches that agree with one of them.

    `matches` is int64 of shape (match_count, 2, POSE_LENGTH): the poses in the first and the second image.
    """
    match_count = len(matches)
    best = np.zeros(match_count, np.bool_)
    best_count = 0
    agrees = np.zeros(match_count, np.bool_)
    for i in range(match_count):
        if best[i] and 2 * best_count > match_count:
            continue
        anchor = matches[i]
        # The sign is -1 if the second image is mirrored.
        sign = 1 - 2 * (anchor[0, 4] ^ anchor[1, 4])
        angle = anchor[1, 3] - sign * anchor[0, 3]
        scale = anchor[1, 2] - anchor[0, 2]
        factor = np.exp(np.log(2) * scale / SCALE_STEPS_PER_OCTAVE + 2j * np.pi * angle / ANGLE_STEPS)
        count = 0
        for j in range(match_count):
            angle_error = matches[j, 1, 3] - sign * matches[j, 0, 3] - angle
            agrees[j] = (
                (1 - 2 * (matches[j, 0, 4] ^ matches[j, 1, 4]) == sign)
                & ((angle_error + _MAX_ANGLE_ERROR) % ANGLE_STEPS <= 2 * _MAX_ANGLE_ERROR)
                & (abs(matches[j, 1, 2] - matches[j, 0, 2] - scale) <= _MAX_SCALE_ERROR)
            )
            if agrees[j]:
                source = complex(matches[j, 0, 0] - anchor[0, 0], sign * (matches[j, 0, 1] - anchor[0, 1]))
                target = complex(matches[j, 1, 0] - anchor[1, 0], matches[j, 1, 1] - anchor[1, 1])
                tolerance = _RELATIVE_POSITION_TOLERANCE * abs(target) + _POSITION_TOLERANCE
                agrees[j] = abs(source * factor - target) <= tolerance
                count += agrees[j]
        if count > best_count:
            best_count = count
            best, agrees = agrees, best
    return best


@kernel
def match_keypoints(
    first_codes: np.ndarray, first_poses: np.ndarray, second_codes: np.ndarray, second_poses: np.ndarray
) -> np.ndarray:
    """Return the poses of the mutually nearest codes, in the layout of `select_consistent_matches`."""
    # A distance and an index share one integer, so that a vectorized minimum finds both.
    first_nearest = np.empty(len(first_codes), np.int64)
    second_nearest = np.full(len(second_codes), 1 << 30, np.int64)
    for i in range(len(first_codes)):
        nearest = 1 << 30
        for j in range(len(second_codes)):
            shifted_distance = int(np.int64(popcount(first_codes[i] ^ second_codes[j]))) << 8
            nearest = min(nearest, shifted_distance | j)
            second_nearest[j] = min(second_nearest[j], shifted_distance | i)
        first_nearest[i] = nearest
    matches = np.empty((len(first_codes), 2, first_poses.shape[1]), np.int64)
    count = 0
    for i in range(len(first_codes)):
        j = first_nearest[i] & 255
        if first_nearest[i] >> 8 <= MAX_CODE_DISTANCE and second_nearest[j] & 255 == i:
            for field in range(first_poses.shape[1]):
                matches[count, 0, field] = first_poses[i, field]
                matches[count, 1, field] = second_poses[j, field]
            count += 1
    return matches[:count]


@kernel
def count_votes(query_poses: np.ndarray, target_poses: np.ndarray, hits: np.ndarray) -> np.ndarray:
    """Count the consistent hits of one query image in each target image.

    Parameters
    ----------
    query_poses : uint8 ndarray of shape (MAX_KEYPOINTS, POSE_LENGTH)
    target_poses : uint8 ndarray of shape (target_count, MAX_KEYPOINTS, POSE_LENGTH)
    hits : int64 ndarray
        Sorted values of `(target * MAX_KEYPOINTS + target_keypoint) * MAX_KEYPOINTS + query_keypoint`.

    Returns
    -------
    int64 ndarray of shape (row_count, 2)
        The index and the count of each target with several hits.
    """
    votes = np.empty((len(hits), 2), np.int64)
    matches = np.empty((len(hits), 2, query_poses.shape[1]), np.int64)
    row_count = 0
    start = 0
    for stop in range(1, len(hits) + 1):
        target = hits[start] // MAX_KEYPOINTS**2
        if stop < len(hits) and hits[stop] // MAX_KEYPOINTS**2 == target:
            continue
        if stop - start > 1:
            for i in range(start, stop):
                for field in range(query_poses.shape[1]):
                    matches[i, 0, field] = query_poses[hits[i] % MAX_KEYPOINTS, field]
                    matches[i, 1, field] = target_poses[
                        target, hits[i] // MAX_KEYPOINTS % MAX_KEYPOINTS, field
                    ]
            votes[row_count, 0] = target
            votes[row_count, 1] = select_consistent_matches(matches[start:stop]).sum()
            row_count += 1
        start = stop
    return votes[:row_count]
