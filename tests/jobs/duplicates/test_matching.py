import cv2
import numpy as np
import pytest

from benchmarks.image_copies import TRANSFORMS, add_camera_artifacts, reencode_jpeg
from jobs.duplicates.components import MAX_WEAK_CLUSTER_SIZE, label_components, select_unchained_pairs
from jobs.duplicates.descriptors import VERSION, compute_descriptor, export_keypoints, import_descriptors
from jobs.duplicates.matching import match_descriptors
from jobs.duplicates.verification import verify_keypoints, verify_orientation
from jobs.schema.signature import compute_signature
from jobs.workflows.synthetic_data import draw_lesion

LESION_COUNT = 6


def describe_images(images):
    return np.stack(
        [compute_descriptor(rgb, compute_signature(rgb)) for rgb in map(np.ascontiguousarray, images)]
    )


def find_matches(descriptors):
    rows = list(range(len(descriptors)))
    return set(match_descriptors(descriptors, rows, descriptors, rows, len(rows)))


def list_expected_pairs(count=LESION_COUNT):
    return {(index, index + count) for index in range(count)}


@pytest.fixture(scope="module")
def originals():
    return [draw_lesion(seed, seed % 2 == 0, 256)[0] for seed in range(LESION_COUNT)]


@pytest.mark.parametrize("name", TRANSFORMS)
def test_transformed_copies_match_their_originals_only(originals, name):
    rng = np.random.default_rng(0)
    copies = [reencode_jpeg(TRANSFORMS[name](rgb, rng)) for rgb in originals]
    assert find_matches(describe_images(originals + copies)) == list_expected_pairs()


def test_second_photographs_match(originals):
    def simulate_photograph(rgb):
        corners = np.float32([[0, 0], [256, 0], [256, 192], [0, 192]])
        moved_corners = np.float32([[30, -25], [285, 35], [235, 220], [-15, 165]])
        warped = cv2.warpPerspective(rgb, cv2.getPerspectiveTransform(corners, moved_corners), (256, 192))
        return (warped * np.linspace(0.6, 1, 256)[:, None] * [1, 0.9, 0.8]).astype(np.uint8)

    assert (
        find_matches(describe_images([*originals, *map(simulate_photograph, originals)]))
        == list_expected_pairs()
    )


def test_shared_camera_artifacts_match_no_unrelated_images(originals):
    soiled = [add_camera_artifacts(rgb) for rgb in originals]
    copies = [rgb[::-1, 30:] for rgb in soiled]
    assert find_matches(describe_images(soiled + copies)) == list_expected_pairs()


def test_equal_padding_matches_no_unrelated_images(originals):
    rotate = TRANSFORMS["turned, on a larger canvas"]
    assert not find_matches(describe_images(rotate(rgb, np.random.default_rng(1)) for rgb in originals))


@pytest.mark.parametrize("shape", [(30, 40), (1, 1), (2, 750), (750, 1)])
def test_blank_images_do_not_match(shape):
    assert not find_matches(describe_images(np.full((*shape, 3), level, np.uint8) for level in (0, 90, 255)))


def test_every_orientation_aligns_noisy_signatures(originals):
    from PIL import ExifTags, Image, ImageOps

    for orientation in range(1, 9):
        image = Image.fromarray(originals[0])
        image.getexif()[ExifTags.Base.Orientation] = orientation
        first, second = describe_images([originals[0], np.asarray(ImageOps.exif_transpose(image))])
        second["thumbnail"] ^= np.packbits(np.random.default_rng(0).random(4096) < 0.15)
        accepted = [code for code in range(1, 9) if verify_orientation(first, second, code)]
        assert accepted == [orientation]


def test_keypoints_of_another_version_are_ignored(originals):
    descriptors = describe_images([originals[0], originals[0][20:, 30:]])
    signatures = (descriptors["hash"], descriptors["thumbnail"])
    keypoints = export_keypoints(descriptors)
    assert verify_keypoints(*import_descriptors(*signatures, keypoints)) > 0.5
    assert not verify_keypoints(
        *import_descriptors(*signatures, keypoints | {"version": np.array([VERSION + 1])})
    )


@pytest.mark.parametrize(
    ("node_count", "score", "is_expected"),
    [(MAX_WEAK_CLUSTER_SIZE, 0.2, True), (MAX_WEAK_CLUSTER_SIZE + 1, 0.2, False), (50, 0.4, True)],
)
def test_only_long_chains_of_weak_pairs_are_dropped(node_count, score, is_expected):
    first = np.arange(node_count - 1)
    is_kept = select_unchained_pairs(first, first + 1, np.full(len(first), score))
    assert is_kept.tolist() == [is_expected] * len(first)


@pytest.mark.slow
@pytest.mark.real_data
def test_known_isic_duplicates_match_without_chains(real_data):
    paths = sorted((real_data / "isic2017-small" / "images").iterdir())
    pairs = find_matches(describe_images(cv2.imread(str(path), cv2.IMREAD_COLOR_RGB) for path in paths))
    clusters = label_components(len(paths), *np.transpose(list(pairs)))
    cluster_by_id = dict(zip((path.stem for path in paths), clusters, strict=True))
    assert cluster_by_id["ISIC_0012127"] == cluster_by_id["ISIC_0012970"]
    assert cluster_by_id["ISIC_0000164"] == cluster_by_id["ISIC_0014795"]
    assert np.bincount(clusters).max() <= 3


def test_reduced_search_of_large_archive_finds_copies(originals):
    targets = describe_images(originals)
    queries = describe_images(np.rot90(rgb[20:, 30:]) for rgb in originals)
    rows = list(range(2 * LESION_COUNT))
    scores = match_descriptors(queries, rows[LESION_COUNT:], targets, rows[:LESION_COUNT], 1_000_000)
    assert set(scores) == list_expected_pairs()
