"""Compare settings of the `embedding` family by grouped cross-validated AUC and CPU time."""

import argparse
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from joblib import Memory
from sklearn.metrics import roc_auc_score

from features import embedding
from features.kernels import use_one_thread
from features.lesion import prepare_lesion
from features.registry import DEFAULT_FAMILIES
from jobs.learning.data.cohort import Cohort, select_labeled_rows
from jobs.learning.estimators.candidate import Candidate, score_split
from jobs.learning.splits import assign_folds, make_cv_splits
from jobs.table.feature_table import get_column_families, read_table

ALL_POOLS = ("class", "inside", "border", "outside")
VARIANTS: dict[str, dict[str, Any]] = {
    "default": {},
    "with-classical": {},
    "last-class": {"pools": "class", "depth": 1},
    "last-inside": {"pools": "inside", "depth": 1},
    "class": {"pools": "class"},
    "inside": {"pools": "inside"},
    "all-pools": {"pools": ALL_POOLS},
    "frame": {"views": "frame"},
    "two-views": {"views": "crop,frame"},
    "flipped": {"orientations": 2},
    "140": {"resolution": 140},
    "336": {"resolution": 336},
    "base": {"model": "facebook/dinov2-base"},
}
FOLD_COUNT = 5
REPEAT_COUNT = 2
BOOTSTRAP_COUNT = 300
CHUNK_SIZE = 64


class TimedValues(NamedTuple):
    values: np.ndarray
    cpu_ms_per_image: float


def embed_view(store_url: str, image_ids: list[str], section: dict[str, Any]) -> tuple[np.ndarray, float]:
    """Return one view's values, of shape (image_count, pool_count, token_width), and the CPU ms per image."""
    settings = embedding.Settings(**section)
    table = read_table(store_url, DEFAULT_FAMILIES)
    chunks = []
    cpu_seconds = 0.0
    for start in range(0, len(image_ids), CHUNK_SIZE):
        images = table.read_pixels(image_ids[start : start + CHUNK_SIZE])
        lesions = [prepare_lesion(rgb, mask, table.settings) for rgb, mask in images]
        if not chunks:  # Load the network before timing it.
            embedding.compute_batch(lesions[:1], settings)
        start_time = time.process_time()
        chunks.append(embedding.compute_batch(lesions, settings))
        cpu_seconds += time.process_time() - start_time
    values = np.vstack(chunks).astype(np.float32).reshape(len(image_ids), len(ALL_POOLS), -1)
    return values, 1000 * cpu_seconds / len(image_ids)


def build_matrix(
    cohort: Cohort, settings: embedding.Settings, embed_cached_view: Callable[..., Any]
) -> TimedValues:
    """Return a variant's feature matrix. Each view runs with all pools, so variants share the cache."""
    image_ids = cohort.rows["id"].tolist()
    pool_indices = [ALL_POOLS.index(pool) for pool in settings.pools]
    matrices = []
    total_cpu_ms = 0.0
    for view in settings.views:
        section = settings.model_dump() | {"views": (view,), "pools": ALL_POOLS}
        values, cpu_ms = embed_cached_view(cohort.store_url, image_ids, section)
        matrices.append(values[:, pool_indices].reshape(len(image_ids), -1))
        total_cpu_ms += cpu_ms
    return TimedValues(np.hstack(matrices), total_cpu_ms)


def compute_bootstrap_aucs(cohort: Cohort, matrix: np.ndarray, column_families: np.ndarray) -> np.ndarray:
    """Return the stack's out-of-fold AUC on all rows, followed by its AUC on each resample of the groups."""
    labels = cohort.labels
    y = labels.y
    groups = labels.groups
    family_indices = np.unique(column_families, return_inverse=True)[1]
    candidate = Candidate("stack", {}, "all", np.arange(len(family_indices)), family_indices)
    scores_by_repeat = np.empty((REPEAT_COUNT, len(y)))
    for seed in range(REPEAT_COUNT):
        for split in make_cv_splits(assign_folds(y, groups, FOLD_COUNT, seed)):
            scores_by_repeat[seed, split.test_rows] = score_split(candidate, matrix, labels, split)
    group_count = groups.max() + 1
    probabilities = np.full(group_count, 1 / group_count)
    group_weights = np.random.default_rng(0).multinomial(group_count, probabilities, BOOTSTRAP_COUNT)
    row_weights = [np.ones(len(y)), *group_weights[:, groups]]
    aucs = [
        [roc_auc_score(y, scores, sample_weight=weights) for weights in row_weights]
        for scores in scores_by_repeat
    ]
    return np.mean(aucs, axis=0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("store", help="a labeled store with the five default families")
    parser.add_argument("--variants", nargs="+", choices=VARIANTS, default=list(VARIANTS))
    parser.add_argument("--precision", choices=["float32", "bfloat16", "int8"], default="float32")
    parser.add_argument("--cache", help="directory that caches embeddings; clear it when the pixels change")
    arguments = parser.parse_args()
    use_one_thread()
    cohort = select_labeled_rows(read_table(arguments.store, DEFAULT_FAMILIES), None)
    embed_cached_view = Memory(arguments.cache, verbose=0).cache(embed_view)
    print(f"{len(cohort.y)} images, {cohort.y.sum()} melanomas. Reference: {arguments.variants[0]}.")
    print("variant", "columns", "CPU ms", "AUC", "change", "95% interval", sep=" | ")
    reference_aucs = None
    for name in arguments.variants:
        settings = embedding.provision(embedding.Settings(**VARIANTS[name], precision=arguments.precision))
        matrix, cpu_ms = build_matrix(cohort, settings, embed_cached_view)
        column_families = np.full(matrix.shape[1], "embedding")
        if name == "with-classical":
            matrix = np.hstack([matrix, cohort.read_matrix()])
            column_families = np.append(column_families, get_column_families(cohort.table.columns))
        aucs = compute_bootstrap_aucs(cohort, matrix, column_families)
        if reference_aucs is None:
            reference_aucs = aucs
        changes = aucs - reference_aucs
        low, high = np.percentile(changes[1:], [2.5, 97.5])
        cells = (f"{cpu_ms:.0f}", f"{aucs[0]:.3f}", f"{changes[0]:+.3f}", f"{low:+.3f} to {high:+.3f}")
        print(name, matrix.shape[1], *cells, sep=" | ", flush=True)


if __name__ == "__main__":
    main()
