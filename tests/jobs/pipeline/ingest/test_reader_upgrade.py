"""The next ordinary run corrects the rows that an older reader built, and leaves correct rows alone."""

import shutil

import pytest
from msgspec.structs import replace
from PIL import Image

from jobs.archive.access.listing import get_local_file_version
from jobs.store.commit_log import Store
from jobs.store.records import Commit, Origin, SkippedFile
from jobs.store.writer import Writer
from jobs.table.feature_table import read_table
from tests.support import get_image_id, get_image_path, get_mask_path, read_store_contents, redraw_lesion

NO_WORKERS = "tcp://127.0.0.1:9"


def get_version(path):
    return get_local_file_version(path.stat())


def record_commit(store, commit):
    with Writer(Store(store), "test", {}) as writer:
        writer.record(commit)


def downgrade_store(store, lesions):
    """Make each row look as if reader 1 had built it from the files as they are now.

    A file that a test has changed since the last run is thereby misread.
    """
    commit = Commit()
    for row in Store(store).state.images.values():
        index = int(row.id.removeprefix("DRAWN_"))
        origin = replace(
            row.origin,
            file_version=get_version(get_image_path(lesions, index)),
            mask_file_version=get_version(get_mask_path(lesions, index)),
        )
        commit.images[row.id] = replace(row, origin=origin, reader_version=1, mask_reader_version=1)
    record_commit(store, commit)


def update_row(store, index, **changes):
    row = Store(store).state.images[get_image_id(index)]
    record_commit(store, Commit(images={row.id: replace(row, **changes)}))


def count_work(result):
    return result["ingested"], result["computed"]["color"]


@pytest.fixture(autouse=True)
def first_run(run_extract, lesions):
    run_extract(lesions)


def test_correct_rows_are_verified_once_and_not_rewritten(run_extract, lesions, store):
    downgrade_store(store, lesions)
    arrays = sorted(store.glob("arrays/*"))
    assert run_extract(dry_run=True)["to_read"] == 12
    result = run_extract()
    assert (count_work(result), result["corrected"]) == ((0, 0), [])
    assert sorted(store.glob("arrays/*")) == arrays
    assert count_work(run_extract(cluster=NO_WORKERS)) == (0, 0)


@pytest.mark.parametrize("is_moved", [False, True])
def test_misread_pixels_and_masks_are_corrected(run_extract, lesions, store, tmp_path, is_moved):
    redraw_lesion(lesions, 3, seed=100, mask=False)
    redraw_lesion(lesions, 5, seed=101, image=False)
    downgrade_store(store, lesions)
    if is_moved:
        source = lesions.rename(tmp_path / "moved")
        result = run_extract(source, forget=lesions)
    else:
        source = lesions
        result = run_extract()
    assert count_work(result) == (2, 2)
    assert (result["corrected"], result["replaced"]) == ([get_image_id(3), get_image_id(5)], [])
    run_extract(source, store=tmp_path / "fresh.zarr")
    assert read_store_contents(store) == read_store_contents(tmp_path / "fresh.zarr")


def test_unavailable_source_is_corrected_when_it_returns(run_extract, lesions, store, tmp_path):
    redraw_lesion(lesions, 5, seed=101, image=False)
    downgrade_store(store, lesions)
    expected = read_store_contents(store)
    unmounted = lesions.rename(tmp_path / "unmounted")
    run_extract(cluster=NO_WORKERS)
    unmounted.rename(lesions)
    shutil.move(lesions / "masks", tmp_path / "masks")
    run_extract()
    run_extract(cluster=NO_WORKERS)
    assert read_store_contents(store) == expected
    shutil.move(tmp_path / "masks", lesions / "masks")
    assert run_extract()["corrected"] == [get_image_id(5)]


def test_row_is_removed_only_if_its_own_files_are_rejected(run_extract, lesions, store):
    empty_mask = Image.new("L", (128, 96))
    empty_mask.save(get_mask_path(lesions, 1))
    get_image_path(lesions, 2).write_bytes(b"damaged in place")
    downgrade_store(store, lesions)
    empty_mask.save(get_mask_path(lesions, 3))
    result = run_extract()
    assert [failure["id"] for failure in result["failed"]] == [get_image_id(index) for index in (1, 2, 3)]
    assert (result["images"], result["removed"]) == (11, [get_image_id(1)])
    assert run_extract(cluster=NO_WORKERS)["failed"] == result["failed"]


def test_wrongly_refused_file_is_read_again(run_extract, lesions, store):
    row = Store(store).state.images[get_image_id(1)]
    refusal = SkippedFile(row.id, row.origin, "not an image")
    record_commit(store, Commit(images={row.id: None}, skipped_files={row.origin.url: refusal}))
    result = run_extract()
    assert (result["ingested"], result["images"], result["failed"]) == (1, 12, [])


def test_mask_stored_as_image_is_removed(run_extract, lesions, store):
    expected = read_store_contents(store)
    path = get_mask_path(lesions, 1)
    row = replace(
        Store(store).state.images[get_image_id(1)], id=path.stem, origin=Origin(str(path), get_version(path))
    )
    record_commit(store, Commit(images={row.id: row}))
    assert run_extract(cluster=NO_WORKERS)["removed"] == [path.stem]
    assert read_store_contents(store) == expected


def test_features_of_blank_and_grayscale_images_are_recomputed(run_extract, lesions, store):
    original_rows = dict(Store(store).state.images)
    Image.new("RGB", (128, 96)).save(get_image_path(lesions, 1))
    with Image.open(get_image_path(lesions, 2)) as image:
        grayscale_image = image.convert("L")
    grayscale_image.save(get_image_path(lesions, 2))
    run_extract(accept_replaced=True)
    # Give both images the current, unflagged values that an older release would have stored.
    state = Store(store).state
    commit = Commit(
        extraction_failures=dict.fromkeys(state.extraction_failures), blocks=dict.fromkeys(state.blocks)
    )
    block = next(iter(state.blocks.values()))
    assert block.ids == sorted(original_rows)
    inputs = [
        f"{state.images[image_id].content_hash}/{state.images[image_id].mask_hash}" for image_id in block.ids
    ]
    commit.blocks[block.array] = replace(block, inputs=inputs)
    record_commit(store, commit)
    downgrade_store(store, lesions)
    assert len(read_table(store).rows) == 12

    result = run_extract()
    assert (count_work(result), [failure["id"] for failure in result["failed"]]) == (
        (0, 1),
        [get_image_id(1)],
    )
    assert read_table(store, where="grayscale").rows["id"].tolist() == [get_image_id(2)]


def test_misread_labels_and_patients_are_corrected(run_extract, lesions, store):
    (lesions / "labels.csv").write_text(f"image_id,melanoma,patient_id\n{get_image_id(0)},unknown,-1\n")
    run_extract()
    expected = read_store_contents(store)
    annotation = Store(store).state.images[get_image_id(0)].annotation
    update_row(store, 0, annotation=replace(annotation, melanoma=False, patients=("labels-0a1b2c3d/-1",)))
    downgrade_store(store, lesions)
    assert count_work(run_extract()) == (0, 0)
    assert read_store_contents(store) == expected


def test_correction_does_not_release_withheld_label_or_mask(run_extract, lesions, store):
    redraw_lesion(lesions, 3, seed=100, mask=False)
    run_extract()
    annotation = Store(store).state.images[get_image_id(3)].annotation
    update_row(
        store, 3, withheld_mask="hash of a misread mask", annotation=replace(annotation, melanoma=False)
    )
    downgrade_store(store, lesions)
    result = run_extract()
    assert (result["replaced"], result["labelled"], result["masks"]) == ([get_image_id(3)], 11, 11)
