"""Color, geometry and texture descriptors of graph nodes."""

import numpy as np

from features.graph.columns import NODE_HARALICK_FEATURES, NODE_STATISTICS
from features.lesion import Lesion
from features.measures.column_names import GEOMETRY_NAMES, LBP_CODE_COUNT, Haralick, Statistic
from features.measures.cooccurrence import (
    compute_cooccurrence,
    compute_gray_ranges,
    compute_haralick_features,
)
from features.measures.geometry import measure_geometry
from features.measures.lbp import compute_lbp_fractions
from features.measures.regions import Regions
from features.measures.statistics import compute_statistics

# Each component is divided by a constant near its typical magnitude, so that none dominates a norm.
_LAB_DIVISORS = {
    Statistic.MIN: (50, 25, 25),
    Statistic.MAX: (50, 25, 25),
    Statistic.MEAN: (50, 25, 25),
    Statistic.MEDIAN: (50, 25, 25),
    Statistic.SD: (10, 5, 5),
    Statistic.VARIANCE: (100, 100, 100),
    Statistic.ENTROPY: (8, 8, 8),
}
_HARALICK_DIVISORS = {Haralick.CONTRAST: 10, Haralick.DISSIMILARITY: 2, Haralick.ENTROPY: 8}
_SIZE_DIVISORS = {"area": 2, "major_axis": 2}
_LBP_DIVISOR = 0.25
_LENGTH_DIMENSIONS = {"area": 2, "equivalent_diameter": 1, "major_axis": 1, "minor_axis": 1}

_COLOR_DIVISORS = np.column_stack([_LAB_DIVISORS[statistic] for statistic in NODE_STATISTICS])
_GEOMETRY_DIVISORS = np.array([_SIZE_DIVISORS.get(name, 1) for name in GEOMETRY_NAMES])
_TEXTURE_DIVISORS = np.array(
    [_LBP_DIVISOR] * LBP_CODE_COUNT + [_HARALICK_DIVISORS.get(index, 1) for index in NODE_HARALICK_FEATURES]
)
_LENGTH_EXPONENTS = np.array([_LENGTH_DIMENSIONS.get(name, 0) for name in GEOMETRY_NAMES])
_SHORT_SIGNAL_INDICES = [
    NODE_STATISTICS.index(statistic) for statistic in (Statistic.MIN, Statistic.MAX, Statistic.MEDIAN)
]


def compute_node_descriptors(lesion: Lesion, nodes: Regions) -> dict[str, np.ndarray]:
    """Compute the scaled descriptors of each node.

    Parameters
    ----------
    lesion : Lesion
    nodes : Regions
        In the coordinates of the lesion's bounding box.

    Returns
    -------
    dict of str to ndarray of shape (node_count, component_count)
        As in `DESCRIPTOR_COMPONENTS`. A component that is undefined for a very small node is 0.
    """
    histograms = nodes.compute_histograms(lesion.get_planes("lab"))
    color = compute_statistics(histograms, "lab").take(NODE_STATISTICS, axis=-1) / _COLOR_DIVISORS
    # In this unit of length the mean node area is 1.
    length_unit = np.sqrt(nodes.areas.mean())
    lightness_histogram = histograms[:, :1].sum(0)
    descriptors = {
        "color": color.reshape(nodes.count, -1),
        "geometry": measure_geometry(nodes) / length_unit**_LENGTH_EXPONENTS / _GEOMETRY_DIVISORS,
        "texture": _measure_texture(lesion, nodes, lightness_histogram) / _TEXTURE_DIVISORS,
    }
    return {name: np.where(np.isfinite(values), values, 0) for name, values in descriptors.items()}


def select_min_max_median(color_descriptor: np.ndarray) -> np.ndarray:
    """Keep only the minimum, maximum and median of each channel."""
    node_count = len(color_descriptor)
    return color_descriptor.reshape(node_count, 3, -1)[..., _SHORT_SIGNAL_INDICES].reshape(node_count, -1)


def _measure_texture(lesion: Lesion, nodes: Regions, lightness_histogram: np.ndarray) -> np.ndarray:
    lightness = lesion.get_planes("lab")[0]
    matrices = compute_cooccurrence([lightness], nodes, compute_gray_ranges(lightness_histogram))
    haralick_features = compute_haralick_features(matrices)[:, 0].take(NODE_HARALICK_FEATURES, axis=-1)
    return np.hstack([compute_lbp_fractions(lesion.lbp_codes, nodes), haralick_features])
