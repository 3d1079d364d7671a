"""A hash table of keypoint codes, which finds the codes within a Hamming distance of a query's.

It gives the hits of faiss's IndexBinaryHash. That also ranks the far more numerous distant codes, and takes
several times as long.
"""

import numpy as np

from features.kernels import kernel
from jobs.duplicates.geometry import popcount
from jobs.duplicates.keypoints import MAX_KEYPOINTS

MAX_HIT_DISTANCE = 17
_ID_BITS = 32
_NO_NEIGHBOR = (MAX_HIT_DISTANCE + 1) << _ID_BITS


class CodeTable:
    """The keypoint codes of descriptors, in buckets by their `key_bits` least significant bits."""

    def __init__(self, descriptors: np.ndarray, key_bits: int) -> None:
        is_keypoint = np.arange(MAX_KEYPOINTS) < descriptors["keypoint_count"][:, None]
        codes = descriptors["codes"][is_keypoint]
        keys = (codes & np.uint64(2**key_bits - 1)).view(np.int64)
        # Sorting keys and indices as one integer is stable, and much faster than argsort.
        order = np.sort(keys << _ID_BITS | np.arange(len(keys))) & (2**_ID_BITS - 1)
        self._codes = codes[order]
        self._ids = np.flatnonzero(is_keypoint).astype(np.uint32)[order]
        self._bucket_starts = np.append(0, np.bincount(keys, minlength=2**key_bits).cumsum()).astype(
            np.uint64
        )
        # The order of the probes decides between equally distant codes.
        self._key_masks = np.append(0, 2 ** np.arange(key_bits)[::-1])

    def find_hits(self, codes: np.ndarray, neighbor_count: int, *, is_multi_probe: bool) -> np.ndarray:
        """Find the nearest stored codes of one image's `codes`, up to `MAX_HIT_DISTANCE`.

        Parameters
        ----------
        codes : uint64 ndarray of shape (keypoint_count,)
        neighbor_count : int
            Maximum number of hits for each code.
        is_multi_probe : bool
            Whether to also search the buckets whose keys differ from a code's in one bit.

        Returns
        -------
        int64 ndarray
            The `hits` of `count_votes`.
        """
        key_masks = self._key_masks if is_multi_probe else self._key_masks[:1]
        keys = (codes & np.uint64(len(self._bucket_starts) - 2)).view(np.int64)
        buckets = keys[:, None] ^ key_masks
        neighbors = np.full((len(codes), neighbor_count), _NO_NEIGHBOR)
        starts, stops = self._bucket_starts[buckets], self._bucket_starts[buckets + 1]
        _scan_buckets(codes, starts, stops, self._codes, self._ids, neighbors)
        hits = (neighbors & (2**_ID_BITS - 1)) * MAX_KEYPOINTS + np.arange(len(codes))[:, None]
        return np.sort(hits[neighbors != _NO_NEIGHBOR])


@kernel
def _scan_buckets(
    queries: np.ndarray,
    starts: np.ndarray,
    stops: np.ndarray,
    codes: np.ndarray,
    ids: np.ndarray,
    neighbors: np.ndarray,
) -> None:
    """Fill each query's row of `neighbors` with values of `distance << _ID_BITS | id`, in any order."""
    for query_index in range(len(queries)):
        query = queries[query_index]
        nearest = neighbors[query_index]
        farthest = 0
        limit = MAX_HIT_DISTANCE + 1
        for probe in range(starts.shape[1]):
            for index in range(starts[query_index, probe], stops[query_index, probe]):
                distance = np.int64(popcount(query ^ codes[index]))
                if distance < limit:
                    nearest[farthest] = distance << _ID_BITS | ids[index]
                    for slot in range(len(nearest)):
                        if nearest[slot] > nearest[farthest]:
                            farthest = slot
                    limit = nearest[farthest] >> _ID_BITS
