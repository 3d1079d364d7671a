"""Tests that need no PyTorch: column names, fingerprints, views and pooling."""

import numpy as np
import pytest
from pydantic import ValidationError

from features import embedding
from features.embedding import Settings
from features.embedding.views import embed_lesions, extract_view, pool_tokens
from features.embedding.weights import hash_local_model, locate_model
from features.errors import Unavailable
from features.families import build_recipe
from features.lesion import Lesion
from features.registry import DEFAULT_FAMILIES, list_families
from features.settings import FeatureSettings

ALL_POOLS = ("class", "inside", "border", "outside")


class MeanColorNetwork:
    """A fake network whose tokens are the mean colors of 4 x 4 patches. The first is the class token."""

    def __init__(self, batch_size=1):
        self.batch_size = batch_size
        self.batch_sizes = []

    def compute_tokens(self, images):
        self.batch_sizes.append(len(images))
        grid_size = images.shape[1] // 4
        patches = images.reshape(-1, grid_size, 4, grid_size, 4, 3).mean(axis=(2, 4))
        return patches[:, 0, 0], patches


def make_pinned_settings(model, weights="sha256:1", **overrides):
    pin = {"model": model, "revision": "", "depth": Settings().depth, "weights": weights, "width": 3}
    return FeatureSettings(embedding={"model": model, "pin": pin, **overrides})


def test_family_is_not_default():
    assert "embedding" in list_families()
    assert "embedding" not in DEFAULT_FAMILIES


def test_pinned_columns_need_no_model_files():
    saved = make_pinned_settings("/deleted", views="frame", pools="border,class").model_dump_json()
    assert embedding.columns(FeatureSettings.model_validate_json(saved).embedding) == [
        *("frame_class_000", "frame_class_001", "frame_class_002"),
        *("frame_border_000", "frame_border_001", "frame_border_002"),
    ]


@pytest.mark.parametrize("overrides", [{"model": "some/other"}, {"revision": "v2"}, {"depth": 1}])
def test_pin_is_invalid_for_other_settings(overrides):
    for hook in (embedding.columns, embedding.identity):
        with pytest.raises(Unavailable, match="has not been downloaded"):
            hook(Settings(**overrides))


def test_recipe_depends_on_weights_but_not_location():
    recipe = build_recipe("embedding", make_pinned_settings("/first"))
    assert build_recipe("embedding", make_pinned_settings("/second")) == recipe
    assert build_recipe("embedding", make_pinned_settings("/first", weights="sha256:2")) != recipe
    assert build_recipe("embedding", make_pinned_settings("/first", precision="bfloat16")) != recipe


@pytest.mark.parametrize(
    "overrides", [{"views": ""}, {"views": "inside"}, {"pools": []}, {"orientations": 9}]
)
def test_invalid_settings_are_rejected(overrides):
    with pytest.raises(ValidationError):
        Settings(**overrides)


def test_directory_hash_covers_only_model_files(tmp_path):
    (tmp_path / "config.json").write_text("{}")
    (tmp_path / "pytorch_model.bin").write_bytes(b"a pickle")
    with pytest.raises(Unavailable, match="safetensors"):
        hash_local_model(tmp_path)
    (tmp_path / "model.safetensors").write_bytes(b"one")
    first = hash_local_model(tmp_path)
    (tmp_path / "README.md").write_text("notes")
    assert locate_model(str(tmp_path), first) == tmp_path
    (tmp_path / "model.safetensors").write_bytes(b"other")
    with pytest.raises(Unavailable, match="changed"):
        locate_model(str(tmp_path), first)


def test_crop_margin_is_clipped_to_frame():
    image = np.zeros((100, 200, 3), np.uint8)
    mask = np.zeros((100, 200), bool)
    mask[2:42, 50:150] = True
    image[:48, 35:165] = 200
    view_image, view_mask = extract_view(Lesion(image, mask), "crop", 32)
    assert np.array_equal(view_mask, mask[:48, 35:165])
    assert np.array_equal(view_image, np.full((32, 32, 3), 200))


def test_pools_weight_patches_by_coverage():
    mask = np.zeros((60, 60), bool)
    mask[:, :25] = True
    column_of_patch = np.tile(np.eye(6), (6, 1, 1))
    token, inside, border, outside = pool_tokens(np.arange(6), column_of_patch, mask, ALL_POOLS)
    assert token.tolist() == [0, 1, 2, 3, 4, 5]
    assert inside == pytest.approx(np.array([2, 2, 1, 0, 0, 0]) / 5)
    assert border == pytest.approx(np.array([0, 5, 9, 5, 0, 0]) / 19)
    assert outside == pytest.approx(np.array([0, 0, 1, 2, 2, 2]) / 7)


def test_full_frame_lesion_has_no_border_or_outside():
    pooled = pool_tokens(np.ones(2), np.ones((4, 4, 2)), np.ones((30, 50), bool), ALL_POOLS)
    assert np.isnan(pooled).all(axis=1).tolist() == [False, False, True, True]


def test_single_pixel_lesion_is_pooled():
    mask = np.zeros((750, 750), bool)
    mask[10, 740] = True
    patches = np.arange(256.0).reshape(16, 16, 1)
    assert pool_tokens(np.ones(1), patches, mask, ["inside"]).item() == pytest.approx(15)


def test_values_match_column_names(lesions):
    settings = make_pinned_settings("/deleted", resolution=64, views="crop,frame", pools=ALL_POOLS).embedding
    row = dict(
        zip(embedding.columns(settings), embed_lesions(lesions, MeanColorNetwork(), settings)[0], strict=True)
    )
    for view in settings.views:
        assert row[f"{view}_inside_000"] == pytest.approx(120, abs=12)
        assert row[f"{view}_outside_002"] == pytest.approx(160, abs=12)
        assert row[f"{view}_inside_001"] < row[f"{view}_border_001"] < row[f"{view}_outside_001"]


def test_batches_may_split_views_of_one_lesion(lesions):
    settings = Settings(resolution=32, views="crop,frame", orientations=3, pools=ALL_POOLS)
    network = MeanColorNetwork(7)
    expected = [embed_lesions([lesion], MeanColorNetwork(), settings)[0] for lesion in lesions]
    assert np.array_equal(embed_lesions(lesions, network, settings), expected)
    assert network.batch_sizes == [7, 7, 7, 7, 2]


def test_eight_orientations_give_rotation_and_flip_invariance(lesions):
    image = lesions[2].image
    mask = lesions[2].mask
    variants = [
        Lesion(transform(image).copy(), transform(mask).copy())
        for transform in (np.array, np.rot90, np.fliplr)
    ]
    settings = Settings(resolution=64, views="frame", pools=ALL_POOLS)
    single = embed_lesions(variants, MeanColorNetwork(), settings)
    averaged = embed_lesions(variants, MeanColorNetwork(), settings.model_copy(update={"orientations": 8}))
    assert not np.allclose(single, single[0])
    assert np.allclose(averaged, averaged[0])
    assert np.allclose(averaged[0, 3:], single[0, 3:]), "the mask must be rotated with its image"
