"""Groups: images of one patient, lesion or photograph, which must stay on one side of every split."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from hashlib import blake2b
from itertools import chain
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from jobs.duplicates.components import label_components
from jobs.duplicates.descriptors import export_keypoints, import_descriptors
from jobs.duplicates.index import DuplicateIndex, update_index
from jobs.duplicates.pairs import list_pairs, match_outside_images
from jobs.schema.aliases import get_lookup_keys, get_portable_key, list_sources, resolve_aliases
from jobs.table.grouping_keys import GroupingKeys

if TYPE_CHECKING:
    from jobs.execution.lazy_pool import LazyWorkerPool
    from jobs.store.records import ImageRow
    from jobs.table.feature_table import FeatureTable

# Other image IDs are local to a collection: two hospitals may both have an img001.
_ISIC_ID_PATTERN = re.compile(r"ISIC_\d{7}(?!\d)")

_AliasConverter = Callable[[str], Iterable[str | None]]
"""Returns the keys of a stored patient or lesion alias. None stands for a placeholder, such as -1."""


@dataclass(frozen=True)
class Grouping:
    """The groups of all rows of a feature table.

    Attributes
    ----------
    table_rows : DataFrame
        The table's `rows`.
    labels : DataFrame
        With the same index: `group` (the ID of the group's earliest image), `lesion` (an index), `patient`
        (an index, or NaN without a patient ID) and `has_patient_or_lesion_id`.
    pairs : DataFrame
        The related images of the whole store, as from `find_pairs`.
    duplicate_index : DuplicateIndex
        The store's descriptors.
    image_clusters : Series
        The connected component of `pairs` of every stored image, by content hash.
    """

    table_rows: pd.DataFrame
    labels: pd.DataFrame
    pairs: pd.DataFrame
    duplicate_index: DuplicateIndex
    image_clusters: pd.Series

    def expand_to_groups(self, rows: np.ndarray) -> NDArray[np.bool_]:
        """Return whether each row is in a group with one of `rows`, which are indices or a boolean mask."""
        groups = self.labels["group"]
        return groups.isin(groups.iloc[rows]).to_numpy()

    def export_keys(self, rows: np.ndarray) -> GroupingKeys:
        """Return the keys of `rows` (indices or a boolean mask), for `find_overlap` on another table."""
        selected_rows = self.table_rows.iloc[rows]
        identifiers = _list_identifiers(selected_rows, _convert_to_portable_key, _convert_to_portable_key)
        aliases = chain.from_iterable(chain(selected_rows["patients"], selected_rows["lesions"]))
        descriptors = self.duplicate_index.read_descriptors(selected_rows["content_hash"].tolist())
        return GroupingKeys(
            key_rows=identifiers["row"].to_numpy(np.int64),
            keys=_hash_identifiers(identifiers),
            is_patient_key=(identifiers["namespace"] == "patient").to_numpy(bool),
            hashes=descriptors["hash"].copy(),
            thumbnails=descriptors["thumbnail"].copy(),
            alias_sources=list_sources(aliases),
            keypoints=export_keypoints(descriptors),
        )

    def find_overlap(self, other: GroupingKeys, pool: LazyWorkerPool | None = None) -> NDArray[np.bool_]:
        """Return whether each row's group shares a patient, a lesion or a photograph with `other`."""

        def convert_alias(alias: str) -> Iterable[str]:
            return get_lookup_keys(alias, other.alias_sources)

        descriptors = import_descriptors(other.hashes, other.thumbnails, other.keypoints)
        matches = match_outside_images(self.duplicate_index, descriptors, pool)
        matched_clusters = self.image_clusters[self.image_clusters.index.isin(matches["content_hash"])]
        row_clusters = self.table_rows["content_hash"].map(self.image_clusters)
        duplicate_rows = np.flatnonzero(row_clusters.isin(matched_clusters))
        identifiers = _list_identifiers(self.table_rows, convert_alias, convert_alias)
        matching_rows = identifiers["row"][np.isin(_hash_identifiers(identifiers), other.keys)]
        return self.expand_to_groups(np.union1d(duplicate_rows, matching_rows))


def assign_groups(table: FeatureTable, pool: LazyWorkerPool | None = None) -> Grouping:
    """Find the connected components of images that share an identifier or show the same skin.

    Parameters
    ----------
    table : FeatureTable
        Supplies image IDs, content hashes, and patient and lesion aliases.
    pool : LazyWorkerPool, optional
        Compares the images that the store has not compared yet. See `update_index`.

    Returns
    -------
    Grouping
        A lesion joins the pairs of `find_pairs`, and equal ISIC numbers and lesion IDs. A group also joins
        equal patient IDs.
    """
    rows = table.rows
    duplicate_index = update_index(table.store, pool)
    pairs = list_pairs(table.store, duplicate_index)
    image_clusters = _cluster_images(table.store.state.images, pairs)
    identifiers = list_identifiers(rows)
    is_patient_id = identifiers["namespace"] == "patient"
    patient_ids = identifiers[is_patient_id]
    row_indices = np.arange(len(rows))
    duplicates = {
        "row": row_indices,
        "namespace": "duplicate",
        "value": rows["content_hash"].map(image_clusters),
    }
    lesions = merge_clusters(
        merge_clusters(row_indices, pd.DataFrame(duplicates)), identifiers[~is_patient_id]
    )
    groups = merge_clusters(lesions, patient_ids)

    has_patient_id = np.isin(row_indices, patient_ids["row"])
    has_lesion_id = np.isin(row_indices, identifiers["row"][identifiers["namespace"] == "lesion"])
    labels = {
        "group": _name_groups(rows, groups),
        "lesion": lesions,
        "patient": np.where(has_patient_id, merge_clusters(row_indices, patient_ids), np.nan),
        "has_patient_or_lesion_id": has_patient_id | has_lesion_id,
    }
    return Grouping(rows, pd.DataFrame(labels, index=rows.index), pairs, duplicate_index, image_clusters)


def compute_group_names(table: FeatureTable) -> NDArray[np.object_]:
    """Return the group name of each row of a feature table."""
    return assign_groups(table).labels["group"].to_numpy(object)


def list_identifiers(rows: pd.DataFrame) -> pd.DataFrame:
    """Return the `row` index, the `namespace` and the `value` of every identifier, with aliases resolved."""
    return _list_identifiers(rows, _make_resolver(rows["patients"]), _make_resolver(rows["lesions"]))


def merge_keys(first: GroupingKeys, second: GroupingKeys) -> GroupingKeys:
    """Return the keys of both sets of images."""
    descriptors = np.concatenate(
        [import_descriptors(keys.hashes, keys.thumbnails, keys.keypoints) for keys in (first, second)]
    )
    return GroupingKeys(
        key_rows=np.concatenate([first.key_rows, second.key_rows + first.key_rows.max(initial=-1) + 1]),
        keys=np.concatenate([first.keys, second.keys]),
        is_patient_key=np.concatenate([first.is_patient_key, second.is_patient_key]),
        hashes=descriptors["hash"].copy(),
        thumbnails=descriptors["thumbnail"].copy(),
        alias_sources=sorted({*first.alias_sources, *second.alias_sources}),
        keypoints=export_keypoints(descriptors),
    )


def _cluster_images(images: Mapping[str, ImageRow], pairs: pd.DataFrame) -> pd.Series:
    """Return the `image_clusters` of a `Grouping`. An image outside the table still links two inside it."""
    ids = pd.Index(list(images))
    clusters = label_components(len(ids), ids.get_indexer(pairs["first"]), ids.get_indexer(pairs["second"]))
    series = pd.Series(clusters, [row.content_hash for row in images.values()])
    return series[~series.index.duplicated()]


def _make_resolver(row_aliases: Iterable[tuple[str, ...]]) -> _AliasConverter:
    keys_by_alias = resolve_aliases(chain.from_iterable(row_aliases))
    return lambda alias: [keys_by_alias.get(alias)]


def _convert_to_portable_key(alias: str) -> list[str | None]:
    return [get_portable_key(alias)]


def _list_identifiers(
    rows: pd.DataFrame, convert_patient: _AliasConverter, convert_lesion: _AliasConverter
) -> pd.DataFrame:
    """Return the `row` index, the `namespace` and the `value` of every identifier of `rows`."""
    records: list[tuple[int, str, str]] = []
    columns = (rows[name].tolist() for name in ("id", "content_hash", "patients", "lesions"))
    for row, (image_id, content_hash, patients, lesions) in enumerate(zip(*columns, strict=True)):
        records.append((row, "content", content_hash))
        if isic_id := _ISIC_ID_PATTERN.search(image_id):
            records.append((row, "image", isic_id[0]))
        for alias in patients:
            records.extend((row, "patient", key) for key in convert_patient(alias) if key is not None)
        for alias in lesions:
            records.extend((row, "lesion", key) for key in convert_lesion(alias) if key is not None)
    return pd.DataFrame(records, columns=["row", "namespace", "value"]).astype({"row": np.int64})


def _hash_identifiers(identifiers: pd.DataFrame) -> NDArray[np.uint64]:
    # Saved models hold these digests, so the namespaces and the hash must never change.
    pairs = zip(identifiers["namespace"].tolist(), identifiers["value"].tolist(), strict=True)
    digests = (blake2b(f"{namespace} {value}".encode(), digest_size=8).digest() for namespace, value in pairs)
    return np.frombuffer(b"".join(digests), "<u8")


def merge_clusters(clusters: np.ndarray, identifiers: pd.DataFrame) -> np.ndarray:
    """Relabel `clusters`, which has one index per row, so that rows with a common identifier share one."""
    rows = identifiers["row"].to_numpy()
    first_rows = identifiers.groupby(["namespace", "value"], sort=False)["row"].transform("first")
    return label_components(len(clusters), clusters[rows], clusters[first_rows.to_numpy(np.int64)])[clusters]


def _name_groups(rows: pd.DataFrame, groups: np.ndarray) -> NDArray[np.object_]:
    ordered_rows = rows[["arrival", "id"]].assign(group=groups).sort_values(["arrival", "id"])
    names = ordered_rows.drop_duplicates("group").set_index("group")["id"]
    return names.loc[groups].to_numpy(object)
