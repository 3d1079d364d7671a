"""Pairs of image IDs that show the same photograph or the same lesion."""

from enum import StrEnum

import numpy as np
import pandas as pd

from jobs.duplicates.components import MIN_COPY_SCORE, select_unchained_pairs
from jobs.duplicates.index import DuplicateIndex, update_index
from jobs.execution.lazy_pool import LazyWorkerPool
from jobs.store.commit_log import Store


class PairKind(StrEnum):
    """How two images are related. The score alone separates a copy from a second photograph."""

    IDENTICAL = "identical"
    COPY = "copy"
    SAME_LESION = "same_lesion"


def find_pairs(store: Store, pool: LazyWorkerPool | None = None) -> pd.DataFrame:
    """Find the related images of a store, by their pixels. Only images that are new are compared.

    Parameters
    ----------
    store : Store
    pool : LazyWorkerPool, optional
        By default, local workers are started if there is enough to do.

    Returns
    -------
    DataFrame
        The image IDs `first` and `second`, the `kind` (a value of `PairKind`) and a `score` from 0 to 1.
        The pairs connect each cluster, but need not include every two of its images.
    """
    return list_pairs(store, update_index(store, pool))


def list_pairs(store: Store, index: DuplicateIndex) -> pd.DataFrame:
    """Return the result of `find_pairs` from an index that is up to date."""
    images = _list_images(store)
    first_ids = images.drop_duplicates("content_hash").set_index("content_hash")["id"]
    pairs = pd.DataFrame(index.manifest.pairs, columns=["first", "second", "score"])
    first = first_ids.index.get_indexer(pairs["first"])
    second = first_ids.index.get_indexer(pairs["second"])
    is_current = (first >= 0) & (second >= 0)
    nodes = np.sort([first[is_current], second[is_current]], axis=0)
    scores = pairs["score"].to_numpy(float)[is_current]
    is_kept = select_unchained_pairs(nodes[0], nodes[1], scores)
    pair_ids = first_ids.to_numpy()[nodes[:, is_kept]]
    similar = _build_pair_frame(pair_ids[0], pair_ids[1], scores[is_kept])

    repeats = images[images.duplicated("content_hash")]
    identical = _build_pair_frame(
        first_ids.loc[repeats["content_hash"]].to_numpy(), repeats["id"].to_numpy(), np.ones(len(repeats))
    ).assign(kind=PairKind.IDENTICAL.value)
    return pd.concat([identical, similar]).sort_values(["first", "second"], ignore_index=True)


def find_cross_pairs(store: Store, other_store: Store, pool: LazyWorkerPool | None = None) -> pd.DataFrame:
    """Find the images of two stores that are related, by their pixels.

    Returns
    -------
    DataFrame
        As for `find_pairs`, with `first` in `store` and `second` in `other_store`.
    """
    images = _list_images(store)
    other_images = _list_images(other_store)
    descriptors = update_index(other_store, pool).read_descriptors(other_images["content_hash"].tolist())
    matches = match_outside_images(update_index(store, pool), descriptors, pool).merge(images)
    similar = _build_pair_frame(
        matches["id"].to_numpy(), other_images["id"].to_numpy()[matches["query"]], matches["score"].to_numpy()
    )
    shared = images.merge(other_images, on="content_hash")
    identical = _build_pair_frame(shared["id_x"].to_numpy(), shared["id_y"].to_numpy(), np.ones(len(shared)))
    pairs = pd.concat([identical.assign(kind=PairKind.IDENTICAL.value), similar])
    return pairs.drop_duplicates(["first", "second"]).sort_values(["first", "second"], ignore_index=True)


def match_outside_images(
    index: DuplicateIndex, descriptors: np.ndarray, pool: LazyWorkerPool | None = None
) -> pd.DataFrame:
    """Return the `content_hash` in `index`, the `query` row of `descriptors` and the `score` of each pair."""
    pairs = index.search(descriptors, pool)
    rows = pairs.pop("row").to_numpy()
    pairs["content_hash"] = pd.Series(index.content_hashes[rows], dtype=str)
    return pairs[
        select_unchained_pairs(rows + len(descriptors), pairs["query"].to_numpy(), pairs["score"].to_numpy())
    ]


def _list_images(store: Store) -> pd.DataFrame:
    records = sorted((row.id, row.content_hash) for row in store.state.images.values())
    return pd.DataFrame(records, columns=["id", "content_hash"], dtype=str)


def _build_pair_frame(first_ids: np.ndarray, second_ids: np.ndarray, scores: np.ndarray) -> pd.DataFrame:
    kinds = np.where(scores >= MIN_COPY_SCORE, PairKind.COPY.value, PairKind.SAME_LESION.value)
    frame = pd.DataFrame({"first": first_ids, "second": second_ids, "kind": kinds}, dtype=str)
    return frame.assign(score=scores)
