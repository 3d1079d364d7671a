import dataclasses
import random
import shutil

import numpy as np
import pytest
import zarr

from jobs.api.store_readers import read_images
from jobs.dataset import open_dataset
from jobs.pipeline.merge.plan import select_arrays
from jobs.status import status
from jobs.store import moves, writer
from jobs.store.arrays import open_array, read_thumbnails, write_features
from jobs.store.commit_log import Store
from jobs.store.errors import DamagedArrayError, RetiredArrayError
from jobs.store.records import Commit, FeatureBlock, Quality, Recipe
from jobs.store.verify import find_damage
from jobs.table.feature_table import read_table
from tests.jobs.store.synthetic_store import (
    add_images,
    build_batch,
    commit_change,
    make_image,
    merge_arrays,
    open_writer,
    read_files,
    run_arrival,
    run_before_call,
)
from tests.s3_server import bucket, s3_server  # noqa: F401
from tests.support import get_image_path, read_store_contents

IMAGES = [make_image(f"image-{index:02d}") for index in range(40)]


def run_arrivals(store, images, **options):
    for image in images:
        run_arrival(store, [image], **options)


def check_pixels(table, images):
    for image, (rgb, mask) in zip(images, table.read_pixels(image.id for image in images), strict=True):
        np.testing.assert_array_equal(rgb, image.rgb)
        np.testing.assert_array_equal(mask, image.mask)


def test_single_arrivals_equal_one_run_in_at_most_twice_its_files(store, tmp_path):
    reference_store = tmp_path / "reference.zarr"
    for start in range(0, len(IMAGES), 16):
        add_images(reference_store, IMAGES[start : start + 16])
    run_arrivals(store, IMAGES, batch_size=16)
    assert read_store_contents(store) == read_store_contents(reference_store)
    assert list(Store(store).state.images) == [image.id for image in IMAGES]
    assert len(read_files(store)) <= 2 * len(read_files(reference_store))
    assert status(store=store, verify=True)["stale"] == 0


def test_merge_policy_bounds_array_count_and_write_amplification():
    row_counts = {}
    rewritten_row_count = 0
    for arrival_count in range(1, 1001):
        row_counts[f"arrival-{arrival_count}"] = 1
        if sum(count < 16 for count in row_counts.values()) > 3:
            (names,) = select_arrays(row_counts, 16, 64)
            row_counts[f"merged-{arrival_count}"] = row_count = sum(map(row_counts.pop, names))
            rewritten_row_count += row_count
        assert max(row_counts.values()) <= 64
        assert len(row_counts) <= arrival_count // 64 + 4
    assert rewritten_row_count <= 4 * 1000


def test_earlier_readers_follow_repeated_merges(store):
    run_arrivals(store, IMAGES[:6])
    table = read_table(store)
    dataset = open_dataset(store)
    state = table.store.state
    row = state.images[IMAGES[5].id]
    expected_thumbnails = read_thumbnails(table.store.storage, row.array, state.arrays[row.array])
    run_arrivals(store, IMAGES[6:16])
    assert not any((store / "arrays" / name).exists() for name in state.get_referenced_arrays())

    check_pixels(table, IMAGES[:6])
    np.testing.assert_array_equal(dataset["features"], [image.values for image in IMAGES[:6]])
    assert read_thumbnails(table.store.storage, row.array, state.arrays[row.array]) == expected_thumbnails
    assert find_damage(table.store) == {}


def test_reader_follows_merge_that_happens_while_it_reads_moves(store, monkeypatch):
    run_arrivals(store, IMAGES[:1])
    table = read_table(store)
    run_arrivals(store, IMAGES[1:4])
    run_before_call(monkeypatch, "read", lambda: run_arrivals(store, IMAGES[4:10]), "moves/")
    check_pixels(table, IMAGES[:1])


def test_merging_works_on_s3(bucket):  # noqa: F811
    store = f"{bucket.url}/store"
    with open_writer(store) as first_writer:
        for image in IMAGES[:4]:
            first_writer.record(build_batch(first_writer.store.storage, [image]))
    table = read_table(store)
    run_arrival(store)
    check_pixels(table, IMAGES[:4])
    keys = [item["Key"] for item in bucket.client.list_objects_v2(Bucket=bucket.name)["Contents"]]
    assert [sum(f"/{name}/" in key for key in keys) for name in ("arrays", "log", "moves")] == [5, 3, 1]


def test_array_with_replaced_image_stays_for_earlier_readers_until_expiry(store, monkeypatch):
    run_arrivals(store, IMAGES[:4])
    table = read_table(store)
    run_arrivals(store, [make_image(IMAGES[0].id, seed="other"), *IMAGES[4:6]])
    assert Store(store).state.images[IMAGES[1].id].array != table.store.state.images[IMAGES[1].id].array
    check_pixels(table, IMAGES[:4])
    np.testing.assert_array_equal(table.read_matrix(), [image.values for image in IMAGES[:4]])

    monkeypatch.setattr(writer, "KEEP_UNREFERENCED_SECONDS", 0)
    commit_change(store)
    with pytest.raises(RetiredArrayError, match="Open the store again"):
        table.read_pixels([IMAGES[0].id])


def test_expired_moves_are_dropped(store, monkeypatch):
    run_arrivals(store, IMAGES[:4])
    storage = Store(store).storage
    expired_names = moves.read_moves(storage).keys()
    monkeypatch.setattr(moves, "KEEP_MOVES_SECONDS", 0)
    run_arrivals(store, IMAGES[4:7])
    assert expired_names
    assert expired_names.isdisjoint(moves.read_moves(storage))


def test_loss_of_merged_array_is_damage_for_earlier_readers(store):
    run_arrivals(store, IMAGES[:1])
    table = read_table(store)
    run_arrivals(store, IMAGES[1:4])
    (merged_array,) = store.glob("arrays/pixels-*")
    shutil.rmtree(merged_array)
    with pytest.raises(DamagedArrayError, match=merged_array.name):
        table.read_pixels([IMAGES[0].id])


@pytest.mark.usefixtures("without_checkpoints")
def test_loss_of_merge_record_loses_no_earlier_image(store, monkeypatch):
    monkeypatch.setattr(writer, "KEEP_UNREFERENCED_SECONDS", 0)
    run_arrivals(store, IMAGES[:4])
    for path in sorted(store.glob("log/*"))[6:]:
        path.unlink()
    for _ in range(2):
        commit_change(store)
    report = status(store=store, verify=True)
    assert (report["images"], report["stale"]) == (3, 3)
    for image, stored_image in zip(IMAGES[:3], read_images(store), strict=True):
        np.testing.assert_array_equal(stored_image.image, image.rgb)


def test_small_images_are_not_padded_to_large_ones(store):
    large_pixels = {"rgb": np.zeros((520, 520, 3), np.uint8), "mask": np.zeros((520, 520), bool)}
    large_images = [dataclasses.replace(image, **large_pixels) for image in IMAGES[2:4]]
    run_arrivals(store, [IMAGES[0], *large_images, IMAGES[1]])
    shapes = [zarr.open_array(path, mode="r").shape for path in store.glob("arrays/pixels-*")]
    assert sorted((shape[0], shape[3]) for shape in shapes) == [(2, 32), (2, 520)]


def read_newest_values(opened_store):
    state = opened_store.state
    newest_values = {}
    for name, block in state.blocks.items():
        values = open_array(opened_store, name)[...]
        stops = np.cumsum([len(state.recipes[key].columns) for key in block.recipes.values()])
        for (family, key), columns in zip(block.recipes.items(), np.hsplit(values, stops), strict=False):
            for index, image_id in enumerate(block.ids):
                if image_id in state.images:
                    entry = key, block.inputs[index], block.quality[index], columns[index].tolist()
                    newest_values[family, image_id] = entry
    return newest_values


@pytest.mark.parametrize("seed", range(3))
def test_merging_keeps_newest_values_of_every_family(store, seed):
    rng = random.Random(seed)
    recipes = {key: Recipe({}, ["column"] * width, {}) for key, width in {"a1": 1, "a2": 2, "b1": 3}.items()}
    layouts = [{"a": "a1", "b": "b1"}] * 4 + [{"a": "a2", "b": "b1"}, {"a": "a2"}, {"b": "b1"}]
    add_images(store, IMAGES[:30], with_features=False)
    with open_writer(store) as active_writer:
        for _ in range(30):
            layout = rng.choice(layouts)
            ids = [image.id for image in rng.sample(IMAGES[:32], rng.randint(1, 3))]
            shape = len(ids), sum(len(recipes[key].columns) for key in layout.values())
            values = np.random.default_rng(rng.getrandbits(32)).random(shape, np.float32)
            name, info = write_features(active_writer.store.storage, values)
            qualities = [Quality("given", rng.random()) for _ in ids]
            block = FeatureBlock(name, layout, ids, [f"{rng.random()}/mask" for _ in ids], qualities)
            active_writer.record(Commit(recipes=recipes, arrays={name: info}, blocks={name: block}))
        expected = read_newest_values(active_writer.store)
        merge_arrays(active_writer)
    opened_store = Store(store)
    assert read_newest_values(opened_store) == expected
    assert len(opened_store.state.blocks) <= 12


def test_extract_merges_on_workers_and_tolerates_damaged_array(run_extract, lesions, store, tmp_path, caplog):
    late_path = get_image_path(lesions, 11)
    withheld_path = late_path.rename(tmp_path / late_path.name)
    run_extract(lesions, overrides={"batch_size": 3})
    expected = read_table(store)
    expected_features = expected.read_matrix()
    run_extract()
    assert len(list(store.glob("arrays/*-*"))) == 8
    damaged_store = shutil.copytree(store, tmp_path / "damaged.zarr")
    next(damaged_store.glob("arrays/pixels-*/c.*")).unlink()

    withheld_path.rename(late_path)
    run_extract()
    assert len(list(store.glob("arrays/*-*"))) <= 4
    np.testing.assert_array_equal(read_table(store).read_matrix()[:11], expected_features)
    assert run_extract()["computed"]["color"] == 0
    assert run_extract(store=damaged_store)["ingested"] == 1
    assert "A merge of small arrays failed" in caplog.text
