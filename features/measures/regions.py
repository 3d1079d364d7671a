"""Labeled pixel sets in run-length encoding, so that no inner loop has to test a mask."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from features.measures import run_length
from features.measures.run_length import (
    AXIAL,
    DIAGONAL,
    LABEL,
    LOWER_RUN,
    OVERLAP,
    ROW,
    START,
    STOP,
    SUM_1,
    SUM_X,
    SUM_Y,
    UPPER_RUN,
)


def view_as_uint8(plane: np.ndarray) -> np.ndarray:
    """Return a bool or uint8 plane as writable, C-contiguous uint8: the one layout that kernels compile."""
    has_kernel_layout = plane.flags.c_contiguous and plane.flags.writeable
    return (plane if has_kernel_layout else plane.copy()).view(np.uint8)


@dataclass(frozen=True, eq=False)
class Regions:
    """Disjoint regions with the labels 0 to `count` - 1. Every measurement has one row per region.

    Attributes
    ----------
    runs : int32 ndarray of shape (run_count, 4)
        (row, start, stop, label) of each horizontal run, in raster order. Runs of one label never abut.
    count : int
        Number of regions.
    """

    runs: np.ndarray
    count: int = 1

    @classmethod
    def from_labels(cls, label_map: np.ndarray, count: int = 1) -> "Regions":
        """Encode a mask or a label map.

        Parameters
        ----------
        label_map : bool or uint8 ndarray of shape (height, width)
            0 on the background and k + 1 on region k.
        count : int
            Number of regions, including empty ones.
        """
        return cls(run_length.encode_runs(view_as_uint8(label_map)), count)

    def to_label_map(self, shape: tuple[int, ...]) -> np.ndarray:
        """Decode to a uint8 label map. This is the inverse of `from_labels`."""
        label_map = np.zeros(shape, np.uint8)
        run_length.decode_runs(self.runs, label_map)
        return label_map

    @property
    def run_labels(self) -> np.ndarray:
        """The label of each run."""
        return self.runs[:, LABEL]

    def relabel_runs(self, run_labels: np.ndarray, count: int) -> "Regions":
        """Return the same runs with one new label for each."""
        runs = self.runs.copy()
        runs[:, LABEL] = run_labels
        regions = Regions(runs, count)
        # Contacts do not depend on the labels, so a cached value remains valid.
        if "contacts" in vars(self):
            vars(regions)["contacts"] = self.contacts
        return regions

    def select_label(self, label: int) -> "Regions":
        """Return one region, with label 0."""
        return Regions(run_length.select_runs(self.runs, label))

    def select_largest(self) -> "Regions":
        """Return the region with the largest area, with label 0."""
        return self.select_label(int(self.areas.argmax()))

    @cached_property
    def contacts(self) -> np.ndarray:
        """(upper run, lower run, overlapping columns) of the 8-connected runs in adjacent rows."""
        return run_length.find_contacts(self.runs)

    def find_components(self, *, diagonal: bool) -> "Regions":
        """Split the regions into connected components, numbered in raster order.

        Parameters
        ----------
        diagonal : bool
            True for 8-connectivity, False for 4-connectivity.
        """
        components = np.empty(len(self.runs), np.int32)
        min_overlap = 0 if diagonal else 1
        count = run_length.label_components(self.runs, self.contacts, min_overlap, components)
        return self.relabel_runs(components, count)

    def fill_holes(self) -> "Regions":
        """Return the union of the regions with its holes filled."""
        top = int(self.runs[0, ROW]) - 1
        bottom = int(self.runs[-1, ROW]) + 2
        right = int(self.runs[:, STOP].max()) + 1
        background = Regions(run_length.complement_runs(self.runs, top, bottom, -1, right))
        # The rectangle has a margin of one pixel, so the first component is the exterior.
        exterior = background.find_components(diagonal=False).select_label(0)
        return Regions(run_length.complement_runs(exterior.runs, top, bottom, -1, right))

    def find_adjacent_pairs(self) -> np.ndarray:
        """Return the label pairs of 4-adjacent regions, of shape (pair_count, 2), with duplicates."""
        runs = self.runs
        vertical = self.contacts.compress(self.contacts[:, OVERLAP] > 0, axis=0)
        horizontal = np.flatnonzero((runs[1:, START] == runs[:-1, STOP]) & (runs[1:, ROW] == runs[:-1, ROW]))
        first = self.run_labels.take(np.concatenate([vertical[:, UPPER_RUN], horizontal]))
        second = self.run_labels.take(np.concatenate([vertical[:, LOWER_RUN], horizontal + 1]))
        return np.column_stack([first, second]).compress(first != second, axis=0)

    @cached_property
    def moments(self) -> np.ndarray:
        """Raw moments of shape (count, 6): the sums of 1, y, x, y^2, xy and x^2."""
        moments = np.zeros((self.count, 6), np.int64)
        run_length.accumulate_moments(self.runs, moments)
        return moments

    @property
    def areas(self) -> np.ndarray:
        """Pixel counts, of shape (count,)."""
        return self.moments[:, SUM_1]

    @property
    def centroids(self) -> np.ndarray:
        """(y, x) centroids, of shape (count, 2)."""
        return self.moments[:, SUM_Y : SUM_X + 1] / self.moments[:, SUM_1, None]

    @cached_property
    def perimeters(self) -> np.ndarray:
        """Crofton perimeters from four directions, in pixels, including the boundaries of holes."""
        intercepts = np.zeros((self.count, 2), np.int64)
        run_length.count_intercepts(self.runs, self.contacts, intercepts)
        return np.pi / 4 * (intercepts[:, AXIAL] + intercepts[:, DIAGONAL] / np.sqrt(2))

    def sum_planes(self, planes: np.ndarray) -> np.ndarray:
        """Sum uint8 planes of shape (3, height, width) over each region. The result has shape (count, 3)."""
        sums = np.zeros((self.count, 3), np.int64)
        run_length.accumulate_sums(self.runs, planes, sums)
        return sums

    def compute_histograms(self, planes: np.ndarray) -> np.ndarray:
        """Count the pixels of each region at each level.

        Parameters
        ----------
        planes : uint8 ndarray of shape (plane_count, height, width)
            One or three planes.

        Returns
        -------
        int32 ndarray of shape (count, plane_count, 256)
        """
        histograms = np.zeros((self.count, 3, 256), np.int32)
        run_length.accumulate_histograms(self.runs, planes, histograms)
        return histograms if len(planes) == 3 else histograms.sum(1, np.int32, keepdims=True)
