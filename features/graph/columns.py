"""Column names of the `graph` family."""

from features.graph.settings import Settings
from features.measures.column_names import (
    GEOMETRY_NAMES,
    LBP_NAMES,
    Haralick,
    Statistic,
    list_channel_names,
    list_numbered_names,
)

NODE_STATISTICS = tuple(statistic for statistic in Statistic if statistic is not Statistic.SKEWNESS)
NODE_HARALICK_FEATURES = (
    Haralick.CONTRAST,
    Haralick.DISSIMILARITY,
    Haralick.HOMOGENEITY,
    Haralick.ENERGY,
    Haralick.CORRELATION,
    Haralick.ENTROPY,
)
DESCRIPTOR_COMPONENTS = {
    "color": tuple(
        f"{channel}_{statistic.name.lower()}"
        for channel in list_channel_names("lab")
        for statistic in NODE_STATISTICS
    ),
    "geometry": GEOMETRY_NAMES,
    "texture": (*LBP_NAMES, *(f"glcm_{feature.name.lower()}" for feature in NODE_HARALICK_FEATURES)),
}
"""The component names of each node descriptor."""
DESCRIPTOR_NAMES = tuple(DESCRIPTOR_COMPONENTS)
LOCAL_METRIC_NAMES = ("efficiency", "clustering", "strength", "betweenness", "closeness", "eccentricity")
GLOBAL_METRIC_NAMES = ("path_length", "efficiency", "clustering", "density", "assortativity")
SPECTRUM_SUMMARY_NAMES = ("energy", "power", "entropy", "amplitude")


def columns(settings: Settings) -> list[str]:
    """Return the column names, without the family prefix."""
    names = []
    for weighting in ("unweighted", *DESCRIPTOR_NAMES):
        for metric in LOCAL_METRIC_NAMES:
            names += list_numbered_names(f"{weighting}_local_{metric}", settings.nodes)
        names += [f"{weighting}_global_{metric}" for metric in GLOBAL_METRIC_NAMES]
    for signal in DESCRIPTOR_NAMES:
        for weighting in ("unweighted", "weighted"):
            prefix = f"{signal}_gft_{weighting}"
            names += list_numbered_names(prefix, settings.nodes)
            names += [f"{prefix}_{summary}" for summary in SPECTRUM_SUMMARY_NAMES]
    for summary in ("mean", "sd"):
        for components in DESCRIPTOR_COMPONENTS.values():
            names += [f"nodes_{summary}_{component}" for component in components]
    return names
