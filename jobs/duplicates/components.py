"""Connected components of a graph of image pairs."""

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

MIN_COPY_SCORE = 0.5
"""Most copies of one photograph score higher, and most second photographs of a lesion lower."""
MIN_STRONG_SCORE = 0.22
MAX_WEAK_CLUSTER_SIZE = 6
"""Weaker pairs that would connect more clusters than this come from a pattern that a camera repeats."""


def label_components(node_count: int, sources: np.ndarray, targets: np.ndarray) -> NDArray[np.int32]:
    """Return each node's connected component in the undirected graph of edges `sources[i]`-`targets[i]`."""
    edges = coo_array((np.ones(len(sources), bool), (sources, targets)), shape=(node_count, node_count))
    return connected_components(edges, directed=False)[1]


def select_unchained_pairs(first: np.ndarray, second: np.ndarray, scores: np.ndarray) -> NDArray[np.bool_]:
    """Return which pairs of node indices to keep: the strong ones, and the weak ones outside long chains."""
    node_count = max(first.max(initial=0), second.max(initial=0)) + 1
    is_strong = scores >= MIN_STRONG_SCORE
    strong_clusters = label_components(node_count, first[is_strong], second[is_strong])
    weak_clusters = label_components(node_count, first, second)
    representatives = np.unique(strong_clusters, return_index=True)[1]
    weak_cluster_sizes = np.bincount(weak_clusters[representatives])
    return is_strong | (weak_cluster_sizes[weak_clusters[first]] <= MAX_WEAK_CLUSTER_SIZE)
