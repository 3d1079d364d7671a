"""Builds a lesion's superpixel graph, and keeps the intermediate results for figures."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from features.graph.columns import DESCRIPTOR_NAMES, columns
from features.graph.descriptors import compute_node_descriptors, select_min_max_median
from features.graph.merge import merge_superpixels
from features.graph.metrics import compute_edge_weights, compute_graph_metrics
from features.graph.settings import Settings
from features.graph.slic import compute_slic_superpixels
from features.graph.spectrum import Spectrum, compute_spectra
from features.lesion import Lesion
from features.measures.regions import Regions

if TYPE_CHECKING:
    import networkx as nx

_MIN_PIXELS_PER_NODE = 4
_SEEDS_PER_NODE = 2


@dataclass(frozen=True)
class SignalGraph:
    """A graph with weights, signals and spectra. Each dict is keyed by descriptor name."""

    adjacency: np.ndarray
    """bool, of shape (node_count, node_count)."""
    weights: dict[str, np.ndarray]
    """Symmetric, of shape (node_count, node_count), with 0 where there is no edge."""
    signals: dict[str, np.ndarray]
    """The descriptor's norm at each node, of shape (node_count,)."""
    unweighted_spectra: dict[str, Spectrum]
    weighted_spectra: dict[str, Spectrum]

    @classmethod
    def from_descriptors(
        cls, adjacency: np.ndarray, descriptors: dict[str, np.ndarray], settings: Settings
    ) -> "SignalGraph":
        """Derive the weights, signals and spectra from descriptors of shape (node_count, component_count)."""
        weights = {}
        signals = {}
        weighted_spectra: dict[str, Spectrum] = {}
        for name in DESCRIPTOR_NAMES:
            descriptor = descriptors[name]
            weights[name] = compute_edge_weights(descriptor, adjacency, settings.weighting)
            if name == "color" and settings.color_signal == "min_max_median":
                descriptor = select_min_max_median(descriptor)
            signals[name] = np.linalg.norm(descriptor, axis=1)
            weighted_spectra |= compute_spectra(weights[name], {name: signals[name]})
        unweighted_spectra = compute_spectra(adjacency.astype(float), signals)
        return cls(adjacency, weights, signals, unweighted_spectra, weighted_spectra)

    def to_networkx(self) -> "nx.Graph":
        """Convert to networkx, with signals as node attributes and weights as edge attributes."""
        import networkx as nx

        graph = nx.from_numpy_array(self.adjacency, edge_attr=None)
        for name in DESCRIPTOR_NAMES:
            edge_weights = {edge: float(self.weights[name][edge]) for edge in graph.edges}
            nx.set_node_attributes(graph, dict(enumerate(self.signals[name].tolist())), name)
            nx.set_edge_attributes(graph, edge_weights, name)
        return graph

    def to_vector(self) -> np.ndarray:
        """Return the metrics of the four graphs and then the spectra, in column order."""
        vectors = [compute_graph_metrics(self.adjacency.astype(float)).to_vector()]
        for name in DESCRIPTOR_NAMES:
            # Weights serve as lengths, so one small weight can multiply an efficiency by a thousand.
            vectors.append(compute_graph_metrics(self.weights[name]).log_transform_efficiency().to_vector())
        for name in DESCRIPTOR_NAMES:
            vectors.append(self.unweighted_spectra[name].to_vector())
            vectors.append(self.weighted_spectra[name].to_vector())
        return np.concatenate(vectors)


@dataclass(frozen=True)
class LesionGraph:
    """A lesion's graph. Label maps cover the lesion's bounding box, with 0 outside and k + 1 on region k."""

    superpixel_map: np.ndarray
    """The superpixels before they are merged into nodes."""
    node_map: np.ndarray
    centroids: np.ndarray
    """Each node's (y, x) within the bounding box."""
    descriptors: dict[str, np.ndarray]
    graph: SignalGraph

    def to_vector(self) -> np.ndarray:
        """Return all values of the family, in column order."""
        components = np.hstack([self.descriptors[name] for name in DESCRIPTOR_NAMES])
        return np.concatenate([self.graph.to_vector(), components.mean(0), components.std(0)])


@np.errstate(divide="ignore", invalid="ignore")
def build_lesion_graph(lesion: Lesion, settings: Settings) -> LesionGraph | None:
    """Build the region adjacency graph of the mask's largest 4-connected component.

    Returns
    -------
    LesionGraph or None
        None if the component is too small for `settings.nodes` nodes.
    """
    region = lesion.region.find_components(diagonal=False).select_largest()
    if region.areas[0] < _MIN_PIXELS_PER_NODE * settings.nodes:
        return None
    lab_planes = lesion.get_planes("lab")
    seed_count = _SEEDS_PER_NODE * settings.nodes
    components = compute_slic_superpixels(lab_planes, region, seed_count, settings.compactness)
    if components.count < settings.nodes:
        return None
    merged = merge_superpixels(components, lab_planes, seed_count, settings.nodes)
    nodes = Regions.from_labels(merged.node_map, settings.nodes)
    descriptors = compute_node_descriptors(lesion, nodes)
    graph = SignalGraph.from_descriptors(merged.adjacency, descriptors, settings)
    return LesionGraph(merged.superpixel_map, merged.node_map, nodes.centroids, descriptors, graph)


def compute_graph_features(lesion: Lesion, settings: Settings) -> np.ndarray:
    """Return the family's values in column order. All are NaN if the lesion is too small for a graph."""
    lesion_graph = build_lesion_graph(lesion, settings)
    if lesion_graph is None:
        return np.full(len(columns(settings)), np.nan)
    return lesion_graph.to_vector()
