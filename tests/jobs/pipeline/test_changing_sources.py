"""Source files that fail, conflict, move, change or disappear."""

import shutil

import numpy as np
import pytest
from PIL import Image

from jobs.errors import UserError
from jobs.status import status
from jobs.table.feature_table import read_table
from jobs.workflows.erasure import run_erasure
from jobs.workflows.synthetic_data import write_lesions
from tests.support import get_image_id, get_image_path, get_mask_path, read_store_contents, redraw_lesion


def read_row(store, index):
    return read_table(store).rows.set_index("id").loc[get_image_id(index)]


def test_truncated_file_fails_alone_and_is_read_when_complete(run_extract, lesions, store):
    complete_bytes = get_image_path(lesions, 1).read_bytes()
    get_image_path(lesions, 1).write_bytes(complete_bytes[: len(complete_bytes) // 2])
    result = run_extract(lesions)
    assert result["images"] == 11
    assert [failure["id"] for failure in result["failed"]] == [get_image_id(1)]
    assert status(store=store)["failed"] == result["failed"]
    assert run_extract(cluster="tcp://127.0.0.1:9")["failed"] == result["failed"]  # No worker is needed.
    with pytest.raises(UserError, match="--strict"):
        run_extract(strict=True)
    get_image_path(lesions, 1).write_bytes(complete_bytes)
    result = run_extract()
    assert (result["images"], result["failed"]) == (12, [])


def test_blank_image_fails_without_features(run_extract, lesions, store):
    Image.new("RGB", (128, 96)).save(get_image_path(lesions, 12))
    assert [failure["id"] for failure in run_extract(lesions)["failed"]] == [get_image_id(12)]
    assert read_table(store).left_out == {get_image_id(12): "failed"}
    assert status(store=store)["stale"] == 0
    assert run_extract(cluster="tcp://127.0.0.1:9")["computed"]["color"] == 0
    redraw_lesion(lesions, 12, seed=100)
    assert run_extract()["failed"] == []


def test_run_without_success_raises(run_extract, tmp_path):
    (tmp_path / "bad").mkdir()
    (tmp_path / "bad" / "page.jpg").write_text("<html>")
    with pytest.raises(UserError, match="Nothing succeeded") as error_info:
        run_extract(tmp_path / "bad")
    assert error_info.value.result["failed"][0]["id"] == "page"


def test_corrupted_file_keeps_stored_image(run_extract, lesions, store):
    run_extract(lesions)
    before = read_store_contents(store)
    get_image_path(lesions, 1).write_bytes(b"")
    with pytest.raises(UserError, match=get_image_id(1)):
        run_extract()
    assert read_store_contents(store) == before


def test_replaced_image_has_label_and_mask_withheld(run_extract, lesions, store):
    run_extract(lesions)
    redraw_lesion(lesions, 3, seed=100, mask=False)
    for _ in range(2):
        assert run_extract()["replaced"] == [get_image_id(3)]
        assert read_row(store, 3).isna()["label"]
        assert read_row(store, 3)["mask_source"] == "unet"
        get_mask_path(lesions, 3).touch()
    assert run_extract(accept_replaced=True)["replaced"] == []
    assert (read_row(store, 3)["label"], read_row(store, 3)["mask_source"]) == (1, "given")


def test_replaced_image_accepts_new_label_and_mask(run_extract, lesions, store):
    run_extract(lesions)
    redraw_lesion(lesions, 3, seed=100)
    assert run_extract()["replaced"] == [get_image_id(3)]
    labels = lesions / "labels.csv"
    labels.write_text(labels.read_text().replace(f"{get_image_id(3)},1", f"{get_image_id(3)},0"))
    assert run_extract()["replaced"] == []
    assert (read_row(store, 3)["label"], read_row(store, 3)["mask_source"]) == (0, "given")


def test_reencoded_image_keeps_label_and_mask(run_extract, lesions, store):
    run_extract(lesions)
    Image.fromarray(np.array(Image.open(get_image_path(lesions, 3)))).save(
        get_image_path(lesions, 3), quality=80
    )
    result = run_extract()
    assert (result["ingested"], result["replaced"]) == (1, [])
    assert (read_row(store, 3)["label"], read_row(store, 3)["mask_source"]) == (1, "given")


def test_copies_in_two_sources_share_rows(run_extract, lesions, tmp_path):
    result = run_extract(lesions, shutil.copytree(lesions, tmp_path / "copy"))
    assert (result["images"], result["ingested"], result["failed"]) == (12, 12, [])
    shutil.rmtree(lesions / "images")
    assert run_extract()["gone"] == []


def test_moved_directory_recomputes_nothing(run_extract, lesions, store, tmp_path):
    run_extract(lesions)
    before = read_store_contents(store)
    result = run_extract(lesions.rename(tmp_path / "moved"), forget=lesions)
    assert (result["ingested"], result["gone"], result["unreachable"]) == (0, [], {})
    assert read_store_contents(store) == before


def test_different_images_with_one_public_id_conflict(run_extract, lesions, store, tmp_path):
    first, second = (tmp_path / directory / "ISIC_0000001.jpg" for directory in "ab")
    for index, path in enumerate((first, second)):
        path.parent.mkdir()
        shutil.copy(get_image_path(lesions, index), path)
    (failure,) = run_extract(first.parent, second.parent)["failed"]
    assert str(first) in failure["reason"]
    assert str(second) in failure["reason"]
    assert len(read_table(store).rows) == 1


def test_unavailable_source_keeps_rows(run_extract, lesions, store, tmp_path):
    run_extract(lesions)
    before = read_store_contents(store)
    lesions.rename(tmp_path / "unmounted")
    result = run_extract()
    assert str(lesions) in result["unreachable"]
    assert result["gone"] == []
    with pytest.raises(UserError, match="--prune must see every source"):
        run_extract(prune=True)
    assert read_store_contents(store) == before


def test_mistyped_source_creates_no_store(run_extract, store, tmp_path):
    with pytest.raises(UserError, match="typo"):
        run_extract(tmp_path / "typo")
    assert not store.exists()


def test_deleted_masks_and_tables_stay_in_store(run_extract, lesions, store):
    run_extract(lesions)
    before = read_store_contents(store)
    shutil.rmtree(lesions / "masks")
    (lesions / "labels.csv").unlink()
    get_image_path(lesions, 1).touch()
    run_extract()
    assert read_store_contents(store) == before


def test_missing_images_are_removed_only_by_prune(run_extract, lesions):
    run_extract(lesions)
    get_image_path(lesions, 7).unlink()
    result = run_extract()
    assert (result["images"], result["gone"]) == (12, [get_image_id(7)])
    result = run_extract(prune=True)
    assert (result["images"], result["gone"], result["removed"]) == (11, [], [get_image_id(7)])


def test_second_source_is_recorded(run_extract, lesions, tmp_path):
    run_extract(lesions)
    result = run_extract(write_lesions(tmp_path / "more", 3, seed=50, width=128))
    assert (result["images"], result["labelled"], result["gone"]) == (15, 15, [])
    redraw_lesion(lesions, 12, seed=100)
    assert run_extract()["ingested"] == 1


def test_sources_that_disagree_in_separate_runs_conflict(run_extract, lesions, store, tmp_path):
    run_extract(lesions)
    other = write_lesions(tmp_path / "other", 2, width=128)
    (other / "labels.csv").write_text(f"image_id,melanoma\n{get_image_id(0)},0\n{get_image_id(1)},0\n")
    for sources in ([other], [lesions], []):
        assert [conflict["id"] for conflict in run_extract(*sources)["conflicts"]] == [get_image_id(0)]
        assert read_row(store, 0).isna()["label"]


def test_late_table_excludes_stored_image(run_extract, lesions, store):
    run_extract(lesions)
    (lesions / "metadata.csv").write_text(f"isic_id,image_type\n{get_image_id(4)},clinical: close-up\n")
    assert run_extract()["images"] == 11
    assert read_table(store).left_out == {get_image_id(4): "excluded"}
    (lesions / "metadata.csv").unlink()
    assert run_extract()["images"] == 11
    (lesions / "metadata.csv").write_text(f"isic_id,image_type\n{get_image_id(4)},dermoscopic\n")
    assert run_extract()["images"] == 12


def test_run_without_success_names_its_own_failure(run_extract, lesions):
    (lesions / "images" / "aaa.jpg").write_text("<html>")
    run_extract(lesions)
    (lesions / "images" / "zzz.jpg").write_text("<html>")
    with pytest.raises(UserError, match=r"Nothing succeeded\. zzz"):
        run_extract()


def test_unused_inputs_are_reported(run_extract, lesions):
    stray_mask = shutil.copy(get_mask_path(lesions, 0), lesions / "masks" / "other_segmentation.png")
    for options in ({"dry_run": True}, {}):
        assert [item["location"] for item in run_extract(lesions, **options)["unused"]] == [str(stray_mask)]


def test_identical_images_with_opposite_labels_conflict_until_corrected(run_extract, lesions, store):
    shutil.copy(get_image_path(lesions, 0), lesions / "images" / "copy.jpg")
    labels = lesions / "labels.csv"
    table = labels.read_text()
    labels.write_text(f"{table}copy,0\n")
    result = run_extract(lesions)
    assert [conflict["id"] for conflict in result["conflicts"]] == [get_image_id(0), "copy"]
    assert result["labelled"] == read_table(store).rows["label"].count() == 11
    assert read_table(store, where="id == 'copy'").rows["label"].isna().all()
    labels.write_text(f"{table}copy,1\n")
    result = run_extract()
    assert (result["conflicts"], result["labelled"], read_row(store, 0)["label"]) == ([], 13, 1)


def test_erased_image_is_not_ingested_again_under_any_name(run_extract, lesions, store):
    run_extract(lesions)
    run_erasure([get_image_id(4)], store=store)
    expected = read_store_contents(store)
    shutil.copy(get_image_path(lesions, 4), lesions / "images" / "renamed.jpg")
    for options in ({}, {"cluster": "tcp://127.0.0.1:9"}):  # The second run needs no worker.
        result = run_extract(**options)
        assert (result["ingested"], result["failed"], result["left_out"]) == (0, [], {"erased": 2})
    assert read_store_contents(store) == expected
