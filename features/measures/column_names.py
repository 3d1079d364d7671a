"""Column names of the shared measurements, in the order of their values. Imports no numerical library."""

from enum import IntEnum
from typing import Literal

ColorSpace = Literal["rgb", "hsv", "lab", "luv"]
COLOR_SPACES: tuple[ColorSpace, ...] = ("rgb", "hsv", "lab", "luv")


class Statistic(IntEnum):
    """Index into the last axis of `compute_statistics`."""

    MIN = 0
    MAX = 1
    MEAN = 2
    MEDIAN = 3
    SD = 4
    VARIANCE = 5
    ENTROPY = 6
    SKEWNESS = 7


class Haralick(IntEnum):
    """Index into the last axis of `compute_haralick_features`."""

    CONTRAST = 0
    DISSIMILARITY = 1
    HOMOGENEITY = 2
    ENERGY = 3
    CORRELATION = 4
    ENTROPY = 5
    VARIANCE = 6
    SUM_AVERAGE = 7
    SUM_VARIANCE = 8
    SUM_ENTROPY = 9
    DIFFERENCE_VARIANCE = 10
    DIFFERENCE_ENTROPY = 11
    INFORMATION_1 = 12
    INFORMATION_2 = 13


STATISTIC_NAMES = tuple(statistic.name.lower() for statistic in Statistic)
HARALICK_NAMES = tuple(feature.name.lower() for feature in Haralick)
GEOMETRY_NAMES = (
    "area",
    "equivalent_diameter",
    "compactness",
    "circularity",
    "solidity",
    "rectangularity",
    "aspect_ratio",
    "eccentricity",
    "major_axis",
    "minor_axis",
)
COVARIANCE_NAMES = (
    "correlation_la",
    "correlation_lb",
    "correlation_ab",
    "slope_a",
    "slope_b",
    "residual_a",
    "residual_b",
    "spread_1",
    "spread_2",
    "spread_3",
)
PYRAMID_NAMES = (
    "box_dimension",
    *(
        f"haar_{band}_{measure}"
        for band in ("h1", "v1", "d1", "h2", "v2", "d2", "h3", "v3", "d3", "a3")
        for measure in ("energy", "entropy")
    ),
)
LBP_CODE_COUNT = 10
"""Codes 0 to 8 are the uniform local binary patterns with that many set bits. Code 9 is any other pattern."""


def list_channel_names(*spaces: ColorSpace) -> list[str]:
    """Return `rgb_r`, `rgb_g` and so on, three names for each color space."""
    return [f"{space}_{letter}" for space in spaces for letter in space]


def list_numbered_names(prefix: str, count: int, start: int = 1) -> list[str]:
    """Return `prefix_01`, `prefix_02` and so on."""
    return [f"{prefix}_{number:02}" for number in range(start, start + count)]


LBP_NAMES = tuple(list_numbered_names("lbp", LBP_CODE_COUNT, start=0))
