import numpy as np
import pandas as pd

from jobs.inspection.relations import (
    assign_clusters,
    list_duplicate_groups,
    list_label_conflicts,
    list_overlap,
    locate_pairs,
)

# id, content hash, patient, lesion, label, diagnosis
RECORDS = [
    ("a", "1", "", "", "melanoma", "MEL"),
    ("a copy", "1", "", "", "other", "NV"),
    ("a flip", "2", "", "", None, None),
    ("b", "3", "", "site/l1", "other", "NV"),
    ("b again", "4", "", "site/l1", "other", "BKL"),
    ("c", "5", "site/p1", "site/l2", "other", "NV"),
    ("c again", "6", "", "site/l3", None, None),
    ("d", "7", "site/p1", "", "melanoma", "MEL"),
    ("e", "8", "", "", None, None),
]
ROWS = pd.DataFrame(RECORDS, columns=["id", "content_hash", "patients", "lesions", "label_name", "diagnosis"])
ROWS = ROWS.assign(
    **{name: [(alias,) if alias else () for alias in ROWS[name]] for name in ("patients", "lesions")},
    table_conflict=np.where(ROWS["id"] == "e", "two tables disagree", ""),
)
PAIRS = pd.DataFrame(
    [
        ("a", "a flip", "copy", 0.6),
        ("b", "b again", "copy", 0.6),
        ("c", "c again", "same_lesion", 0.3),
        ("e", "excluded", "copy", 0.9),
    ],
    columns=["first", "second", "kind", "score"],
)
CLUSTERS = assign_clusters(ROWS, locate_pairs(PAIRS, ROWS["id"], ROWS["id"]))


def test_groups_join_lesions_but_not_patients():
    groups = list_duplicate_groups(ROWS, CLUSTERS)
    assert groups[["group", "kind", "id", "relation"]].to_numpy().tolist() == [
        [1, "copies", "a", "identical"],
        [1, "copies", "a copy", "identical"],
        [1, "copies", "a flip", "copy"],
        [2, "unrecorded", "c", "same_lesion"],
        [2, "unrecorded", "c again", "same_lesion"],
        [3, "recorded", "b", "lesion_id"],
        [3, "recorded", "b again", "lesion_id"],
    ]


def test_high_score_under_one_lesion_id_is_copy():
    clusters = assign_clusters(ROWS, locate_pairs(PAIRS.assign(score=0.95), ROWS["id"], ROWS["id"]))
    assert list_duplicate_groups(ROWS, clusters).set_index("id")["relation"]["b"] == "copy"


def test_missing_label_is_no_conflict():
    conflicts = list_label_conflicts(ROWS, list_duplicate_groups(ROWS, CLUSTERS))
    assert conflicts.groupby("conflict")["id"].agg(list).to_dict() == {
        "label": ["a", "a copy", "a flip"],
        "diagnosis": ["b", "b again"],
        "tables": ["e"],
    }


def test_overlap_names_closest_relation_and_passes_through_unlisted_images():
    is_training = ROWS["id"].isin(["a", "b", "d"]).to_numpy()
    is_test = ~is_training & (ROWS["id"] != "c").to_numpy()
    overlap = list_overlap(ROWS, CLUSTERS, is_training, is_test)
    assert overlap[["relation", "test_id", "training_id"]].to_numpy().tolist() == [
        ["identical", "a copy", "a"],
        ["copy", "a flip", "a"],
        ["lesion_id", "b again", "b"],
        ["patient_id", "c again", "d"],
    ]
