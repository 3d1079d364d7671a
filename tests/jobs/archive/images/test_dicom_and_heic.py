import sys

import numpy as np
import pillow_heif
import pytest
from PIL import Image
from pydicom import Dataset, FileMetaDataset
from pydicom.encaps import encapsulate
from pydicom.pixels import pixel_array
from pydicom.uid import JPEGBaseline8Bit, RLELossless, VLPhotographicImageStorage

from jobs.archive.labels import dicom_headers
from tests.jobs.archive.source_files import (
    encode_image,
    get_stored_state,
    load_catalog_images,
    make_lesion_image,
    scan_locations,
    write_zip,
)

RGB = make_lesion_image()


def make_dataset(samples=RGB, color_space="RGB", bit_depth=8, **tags):
    dataset = Dataset()
    dataset.file_meta = FileMetaDataset()
    dataset.SOPClassUID = VLPhotographicImageStorage
    dataset.set_pixel_data(samples, color_space, bit_depth)
    dataset.update(tags)
    return dataset


def make_jpeg_dataset(color_space, **options):
    dataset = make_dataset(PhotometricInterpretation=color_space)
    dataset.PixelData = encapsulate([encode_image(RGB, "JPEG", quality=100, subsampling=0, **options)])
    dataset["PixelData"].is_undefined_length = True
    dataset.file_meta.TransferSyntaxUID = JPEGBaseline8Bit
    return dataset


def make_rle_dataset():
    dataset = make_dataset()
    dataset.compress(RLELossless)
    return dataset


def load_dataset(dataset, tmp_path):
    dataset.save_as(tmp_path / "a.dcm", enforce_file_format=True)
    return load_catalog_images(scan_locations(tmp_path / "a.dcm"))["a"]


@pytest.mark.parametrize(
    ("build_dataset", "tolerance"),
    [
        (make_dataset, 0),
        (make_rle_dataset, 0),
        (lambda: make_dataset(PlanarConfiguration=1, PixelData=np.moveaxis(RGB, 2, 0).tobytes()), 0),
        (lambda: make_dataset(np.asarray(Image.fromarray(RGB).convert("YCbCr")), "YBR_FULL"), 3),
        (lambda: make_dataset(RGB.astype(np.uint16) << 4, bit_depth=12), 1),
        (lambda: make_jpeg_dataset("YBR_FULL_422"), 4),
        (lambda: make_jpeg_dataset("RGB"), 4),
        (lambda: make_jpeg_dataset("RGB", keep_rgb=True), 4),
    ],
    ids=["rgb", "rle", "planar", "ybr", "12-bit", "jpeg-ybr", "jpeg-ybr-declared-rgb", "jpeg-rgb"],
)
def test_dicom_decodes_to_original_colors(tmp_path, build_dataset, tolerance):
    assert np.abs(load_dataset(build_dataset(), tmp_path).rgb - RGB.astype(int)).max() <= tolerance


def test_multi_frame_dicom_is_rejected(tmp_path):
    assert "2 frames" in load_dataset(make_dataset(np.stack([RGB, RGB])), tmp_path).reason


def test_dicom_header_gives_patient_and_covariates_but_no_name_or_date(tmp_path):
    tags = {
        "PatientName": "Doe^Jane",
        "PatientBirthDate": "19700615",
        "StudyDate": "20200614",
        "PatientID": "P7",
    }
    make_dataset(**tags, PatientSex="F", BodyPartExamined="BACK").save_as(
        tmp_path / "a", enforce_file_format=True
    )
    make_dataset(**tags, PatientAge="050Y").save_as(tmp_path / "b", enforce_file_format=True)
    files = {f"{name}.dcm": (tmp_path / name).read_bytes() for name in "ab"}
    annotations = scan_locations(write_zip(tmp_path / "set.zip", files)).annotations
    expected = {"dicom_patient_id": "P7", "age": "49", "sex": "female", "anatom_site_general": "back"}
    assert annotations["a"].metadata == expected
    assert annotations["b"].metadata["age"] == "50"
    assert annotations["a"].patients == annotations["b"].patients != ()


def test_unchanged_dicom_header_is_not_read_again(tmp_path, monkeypatch):
    make_dataset(PatientID="P7", PatientSex="M").save_as(tmp_path / "a.dcm", enforce_file_format=True)
    catalog = scan_locations(tmp_path)
    monkeypatch.setattr(dicom_headers, "apply_to_stream", None)
    file = catalog.entries[0].image
    stored_metadata = [(file.url, file.file_version, catalog.annotations["a"].metadata)]
    rescanned = scan_locations(tmp_path, stored_metadata=stored_metadata, **get_stored_state(catalog))
    assert rescanned.annotations == catalog.annotations


@pytest.mark.real_data
def test_isic_2020_dicom_matches_pydicom_and_gives_metadata(real_data):
    catalog = scan_locations(real_data / "dicom")
    expected = pixel_array(real_data / "dicom" / "ISIC_0162627.dcm").astype(int)
    assert np.abs(load_catalog_images(catalog, size=640)["ISIC_0162627"].rgb - expected).max() <= 1
    metadata = catalog.annotations["ISIC_0091559"].metadata
    assert list(metadata.values()) == ["ISIC_0091559", "30", "female", "torso"]


def test_heic_is_decoded_or_names_its_extra(tmp_path, monkeypatch):
    pillow_heif.from_pillow(Image.fromarray(RGB)).save(tmp_path / "a.HEIC", quality=-1, chroma=444)
    catalog = scan_locations(tmp_path)
    assert np.abs(load_catalog_images(catalog)["a"].rgb - RGB.astype(int)).max() <= 2
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    failure = load_catalog_images(catalog)["a"]
    assert failure.retry
    assert '".[heic]"' in failure.reason
