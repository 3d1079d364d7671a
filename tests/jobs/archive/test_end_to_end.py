"""Complete runs on the same lesions from every type of source."""

import os
import zipfile

import numpy as np
import pytest
from distributed import Client
from s3fs import S3FileSystem

import features
from jobs.status import status
from jobs.table.feature_table import read_table
from jobs.workflows.synthetic_data import draw_lesion
from tests.jobs.archive.isic_server import MELANOMA
from tests.jobs.archive.source_files import A, B, C, encode_image, write_files, write_zip
from tests.jobs.store.synthetic_store import decompress_file
from tests.support import SMALL, run_command

SYNTHETIC_LESIONS = {
    image_id: draw_lesion(seed, image_id == A, 128) for seed, image_id in enumerate((A, B, C))
}
IMAGES = {image_id: encode_image(rgb, "JPEG", quality=92) for image_id, (rgb, _) in SYNTHETIC_LESIONS.items()}
MASKS = {f"masks/{image_id}_segmentation.png": mask for image_id, (_, mask) in SYNTHETIC_LESIONS.items()}
FILES = {
    **{f"images/{image_id}.jpg": data for image_id, data in IMAGES.items()},
    **MASKS,
    "metadata.csv": f"isic_id,diagnosis_1,diagnosis_2\n{A},{','.join(MELANOMA.values())}\n{B},Benign\n{C}",
}


@pytest.fixture
def api_settings(api):
    for image_id, clinical in {A: MELANOMA, B: {"diagnosis_1": "Benign"}, C: {}}.items():
        api.add_image(image_id, IMAGES[image_id], **clinical)
    return {"archive": {"api_url": api.api_url, "retries": 0}}


@pytest.fixture
def workers_bucket(bucket, scheduler):
    """The bucket, with its endpoint set on the shared workers, which started before it."""

    def set_endpoint(endpoint):
        previous_endpoint = os.environ["AWS_ENDPOINT_URL"]
        os.environ["AWS_ENDPOINT_URL"] = endpoint
        S3FileSystem.clear_instance_cache()
        return previous_endpoint

    with Client(scheduler, set_as_default=False) as client:
        previous_endpoint, *_ = client.run(set_endpoint, bucket.endpoint).values()
        yield bucket
        client.run(set_endpoint, previous_endpoint)


def test_features_are_equal_from_directory_zip_s3_and_api(
    tmp_path, run_extract, workers_bucket, api_settings
):
    directory = write_files(tmp_path / "set", FILES)
    archive = write_zip(tmp_path / "set.zip", FILES)
    snapshot = write_zip(tmp_path / "snapshot.zip", FILES, zipfile.ZIP_STORED).read_bytes()
    masks = write_zip(tmp_path / "masks.zip", MASKS)
    sources = [
        directory,
        archive,
        workers_bucket.put_directory(directory, "set"),
        workers_bucket.put("s.zip", snapshot),
    ]
    expected = [
        features.extract(
            directory / f"images/{image_id}.jpg",
            mask,
            families=SMALL["families"],
            settings={"size": SMALL["size"]},
        )
        for image_id, (_, mask) in SYNTHETIC_LESIONS.items()
    ]
    for number, selected_sources in enumerate(
        [*([source] for source in sources), ["isic:"], [*sources, "isic:"]]
    ):
        store = tmp_path / f"store-{number}.zarr"
        result = run_extract(
            *selected_sources,
            store=store,
            masks=[masks] * ("isic:" in selected_sources),
            overrides=api_settings,
        )
        assert (result["images"], result["ingested"], result["failed"]) == (3, 3, [])
        table = read_table(store)
        assert table.rows["label"].fillna(-1).tolist() == [1, 0, -1]
        np.testing.assert_array_equal(
            table.read_matrix(), [[row[name] for name in table.columns] for row in expected]
        )


def test_failures_are_reported_and_retried_if_transient(tmp_path, store, run_extract, api, api_settings):
    directory = write_files(tmp_path / "set", {"cut.jpg": IMAGES[A][:900], "page.jpg": "<html>"})
    api.faults = {B: [503]}
    run_extract(directory, "isic:", overrides=api_settings)
    reasons = {failure["id"]: failure["reason"] for failure in status(store=store)["failed"]}
    assert reasons.keys() == {"cut", "page", B}
    assert ("truncated" in reasons["cut"], "web page" in reasons["page"], "503" in reasons[B]) == (True,) * 3
    write_files(directory, {"cut.jpg": IMAGES[A]})
    api.requests.clear()
    result = run_extract(overrides=api_settings)
    assert (result["ingested"], [failure["id"] for failure in result["failed"]]) == (2, ["page"])
    assert api.count_requests(C) == 0


def test_id_conflict_names_both_files(tmp_path, run_extract):
    directory = write_files(tmp_path / "set", {f"one/{A}.jpg": IMAGES[A], f"two/{A}.jpg": IMAGES[B]})
    (failure,) = run_extract(directory)["failed"]
    assert f"one/{A}.jpg" in failure["reason"]
    assert f"two/{A}.jpg" in failure["reason"]


def test_later_masks_and_labels_match_stored_images(tmp_path, run_extract):
    write_files(tmp_path, FILES)
    assert run_extract(tmp_path / "images")["labelled"] == 0
    result = run_extract(labels=[tmp_path / "metadata.csv"])
    assert (result["labelled"], result["masks"], result["ingested"]) == (2, 0, 0)
    assert run_extract(masks=[tmp_path / "masks"])["masks"] == 3


def test_exclusion_persists_after_table_is_deleted(tmp_path, run_extract):
    directory = write_files(tmp_path / "set", {f"{image_id}.jpg": IMAGES[image_id] for image_id in (A, B)})
    assert run_extract(directory)["images"] == 2
    table = f"isic_id,image_type\n{B},clinical: overview\n{C},clinical: overview"
    write_files(directory, {f"{C}.jpg": IMAGES[C], "metadata.csv": table})
    assert run_extract()["images"] == 1
    (directory / "metadata.csv").unlink()
    assert run_extract()["images"] == 1


def test_secrets_are_absent_from_store_and_log(tmp_path, store, scheduler, workers_bucket, api, api_settings):
    workers_bucket.put("set/mine.jpg", IMAGES[A])
    workers_bucket.put("set/broken.jpg", b"<html>")
    api.files |= {"/m.zip": write_zip(tmp_path / "m.zip", MASKS).read_bytes(), "/t.csv": b"id,label\nmine,1"}
    api.faults = {C: [403] * 9}
    run = run_command(
        "ingest",
        *("isic:", f"s3://testkey:s3cr3t/key@{workers_bucket.name}/set", "--store", store),
        *(
            "--masks",
            api.sign_url("/m.zip"),
            "--labels",
            api.sign_url("/t.csv").replace("//", "//me:s3cr3t@"),
        ),
        *("--cluster", scheduler, "--set", "size=96", "--set", f"archive.api_url={api.api_url}"),
    )
    assert "3 images: 3 labelled, 2 melanomas, 2 with a given mask" in run.stdout, run.stderr
    assert "HTTP 403" in run.stdout
    store_files = [path.read_bytes() for path in store.rglob("*") if path.is_file()]
    records = list(map(decompress_file, store_files))
    assert any(b"m.zip" in record for record in records)
    for data in (
        *store_files,
        *records,
        run.stdout.encode(),
        run.stderr.encode(),
        repr(status(store=store)).encode(),
    ):
        assert b"s3cr3t" not in data
        assert b"testkey" not in data
