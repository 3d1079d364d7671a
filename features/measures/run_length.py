"""Kernels on run-length encoded label maps. `Regions` is their public interface.

`runs` is an int32 array of shape (run_count, 4) in raster order, with the columns ROW, START, STOP and LABEL.
`contacts` is an int32 array of shape (contact_count, 3), with the columns UPPER_RUN, LOWER_RUN and OVERLAP.
"""

import numpy as np

from features import simd
from features.kernels import kernel

ROW, START, STOP, LABEL = range(4)
UPPER_RUN, LOWER_RUN, OVERLAP = range(3)
SUM_1, SUM_Y, SUM_X, SUM_YY, SUM_XY, SUM_XX = range(6)
AXIAL, DIAGONAL = range(2)
_LANE_COUNT = 32


@kernel
def encode_runs(label_map: np.ndarray) -> np.ndarray:
    """Encode a uint8 map in which 0 is background and label k is stored as k + 1."""
    height, width = label_map.shape
    capacity = height + 1
    for i in range(1, label_map.size, _LANE_COUNT):
        labels = simd.load_padded(label_map, i, _LANE_COUNT)
        capacity += simd.count_true(labels != simd.load_padded(label_map, i - 1, _LANE_COUNT))
    runs = np.empty((capacity, 4), np.int32)
    edges = np.empty(width + 1, np.uint32)
    run_count = 0
    for y in range(height):
        edges[0] = 0
        edge_count = np.uint32(width > 0)
        for x in range(1, width, _LANE_COUNT):
            labels = simd.load_padded(label_map, y * width + x, _LANE_COUNT)
            changes = simd.pack_bits(labels != simd.load_padded(label_map, y * width + x - 1, _LANE_COUNT))
            changes &= (1 << min(width - x, _LANE_COUNT)) - 1
            while changes:
                edges[edge_count] = x + simd.find_lowest_bit(changes)
                edge_count = np.uint32(edge_count + 1)
                changes &= changes - 1
        edges[edge_count] = width
        for edge in range(edge_count):
            value = label_map[y, edges[edge]]
            runs[run_count, ROW] = y
            runs[run_count, START] = edges[edge]
            runs[run_count, STOP] = edges[edge + 1]
            runs[run_count, LABEL] = value - 1
            run_count += value != 0
    return runs[:run_count]


@kernel
def decode_runs(runs: np.ndarray, label_map: np.ndarray) -> None:
    """Write label + 1 into `label_map` at the pixels of each run."""
    for run in range(len(runs)):
        row = label_map[runs[run, ROW], runs[run, START] : runs[run, STOP]]
        value = runs[run, LABEL] + 1
        for x in range(len(row)):
            row[x] = value


@kernel
def select_runs(runs: np.ndarray, label: int) -> np.ndarray:
    """Return the runs of one label, with label 0."""
    selected = np.empty((len(runs) + 1, 4), np.int32)
    count = 0
    for run in range(len(runs)):
        simd.store(selected, 4 * count, simd.load(runs, 4 * run, 4))
        selected[count, LABEL] = 0
        count += runs[run, LABEL] == label
    return selected[:count]


@kernel
def find_first_pixels(runs: np.ndarray, count: int) -> np.ndarray:
    """Return each label's first pixel as an integer key that increases in raster order."""
    keys = np.empty(count, np.int64)
    for run in range(len(runs) - 1, -1, -1):
        keys[runs[run, LABEL]] = (np.int64(runs[run, ROW]) << 32) + runs[run, START]
    return keys


@kernel
def find_contacts(runs: np.ndarray) -> np.ndarray:
    """Find the 8-connected pairs of runs in adjacent rows. OVERLAP is 0 for a contact at a corner."""
    contacts = np.empty((4 * len(runs), 3), np.int32)
    contact_count = 0
    first = 0
    for lower in range(len(runs)):
        upper_row = runs[lower, ROW] - 1
        start = runs[lower, START]
        stop = runs[lower, STOP]
        while runs[first, ROW] < upper_row or (runs[first, ROW] == upper_row and runs[first, STOP] < start):
            first += 1
        upper = first
        while runs[upper, ROW] == upper_row and runs[upper, START] <= stop:
            contacts[contact_count, UPPER_RUN] = upper
            contacts[contact_count, LOWER_RUN] = lower
            contacts[contact_count, OVERLAP] = min(stop, runs[upper, STOP]) - max(start, runs[upper, START])
            contact_count += 1
            upper += 1
    return contacts[:contact_count]


@kernel
def label_components(runs: np.ndarray, contacts: np.ndarray, min_overlap: int, components: np.ndarray) -> int:
    """Write each run's connected component, numbered in raster order, and return the component count."""
    # `components` holds the union-find parents until the last loop.
    for run in range(len(runs)):
        components[run] = run
    for contact in range(len(contacts)):
        upper = contacts[contact, UPPER_RUN]
        lower = contacts[contact, LOWER_RUN]
        if runs[upper, LABEL] == runs[lower, LABEL] and contacts[contact, OVERLAP] >= min_overlap:
            while components[upper] != upper:
                components[upper] = components[components[upper]]
                upper = components[upper]
            while components[lower] != lower:
                components[lower] = components[components[lower]]
                lower = components[lower]
            components[max(upper, lower)] = min(upper, lower)
    component_count = 0
    for run in range(len(runs)):
        if components[run] == run:
            components[run] = component_count
            component_count += 1
        else:
            components[run] = components[components[run]]
    return component_count


@kernel
def complement_runs(runs: np.ndarray, top: int, bottom: int, left: int, right: int) -> np.ndarray:
    """Return the pixels of a rectangle that no run covers, with label 0."""
    gaps = np.empty((len(runs) + bottom - top + 1, 4), np.int32)
    gap_count = 0
    run = 0
    for y in range(top, bottom):
        start = left
        while start < right:
            stop = right
            next_start = right
            if run < len(runs) and runs[run, ROW] == y:
                stop = runs[run, START]
                next_start = runs[run, STOP]
                run += 1
            gaps[gap_count, ROW] = y
            gaps[gap_count, START] = start
            gaps[gap_count, STOP] = stop
            gaps[gap_count, LABEL] = 0
            gap_count += stop > start
            start = next_start
    return gaps[:gap_count]


@kernel
def count_intercepts(runs: np.ndarray, contacts: np.ndarray, intercepts: np.ndarray) -> None:
    """Count how often scan lines enter each label: rows and columns (AXIAL), and diagonals (DIAGONAL)."""
    for run in range(len(runs)):
        length = runs[run, STOP] - runs[run, START]
        intercepts[runs[run, LABEL], AXIAL] += 1 + length
        intercepts[runs[run, LABEL], DIAGONAL] += 2 * length
    for contact in range(len(contacts)):
        upper = contacts[contact, UPPER_RUN]
        lower = contacts[contact, LOWER_RUN]
        if runs[upper, LABEL] == runs[lower, LABEL]:
            start = runs[lower, START]
            stop = runs[lower, STOP]
            rightward = min(runs[upper, STOP] + 1, stop) - max(runs[upper, START] + 1, start)
            leftward = min(runs[upper, STOP] - 1, stop) - max(runs[upper, START] - 1, start)
            intercepts[runs[upper, LABEL], AXIAL] -= contacts[contact, OVERLAP]
            intercepts[runs[upper, LABEL], DIAGONAL] -= max(rightward, 0) + max(leftward, 0)


@kernel
def accumulate_moments(runs: np.ndarray, moments: np.ndarray) -> None:
    """Add the sums of 1, y, x, y^2, xy and x^2 over each label's pixels to `moments`."""
    for run in range(len(runs)):
        y = runs[run, ROW]
        first = runs[run, START]
        last = runs[run, STOP] - 1
        label = runs[run, LABEL]
        length = last - first + 1
        x_sum = length * (first + last) // 2
        moments[label, SUM_1] += length
        moments[label, SUM_Y] += length * y
        moments[label, SUM_X] += x_sum
        moments[label, SUM_YY] += length * y * y
        moments[label, SUM_XY] += x_sum * y
        moments[label, SUM_XX] += length * first * last + length * (length - 1) * (2 * length - 1) // 6


@kernel
def accumulate_sums(runs: np.ndarray, planes: np.ndarray, sums: np.ndarray) -> None:
    """Add the sum of each of three planes over each label's pixels to `sums`."""
    for run in range(len(runs)):
        y = np.uint32(runs[run, ROW])
        label = runs[run, LABEL]
        first_sum = second_sum = third_sum = 0
        for x in range(np.uint64(runs[run, START]), np.uint64(runs[run, STOP])):
            first_sum += planes[0, y, x]
            second_sum += planes[1, y, x]
            third_sum += planes[2, y, x]
        sums[label, 0] += first_sum
        sums[label, 1] += second_sum
        sums[label, 2] += third_sum


@kernel
def accumulate_histograms(runs: np.ndarray, planes: np.ndarray, histograms: np.ndarray) -> None:
    """Add each label's pixels to three histograms. A single plane is distributed over the three.

    Adjacent pixels often fall into one bin, so interleaving three histograms avoids store-to-load stalls.
    """
    one = np.uint64(1)
    two = np.uint64(2)
    for run in range(len(runs)):
        y = np.uint32(runs[run, ROW])
        label = np.uint32(runs[run, LABEL])
        start = np.uint64(runs[run, START])
        stop = np.uint64(runs[run, STOP])
        if len(planes) == 3:
            for x in range(start, stop):
                for plane in range(3):
                    histograms[label, plane, planes[plane, y, x]] += 1
            continue
        while start + two < stop:
            for lane in range(3):
                histograms[label, lane, planes[0, y, start]] += 1
                start += one
        for x in range(start, stop):
            histograms[label, 0, planes[0, y, x]] += 1
