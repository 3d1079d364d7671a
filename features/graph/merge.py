"""Merges SLIC components into a fixed number of connected regions, closest mean colors first."""

from dataclasses import dataclass

import numpy as np

from features.kernels import kernel
from features.measures.color_spaces import LEVEL_STEP
from features.measures.regions import Regions

_MIN_SUPERPIXEL_FRACTION = 0.25
"""A component below this fraction of the nominal superpixel area is a fragment."""
_MAX_LABEL_COUNT = 255
_UNASSIGNED = -1
_AREA = 3
"""Index of the area in a row of totals, after the sums of L*, a* and b*."""


@dataclass(frozen=True)
class MergedSuperpixels:
    """uint8 label maps, with 0 outside and k + 1 on region k, and the nodes' boolean adjacency matrix."""

    superpixel_map: np.ndarray
    """After fragments are absorbed, and before superpixels are merged."""
    node_map: np.ndarray
    adjacency: np.ndarray


def merge_superpixels(
    components: Regions, lab_planes: np.ndarray, seed_count: int, node_count: int
) -> MergedSuperpixels:
    """Absorb fragments into superpixels, then merge adjacent superpixels until `node_count` remain.

    Parameters
    ----------
    components : Regions
        At least `node_count` connected components, whose union is connected.
    lab_planes : uint8 ndarray of shape (3, height, width)
    seed_count : int
        Number of SLIC seeds, which defines the nominal superpixel area.
    node_count : int
    """
    areas = components.areas
    color_sums = components.sum_planes(lab_planes) * LEVEL_STEP["lab"]
    adjacent_pairs = components.find_adjacent_pairs()
    large_count = int(np.count_nonzero(areas >= _MIN_SUPERPIXEL_FRACTION * areas.sum() / seed_count))
    superpixel_count = min(max(large_count, node_count), _MAX_LABEL_COUNT)
    largest_components = np.sort(np.argsort(-areas, kind="stable")[:superpixel_count])
    superpixel_labels = np.full(components.count, _UNASSIGNED)
    superpixel_labels[largest_components] = np.arange(superpixel_count)
    _absorb_fragments(adjacent_pairs, color_sums / areas[:, None], superpixel_labels)

    adjacency = _build_adjacency(superpixel_labels.take(adjacent_pairs), superpixel_count)
    totals = np.column_stack(
        [np.bincount(superpixel_labels, values, superpixel_count) for values in (*color_sums.T, areas)]
    )
    roots = np.arange(superpixel_count)
    _merge_closest_pairs(totals, adjacency, roots, superpixel_count - node_count)
    node_roots, node_labels = np.unique(roots, return_inverse=True)

    run_superpixels = superpixel_labels.take(components.run_labels)
    shape = lab_planes.shape[1:]
    return MergedSuperpixels(
        superpixel_map=components.relabel_runs(run_superpixels, superpixel_count).to_label_map(shape),
        node_map=components.relabel_runs(node_labels.take(run_superpixels), node_count).to_label_map(shape),
        adjacency=adjacency[np.ix_(node_roots, node_roots)],
    )


def _build_adjacency(pairs: np.ndarray, label_count: int) -> np.ndarray:
    adjacency = np.zeros((label_count, label_count), bool)
    adjacency[pairs[:, 0], pairs[:, 1]] = True
    adjacency |= adjacency.T
    np.fill_diagonal(adjacency, False)
    return adjacency


@kernel
def _absorb_fragments(adjacent_pairs: np.ndarray, mean_colors: np.ndarray, labels: np.ndarray) -> None:
    """Repeatedly give each unassigned component the label of its assigned neighbor of closest color."""
    next_labels = labels.copy()
    min_distances = np.empty(len(labels), np.float64)
    has_changed = True
    while has_changed:
        has_changed = False
        for pair in range(len(adjacent_pairs)):
            fragment = adjacent_pairs[pair, 0]
            neighbor = adjacent_pairs[pair, 1]
            if labels[fragment] != _UNASSIGNED:
                fragment = adjacent_pairs[pair, 1]
                neighbor = adjacent_pairs[pair, 0]
            if labels[fragment] == _UNASSIGNED and labels[neighbor] != _UNASSIGNED:
                distance = 0.0
                for channel in range(3):
                    difference = mean_colors[fragment, channel] - mean_colors[neighbor, channel]
                    distance += difference * difference
                if next_labels[fragment] == _UNASSIGNED or distance < min_distances[fragment]:
                    next_labels[fragment] = labels[neighbor]
                    min_distances[fragment] = distance
                    has_changed = True
        for component in range(len(labels)):
            labels[component] = next_labels[component]


@kernel
def _merge_closest_pairs(
    totals: np.ndarray, adjacency: np.ndarray, roots: np.ndarray, merge_count: int
) -> None:
    """Merge the adjacent pair with the closest mean colors, `merge_count` times. Updates the three arrays."""
    region_count = len(roots)
    for _ in range(merge_count):
        min_distance = np.inf
        target = source = 0
        for i in range(region_count):
            for j in range(i + 1, region_count):
                if adjacency[i, j]:
                    distance = 0.0
                    for channel in range(3):
                        first_mean = totals[i, channel] / totals[i, _AREA]
                        difference = first_mean - totals[j, channel] / totals[j, _AREA]
                        distance += difference * difference
                    if distance < min_distance:
                        min_distance = distance
                        target = i
                        source = j
        for column in range(4):
            totals[target, column] += totals[source, column]
        for other in range(region_count):
            if adjacency[source, other]:
                adjacency[target, other] = adjacency[other, target] = other != target
                adjacency[source, other] = adjacency[other, source] = False
            if roots[other] == source:
                roots[other] = target
