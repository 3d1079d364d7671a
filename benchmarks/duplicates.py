"""Measure the recall, the false matches and the cost of duplicate detection, for docs/duplicates.md.

python -m benchmarks.duplicates STORE [--only pairs,copies,camera,cost,scale] [--images 200]

The recall of second photographs needs a store with lesion IDs, such as HAM10000.
"""

import argparse
import json
import math
import time
from collections.abc import Iterable, Iterator
from itertools import combinations
from typing import Any
from unittest.mock import patch

import cv2
import faiss
import numpy as np

from benchmarks.image_copies import TRANSFORMS, add_camera_artifacts, reencode_jpeg
from features.kernels import use_one_thread
from jobs.duplicates import verification
from jobs.duplicates.components import label_components
from jobs.duplicates.descriptors import compute_descriptor
from jobs.duplicates.index import MAX_QUERY_ROWS, MAX_SHARD_ROWS, update_index
from jobs.duplicates.matching import match_descriptors
from jobs.duplicates.pairs import match_outside_images
from jobs.duplicates.tasks import describe_images
from jobs.schema.signature import compute_signature
from jobs.table.feature_table import FeatureTable, read_table
from jobs.table.grouping import assign_groups

_READ_CHUNK_SIZE = 64
_MAX_REAL_QUERY_COUNT = 3000
_KEY_MASK = np.uint64(2**19 - 1)
"""The bits of a code that select its bucket under the longest key."""


def read_images(table: FeatureTable, rows: Iterable[int]) -> Iterator[np.ndarray]:
    """Yield the images of these rows, at no more than the size of their source files."""
    selected = table.rows.iloc[list(rows)]
    for start in range(0, len(selected), _READ_CHUNK_SIZE):
        chunk = selected[start : start + _READ_CHUNK_SIZE]
        for (rgb, _), scale in zip(table.read_pixels(chunk["id"]), chunk["scale"].clip(1), strict=True):
            yield cv2.resize(rgb, None, fx=1 / scale, fy=1 / scale)


def describe_all(images: Iterable[np.ndarray]) -> np.ndarray:
    return np.stack([compute_descriptor(rgb, compute_signature(rgb)) for rgb in images])


def list_same_lesion_rows(table: FeatureTable) -> np.ndarray:
    """Return every two rows with one lesion ID, with shape (pair_count, 2)."""
    rows_by_lesion = table.rows.groupby("lesions").groups
    pairs = [pair for lesion, rows in rows_by_lesion.items() if len(lesion) for pair in combinations(rows, 2)]
    return np.array(pairs, int).reshape(-1, 2)


def measure_pairs(table: FeatureTable, _: int) -> dict[str, Any]:
    """Compare the clusters that pixels alone give with the lesion IDs."""
    grouping = assign_groups(table)
    clusters = table.rows["content_hash"].map(grouping.image_clusters).to_numpy()
    first, second = list_same_lesion_rows(table).T
    lesions = table.rows.set_index("id")["lesions"]
    pairs = grouping.pairs
    is_confirmed = [
        bool(set(lesions.get(first_id, ())) & set(lesions.get(second_id, ())))
        for first_id, second_id in zip(pairs["first"], pairs["second"], strict=True)
    ]
    return {
        "images": len(clusters),
        "pairs with one lesion id": len(first),
        "of these, in one cluster": int(np.sum(clusters[first] == clusters[second])),
        "pairs found": len(pairs),
        "of these, with one lesion id": sum(is_confirmed),
        "largest cluster": int(np.bincount(clusters).max()),
    }


def measure_copies(table: FeatureTable, image_count: int) -> dict[str, Any]:
    """Search the whole store for a JPEG of each transformed image."""
    index = update_index(table.store)
    rng = np.random.default_rng(0)
    originals = list(read_images(table, range(image_count)))
    copies = (reencode_jpeg(transform(rgb, rng)) for transform in TRANSFORMS.values() for rgb in originals)
    descriptors = describe_all(copies)
    matches = match_outside_images(index, descriptors)
    expected_hashes = table.rows["content_hash"].to_numpy()[matches["query"] % image_count]
    is_found = np.isin(
        np.arange(len(descriptors)), matches["query"][matches["content_hash"] == expected_hashes]
    )
    return dict(zip(TRANSFORMS, is_found.reshape(-1, image_count).mean(axis=1).tolist(), strict=True))


def measure_camera(table: FeatureTable, image_count: int) -> dict[str, Any]:
    """Give unrelated images the same dirt, ruler and vignette, and count the pairs that then match."""
    rows = assign_groups(table).labels["lesion"].drop_duplicates().index[:image_count]
    descriptors = describe_all(map(add_camera_artifacts, read_images(table, rows)))
    numbers = list(range(len(rows)))
    with patch.object(verification, "_correlate_detail", wraps=verification._correlate_detail) as correlate:
        scores = match_descriptors(descriptors, numbers, descriptors, numbers, len(rows))
    clusters = label_components(len(rows), *np.array(list(scores), int).reshape(-1, 2).T)
    return {
        "images": len(rows),
        "alignments verified": correlate.call_count,
        "scores of the accepted pairs": sorted(round(score, 2) for score in scores.values()),
        "largest cluster": int(np.bincount(clusters).max()),
    }


def measure_cost(table: FeatureTable, image_count: int) -> dict[str, Any]:
    """Time reading and describing stored images, and comparing the whole store with itself."""
    state = table.store.state
    rows = sorted(state.images.values(), key=lambda row: (row.array, row.index))[:image_count]
    images = [(row, state.arrays[row.array]) for row in rows]
    descriptors = update_index(table.store).read_descriptors(table.rows["content_hash"].tolist())
    describe_images(table.store.url, False, images[:1])
    _time_comparison(descriptors[:50], descriptors[:50], 50)
    start_time = time.process_time()
    describe_images(table.store.url, False, images)
    describe_ms = 1000 * (time.process_time() - start_time) / len(images)
    compare_ms = 1000 * _time_comparison(descriptors, descriptors, len(descriptors))[0] / len(descriptors)
    return {"CPU ms to describe an image": describe_ms, "CPU ms to compare an image": compare_ms}


def measure_scale(table: FeatureTable, _: int) -> dict[str, Any]:
    """Time one comparison task of a large archive, and multiply by the number of such tasks.

    The store's images are hidden among descriptors that are spliced together from its own.
    """
    real = update_index(table.store).read_descriptors(table.rows["content_hash"].tolist())[
        :_MAX_REAL_QUERY_COUNT
    ]
    same_lesion_rows = list_same_lesion_rows(table)
    first, second = same_lesion_rows[(same_lesion_rows < len(real)).all(axis=1)].T
    _time_comparison(real[:50], real[:50], 50)
    results = {}
    for archive_size in (30_000, 1_000_000):
        shard = np.concatenate(
            [real, _splice_descriptors(real, min(archive_size, MAX_SHARD_ROWS) - len(real))]
        )
        build_seconds, _scores = _time_comparison(real[:1], shard, archive_size)
        seconds, scores = _time_comparison(real, shard, archive_size)
        shard_seconds = (seconds - build_seconds) / len(real) + build_seconds / MAX_QUERY_ROWS
        clusters = label_components(len(shard), *np.array(list(scores), int).reshape(-1, 2).T)
        results[str(archive_size)] = {
            "CPU ms to compare an image": 500
            * shard_seconds
            * (math.ceil(archive_size / MAX_SHARD_ROWS) + 1),
            "CPU seconds to index a shard": build_seconds,
            "recall of second photographs": float(np.mean(clusters[first] == clusters[second])),
        }
    return results


def _time_comparison(
    queries: np.ndarray, targets: np.ndarray, archive_size: int
) -> tuple[float, dict[tuple[int, int], float]]:
    """Compare `targets` with `queries`, which are its first rows. Returns the CPU seconds and the scores."""
    start_time = time.process_time()
    scores = match_descriptors(
        queries, list(range(len(queries))), targets, list(range(len(targets))), archive_size
    )
    return time.process_time() - start_time, scores


def _splice_descriptors(real: np.ndarray, count: int) -> np.ndarray:
    """Return unrelated descriptors whose codes and hashes fill the hash tables as unevenly as real ones."""
    rng = np.random.default_rng(0)
    spliced = real[rng.integers(len(real), size=count)]
    heads, tails = (rng.choice(real["codes"].ravel(), spliced["codes"].shape) for _ in range(2))
    spliced["codes"] = heads & _KEY_MASK | tails & ~_KEY_MASK
    hash_words = real["hash"].view(np.uint16)
    source_rows = rng.integers(len(real), size=(count, hash_words.shape[1]))
    spliced["hash"] = np.take_along_axis(hash_words, source_rows, axis=0).view(np.uint8)
    return spliced


def main() -> None:
    suites = {
        "pairs": measure_pairs,
        "copies": measure_copies,
        "camera": measure_camera,
        "cost": measure_cost,
        "scale": measure_scale,
    }
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("store", help="an extracted store, which gains its duplicates/ directory")
    parser.add_argument("--only", default=",".join(suites), help="the suites to run")
    parser.add_argument("--images", type=int, default=200, help="sample size of copies, camera and cost")
    arguments = parser.parse_args()
    use_one_thread()
    faiss.omp_set_num_threads(1)
    table = read_table(arguments.store)
    for name in arguments.only.split(","):
        results = suites[name](table, min(arguments.images, len(table.rows)))
        print(json.dumps({name: results}, indent=2), flush=True)


if __name__ == "__main__":
    main()
