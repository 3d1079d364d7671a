"""A run processes only what has changed."""

import os
import shutil

import numpy as np
import pytest

import features
from jobs.errors import UserError
from jobs.extract import extract
from jobs.ingest import ingest
from jobs.status import status
from jobs.table.feature_table import read_table
from tests.support import (
    SMALL,
    get_image_id,
    get_image_path,
    get_mask_path,
    read_store_contents,
    redraw_lesion,
)


def count_work(result):
    return result["ingested"], result["computed"]["fractal"], result["computed"]["color"]


def test_stored_features_equal_python_api(run_extract, lesions, store):
    result = run_extract(lesions, overrides={"families": "graph,abruptness,fractal,color,conventional"})
    assert (result["images"], result["labelled"], result["melanomas"], result["masks"]) == (12, 12, 4, 12)
    table = read_table(store)
    expected = features.extract(get_image_path(lesions, 5), get_mask_path(lesions, 5), settings={"size": 96})
    assert list(expected) == table.columns
    np.testing.assert_array_equal(table.read_matrix()[5], np.float32(list(expected.values())))


def test_new_images_are_not_read_back_and_equal_separate_stages(run_extract, lesions, store, scheduler):
    get_mask_path(lesions, 3).unlink()
    overrides = SMALL | {"size": 160}
    assert count_work(run_extract(lesions, overrides=overrides)) == (12, 12, 12)
    assert "read" not in status(store=store)["runs"][-1]["cpu_seconds"]
    staged_store = store.with_name("staged.zarr")
    ingest(lesions, store=staged_store, cluster=scheduler, overrides=overrides)
    assert count_work(run_extract(store=staged_store, overrides=overrides)) == (0, 12, 12)
    assert "read" in status(store=staged_store)["runs"][-1]["cpu_seconds"]
    assert read_store_contents(store) == read_store_contents(staged_store)


def test_idle_run_starts_no_workers(run_extract, lesions, store, monkeypatch):
    run_extract(lesions)
    monkeypatch.setattr("jobs.execution.pool.start_workers", lambda *_, **__: pytest.fail("workers started"))
    assert count_work(extract(store=store, cluster=True)) == (0, 0, 0)


def test_run_recomputes_only_changes(run_extract, lesions, store, tmp_path):
    assert count_work(run_extract(lesions)) == (12, 12, 12)
    redraw_lesion(lesions, 12, seed=100)
    assert count_work(run_extract()) == (1, 1, 1)
    redraw_lesion(lesions, 3, seed=101, image=False)
    assert count_work(run_extract()) == (1, 1, 1)
    os.utime(get_image_path(lesions, 4), (1, 1))
    assert count_work(run_extract()) == (0, 0, 0)
    assert count_work(run_extract(overrides={"color.space": "lab"})) == (0, 0, 13)
    assert count_work(run_extract()) == (0, 0, 0)
    run_extract(lesions, store=tmp_path / "fresh.zarr", overrides={"color.space": "lab"})
    assert read_store_contents(store) == read_store_contents(tmp_path / "fresh.zarr")


def test_reverted_setting_restores_values(run_extract, lesions, store):
    run_extract(lesions)
    original_contents = read_store_contents(store)
    run_extract(overrides={"color.space": "lab"})
    assert read_store_contents(store) != original_contents
    run_extract(overrides={"color.space": "rgb"})
    assert read_store_contents(store) == original_contents


def test_workers_and_batch_size_change_no_value(run_extract, lesions, store, tmp_path):
    all_families = {"families": "graph,abruptness,fractal,color,conventional"}
    run_extract(lesions, overrides=all_families | {"batch_size": 1})
    run_extract(lesions, store=tmp_path / "other.zarr", overrides=all_families, cluster=None, workers=1)
    assert read_store_contents(store) == read_store_contents(tmp_path / "other.zarr")


def test_stale_rows_are_omitted_from_table(run_extract, lesions, store, scheduler):
    run_extract(lesions)
    redraw_lesion(lesions, 3, seed=101, image=False)
    assert ingest(store=store, cluster=scheduler)["ingested"] == 1
    assert read_table(store).left_out == {get_image_id(3): "stale"}
    assert status(store=store)["families"]["color"] == {"current": 11, "stale": 1}


def test_families_option_adds_to_stored_families(lesions, store, scheduler):
    ingest(lesions, store=store, cluster=scheduler, overrides={"size": 96})
    assert extract(store=store, families=["fractal"], cluster=scheduler)["computed"] == {"fractal": 12}
    assert extract(store=store, families=["color"], cluster=scheduler)["computed"] == {"color": 12}
    assert read_table(store).settings.families == ("fractal", "color")


def test_changed_size_is_refused(run_extract, lesions):
    run_extract(lesions)
    with pytest.raises(UserError, match=r"size=96.*size=128"):
        run_extract(overrides={"size": 128})


def test_corrected_label_recomputes_nothing(run_extract, lesions, store):
    run_extract(lesions)
    labels = lesions / "labels.csv"
    labels.write_text(labels.read_text().replace(f"{get_image_id(1)},0", f"{get_image_id(1)},1"))
    assert count_work(run_extract()) == (0, 0, 0)
    assert read_table(store).rows["label"][1] == 1


def test_late_mask_replaces_automatic_mask(run_extract, lesions, store, tmp_path):
    shutil.move(get_mask_path(lesions, 2), tmp_path / "late.png")
    run_extract(lesions)
    assert read_table(store).rows["mask_source"][2] == "unet"
    shutil.move(tmp_path / "late.png", get_mask_path(lesions, 2))
    assert count_work(run_extract()) == (1, 1, 1)
    assert read_table(store).rows["mask_source"][2] == "given"


def test_segment_all_recomputes_only_images_with_masks(run_extract, lesions, store):
    get_mask_path(lesions, 2).unlink()
    run_extract(lesions)
    assert count_work(run_extract(overrides={"segment_all": True})) == (0, 11, 11)
    assert set(read_table(store).rows["mask_source"]) == {"unet"}


def test_dry_run_changes_nothing(lesions, store, run_extract):
    preview = extract(lesions, store=store, overrides=SMALL, dry_run=True)
    assert (preview["to_read"], preview["to_compute"]) == (12, {"fractal": 12, "color": 12})
    assert not store.exists()
    run_extract(lesions)
    before = sorted(store.rglob("*"))
    preview = extract(store=store, overrides={"color.space": "lab"}, dry_run=True)
    assert (preview["to_read"], preview["to_compute"]) == (0, {"fractal": 0, "color": 12})
    assert sorted(store.rglob("*")) == before


def test_append_adds_at_most_ten_files(run_extract, lesions, store):
    run_extract(lesions)
    before = sum(path.is_file() for path in store.rglob("*"))
    for index in range(12, 22):
        redraw_lesion(lesions, index, seed=index)
    run_extract()
    assert sum(path.is_file() for path in store.rglob("*")) - before <= 10


def test_performance_report_refuses_user_file_before_any_work(run_extract, lesions, store, tmp_path):
    notes = tmp_path / "notes.html"
    notes.write_text("my notes")
    with pytest.raises(UserError, match="--overwrite"):
        run_extract(lesions, performance_report=notes)
    assert notes.read_text() == "my notes"
    assert not store.exists()
