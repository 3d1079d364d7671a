import faiss
import numpy as np
import pytest

from jobs.duplicates.code_table import MAX_HIT_DISTANCE, CodeTable
from jobs.duplicates.descriptors import DESCRIPTOR_DTYPE
from jobs.duplicates.keypoints import MAX_KEYPOINTS


def draw_codes(rng, shape):
    """Draw codes with few set bits, so that many are close and many distances are equal."""
    return np.bitwise_and.reduce(rng.integers(2**64, size=(2, *shape), dtype=np.uint64))


@pytest.mark.parametrize(
    ("key_bits", "neighbor_count", "is_multi_probe"), [(1, 16, True), (6, 16, True), (5, 4, False)]
)
def test_hits_match_faiss(key_bits, neighbor_count, is_multi_probe):
    rng = np.random.default_rng(0)
    targets = np.zeros(20, DESCRIPTOR_DTYPE)
    targets["codes"] = draw_codes(rng, targets["codes"].shape)
    targets["keypoint_count"] = [0, MAX_KEYPOINTS, *rng.integers(MAX_KEYPOINTS, size=18)]
    codes = draw_codes(rng, (100,))
    is_keypoint = np.arange(MAX_KEYPOINTS) < targets["keypoint_count"][:, None]
    reference = faiss.IndexBinaryHash(64, key_bits)
    reference.nflip = int(is_multi_probe)
    reference.add_with_ids(targets["codes"][is_keypoint][:, None].view(np.uint8), np.flatnonzero(is_keypoint))
    distances, ids = reference.search(codes[:, None].view(np.uint8), neighbor_count)
    is_hit = (ids >= 0) & (distances <= MAX_HIT_DISTANCE)
    expected = (ids * MAX_KEYPOINTS + np.arange(len(codes))[:, None])[is_hit]

    hits = CodeTable(targets, key_bits).find_hits(codes, neighbor_count, is_multi_probe=is_multi_probe)

    assert 0 < is_hit.all(axis=1).sum() < len(codes)
    assert hits.tolist() == sorted(expected)
