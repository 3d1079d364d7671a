import cv2
import numpy as np
import pytest
from PIL import Image

from features.image.raster import TRANSPOSE_TO_UPRIGHT
from jobs.schema.signature import compute_signature, is_near_duplicate, orient_signatures


def make_texture(seed):
    noise = np.random.default_rng(seed).integers(0, 256, (30, 40, 3), np.uint8)
    return cv2.resize(noise, (256, 192), interpolation=cv2.INTER_CUBIC)


def test_near_duplicate_survives_resizing_but_not_other_content():
    signature = compute_signature(make_texture(0))
    assert is_near_duplicate(signature, compute_signature(cv2.resize(make_texture(0), (160, 160))))
    assert not is_near_duplicate(signature, compute_signature(make_texture(1)))


@pytest.mark.parametrize("orientation", range(2, 9))
def test_orient_signatures_matches_upright_copy(orientation):
    rgb = make_texture(0)
    stored = compute_signature(rgb)
    upright = compute_signature(np.asarray(Image.fromarray(rgb).transpose(TRANSPOSE_TO_UPRIGHT[orientation])))
    hashes, thumbnails = (np.frombuffer(part * 2, np.uint8).reshape(2, -1) for part in stored)
    hashes, thumbnails = orient_signatures(hashes, thumbnails, np.array([1, orientation]))
    assert (hashes[0].tobytes(), thumbnails[0].tobytes()) == stored
    assert not is_near_duplicate(stored, upright)
    assert is_near_duplicate((hashes[1].tobytes(), thumbnails[1].tobytes()), upright)


def test_signature_matches_stored_value():
    rows, columns = np.mgrid[:90, :120]
    gray = ((rows * 7 + columns * 3) ** 2 // 50 % 251 + rows * columns % 5).astype(np.uint8)
    perceptual_hash, thumbnail = compute_signature(np.dstack([gray, gray[::-1], gray[:, ::-1]]))
    assert (len(perceptual_hash), len(thumbnail)) == (32, 512)
    expected_hash = 0x8011FF9E0051FF8E0071FF8E00A1FF0C00F1FD0C01FDFC0C06FBF80E0FE1E00E
    expected_thumbnail_prefix = 0xC2B8A833CE968DB9C550E2A29D5A2D210BB55F8E55CBE4C9472ADC114E22F0ED
    # A value at the threshold may round either way on another processor.
    assert (int.from_bytes(perceptual_hash) ^ expected_hash).bit_count() <= 2
    assert (int.from_bytes(thumbnail[:32]) ^ expected_thumbnail_prefix).bit_count() <= 2
