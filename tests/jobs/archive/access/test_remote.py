"""HTTP and S3 sources, against loopback servers."""

import zipfile

import numpy as np
import pytest

from tests.jobs.archive.source_files import (
    A,
    B,
    C,
    encode_image,
    get_melanoma_labels,
    load_catalog_images,
    make_lesion_image,
    make_lesion_mask,
    scan_locations,
    write_files,
    write_zip,
)

pytestmark = pytest.mark.usefixtures("disable_backoff")

RGB = make_lesion_image()
PNG = encode_image(RGB)


@pytest.fixture
def remove_aws_credentials(bucket, monkeypatch, tmp_path):
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
        monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path))


def count_response_bytes(api):
    return sum(request.response_bytes for request in api.requests)


def test_remote_zip_is_read_in_place(api, tmp_path):
    files = {f"images/{number}.png": PNG for number in range(50)}
    data = write_zip(tmp_path / "all.zip", files, zipfile.ZIP_STORED).read_bytes()
    api.files["/all.zip"] = data
    catalog = scan_locations(api.sign_url("/all.zip"))
    assert catalog.entries[0].image.url == f"{api.url}/all.zip!/images/0.png"
    assert "s3cr3t" not in repr(catalog)
    assert count_response_bytes(api) < len(data) / 20
    api.requests.clear()
    assert all(np.array_equal(image.rgb, RGB) for image in load_catalog_images(catalog).values())
    assert len(api.requests) == 50
    assert count_response_bytes(api) < len(data)


def test_remote_zip_requires_range_requests(api, tmp_path):
    api.files["/all.zip"] = write_zip(tmp_path / "all.zip", ["a.png"]).read_bytes()
    api.supports_ranges = False
    assert scan_locations(api.sign_url("/all.zip")).unreachable[f"{api.url}/all.zip"].endswith("download it")


def test_image_and_table_are_read_over_http(api):
    api.files = {"/a.png": PNG, "/t.csv": b"id,label\na,1\n"}
    catalog = scan_locations(api.sign_url("/a.png"), f"{api.url}/a.png", labels=[api.sign_url("/t.csv")])
    assert get_melanoma_labels(catalog) == {"a": True}
    assert np.array_equal(load_catalog_images(catalog)["a"].rgb, RGB)
    assert "s3cr3t" not in repr(catalog)
    assert "403" in scan_locations(f"{api.url}/a.png").unreachable[f"{api.url}/a.png"]


def test_s3_prefix_glob_and_zip_give_same_image(bucket, tmp_path):
    files = {f"images/{A}.png": PNG, f"masks/{A}.png": make_lesion_mask(), "truth.csv": f"{A},malignant\n"}
    prefix = bucket.put_directory(write_files(tmp_path / "set", {**files, f"thumbnails/{B}.png": PNG}), "set")
    zip_url = bucket.put("set.zip", write_zip(tmp_path / "set.zip", files).read_bytes())
    bucket.put(f"set2/{C}.png", PNG)
    for source in (prefix, f"{prefix}/", f"{prefix}/**", zip_url, f"{bucket.url}/*.zip"):
        catalog = scan_locations(source)
        assert get_melanoma_labels(catalog) == {A: True}
        (image,) = load_catalog_images(catalog).values()
        assert np.array_equal(image.rgb, RGB)
        assert np.array_equal(image.mask, make_lesion_mask())


def test_s3_listing_reflects_changed_and_new_objects(bucket):
    original = scan_locations(bucket.put("a.bmp", encode_image(RGB, "BMP"))).entries[0]
    assert scan_locations(bucket.url).entries == [original]
    bucket.put("a.bmp", encode_image(RGB[::-1], "BMP"))
    bucket.put("b.png", PNG)
    changed, _ = scan_locations(bucket.url).entries
    assert changed.image.file_version != original.image.file_version


@pytest.mark.usefixtures("remove_aws_credentials")
def test_public_bucket_needs_no_credential_lookup(bucket, api, monkeypatch):
    bucket.put("a.png", PNG, public=True)
    # A credential lookup would send a request to this mock.
    monkeypatch.setenv("AWS_CONTAINER_CREDENTIALS_FULL_URI", f"{api.url}/credentials")
    assert np.array_equal(load_catalog_images(scan_locations(bucket.url))["a"].rgb, RGB)
    assert api.requests == []


@pytest.mark.usefixtures("remove_aws_credentials")
def test_private_object_uses_url_credentials_without_showing_them(bucket):
    bucket.put("a.png", PNG)
    assert "permission denied" in load_catalog_images(scan_locations(bucket.url))["a"].reason
    catalog = scan_locations(f"s3://testkey:very/long@secret@{bucket.name}")
    assert np.array_equal(load_catalog_images(catalog)["a"].rgb, RGB)
    assert catalog.entries[0].image.url == f"{bucket.url}/a.png"
    assert "secret" not in repr(catalog)


def test_missing_s3_locations_are_unreachable(bucket):
    sources = [f"{bucket.url}/nothing", f"{bucket.url}/none.zip", f"{bucket.url}-not/images"]
    assert scan_locations(*sources).unreachable.keys() == set(sources)


def test_s3_listing_follows_pages_and_stays_below_prefix(bucket, monkeypatch):
    monkeypatch.setenv("MOTO_S3_DEFAULT_MAX_KEYS", "2")
    urls = [bucket.put(f"set/{name}.png", PNG, public=True) for name in ("a", "b c+", "d/e", "f", "g")]
    bucket.put("set2/h.png", PNG, public=True)
    assert sorted(entry.image.url for entry in scan_locations(f"{bucket.url}/set").entries) == urls
