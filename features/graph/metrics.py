"""Edge weights, and metrics of a small connected graph whose weights serve as edge lengths."""

from dataclasses import dataclass

import numpy as np

from features.graph.columns import GLOBAL_METRIC_NAMES, LOCAL_METRIC_NAMES
from features.graph.settings import Weighting
from features.kernels import kernel

_MIN_RELATIVE_WEIGHT = 1e-3
_RELATIVE_TOLERANCE = 1e-9
"""Values this close count as equal, so that ties do not depend on the order of summation."""


@dataclass(frozen=True)
class GraphMetrics:
    """Metrics of one graph, keyed by `LOCAL_METRIC_NAMES` and `GLOBAL_METRIC_NAMES`."""

    local_metrics: dict[str, np.ndarray]
    """One value per node."""
    global_metrics: dict[str, float]

    def log_transform_efficiency(self) -> "GraphMetrics":
        """Return a copy with each efficiency e replaced by ln(1 + e)."""
        return GraphMetrics(
            self.local_metrics | {"efficiency": np.log1p(self.local_metrics["efficiency"])},
            self.global_metrics | {"efficiency": np.log1p(self.global_metrics["efficiency"])},
        )

    def to_vector(self) -> np.ndarray:
        """Return the values in column order. Local metrics are sorted, because nodes have no order."""
        local_values = np.sort([self.local_metrics[name] for name in LOCAL_METRIC_NAMES])
        global_values = [self.global_metrics[name] for name in GLOBAL_METRIC_NAMES]
        return np.concatenate([local_values.ravel(), global_values])


def compute_edge_weights(descriptor: np.ndarray, adjacency: np.ndarray, weighting: Weighting) -> np.ndarray:
    """Weight each edge by the distance between the descriptors of its nodes.

    Parameters
    ----------
    descriptor : ndarray of shape (node_count, component_count)
    adjacency : bool ndarray of shape (node_count, node_count)
    weighting : {"paper", "gaussian", "exponential"}

    Returns
    -------
    ndarray of shape (node_count, node_count)
        Symmetric. The edge weights sum to 1, and each is at least 0.001 times the largest.
    """
    sources, targets = np.nonzero(np.triu(adjacency))
    distances = np.linalg.norm(descriptor[sources] - descriptor[targets], axis=1)
    mean = distances.mean()
    sd = distances.std()
    if sd <= _RELATIVE_TOLERANCE * max(mean, 1):
        exponents = np.zeros_like(distances)
    elif weighting == "gaussian":
        exponents = (distances / sd) ** 2
    else:
        exponents = np.abs((distances - mean) / sd) ** (2 if weighting == "paper" else 1)
    relative_weights = np.maximum(np.exp(exponents.min() - exponents), _MIN_RELATIVE_WEIGHT)
    weights = np.zeros(adjacency.shape)
    weights[sources, targets] = weights[targets, sources] = relative_weights / relative_weights.sum()
    return weights


def compute_graph_metrics(weights: np.ndarray) -> GraphMetrics:
    """Compute the local and global metrics of a connected graph.

    Parameters
    ----------
    weights : float64 ndarray of shape (node_count, node_count)
        Symmetric edge lengths, with 0 where there is no edge.
    """
    node_count = len(weights)
    pair_count = node_count * (node_count - 1)
    adjacency = weights > 0
    distances = np.empty_like(weights)
    global_efficiency = _find_shortest_paths(weights, np.arange(node_count), distances)
    degree = adjacency.sum(1)
    strength = weights.sum(1)
    farness = distances.sum(1)
    cube_roots = np.cbrt(weights / weights.max())
    clustering = (cube_roots @ cube_roots * cube_roots).sum(1) / np.maximum(degree * (degree - 1), 1)
    betweenness = _compute_betweenness(weights, distances, distances.argsort(1))
    return GraphMetrics(
        local_metrics={
            "efficiency": _compute_local_efficiency(weights),
            "clustering": clustering,
            "strength": strength,
            "betweenness": betweenness / ((node_count - 1) * (node_count - 2)),
            "closeness": (node_count - 1) / farness,
            "eccentricity": distances.max(1),
        },
        global_metrics={
            "path_length": farness.sum() / pair_count,
            "efficiency": global_efficiency,
            "clustering": clustering.sum() / node_count,
            "density": degree.sum() / pair_count,
            "assortativity": _compute_assortativity(adjacency, strength),
        },
    )


def _compute_assortativity(adjacency: np.ndarray, strength: np.ndarray) -> float:
    """Newman's assortativity: the correlation of strength across edges. NaN if all strengths are equal."""
    sources, targets = np.nonzero(adjacency)
    mean = strength[sources].sum() / len(sources)
    source_deviations = strength[sources] - mean
    target_deviations = strength[targets] - mean
    sum_of_squares = (source_deviations * source_deviations).sum()
    if sum_of_squares > (_RELATIVE_TOLERANCE * mean) ** 2:
        return (source_deviations * target_deviations).sum() / sum_of_squares
    return np.nan


@kernel
def _find_shortest_paths(weights: np.ndarray, nodes: np.ndarray, distances: np.ndarray) -> float:
    """Run Floyd-Warshall on the subgraph of `nodes` into `distances`, and return its efficiency."""
    node_count = len(nodes)
    for i in range(node_count):
        for j in range(node_count):
            weight = weights[nodes[i], nodes[j]]
            distances[i, j] = weight if weight > 0 or i == j else np.inf
    for k in range(node_count):
        for i in range(node_count):
            distance_to_k = distances[i, k]
            for j in range(node_count):
                distances[i, j] = min(distances[i, j], distance_to_k + distances[k, j])
    inverse_sum = 0.0
    for i in range(node_count):
        for j in range(i):
            inverse_sum += 2 / distances[i, j]
    return inverse_sum / max(node_count * (node_count - 1), 1)


@kernel
def _compute_local_efficiency(weights: np.ndarray) -> np.ndarray:
    node_count = len(weights)
    efficiency = np.empty(node_count, np.float64)
    neighbors = np.empty(node_count, np.int64)
    distances = np.empty((node_count, node_count), np.float64)
    for node in range(node_count):
        degree = 0
        for other in range(node_count):
            if weights[node, other] > 0:
                neighbors[degree] = other
                degree += 1
        efficiency[node] = _find_shortest_paths(weights, neighbors[:degree], distances)
    return efficiency


@kernel
def _compute_betweenness(weights: np.ndarray, distances: np.ndarray, order: np.ndarray) -> np.ndarray:
    """Brandes' algorithm, not normalized. Row s of `order` lists the nodes by their distance from node s."""
    node_count = len(weights)
    betweenness = np.zeros(node_count, np.float64)
    # These three arrays are indexed by rank in `order`.
    path_counts = np.empty(node_count, np.float64)
    dependencies = np.empty(node_count, np.float64)
    predecessor_path_counts = np.empty((node_count, node_count), np.float64)
    for source in range(node_count):
        path_counts[0] = 1.0
        dependencies[0] = 0.0
        for rank in range(1, node_count):
            node = order[source, rank]
            max_distance = distances[source, node] * (1 + _RELATIVE_TOLERANCE)
            path_counts[rank] = dependencies[rank] = 0.0
            for earlier_rank in range(rank):
                predecessor = order[source, earlier_rank]
                weight = weights[predecessor, node]
                is_shortest = weight > 0 and distances[source, predecessor] + weight <= max_distance
                path_count = path_counts[earlier_rank] if is_shortest else 0.0
                predecessor_path_counts[rank, earlier_rank] = path_count
                path_counts[rank] += path_count
        for rank in range(node_count - 1, 0, -1):
            coefficient = (1 + dependencies[rank]) / path_counts[rank]
            for earlier_rank in range(rank):
                dependencies[earlier_rank] += predecessor_path_counts[rank, earlier_rank] * coefficient
            betweenness[order[source, rank]] += dependencies[rank]
    return betweenness
