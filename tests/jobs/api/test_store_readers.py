import numpy as np
import pytest

from dermascale import StoredImage, UserError, read_dataframe, read_images
from features.image.loading import load_working_image


def test_dataframe_has_numbers_codes_and_missing_values(study):
    frame = read_dataframe(study.store, "fractal", "sex == 'female'")
    assert frame.index.tolist() == study.metadata["image_id"][::2].tolist()
    np.testing.assert_array_equal(frame["age"][:4], [30, 48, np.nan, 60])
    assert frame["ward"].iloc[0] == "000"
    assert frame["label"].sum() == 10
    assert frame[frame.attrs["features"]].shape == (30, 28)


def test_stored_images_equal_decoded_files_in_requested_order(study):
    ids = study.metadata["image_id"][[40, 3]]
    for index, stored in zip([40, 3], read_images(study.store, ids), strict=True):
        rgb, mask = load_working_image(study.images[index], study.masks[index], 96)
        np.testing.assert_array_equal(stored.image, rgb)
        np.testing.assert_array_equal(stored.mask, mask)
    automatic_mask = StoredImage("a", rgb, None, "unet").mask
    assert (automatic_mask & mask).sum() / (automatic_mask | mask).sum() > 0.6
    assert next(read_images(study.store, overrides={"segment_all": True})).mask_source == "unet"
    with pytest.raises(UserError, match="'absent'"):
        read_images(study.store, "absent")
