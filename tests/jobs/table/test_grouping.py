from dataclasses import replace
from hashlib import blake2b

import networkx as nx
import numpy as np
from PIL import ExifTags, Image

from jobs.table.feature_table import read_table
from jobs.table.grouping import assign_groups, compute_group_names
from jobs.workflows.synthetic_data import draw_lesion
from tests.jobs.learning.synthetic_tables import make_synthetic_store


def group_by_patients(directory, patients, seed=0):
    store = make_synthetic_store(directory, len(patients), seed=seed)
    store.rows["patients"] = patients
    return assign_groups(store.read_table())


def test_groups_match_networkx_components(tmp_path):
    rng = np.random.default_rng(1)
    store = make_synthetic_store(tmp_path, 800)
    graph = nx.empty_graph(800)
    for column in ("patients", "lesions"):
        alias_counts = rng.choice([0, 0, 0, 1, 2], 800)
        aliases = [
            tuple(f"north/id{number}" for number in rng.integers(640, size=count)) for count in alias_counts
        ]
        store.rows[column] = aliases
        graph.add_edges_from((row, (column, alias)) for row in range(800) for alias in aliases[row])
    for copy_row, original_row in rng.permutation(800)[:60].reshape(-1, 2).tolist():
        store.copy_signature(copy_row, store, original_row)
        store.hashes[copy_row] ^= np.packbits(rng.permutation(256) < 30)
        graph.add_edge(copy_row, original_row)
    expected = {
        frozenset(node for node in component if isinstance(node, int))
        for component in nx.connected_components(graph)
    }
    rows_by_group = store.rows.groupby(compute_group_names(store.read_table())).indices
    assert {frozenset(rows.tolist()) for rows in rows_by_group.values()} == expected


def test_groups_join_equal_content_and_isic_numbers_under_earliest_id(tmp_path):
    store = make_synthetic_store(tmp_path, 5)
    store.rows["id"] = ["ISIC_0000001", "ISIC_0000001_downsampled", "a", "b", "c"]
    store.rows.loc[[2, 3], ["content_hash", "arrival"]] = [["same", 2], ["same", 1]]
    assert compute_group_names(store.read_table()).tolist() == ["ISIC_0000001", "ISIC_0000001", "b", "b", "c"]


def test_empty_table_has_no_groups(tmp_path):
    store = make_synthetic_store(tmp_path, 1).select_rows(np.arange(0))
    assert compute_group_names(store.read_table()).tolist() == []


def test_patient_aliases_are_resolved_across_tables(tmp_path):
    patients = [("a-0000000a/p1",), ("b-0000000b/p1", "north/q"), ("north/q",), ("north/7",), ("south/7",)]
    labels = group_by_patients(tmp_path, [*patients, ("north/-1",), ("north/-1",)]).labels
    assert labels["group"].factorize()[0].tolist() == [0, 0, 0, 1, 2, 3, 4]
    assert labels["patient"].nunique() == 3
    assert labels["has_patient_or_lesion_id"].tolist() == [True] * 5 + [False] * 2


def test_find_overlap_matches_patients_unless_hospitals_differ(tmp_path):
    training = group_by_patients(tmp_path / "training", [("north/p1",), ("a-0000000a/p2",), ("north/-1",)])
    keys = training.export_keys(np.arange(3))
    for alias, expected in {
        "b-0000000b/p1": True,
        "south/p1": False,
        "south/p2": True,
        "north/-1": False,
    }.items():
        test = group_by_patients(tmp_path / alias.replace("/", "_"), [(alias,)], seed=1)
        assert test.find_overlap(keys).tolist() == [expected], alias


def test_find_overlap_matches_verbatim_alias_hashed_by_first_release(tmp_path):
    digest = blake2b(b"patient labels-0123abcd/p01", digest_size=8).digest()
    keys = group_by_patients(tmp_path / "training", [()]).export_keys(np.arange(1))
    keys = replace(keys, keys=np.frombuffer(digest, "<u8"))
    test = group_by_patients(tmp_path / "test", [("labels-0123abcd/p01",), ("labels-0123abcd/p02",)], seed=1)
    assert test.find_overlap(keys).tolist() == [True, False]


def test_exif_rotated_image_is_grouped_with_upright_and_untagged_copies(run_extract, store, tmp_path):
    directory = tmp_path / "images"
    directory.mkdir()
    upright = Image.fromarray(draw_lesion(0, True, 192)[0])
    sensor_image = upright.transpose(Image.Transpose.ROTATE_90)
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    sensor_image.save(directory / "camera.jpg", exif=exif, quality=92)
    upright.save(directory / "exported.jpg", quality=85)
    Image.fromarray(draw_lesion(1, True, 192)[0]).save(directory / "other.jpg")
    sensor_image.save(directory / "untagged.jpg", quality=85)
    run_extract(directory)
    grouping = assign_groups(read_table(store))
    assert grouping.labels["group"].tolist() == ["camera", "camera", "other", "camera"]
    exported_only = assign_groups(read_table(store, where="id == 'exported'"))
    assert exported_only.find_overlap(grouping.export_keys(np.array([0]))).tolist() == [True]
