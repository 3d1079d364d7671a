"""A given mask is never exchanged for an automatic one because its file is unavailable."""

import shutil

import numpy as np
import pytest
from PIL import Image

from jobs.errors import UserError
from jobs.store.commit_log import Store
from jobs.table.feature_table import read_table
from tests.support import get_image_id, get_image_path, get_mask_path, read_store_contents


def read_mask(store, index):
    ((_, mask),) = read_table(store).read_pixels([get_image_id(index)])
    return mask


@pytest.mark.parametrize("size", [(128, 96), (200, 148)])
def test_reencoded_image_keeps_mask_whose_file_is_missing(run_extract, lesions, store, tmp_path, size):
    run_extract(lesions)
    expected = read_mask(store, 3)
    shutil.move(lesions / "masks", tmp_path / "masks")
    path = get_image_path(lesions, 3)
    with Image.open(path) as image:
        resized = image.resize(size)
    resized.save(path, quality=80)
    result = run_extract()
    assert (result["ingested"], result["masks"], result["replaced"]) == (1, 12, [])
    assert set(read_table(store).rows["mask_source"]) == {"given"}
    mask = read_mask(store, 3)
    assert mask.mean() == pytest.approx(expected.mean(), abs=0.005)
    if mask.shape == expected.shape:
        np.testing.assert_array_equal(mask, expected)


def test_repair_waits_for_missing_masks(run_extract, lesions, store, tmp_path):
    run_extract(lesions)
    expected = read_store_contents(store)
    shutil.move(lesions / "masks", tmp_path / "masks")
    array_name = Store(store).state.images[get_image_id(0)].array
    (store / "arrays" / array_name / "c.0.0.0.0").write_bytes(b"damaged")
    with pytest.raises(UserError, match="restore the mask") as error_info:
        run_extract(repair=True)
    assert (error_info.value.result["masks"], error_info.value.result["ingested"]) == (12, 0)
    shutil.move(tmp_path / "masks", lesions / "masks")
    assert run_extract(repair=True)["failed"] == []
    assert read_store_contents(store) == expected


def test_unavailable_mask_location_is_not_replaced_by_source_masks(run_extract, lesions, store, tmp_path):
    revised_masks = tmp_path / "revised"
    revised_masks.mkdir()
    shutil.copy(get_mask_path(lesions, 1), revised_masks / get_mask_path(lesions, 0).name)
    run_extract(lesions, masks=revised_masks)
    expected = read_store_contents(store)
    shutil.rmtree(revised_masks)
    assert run_extract()["ingested"] == 0
    assert read_store_contents(store) == expected
