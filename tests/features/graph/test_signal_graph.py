"""Edge weights, graph metrics and spectra, on graphs that come from no image."""

import networkx as nx
import numpy as np
import pytest
from scipy.fft import dct

from features.graph import Settings
from features.graph.analysis import SignalGraph
from features.graph.columns import DESCRIPTOR_COMPONENTS
from features.graph.metrics import compute_edge_weights, compute_graph_metrics
from features.graph.spectrum import compute_spectra

WEIGHT_SAMPLERS = {
    "unit": lambda rng: 1,
    # Integer weights give many shortest paths of equal length.
    "integer": lambda rng: rng.integers(1, 4),
    "real": lambda rng: rng.uniform(1e-3, 1),
}
SYMMETRIC_GRAPHS = [nx.star_graph(8), nx.petersen_graph(), nx.grid_2d_graph(4, 5), nx.wheel_graph(9)]


def make_random_graph(seed, weight_type="unit"):
    rng = np.random.default_rng(seed)
    graph = nx.random_labeled_tree(int(rng.integers(4, 26)), seed=seed)
    graph.add_edges_from(nx.gnp_random_graph(len(graph), rng.uniform(0, 0.4), seed=seed).edges)
    weights = {edge: float(WEIGHT_SAMPLERS[weight_type](rng)) for edge in graph.edges}
    nx.set_edge_attributes(graph, weights, "weight")
    return graph


def convert_to_matrix(graph):
    return nx.to_numpy_array(graph, nodelist=sorted(graph))


def compute_efficiency(graph):
    lengths = nx.all_pairs_dijkstra_path_length(graph)
    inverses = [1 / length for _, row in lengths for length in row.values() if length]
    return sum(inverses) / max(len(graph) * (len(graph) - 1), 1)


@pytest.mark.parametrize("weight_type", WEIGHT_SAMPLERS)
@pytest.mark.parametrize("seed", range(10))
def test_metrics_match_networkx(seed, weight_type):
    graph = make_random_graph(seed, weight_type)
    expected_local = {
        "efficiency": {node: compute_efficiency(graph.subgraph(graph[node])) for node in graph},
        "clustering": nx.clustering(graph, weight="weight"),
        "strength": dict(graph.degree(weight="weight")),
        "betweenness": nx.betweenness_centrality(graph, weight="weight"),
        "closeness": nx.closeness_centrality(graph, distance="weight"),
        "eccentricity": nx.eccentricity(graph, weight="weight"),
    }
    expected_global = {
        "path_length": nx.average_shortest_path_length(graph, weight="weight"),
        "efficiency": compute_efficiency(graph),
        "clustering": nx.average_clustering(graph, weight="weight"),
        "density": nx.density(graph),
        "assortativity": nx.degree_pearson_correlation_coefficient(graph, weight="weight"),
    }

    metrics = compute_graph_metrics(convert_to_matrix(graph))

    for name, values_by_node in expected_local.items():
        expected = [values_by_node[node] for node in sorted(graph)]
        np.testing.assert_allclose(metrics.local_metrics[name], expected, atol=1e-12, err_msg=name)
    for name, expected in expected_global.items():
        np.testing.assert_allclose(metrics.global_metrics[name], expected, atol=1e-10, err_msg=name)
    if weight_type == "unit":
        assert metrics.local_metrics["efficiency"].mean() == pytest.approx(nx.local_efficiency(graph))
        assert metrics.global_metrics["efficiency"] == pytest.approx(nx.global_efficiency(graph))


def test_assortativity_of_regular_graph_is_nan():
    metrics = compute_graph_metrics(convert_to_matrix(nx.cycle_graph(7)) / 7)
    assert np.isnan(metrics.global_metrics["assortativity"])


@pytest.mark.parametrize(
    ("weighting", "formula"),
    [
        ("paper", lambda d: np.exp(-(((d - d.mean()) / d.std()) ** 2))),
        ("gaussian", lambda d: np.exp(-((d / d.std()) ** 2))),
        ("exponential", lambda d: np.exp(-abs(d - d.mean()) / d.std()) / 2),
    ],
)
def test_edge_weights_match_clipped_formula(weighting, formula):
    distances = np.array([1.0, 2, 1, 3, 2, 1, 2, 1, 1, 2, 1, 2, 30])
    adjacency = convert_to_matrix(nx.path_graph(len(distances) + 1)) > 0
    expected = np.maximum(formula(distances), 1e-3 * formula(distances).max())

    weights = compute_edge_weights(np.append(0, distances.cumsum())[:, None], adjacency, weighting)
    uniform_weights = compute_edge_weights(np.ones((len(adjacency), 2)), adjacency, weighting)

    np.testing.assert_allclose(weights.diagonal(1), expected / expected.sum())
    assert np.array_equal(weights, weights.T)
    assert np.array_equal(uniform_weights, adjacency / len(distances))


def test_spectrum_of_path_graph_equals_dct():
    signal = np.random.default_rng(0).uniform(1, 2, 12)
    magnitudes = abs(dct(signal, norm="ortho"))
    energy = signal @ signal
    fractions = magnitudes**2 / energy
    entropy = -(fractions * np.log2(fractions)).sum()
    spectrum = compute_spectra(convert_to_matrix(nx.path_graph(12)), {"color": signal})["color"]
    expected = [*magnitudes, energy, np.mean(signal**2), entropy, magnitudes.max()]
    np.testing.assert_allclose(spectrum.to_vector(), expected)


def test_spectrum_divides_energy_within_eigenspace():
    signal = np.array([1.0, 5, 2, 9, 3])
    spectrum = compute_spectra(convert_to_matrix(nx.complete_graph(5)), {"color": signal})["color"]
    np.testing.assert_allclose(spectrum.magnitudes, [signal.sum() / 5**0.5, *[signal.std(ddof=1)] * 4])


@pytest.mark.parametrize("weighting", ["paper", "gaussian", "exponential"])
@pytest.mark.parametrize("graph", [*SYMMETRIC_GRAPHS, *map(make_random_graph, range(6))])
def test_values_are_invariant_to_node_order(graph, weighting):
    node_count = len(graph)
    rng = np.random.default_rng(node_count)
    adjacency = convert_to_matrix(graph) > 0
    settings = Settings(weighting=weighting)
    descriptors = {
        name: rng.random((node_count, len(components))) for name, components in DESCRIPTOR_COMPONENTS.items()
    }
    # Repeated descriptors give equal weights and therefore ties.
    descriptors["geometry"] = descriptors["geometry"][rng.integers(0, 3, node_count)]
    expected = SignalGraph.from_descriptors(adjacency, descriptors, settings).to_vector()
    for _ in range(3):
        order = rng.permutation(node_count)
        permuted = {name: values[order] for name, values in descriptors.items()}
        actual = SignalGraph.from_descriptors(adjacency[np.ix_(order, order)], permuted, settings).to_vector()
        np.testing.assert_allclose(actual, expected, rtol=1e-7, atol=1e-7)
