"""Duplicate groups, label conflicts within them, and overlap between training and test images."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from jobs.duplicates.components import label_components
from jobs.table.grouping import list_identifiers

_LINK_KINDS_BY_RELATION = {
    "identical": ["content", "identical"],
    "copy": ["copy"],
    "lesion_id": ["image", "lesion"],
    "same_lesion": ["same_lesion"],
    "patient_id": ["patient"],
}
"""The identifier namespaces and pair kinds behind each relation, from the closest to the most distant."""
GROUP_KINDS = ("copies", "unrecorded", "recorded")
_MIN_RECORDED_COPY_SCORE = 0.8
"""Second photographs can score like cropped copies, and are the likelier cause under one lesion ID."""


def locate_pairs(pairs: pd.DataFrame, first_ids: pd.Series, second_ids: pd.Series) -> pd.DataFrame:
    """Replace the image IDs of `pairs` with the index labels that they have in the two series of IDs.

    A pair with any other image, such as an excluded one, is dropped.
    """
    located = pairs.assign(
        first=pairs["first"].map(pd.Series(first_ids.index, first_ids)),
        second=pairs["second"].map(pd.Series(second_ids.index, second_ids)),
    )
    return located.dropna(subset=["first", "second"]).astype({"first": int, "second": int})


def assign_clusters(rows: pd.DataFrame, pairs: pd.DataFrame) -> pd.DataFrame:
    """Cluster images once for each relation, by that relation and all closer ones.

    Parameters
    ----------
    rows : DataFrame
        The columns of `build_row_frame`, with a range index. They may come from several stores.
    pairs : DataFrame
        Row indices `first` and `second`, `kind` and `score`.

    Returns
    -------
    DataFrame
        One column of cluster indices per relation. The column `same_lesion` gives the lesions of
        `assign_groups`, and `patient_id` its groups.
    """
    identifiers = list_identifiers(rows)
    identifier_links = {
        "first": identifiers["row"],
        "second": identifiers.groupby(["namespace", "value"], sort=False)["row"].transform("first"),
        "kind": identifiers["namespace"],
    }
    links = pd.DataFrame(identifier_links)

    def label_clusters(links: pd.DataFrame, kinds: list[str]) -> np.ndarray:
        edges = links.loc[links["kind"].isin(kinds), ["first", "second"]].to_numpy(int)
        return label_components(len(rows), edges[:, 0], edges[:, 1])

    lesions = label_clusters(links, ["lesion"])
    is_recorded = lesions[pairs["first"]] == lesions[pairs["second"]]
    is_second_photograph = is_recorded & (pairs["score"] < _MIN_RECORDED_COPY_SCORE)
    links = pd.concat([links, pairs.loc[~is_second_photograph, list(links)]])
    kinds: list[str] = []
    clusters = {}
    for relation, added_kinds in _LINK_KINDS_BY_RELATION.items():
        kinds += added_kinds
        clusters[relation] = label_clusters(links, kinds)
    return pd.DataFrame(clusters)


def list_duplicate_groups(rows: pd.DataFrame, clusters: pd.DataFrame) -> pd.DataFrame:
    """List the images of each lesion that has several.

    Parameters
    ----------
    rows : DataFrame
        `id`, `label_name` and `diagnosis`.
    clusters : DataFrame
        The result of `assign_clusters`.

    Returns
    -------
    DataFrame
        `group` (a number from 1), `kind` (one of `GROUP_KINDS`), `id`, `relation` (the closest to any other
        image), `label` and `diagnosis`. Groups are ordered by kind, and then largest first.
    """
    is_shared = clusters.drop(columns="patient_id").apply(lambda column: column.duplicated(keep=False))
    members = pd.DataFrame(
        {
            "lesion": clusters["same_lesion"],
            "relation_rank": is_shared.to_numpy().argmax(axis=1),
            "copy_cluster": clusters["copy"],
            "id": rows["id"],
            "label": rows["label_name"],
            "diagnosis": rows["diagnosis"],
        }
    )
    by_lesion = clusters.groupby("same_lesion")
    image_counts = by_lesion["copy"].transform("size")
    has_copies = by_lesion["copy"].transform("nunique") < image_counts
    is_unrecorded = by_lesion["lesion_id"].transform("nunique") > 1
    members = members.assign(kind_rank=np.select([has_copies, is_unrecorded], [0, 1], 2), size=-image_counts)
    members = members[image_counts > 1]
    members = members.sort_values(["kind_rank", "size", "lesion", "relation_rank", "copy_cluster", "id"])
    members = members.assign(
        group=pd.factorize(members["lesion"])[0] + 1,
        kind=np.array(GROUP_KINDS)[members["kind_rank"]],
        relation=clusters.columns[members["relation_rank"]],
    )
    return members[["group", "kind", "id", "relation", "label", "diagnosis"]].reset_index(drop=True)


def list_label_conflicts(rows: pd.DataFrame, groups: pd.DataFrame) -> pd.DataFrame:
    """List the groups whose images disagree, and the single images whose label tables disagree.

    Parameters
    ----------
    rows : DataFrame
        `id` and `table_conflict`.
    groups : DataFrame
        The result of `list_duplicate_groups`.

    Returns
    -------
    DataFrame
        `conflict` is "label" if a group has several labels of the task, "diagnosis" if only its diagnoses
        differ, and "tables" for a single image, which has a `detail` and no `group`.
    """
    by_group = groups.groupby("group")
    has_label_conflict = by_group["label"].transform("nunique") > 1
    has_diagnosis_conflict = by_group["diagnosis"].transform("nunique") > 1
    single_images = rows.loc[rows["table_conflict"] != "", ["id", "table_conflict"]]
    frames = [
        groups[has_label_conflict].assign(conflict="label"),
        groups[has_diagnosis_conflict & ~has_label_conflict].assign(conflict="diagnosis"),
        single_images.rename(columns={"table_conflict": "detail"}).assign(conflict="tables"),
    ]
    columns = ["conflict", "group", "id", "relation", "label", "diagnosis", "detail"]
    return pd.concat(frames, ignore_index=True)[columns].astype({"group": "Int64"})


def list_overlap(
    rows: pd.DataFrame, clusters: pd.DataFrame, is_training: NDArray[np.bool_], is_test: NDArray[np.bool_]
) -> pd.DataFrame:
    """Pair each test image with its most closely related training image, if it has one.

    Parameters
    ----------
    rows : DataFrame
        `id` and `label_name`.
    clusters : DataFrame
        The result of `assign_clusters`.
    is_training, is_test : bool ndarray of shape (len(rows),)
        An image on neither side still links the images that it is related to.

    Returns
    -------
    DataFrame
        `relation`, `test_id`, `training_id`, `test_label` and `training_label`, closest relation first.
    """
    frames = []
    unmatched = clusters[is_test]
    for relation in clusters:
        training_clusters = clusters.loc[is_training, relation].drop_duplicates()
        partners = unmatched[relation].map(pd.Series(training_clusters.index, training_clusters)).dropna()
        test_rows = rows.loc[partners.index]
        training_rows = rows.loc[partners.astype(int)].set_axis(partners.index)
        columns = {
            "relation": relation,
            "test_id": test_rows["id"],
            "training_id": training_rows["id"],
            "test_label": test_rows["label_name"],
            "training_label": training_rows["label_name"],
        }
        frames.append(pd.DataFrame(columns))
        unmatched = unmatched.drop(partners.index)
    return pd.concat(frames, ignore_index=True)
