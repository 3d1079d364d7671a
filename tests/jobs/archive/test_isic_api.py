"""Listing and downloading through the ISIC API, against a loopback mock."""

import email.utils
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from jobs.archive.access.fetch import check_readable
from jobs.archive.images.loading import DecodedImage, is_from_api, load_images
from jobs.errors import SourceError
from tests.jobs.archive.isic_server import MELANOMA, PRIVATE_COLLECTION, TOKEN
from tests.jobs.archive.source_files import (
    WIDTH,
    A,
    B,
    C,
    D,
    E,
    encode_image,
    get_diagnoses,
    get_ids,
    get_melanoma_labels,
    load_catalog_images,
    make_lesion_image,
    scan_locations,
)

pytestmark = pytest.mark.usefixtures("disable_backoff")

RGB = make_lesion_image()
PNG = encode_image(RGB)


def add_images(api, image_count):
    for number in range(1, image_count + 1):
        api.add_image(f"ISIC_{number:07}", PNG, diagnosis_1="Benign")


def scan_api(api, search="isic:"):
    return scan_locations(search, archive_settings=api.make_settings())


def test_search_gives_images_labels_and_exclusions_across_pages(api):
    api.page_size = 2
    api.add_image(A, PNG, **MELANOMA, patient_id="IP_0000001", lesion_id="IL_0000001", age_approx=40)
    api.add_image(B, PNG, diagnosis_1="Benign")
    api.add_image(C, PNG)
    api.add_image(D, PNG, image_type="TBP tile: close-up")
    api.add_image(E, PNG, manipulation="synthetic")
    catalog = scan_api(api)
    assert api.count_requests("/search/") == 3
    assert list(map(get_melanoma_labels(catalog).get, get_ids(catalog))) == [True, False, None]
    annotation = catalog.annotations[A]
    assert (annotation.patients, annotation.lesions) == (("IP_0000001",), ("IL_0000001",))
    assert annotation.centre == "Hospital Clínic"
    assert annotation.metadata.items() >= {"copyright_license": "CC-BY", "age_approx": "40"}.items()
    images = load_catalog_images(catalog, api.make_settings()).values()
    assert all(np.array_equal(image.rgb, RGB) for image in images)
    assert (list(catalog.left_out), catalog.exclusions) == ([D, E], {})
    assert api.count_requests(".jpg") == 3
    assert all(map(is_from_api, catalog.entries))
    assert check_readable(catalog.entries[0].image, api.make_settings()) is None


@pytest.mark.parametrize(
    ("search", "expected_ids"),
    [
        ("isic:collections=60,71", [A, B]),
        ("isic:71", [B]),
        ('isic:diagnosis_3:"Melanoma, NOS"', [B, C]),
        ("isic:?query=diagnosis_3:Melanoma%2C%20NOS&collections=70", [C]),
    ],
)
def test_search_syntax_selects_images(api, search, expected_ids):
    api.add_image(A, PNG, collection=60)
    api.add_image(B, PNG, collection=71, diagnosis_3="Melanoma, NOS")
    api.add_image(C, PNG, collection=70, diagnosis_3="Melanoma, NOS")
    assert get_ids(scan_api(api, search)) == expected_ids


def test_empty_search_is_unreachable(api):
    assert "finds no image" in scan_api(api, "isic:5").unreachable["isic:5"]


@pytest.mark.parametrize("search", ["isic:nonsense", "isic:colections=60"])
def test_malformed_search_is_rejected(api, search):
    with pytest.raises(SourceError, match=search):
        scan_api(api, search)
    assert api.count_requests("/search/") <= 1


def test_stored_image_reclassified_as_clinical_is_excluded(api):
    api.add_image(A, PNG, image_type="clinical: overview")
    catalog = scan_locations(
        "isic:", archive_settings=api.make_settings(), stored_files=[(f"isic:{A}", "", A)]
    )
    assert list(catalog.exclusions) == [A]


def test_url_signature_is_not_part_of_file_identity(api):
    add_images(api, 1)
    first, second = (scan_api(api).entries[0] for _ in range(2))
    assert first.image.locator != second.image.locator
    assert repr(first) == repr(second)
    assert "s3cr3t" not in repr(first)


def test_transient_failures_are_retried(api):
    add_images(api, 1)
    api.faults = {"/search/": [500, 502, "truncate"], A: [503, 504, "truncate", "stall"]}
    images = load_catalog_images(scan_api(api), api.make_settings(timeout=0.5))
    assert np.array_equal(images[A].rgb, RGB)


@pytest.mark.parametrize("is_date", [False, True])
def test_retry_after_header_is_honored(api, is_date):
    add_images(api, 1)
    catalog = scan_api(api)
    retry_time = int(time.time()) + 1 if is_date else time.time() + 1
    header = email.utils.formatdate(retry_time, usegmt=True) if is_date else "1"
    api.faults = {A: [(429, {"Retry-After": header})]}
    assert isinstance(load_catalog_images(catalog, api.make_settings())[A], DecodedImage)
    assert time.time() >= retry_time


@pytest.mark.parametrize(
    ("faults", "request_count"),
    [
        ([503] * 9, 5),
        ([403], 1),
        ([404], 1),
        ([(429, {"Retry-After": "3600"})], 1),
        ([b"<html>Log in</html>"], 1),
    ],
)
def test_persistent_failure_is_left_for_next_run(api, faults, request_count):
    add_images(api, 2)
    api.faults = {A: list(faults)}
    failure, image = load_catalog_images(scan_api(api), api.make_settings()).values()
    assert failure.retry
    assert failure.reason.startswith(f"isic:{A}: ")
    assert "s3cr3t" not in failure.reason
    assert api.count_requests(A) == request_count
    assert isinstance(image, DecodedImage)


def test_unresponsive_server_is_not_contacted_for_every_image(api):
    add_images(api, 40)
    catalog = scan_api(api)
    api.faults = {".jpg": ["stall"] * 40}
    failures = load_catalog_images(catalog, api.make_settings(timeout=0.1, retries=0)).values()
    assert all(failure.retry and "timed out" in failure.reason for failure in failures)
    assert api.count_requests(".jpg") < 20


@pytest.mark.parametrize(
    ("faults", "expected_ids"), [([None] + [500] * 5, [A]), ([b"<html>"], []), ([b"[]"], [])]
)
def test_interrupted_listing_keeps_earlier_pages(api, faults, expected_ids):
    add_images(api, 2)
    api.page_size = 1
    api.faults = {"/search/": list(faults)}
    catalog = scan_api(api)
    assert get_ids(catalog) == expected_ids
    assert api.api_url in catalog.unreachable["isic:"]


def test_concurrent_batches_obey_one_rate_limit(api):
    add_images(api, 24)
    entries = scan_api(api).entries
    settings = api.make_settings(api_requests_per_second=60, api_batches=3)
    start_time = time.monotonic()
    with ThreadPoolExecutor(3) as executor:
        list(executor.map(lambda index: list(load_images(entries[index::3], WIDTH, settings)), range(3)))
    elapsed_times = sorted(request.time - start_time for request in api.requests if ".jpg" in request.path)
    assert len(elapsed_times) == 24
    assert all(count <= 60 * elapsed for count, elapsed in enumerate(elapsed_times, 1))


@pytest.mark.parametrize(
    ("first_level", "second_level", "expected"),
    [
        ("Malignant", "Skin metastasis of internal solid cancer - non-hematological", (False, True)),
        ("Indeterminate", "Indeterminate epidermal proliferations", (False, None)),
        ("Indeterminate", "Indeterminate melanocytic proliferations", (None, None)),
    ],
)
def test_archive_terms_give_labels(api, first_level, second_level, expected):
    api.add_image(A, b"", diagnosis_1=first_level, diagnosis_2=second_level)
    assert get_diagnoses(scan_locations("isic:", archive_settings=api.make_settings()))[A] == expected


@pytest.mark.parametrize(
    "clinical", [{"diagnosis_1": "Novel"}, {"diagnosis_1": "Malignant", "diagnosis_2": "Novel"}]
)
def test_unknown_archive_term_is_counted_and_unlabelled(api, clinical):
    api.add_image(A, b"", **clinical)
    api.add_image(B, b"", **MELANOMA)
    catalog = scan_locations("isic:", archive_settings=api.make_settings())
    assert (get_diagnoses(catalog)[A], get_diagnoses(catalog)[B]) == ((None, None), (True, True))
    assert "leaves 1 images unlabelled" in catalog.unused["isic:: Novel"]


def test_repeated_search_terms_are_combined(api):
    api.items.clear()
    api.add_image(A, b"", collection=60, sex="male")
    api.add_image(B, b"", collection=71, sex="female")
    api.add_image(C, b"", collection=71, sex="male", anatom_site_general="torso")
    settings = api.make_settings()
    assert get_ids(scan_locations("isic:collections=60&collections=71", archive_settings=settings)) == [
        A,
        B,
        C,
    ]
    assert get_ids(scan_locations("isic:anatom_site_general:torso&sex:male", archive_settings=settings)) == [
        C
    ]


def test_collection_name_is_rejected_with_remedy(api):
    with pytest.raises(SourceError, match="by its number"):
        scan_locations("isic:collections=HAM10000", archive_settings=api.make_settings())


def test_private_collection_is_reported_until_token_is_given(api, monkeypatch):
    api.add_image(A, b"", collection=60)
    api.add_image(B, b"", collection=PRIVATE_COLLECTION)
    search = f"isic:collections=60,{PRIVATE_COLLECTION}"
    catalog = scan_locations(search, archive_settings=api.make_settings())
    assert f"collection {PRIVATE_COLLECTION} has no visible image" in catalog.unreachable[search]
    monkeypatch.setenv("ISIC_API_TOKEN", TOKEN)
    catalog = scan_locations(search, archive_settings=api.make_settings())
    assert catalog.unreachable == {}
    assert B in get_ids(catalog)
