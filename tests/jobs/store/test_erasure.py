import base64
import gzip
import json
import shutil
from dataclasses import replace
from itertools import count

import msgspec
import numpy as np
import pytest
import zarr
from s3fs import S3FileSystem

from jobs.errors import ConfigError, ModelError
from jobs.schema.annotation import Annotation
from jobs.schema.signature import compute_signature
from jobs.status import status
from jobs.store import lease
from jobs.store.arrays import read_thumbnails
from jobs.store.attachments import add_attachment, read_attachments
from jobs.store.commit_log import Store
from jobs.store.errors import DamagedArrayError, RetiredArrayError, StoreBusyError
from jobs.store.model_records import record_model
from jobs.store.records import Commit, ExtractionFailure, Origin, SkippedFile, SourceLocations
from jobs.store.verify import find_damage
from jobs.table.feature_table import read_table
from jobs.workflows.erasure import run_erasure
from tests.jobs.store.synthetic_store import (
    add_images,
    build_batch,
    commit_change,
    decompress_file,
    kill_after_writes,
    make_image,
    open_writer,
    read_files,
    run_arrival,
    run_before_call,
)
from tests.s3_server import bucket, s3_server  # noqa: F401
from tests.support import get_image_id, get_image_path, read_store_contents

PATIENT = "Jane Withdrawn"
PATIENT_FILTER = f"name == '{PATIENT}'"
CURRENT = make_image("withdrawn-current", patient=PATIENT)
REPLACED = make_image("withdrawn-current", seed="earlier photograph", patient=PATIENT)
PRUNED = make_image("withdrawn-pruned", patient=PATIENT)
WITHOUT_FEATURES = make_image("withdrawn-failed", patient=PATIENT)
WITHDRAWN_IMAGES = [CURRENT, REPLACED, PRUNED, WITHOUT_FEATURES]
WITHDRAWN_IDS = sorted({image.id for image in WITHDRAWN_IMAGES})
KEPT_IMAGES = [make_image(f"kept-{index}") for index in range(5)]
SPLIT_TOPIC = "split-0-0.2"
DECODED_SHARDS = {}


def fill_store(store):
    """Leave traces of the withdrawn images in every kind of file."""
    add_images(store, [KEPT_IMAGES[0], REPLACED, KEPT_IMAGES[1], PRUNED])
    add_images(store, [CURRENT, KEPT_IMAGES[2]])
    add_images(store, KEPT_IMAGES[3:])
    with open_writer(store) as writer:
        storage = writer.store.storage
        writer.record(build_batch(storage, [WITHOUT_FEATURES], with_features=False))
        copy = SkippedFile(
            CURRENT.id, Origin("/backup/withdrawn-copy.png", "1"), "", False, CURRENT.content_hash
        )
        broken = SkippedFile(
            "broken", Origin("/source/broken.jpg", "1"), f"its mask fits {CURRENT.id}; move it"
        )
        failure = ExtractionFailure(
            WITHOUT_FEATURES.id, f"{WITHOUT_FEATURES.content_hash}/mask", {}, "no lesion"
        )
        writer.record(
            Commit(
                locations=SourceLocations(sources=("/source", CURRENT.origin.url)),
                skipped_files={file.origin.url: file for file in (copy, broken)},
                exclusions={PRUNED.id: "synthetic"},
                extraction_failures={failure.id: failure},
            )
        )
        build_batch(storage, [CURRENT])
        storage.create("log/.unfinished-1", gzip.compress(PATIENT.encode()))
        storage.create(f"attachments/{SPLIT_TOPIC}/.unfinished-1", gzip.compress(CURRENT.id.encode()))
    commit_change(store, images={PRUNED.id: None})
    split = {"format": 1, "train": ["kept-0", CURRENT.id, "kept-1"], "test": [PRUNED.id, "kept-2"]}
    add_attachment(store, SPLIT_TOPIC, json.dumps(split).encode())
    record_model(store, "/models/affected", ["kept-0", CURRENT.id, PRUNED.id])
    record_model(store, "/models/unaffected", ["kept-0"])


def find_traces(store, images):
    """Search the decoded contents of every file, and return the kinds of trace found."""
    contents = []
    for name, data in read_files(store).items():
        contents += [name.encode(), decompress_file(data)]
    for shard in store.glob("arrays/*/c.*"):
        data = shard.read_bytes()
        if data not in DECODED_SHARDS:
            DECODED_SHARDS[data] = zarr.open_array(shard.parent, mode="r")[...].tobytes()
        contents.append(DECODED_SHARDS[data])
    haystack = b"".join(contents)
    kinds = set()
    for image in images:
        perceptual_hash, thumbnail = compute_signature(image.rgb)
        needles = {
            "id": image.id.encode(),
            "path": b"withdrawn-copy",
            "metadata": image.annotation.metadata["name"].encode(),
            "content hash": image.content_hash.encode(),
            "perceptual hash": base64.b64encode(perceptual_hash),
            "thumbnail": base64.b64encode(thumbnail),
            "pixels": image.rgb[:, :, 0].tobytes(),
            "mask": image.mask.tobytes(),
            "features": image.values.tobytes(),
        }
        kinds.update(kind for kind, needle in needles.items() if needle in haystack)
    return kinds


def read_kept_rows(store):
    table = read_table(store, where="id.str.startswith('kept')")
    pixels = [(rgb.tobytes(), mask.tobytes()) for rgb, mask in table.read_pixels(table.rows["id"])]
    state = table.store.state
    signatures = [
        (
            row.perceptual_hash,
            read_thumbnails(table.store.storage, row.array, state.arrays[row.array])[row.index],
        )
        for row in map(state.images.get, table.rows["id"])
    ]
    return table.rows.to_csv(), table.metadata.to_csv(), table.read_matrix().tobytes(), pixels, signatures


@pytest.fixture(scope="module")
def template_store(tmp_path_factory):
    store = tmp_path_factory.mktemp("erasure") / "store.zarr"
    fill_store(store)
    return store


@pytest.fixture
def filled_store(template_store, store):
    return shutil.copytree(template_store, store)


@pytest.mark.parametrize(
    "selection", [{"ids": WITHDRAWN_IDS}, {"where": PATIENT_FILTER}], ids=["ids", "where"]
)
def test_erasure_removes_every_trace_and_keeps_other_rows(filled_store, selection):
    assert len(find_traces(filled_store, WITHDRAWN_IMAGES)) == 9
    expected = read_kept_rows(filled_store)
    result = run_erasure(store=filled_store, **selection)
    assert (result["erased"], result["rewritten_arrays"], result["dry_run"]) == (WITHDRAWN_IDS, 4, False)
    assert find_traces(filled_store, WITHDRAWN_IMAGES) == set()
    assert read_kept_rows(filled_store) == expected
    (split,) = map(json.loads, read_attachments(filled_store, SPLIT_TOPIC))
    assert (split["train"], split["test"]) == (["kept-0", "kept-1"], ["kept-2"])
    report = status(store=filled_store, verify=True)
    assert (report["images"], report["stale"], report["erased"], report["erasure_pending"]) == (
        5,
        0,
        3,
        False,
    )
    assert report["places"]["sources"] == ("/source",)
    assert [failure["id"] for failure in report["failed"]] == ["broken"]

    for path in filled_store.glob("log/*.checkpoint*"):
        path.unlink()
    assert read_kept_rows(filled_store) == expected


def test_erasure_finds_former_images_after_truncation_and_merging(filled_store):
    moved_row = Store(filled_store).state.images[CURRENT.id]
    moved_row = msgspec.structs.replace(moved_row, origin=Origin("/moved/withdrawn-current.jpg", "1"))
    commit_change(
        filled_store,
        images={CURRENT.id: moved_row},
        skipped_files={"/backup/withdrawn-copy.png": None},
        exclusions={"withdrawn-excluded": "synthetic"},
    )
    commit_change(filled_store, exclusions={"withdrawn-excluded": None})
    run_arrival(filled_store, [make_image("kept-5")])
    state = Store(filled_store).state
    assert state.images[CURRENT.id].array == state.images["kept-0"].array
    assert len(list(filled_store.glob("log/0*"))) == 3
    expected = read_kept_rows(filled_store)
    assert run_erasure("withdrawn-excluded", store=filled_store, dry_run=True)["erased"]

    assert run_erasure(store=filled_store, where=PATIENT_FILTER)["erased"] == WITHDRAWN_IDS
    assert find_traces(filled_store, WITHDRAWN_IMAGES) == set()
    assert read_kept_rows(filled_store) == expected
    erased = Store(filled_store).state.erased
    urls = [CURRENT.origin.url, PRUNED.origin.mask_url, moved_row.origin.url, "/backup/withdrawn-copy.png"]
    assert all(map(erased.contains_url, urls))
    assert all(erased.contains_content(image.content_hash) for image in WITHDRAWN_IMAGES)


def test_reader_of_erased_array_is_told_to_open_store_again(filled_store):
    table = read_table(filled_store)
    run_erasure(WITHDRAWN_IDS, store=filled_store)
    with pytest.raises(RetiredArrayError, match="Open the store again"):
        table.read_pixels([CURRENT.id])
    assert find_damage(table.store) == {}


def test_erasure_survives_kill_at_every_write(template_store, tmp_path, monkeypatch):
    monkeypatch.setattr(lease, "LEASE_SECONDS", -1)
    expected = read_kept_rows(template_store)
    expected_models = run_erasure(WITHDRAWN_IDS, store=template_store, dry_run=True)["models"]
    observed_phases = set()

    for write_limit in count():
        store = shutil.copytree(template_store, tmp_path / str(write_limit))
        with kill_after_writes(write_limit):
            run_erasure(store=store, where=PATIENT_FILTER)
            break
        report = status(store=store, verify=True)
        observed_phases.add((report["images"], report["erasure_pending"]))
        assert read_kept_rows(store) == expected
        if report["erased"] and not report["erasure_pending"]:
            assert find_traces(store, WITHDRAWN_IMAGES) == set()
        # Either an ordinary run or a repeated command must complete the erasure.
        if report["erasure_pending"] and write_limit % 2:
            commit_change(store)
        else:
            assert run_erasure(store=store, where=PATIENT_FILTER)["models"] == expected_models
        assert find_traces(store, WITHDRAWN_IMAGES) == set()
        assert read_kept_rows(store) == expected
    assert observed_phases == {(7, False), (5, True), (5, False)}


def test_erasure_works_on_s3(bucket, template_store, tmp_path):  # noqa: F811
    url = f"{bucket.url}/store"
    for name, data in read_files(template_store).items():
        bucket.put(f"store/{name}", data)
    assert run_erasure(store=url, where=PATIENT_FILTER)["erased"] == WITHDRAWN_IDS
    S3FileSystem().get(url, str(tmp_path / "download"), recursive=True)
    assert find_traces(tmp_path / "download", WITHDRAWN_IMAGES) == set()
    assert read_kept_rows(tmp_path / "download") == read_kept_rows(template_store)


def test_paused_writer_leaves_no_trace_after_erasure(filled_store, monkeypatch):
    monkeypatch.setattr(lease, "LEASE_SECONDS", -1)
    paused_writer = open_writer(filled_store).__enter__()
    run_erasure(WITHDRAWN_IDS, store=filled_store)
    paused_writer.store.write_checkpoint()
    assert find_traces(filled_store, WITHDRAWN_IMAGES) == set()
    paused_writer.record(build_batch(paused_writer.store.storage, [CURRENT]))
    with pytest.raises(StoreBusyError, match="taken over"):
        paused_writer.__exit__(None, None, None)
    commit_change(filled_store)
    assert find_traces(filled_store, WITHDRAWN_IMAGES) == set()


def test_paused_erasure_deletes_no_array_of_its_successor(filled_store, monkeypatch):
    monkeypatch.setattr(lease, "LEASE_SECONDS", -1)
    find_unreferenced_files = Store.find_unreferenced_files

    def find_after_takeover(opened_store):
        monkeypatch.setattr(Store, "find_unreferenced_files", find_unreferenced_files)
        add_images(filled_store, [make_image("kept-5")])
        return find_unreferenced_files(opened_store)

    monkeypatch.setattr(Store, "find_unreferenced_files", find_after_takeover)
    with pytest.raises(StoreBusyError):
        run_erasure(WITHDRAWN_IDS, store=filled_store)
    assert status(store=filled_store, verify=True)["images"] == 6
    assert find_traces(filled_store, WITHDRAWN_IMAGES) == set()


def test_reader_overtaken_by_erasure_sees_complete_state(filled_store, monkeypatch):
    run_before_call(monkeypatch, "read", lambda: run_erasure(WITHDRAWN_IDS, store=filled_store), "log/")
    assert sorted(Store(filled_store).state.images) == [image.id for image in KEPT_IMAGES]


def test_later_writes_cannot_name_erased_images(filled_store):
    run_erasure(WITHDRAWN_IDS, store=filled_store)
    add_attachment(filled_store, SPLIT_TOPIC, json.dumps({"train": WITHDRAWN_IDS}).encode())
    record_model(filled_store, "/models/late", WITHDRAWN_IDS)
    commit_change(
        filled_store,
        exclusions={CURRENT.id: "synthetic"},
        locations=SourceLocations(sources=(CURRENT.origin.url,)),
        skipped_files={CURRENT.origin.url: SkippedFile("renamed", CURRENT.origin, "truncated")},
    )
    conflict = Annotation(conflict=f"a row fits kept-5 and {CURRENT.id}; add the directory")
    add_images(filled_store, [replace(make_image("kept-5"), annotation=conflict)])
    assert find_traces(filled_store, WITHDRAWN_IMAGES) == set()
    models = run_erasure(CURRENT.id, store=filled_store, dry_run=True)["models"]
    assert [model["images"] for model in models] == [2, 3]


def test_skipped_file_is_forgotten_when_it_becomes_erased_copy(filled_store):
    run_erasure(WITHDRAWN_IDS, store=filled_store)
    urls = ["/source/broken.jpg", "/source/withdrawn-copy.jpg"]
    update = Store(filled_store).state.erased.make_update(urls=urls)
    commit_change(filled_store, erased=update, skipped_files=dict.fromkeys(urls))
    assert Store(filled_store).state.skipped_files == {}
    assert find_traces(filled_store, WITHDRAWN_IMAGES) == set()


def test_erased_images_stay_blocked_after_log_is_lost(filled_store):
    run_erasure(WITHDRAWN_IDS, store=filled_store)
    shutil.rmtree(filled_store / "log")
    commit_change(filled_store)
    erased = Store(filled_store).state.erased
    assert erased.contains_id(CURRENT.id)
    assert erased.contains_content(REPLACED.content_hash)
    assert not erased.contains_id("kept-0")


def test_dry_run_predicts_result_and_writes_nothing(filled_store):
    expected_files = read_files(filled_store)
    preview = run_erasure(store=filled_store, where=PATIENT_FILTER, dry_run=True)
    assert read_files(filled_store) == expected_files
    assert preview == run_erasure(store=filled_store, where=PATIENT_FILTER) | {"dry_run": True}


@pytest.mark.parametrize(
    ("selection", "message"),
    [
        ({"ids": [CURRENT.id, "kept-00"]}, "no trace of 'kept-00'.*closest ID is 'kept-0'"),
        ({"where": "name == 'nobody'"}, "matches no image"),
        ({"where": "nmae == 'x'"}, "The columns are"),
        ({"ids": [CURRENT.id], "where": PATIENT_FILTER}, "not both"),
        ({}, "either by ID or with --where"),
    ],
)
def test_invalid_request_writes_nothing(filled_store, selection, message):
    expected_files = read_files(filled_store)
    with pytest.raises(ConfigError, match=message):
        run_erasure(store=filled_store, **selection)
    assert read_files(filled_store) == expected_files


def test_erasure_is_refused_while_another_run_writes(filled_store):
    with open_writer(filled_store), pytest.raises(StoreBusyError):
        run_erasure(WITHDRAWN_IDS, store=filled_store)


def test_repeated_erasure_reports_ids_as_already_erased(filled_store):
    run_erasure([CURRENT.id], store=filled_store)
    result = run_erasure([CURRENT.id, "kept-4"], store=filled_store)
    assert (result["erased"], result["already_erased"]) == (["kept-4"], [CURRENT.id])
    assert find_traces(filled_store, [KEPT_IMAGES[4]]) == set()


def test_quality_filter_skips_images_without_features(filled_store):
    selected_ids = run_erasure(store=filled_store, where="not flagged", dry_run=True)["erased"]
    assert CURRENT.id in selected_ids
    assert WITHOUT_FEATURES.id not in selected_ids


def test_erasure_includes_copies_and_lists_related_images(store):
    image = make_image("ISIC_0000001", patient=PATIENT)
    near_duplicate = replace(make_image("brighter"), rgb=np.maximum(image.rgb, 8), mask=image.mask)
    copies = [make_image("ISIC_0000001_downsampled"), make_image("renamed", seed=image.id)]
    add_images(
        store, [image, *copies, near_duplicate, make_image("back", patient=PATIENT), make_image("other")]
    )
    result = run_erasure([image.id], store=store)
    assert result["copies"] == [copy.id for copy in copies]
    assert result["related"] == [
        {"id": "back", "reason": "same patient"},
        {"id": "brighter", "reason": "near-duplicate"},
    ]
    assert sorted(Store(store).state.images) == ["back", "brighter", "other"]


def test_erasure_keeps_image_that_moved_to_another_id(store):
    add_images(store, [make_image("first", seed="moved")])
    add_images(store, [make_image("first"), make_image("kept", seed="moved")])
    expected = read_kept_rows(store)
    assert run_erasure(["first"], store=store)["erased"] == ["first"]
    assert read_kept_rows(store) == expected


def test_erasure_can_empty_store(store):
    add_images(store, [CURRENT])
    for _ in range(2):
        run_erasure(store=store, where=PATIENT_FILTER)
    assert find_traces(store, [CURRENT]) == set()
    assert status(store=store, verify=True)["images"] == 0


def test_damage_blocks_erasure_only_in_arrays_with_other_images(filled_store):
    images = Store(filled_store).state.images
    shutil.rmtree(filled_store / "arrays" / images[WITHOUT_FEATURES.id].array)
    run_erasure([WITHOUT_FEATURES.id], store=filled_store)
    next((filled_store / "arrays" / images[CURRENT.id].array).glob("c.*")).unlink()
    with pytest.raises(DamagedArrayError, match="--repair"):
        run_erasure([CURRENT.id], store=filled_store)
    assert CURRENT.id in Store(filled_store).state.images


def test_erasure_names_models_until_they_are_retrained(filled_store, tmp_path):
    unrecorded = tmp_path / "unrecorded"
    unrecorded.mkdir()
    (unrecorded / "predictions.csv").write_text(f"id,label\nkept-0,1\n{CURRENT.id},0\n")
    assert run_erasure(WITHDRAWN_IDS, store=filled_store, models=[unrecorded])["models"] == [
        {"directory": "/models/affected", "command": "train", "images": 2, "exists": False},
        {"directory": str(unrecorded), "command": "evaluate", "images": 1, "exists": True},
    ]
    record_model(filled_store, "/models/affected", ["kept-0"])
    assert run_erasure(WITHDRAWN_IDS, store=filled_store)["models"] == []
    with pytest.raises(ModelError, match="--model"):
        run_erasure(WITHDRAWN_IDS, store=filled_store, models=[tmp_path])


def test_extract_does_not_ingest_erased_image_again(run_extract, lesions, store):
    run_extract(lesions)
    erased_id = get_image_id(3)
    run_erasure([erased_id], store=store)
    expected = read_store_contents(store)
    shutil.copy(get_image_path(lesions, 3), lesions / "images" / "renamed-copy.jpg")
    for options in ({}, {"repair": True, "prune": True}):
        result = run_extract(**options)
        assert (result["images"], result["ingested"], result["failed"]) == (11, 0, [])
    assert read_store_contents(store) == expected
    for path in store.glob("log/*"):
        record = decompress_file(path.read_bytes()).decode(errors="replace")
        assert erased_id not in record
        assert "renamed-copy" not in record
    assert len(list(store.glob("arrays/pixels-*"))) == 1
