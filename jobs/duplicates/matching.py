"""The comparison of two arrays of descriptors: candidates from the hash tables, then verification."""

import numpy as np

from jobs.duplicates.candidates import find_keypoint_candidates, find_signature_candidates
from jobs.duplicates.components import MIN_COPY_SCORE
from jobs.duplicates.verification import verify_keypoints, verify_orientation


def match_descriptors(
    queries: np.ndarray, query_rows: list[int], targets: np.ndarray, target_rows: list[int], archive_size: int
) -> dict[tuple[int, int], float]:
    """Find the targets that show the same skin as each query.

    Parameters
    ----------
    queries, targets : ndarray of dtype DESCRIPTOR_DTYPE
    query_rows, target_rows : list of int
        A number for each image. An image that is both a query and a target has the same number in both.
    archive_size : int
        See `find_keypoint_candidates`.

    Returns
    -------
    dict
        The score of each verified pair, by its two numbers in ascending order.
    """
    # Ties are broken by position, and the order of stored images differs from run to run.
    order = np.lexsort(targets["hash"].view(np.uint64).T)
    targets = targets[order]
    target_rows = np.array(target_rows)[order].tolist()
    scores: dict[tuple[int, int], float] = {}

    def get_pair(query: int, target: int) -> tuple[int, int]:
        return min(query_rows[query], target_rows[target]), max(query_rows[query], target_rows[target])

    def is_settled(pair: tuple[int, int]) -> bool:
        return pair[0] == pair[1] or scores.get(pair, 0.0) >= MIN_COPY_SCORE

    for query, target, orientation in find_signature_candidates(queries, targets, archive_size):
        pair = get_pair(query, target)
        if not is_settled(pair):
            score = verify_orientation(queries[query], targets[target], orientation)
            scores[pair] = max(score, scores.get(pair, 0.0))

    candidates = {
        get_pair(query, target): (query, target)
        for query, target in find_keypoint_candidates(queries, targets, archive_size)
    }
    for pair, (query, target) in candidates.items():
        if not is_settled(pair):
            first, second = sorted([queries[query], targets[target]], key=np.void.tobytes)
            scores[pair] = max(verify_keypoints(first, second), scores.get(pair, 0.0))
    return {pair: score for pair, score in scores.items() if score}
