"""Candidate pairs from hash tables, with less effort per target in a larger archive."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import faiss
import numpy as np

from jobs.duplicates.code_table import CodeTable
from jobs.duplicates.geometry import count_votes
from jobs.duplicates.keypoints import MAX_KEYPOINTS
from jobs.schema.signature import (
    HASH_BYTES,
    MAX_HASH_DISTANCE,
    MIN_CORRELATION,
    compute_sign_correlation,
    orient_signatures,
)

_ORIENTATIONS = range(1, 9)
"""The EXIF codes of the eight ways to mirror and turn a rectangle."""

_CODES_PER_BUCKET = 64
_MIN_VOTES = 2
_MAX_THOROUGH_ARCHIVE_SIZE = 131_072
_HASH_TABLE_COUNT = 16
_NEIGHBORS_PER_HASH = 8
_MAX_MULTI_PROBE_ARCHIVE_SIZE = 20_000


@dataclass(frozen=True)
class _SearchEffort:
    key_bits: int
    is_multi_probe: bool
    neighbors_per_keypoint: int
    max_candidates: int


def find_keypoint_candidates(
    queries: np.ndarray, targets: np.ndarray, archive_size: int
) -> Iterator[tuple[int, int]]:
    """Yield the indices of each query and of the targets in which most of its keypoints recur consistently.

    Parameters
    ----------
    queries, targets : ndarray of dtype DESCRIPTOR_DTYPE
    archive_size : int
        Number of images that each query is compared with, over all calls.
    """
    effort = _select_effort(archive_size)
    table = CodeTable(targets, effort.key_bits)
    target_poses = np.ascontiguousarray(targets["poses"])
    for query_index in np.flatnonzero(queries["keypoint_count"]).tolist():
        query = queries[query_index]
        codes = query["codes"][: query["keypoint_count"]]
        hits = table.find_hits(codes, effort.neighbors_per_keypoint, is_multi_probe=effort.is_multi_probe)
        votes = count_votes(query["poses"], target_poses, hits)
        best_votes = votes[np.argsort(-votes[:, 1], kind="stable")[: effort.max_candidates]]
        for target_index in best_votes[best_votes[:, 1] >= _MIN_VOTES, 0].tolist():
            yield query_index, target_index


def find_signature_candidates(
    queries: np.ndarray, targets: np.ndarray, archive_size: int
) -> Iterator[tuple[int, int, int]]:
    """Yield a query index, a target index, and the EXIF orientation in which their signatures are alike.

    These are the copies that keypoints can miss: images without texture, and changes of the aspect ratio.
    The parameters are those of `find_keypoint_candidates`.
    """
    index = faiss.IndexBinaryMultiHash(8 * HASH_BYTES, _HASH_TABLE_COUNT, 8 * HASH_BYTES // _HASH_TABLE_COUNT)
    index.nflip = int(archive_size <= _MAX_MULTI_PROBE_ARCHIVE_SIZE)
    index.add(np.ascontiguousarray(targets["hash"]))
    for orientation in _ORIENTATIONS:
        hashes, thumbnails = orient_signatures(
            queries["hash"], queries["thumbnail"], np.full(len(queries), orientation)
        )
        distances, labels = index.search(hashes, _NEIGHBORS_PER_HASH)
        query_indices, ranks = np.nonzero((labels >= 0) & (distances <= MAX_HASH_DISTANCE))
        target_indices = labels[query_indices, ranks]
        correlations = compute_sign_correlation(
            thumbnails[query_indices].view(np.uint64), targets["thumbnail"][target_indices].view(np.uint64)
        )
        for row in np.flatnonzero(correlations >= MIN_CORRELATION):
            yield int(query_indices[row]), int(target_indices[row]), orientation


def _select_effort(archive_size: int) -> _SearchEffort:
    if archive_size > _MAX_THOROUGH_ARCHIVE_SIZE:
        # Each query is repeated on many shards, where probing several buckets would dominate the time.
        return _SearchEffort(key_bits=15, is_multi_probe=False, neighbors_per_keypoint=4, max_candidates=4)
    key_bits = math.ceil(math.log2(max(2, archive_size * MAX_KEYPOINTS / _CODES_PER_BUCKET)))
    return _SearchEffort(key_bits, is_multi_probe=True, neighbors_per_keypoint=16, max_candidates=12)
