import gzip
import shutil
from dataclasses import replace
from unittest.mock import Mock

import numba
import numpy as np
import pytest

from jobs.duplicates import candidates, code_table, index, tasks, verification
from jobs.duplicates.pairs import find_cross_pairs, find_pairs
from jobs.execution.lazy_pool import LazyWorkerPool
from jobs.store.commit_log import Store
from jobs.store.errors import StoreError
from jobs.store.storage import LocalStorage
from jobs.table.feature_table import read_table
from jobs.table.grouping import assign_groups, merge_keys
from jobs.workflows.erasure import run_erasure
from jobs.workflows.synthetic_data import draw_lesion
from tests.jobs.store.synthetic_store import SETTINGS, add_images, commit_change, make_image, read_files

TRANSFORMS = {
    "": lambda rgb: rgb,
    "same": lambda rgb: rgb,
    "mirrored": lambda rgb: rgb[:, ::-1],
    "cropped": lambda rgb: np.rot90(rgb[25:, 40:]),
}
EXPECTED_PAIRS = [("0", "0-cropped"), ("1", "1-mirrored"), ("2", "2-same")]


def add_lesions(store, *image_ids):
    """Add images with IDs of the form `seed` or `seed-transform`, each of another patient."""
    images = []
    for image_id in image_ids:
        seed, _, transform = image_id.partition("-")
        rgb = np.ascontiguousarray(TRANSFORMS[transform](draw_lesion(int(seed), True, 200)[0]))
        images.append(replace(make_image(image_id), rgb=rgb, mask=np.ones(rgb.shape[:2], bool)))
    add_images(store, images)


def list_id_pairs(pairs):
    return list(zip(pairs["first"], pairs["second"], strict=True))


def find_id_pairs(store, pool=None):
    return list_id_pairs(find_pairs(Store(store), pool))


@pytest.fixture(scope="module")
def template_store(tmp_path_factory):
    store = tmp_path_factory.mktemp("duplicates") / "store.zarr"
    add_lesions(store, "0", "1", "2", "3")
    add_lesions(store, "0-cropped", "1-mirrored", "2-same")
    return store


@pytest.fixture
def filled_store(template_store, store):
    return shutil.copytree(template_store, store)


@pytest.fixture
def described_images(monkeypatch):
    """A list that gains an entry for each image that this process describes."""
    images = []
    compute_descriptor = tasks.compute_descriptor

    def record_image(rgb, signature):
        images.append(rgb)
        return compute_descriptor(rgb, signature)

    monkeypatch.setattr(tasks, "compute_descriptor", record_image)
    return images


def test_pairs_have_kinds_and_define_groups(filled_store):
    grouping = assign_groups(read_table(filled_store))
    assert list_id_pairs(grouping.pairs) == EXPECTED_PAIRS
    assert grouping.pairs["kind"].tolist() == ["copy", "copy", "identical"]
    assert grouping.labels["group"].tolist() == ["0", "0", "1", "1", "2", "2", "3"]


def test_only_new_images_are_described_and_compared(filled_store, described_images, monkeypatch):
    find_id_pairs(filled_store)
    files = read_files(filled_store)
    assert find_id_pairs(filled_store) == EXPECTED_PAIRS
    assert (len(described_images), read_files(filled_store)) == (6, files)

    query_counts = []
    compare_blocks = index.compare_blocks

    def count_queries(store_url, archive_size, comparisons):
        query_counts.extend(sum(len(block.rows) for block in queries) for queries, _ in comparisons)
        return compare_blocks(store_url, archive_size, comparisons)

    monkeypatch.setattr(index, "compare_blocks", count_queries)
    add_lesions(filled_store, "3-cropped")
    assert find_id_pairs(filled_store) == [*EXPECTED_PAIRS, ("3", "3-cropped")]
    assert (len(described_images), set(query_counts)) == (7, {1})


def test_pairs_are_found_across_shards(filled_store, monkeypatch):
    monkeypatch.setattr(index, "_MAX_BLOCK_ROWS", 1)
    monkeypatch.setattr(index, "MAX_SHARD_ROWS", 2)
    monkeypatch.setattr(index, "MAX_QUERY_ROWS", 1)
    assert find_id_pairs(filled_store) == EXPECTED_PAIRS


def test_cluster_reads_all_pixels_on_workers(filled_store, scheduler, described_images):
    with LazyWorkerPool(SETTINGS, scheduler, None) as pool:
        assert find_id_pairs(filled_store, pool) == EXPECTED_PAIRS
    assert described_images == []


def test_read_only_store_gives_same_pairs(filled_store, monkeypatch):
    def refuse_write(*_):
        raise StoreError("read-only")

    files = read_files(filled_store)
    monkeypatch.setattr(LocalStorage, "_stage_file", refuse_write)
    assert find_id_pairs(filled_store) == EXPECTED_PAIRS
    assert read_files(filled_store) == files


def test_interrupted_comparison_keeps_descriptors(filled_store, described_images, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(index, "compare_blocks", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            find_id_pairs(filled_store)
    assert find_id_pairs(filled_store) == EXPECTED_PAIRS
    assert len(described_images) == 6


def test_replaced_and_pruned_images_lose_their_pairs(filled_store):
    find_id_pairs(filled_store)
    commit_change(filled_store, images={"1": None})
    add_images(filled_store, [make_image("0")])
    assert find_id_pairs(filled_store) == [("2", "2-same")]


def test_damaged_files_are_rebuilt_or_named(filled_store):
    find_id_pairs(filled_store)
    (filled_store / "duplicates" / "manifest.json.gz").write_bytes(b"")
    blocks = set(filled_store.glob("duplicates/descriptors-*"))
    assert find_id_pairs(filled_store) == EXPECTED_PAIRS
    (block,) = set(filled_store.glob("duplicates/descriptors-*")) - blocks
    block.write_bytes(block.read_bytes()[:-100])
    add_lesions(filled_store, "4")
    with pytest.raises(StoreError, match=block.name):
        find_id_pairs(filled_store)
    block.unlink()
    assert find_id_pairs(filled_store) == EXPECTED_PAIRS


def test_other_store_and_exported_keys_find_transformed_copies(tmp_path):
    training, test = (tmp_path / name for name in ("training", "test"))
    add_lesions(training, "0", "1", "2")
    add_lesions(test, "0-cropped", "1-mirrored", "2-same", "3")
    assert list_id_pairs(find_cross_pairs(Store(training), Store(test))) == EXPECTED_PAIRS

    training_grouping = assign_groups(read_table(training))
    keys = merge_keys(*(training_grouping.export_keys(np.array([row])) for row in (0, 1)))
    shutil.rmtree(training)
    test_grouping = assign_groups(read_table(test))
    assert test_grouping.find_overlap(keys).tolist() == [True, True, False, False]
    assert test_grouping.find_overlap(replace(keys, keypoints={})).tolist() == [False, True, False, False]


@pytest.mark.parametrize("is_reader_late", [False, True])
def test_erasure_purges_descriptors_and_pairs(filled_store, is_reader_late):
    early_store = Store(filled_store)
    content_hash = early_store.state.images["0"].content_hash
    early_index = index.update_index(early_store)
    descriptor = early_index.read_descriptors([content_hash]).tobytes()

    def find_traces():
        contents = b"".join(gzip.decompress(path.read_bytes()) for path in filled_store.glob("duplicates/*"))
        return [trace in contents for trace in (content_hash.encode(), descriptor)]

    assert find_traces() == [True, True]
    result = run_erasure("0", store=filled_store)
    assert result["related"] == [{"id": "0-cropped", "reason": "near-duplicate"}]
    if is_reader_late:
        early_index.save()
        with pytest.raises(StoreError, match="erased"):
            tasks.write_block(early_store.storage, "late.gz", descriptor, [content_hash])
    assert find_traces() == [False, False]
    assert find_id_pairs(filled_store) == EXPECTED_PAIRS[1:]


def test_warm_up_calls_every_kernel_of_comparison(filled_store, monkeypatch):
    kernels = [
        (code_table, "_scan_buckets"),
        (candidates, "count_votes"),
        (verification, "match_keypoints"),
        (verification, "select_consistent_matches"),
    ]
    for module, name in kernels:
        monkeypatch.setattr(module, name, Mock(wraps=getattr(module, name)))

    def list_signatures():
        calls = (call for module, name in kernels for call in getattr(module, name).call_args_list)
        return {tuple(map(numba.typeof, call.args)) for call in calls}

    tasks.warm_up_comparison(str(filled_store))
    warmed_up_signatures = list_signatures()
    find_id_pairs(filled_store)
    assert list_signatures() == warmed_up_signatures
    assert len(warmed_up_signatures) == len(kernels)
