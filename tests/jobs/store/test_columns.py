"""The index in columns and the checkpoints, against plain dictionaries after random commits."""

import dataclasses
import random

import pytest
from msgspec.structs import replace

from jobs.schema.annotation import Annotation
from jobs.settings.loading import load_settings
from jobs.status import status
from jobs.store import state as state_module
from jobs.store.checkpoint import decode_checkpoint, encode_checkpoint
from jobs.store.fingerprints import FeatureIndex, Fingerprints
from jobs.store.pages import PagedEntries
from jobs.store.records import Commit, ExtractionFailure, FeatureBlock, ImageRow, Origin, Quality
from jobs.store.state import State
from jobs.store.summary import summarize_contents
from tests.jobs.store.synthetic_store import add_images, make_image, open_writer

IDS = [f"image-{index}" for index in range(10)] + ["naïve/é", "x" * 300]
FAMILIES = ("fractal", "color")
FINGERPRINTS = Fingerprints(load_settings(None, {"segmenter": "dbscan"}), FAMILIES)


def make_row(rng, image_id):
    return ImageRow(
        id=image_id,
        origin=Origin(f"/source/{image_id}", "1:1"),
        content_hash=f"content-{rng.randrange(6)}",
        perceptual_hash=b"hash",
        width=4,
        height=3,
        orientation=1,
        shape=(3, 4),
        array=f"pixels-{rng.randrange(8)}",
        index=0,
        first_run_number=1,
        annotation=Annotation(
            melanoma=rng.choice([None, True, False]),
            conflict=rng.choice(["", "", "", "the tables disagree"]),
            metadata={"site": rng.choice(["head", "neck"])},
        ),
        mask_hash=rng.choice(["", "mask"]),
        label_withheld=rng.random() < 0.1,
    )


def make_commit(rng, images):
    def pick_input(image_id):
        row = images.get(image_id) or make_row(rng, image_id)
        return FINGERPRINTS.compute_input_key(row) if rng.random() < 0.9 else rng.choice(["", "other/mask"])

    def pick_recipes():
        return {
            family: FINGERPRINTS.recipe_keys[family] if rng.random() < 0.8 else "old"
            for family in rng.sample(FAMILIES, rng.choice([1, 2, 2]))
        }

    def make_block(name):
        ids = rng.sample(IDS, rng.randint(1, 8))
        qualities = [Quality("given", rng.random()) for _ in ids]
        return FeatureBlock(name, pick_recipes(), ids, list(map(pick_input, ids)), qualities)

    def make_changes(keys, max_count, make_value):
        selected_keys = rng.sample(keys, rng.randint(0, max_count))
        return {key: make_value(key) if rng.random() < 0.75 else None for key in selected_keys}

    return Commit(
        images=make_changes(IDS, 3, lambda image_id: make_row(rng, image_id)),
        blocks=make_changes([f"features-{index}" for index in range(7)], 2, make_block),
        exclusions=make_changes(IDS[:3], 1, lambda _: "clinical"),
        extraction_failures=make_changes(
            IDS,
            1,
            lambda image_id: ExtractionFailure(image_id, pick_input(image_id), pick_recipes(), "blank"),
        ),
    )


def find_newest_values(images, blocks):
    return {
        (family, image_id): (block, index)
        for block in blocks.values()
        for family in block.recipes
        for index, image_id in enumerate(block.ids)
        if image_id in images
    }


def check_features(state, images, blocks):
    inputs = {
        row.id: FINGERPRINTS.compute_input_key(row)
        for row in images.values()
        if row.id not in state.exclusions
    }
    newest = find_newest_values(images, blocks)
    expected = {
        (family, image_id): (block.array, index)
        for (family, image_id), (block, index) in newest.items()
        if block.inputs[index] == inputs.get(image_id)
        and block.recipes[family] == FINGERPRINTS.recipe_keys[family]
    }
    feature_index = FeatureIndex(state, FINGERPRINTS)
    columns = state.columns
    actual = {}
    for family, value_indices in feature_index.current.items():
        (image_indices,) = (value_indices >= 0).nonzero()
        locations = zip(*columns.locate_values(value_indices[image_indices]), strict=True)
        for image_id, (block_index, index) in zip(columns.get_ids(image_indices), locations, strict=True):
            actual[family, image_id] = (columns.blocks[block_index].array, index)
    assert actual == expected

    missing = {(family, image_id) for family in FAMILIES for image_id in inputs} - expected.keys()
    failed_ids = {
        image_id
        for family, image_id in missing
        if (failure := state.extraction_failures.get(image_id))
        and (failure.input, failure.recipes.get(family))
        == (inputs[image_id], FINGERPRINTS.recipe_keys[family])
    }
    assert feature_index.failed.keys() == failed_ids
    stale_ids = {image_id for _, image_id in missing} - failed_ids
    assert set(columns.get_ids(feature_index.find_stale_images())) == stale_ids
    assert set(state.find_superseded_blocks()) == blocks.keys() - {
        block.array for block, _ in newest.values()
    }


def check_summary(state, images):
    rows = [row for row in images.values() if row.id not in state.exclusions]
    labels = {row.id: row.get_label("melanoma") for row in rows}
    contradicted_ids = {
        row.id
        for row in rows
        for other in rows
        if row.content_hash == other.content_hash and {labels[row.id], labels[other.id]} == {True, False}
    }
    kept_labels = [label for image_id, label in labels.items() if image_id not in contradicted_ids]
    summary = summarize_contents(state, FINGERPRINTS.settings, None)
    assert {conflict["id"] for conflict in summary.pop("conflicts")} == contradicted_ids | {
        row.id for row in rows if row.annotation.conflict
    }
    assert summary == {
        "images": len(rows),
        "labelled": len(kept_labels) - kept_labels.count(None),
        "melanomas": kept_labels.count(True),
        "masks": sum(bool(row.mask_hash) for row in rows),
        "excluded": len(images) - len(rows),
        "failed": [],
        "replaced": sorted(row.id for row in rows if row.label_withheld),
    }


@pytest.mark.parametrize("seed", range(6))
def test_state_matches_dictionaries(seed, monkeypatch):
    monkeypatch.setattr(state_module, "_IMAGES_PER_PAGE", 3)
    monkeypatch.setattr(state_module, "_BLOCKS_PER_PAGE", 2)
    rng = random.Random(seed)
    state = State()
    images, blocks = {}, {}
    for _ in range(80):
        commit = make_commit(rng, images)
        state.apply(commit)
        for entries, changes in ((images, commit.images), (blocks, commit.blocks)):
            entries.update(changes)
            for key in [key for key, value in changes.items() if value is None]:
                del entries[key]
        if rng.random() < 0.25:
            state = decode_checkpoint(encode_checkpoint(state))
        elif rng.random() < 0.1:
            state.apply(state.build_snapshot())
        if rng.random() < 0.5:
            assert list(state.iter_images()) == list(images.values())
            assert list(state.iter_blocks()) == list(blocks.values())
            assert state.get_referenced_arrays() == {row.array for row in images.values()} | blocks.keys()
            check_features(state, images, blocks)
            check_summary(state, images)
    assert list(state.images.items()) == list(images.items())
    assert list(state.blocks.items()) == list(blocks.items())


def test_every_damaged_byte_and_truncation_is_detected():
    state = State()
    state.apply(Commit(images={"a": make_row(random.Random(0), "a")}))
    data = encode_checkpoint(state)
    assert decode_checkpoint(data).images == state.images
    for index in range(len(data)):
        assert decode_checkpoint(data[:index]) is None
        assert decode_checkpoint(data[:index] + bytes([data[index] ^ 1]) + data[index + 1 :]) is None


@pytest.fixture
def checkpointed_store(tmp_path, without_checkpoints):
    """Two images in a checkpoint, and a third one in a later record."""
    store = tmp_path / "store.zarr"
    nevus = make_image("b", diagnosis="nevus")
    nevus = dataclasses.replace(nevus, annotation=replace(nevus.annotation, melanoma=False))
    add_images(store, [make_image("a"), nevus])
    with open_writer(store) as writer:
        writer.store.write_checkpoint()
    add_images(store, [make_image("c")], with_features=False)
    return store


def test_status_decodes_no_row_of_a_checkpoint(checkpointed_store, monkeypatch):
    monkeypatch.delattr(PagedEntries, "items")
    result = status(store=checkpointed_store)
    assert (result["images"], result["melanomas"]) == (3, 2)
    assert result["families"] == {"fractal": {"current": 2, "stale": 1}}


def test_status_counts_diagnosis_classes(checkpointed_store):
    assert status(store=checkpointed_store, overrides={"task": "diagnosis"})["labelled"] == 3
    overrides = {"task": "diagnosis", "labels.classes": "diagnosis"}
    assert status(store=checkpointed_store, overrides=overrides)["labelled"] == 1
