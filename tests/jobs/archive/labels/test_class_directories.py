"""Labels from directory names."""

import pytest

from jobs.archive.labels.diagnoses import BENIGN, CARCINOMA, MALIGNANT, MELANOMA, NOT_MELANOMA
from tests.jobs.archive.source_files import get_diagnoses, get_unused, scan_locations, write_files


def scan_directories(tmp_path, names, extra_files=(), **settings):
    """Scan directories with one image each, whose IDs are a, b, c and so on."""
    images = {f"{name}/{image_id}.jpg": "" for name, image_id in zip(names, "abcdef", strict=False)}
    return scan_locations(write_files(tmp_path, {**images, **dict(extra_files)}), columns=settings)


@pytest.mark.parametrize(
    "classes",
    [
        {"x/Melanoma": MELANOMA, "x/benign/p1": BENIGN, "x/bcc": CARCINOMA, "x/malignant": MALIGNANT},
        {"0_nevus_images": BENIGN, "1. Melanoma": MELANOMA},
        {"Cancer": MALIGNANT, "Non_Cancer": BENIGN},
        {"cancerous": MALIGNANT, "NonCancerous": BENIGN},
        {"melanoma": MELANOMA, "normal": BENIGN, "NotMelanoma": NOT_MELANOMA},
        {"SeborrheicKeratosis": BENIGN, "BasalCellCarcinoma": CARCINOMA},
        {"mel (n=120)": MELANOMA, "nv_6705": BENIGN, "Basaliom [BCC]": CARCINOMA},
        {
            "2. Melanoma 15.75k": MELANOMA,
            "4. Basal Cell Carcinoma (BCC) 3323": CARCINOMA,
            "5. Melanocytic Nevi (NV) - 7970": BENIGN,
            "6. Benign Keratosis-like Lesions (BKL) 2624": BENIGN,
        },
    ],
)
def test_directory_names_give_diagnoses(tmp_path, classes):
    catalog = scan_directories(tmp_path, classes)
    assert get_diagnoses(catalog) == dict(zip("abcd", classes.values(), strict=False))
    assert catalog.unused == {}


@pytest.mark.parametrize("name", ["unsorted", "Melanoma Nevi and Moles", "Nevus (MEL)"])
def test_unrecognized_sibling_is_unlabelled_and_reported(tmp_path, name):
    catalog = scan_directories(tmp_path, ["melanoma", "bcc", name])
    assert get_diagnoses(catalog) == {"a": MELANOMA, "b": CARCINOMA}
    assert list(get_unused(catalog, tmp_path)) == [name]


@pytest.mark.parametrize("names", [["0", "1"], ["no", "yes"], ["class_0", "class_1"]])
def test_class_codes_are_reported_until_settings_map_them(tmp_path, names):
    catalog = scan_directories(tmp_path, names)
    assert catalog.annotations == {}
    assert list(get_unused(catalog, tmp_path)) == names
    assert all("labels.positive" in reason for reason in catalog.unused.values())
    catalog = scan_directories(tmp_path, names, positive=names[1])
    assert get_diagnoses(catalog) == {"a": BENIGN, "b": MELANOMA}
    assert catalog.unused == {}


def test_settings_map_arbitrary_names(tmp_path):
    catalog = scan_directories(
        tmp_path, ["MM", "gut", "offen"], positive="MM", negative="gut", unknown="offen"
    )
    assert get_diagnoses(catalog) == {"a": MELANOMA, "b": BENIGN}


def test_positive_setting_makes_malignant_directory_melanoma(tmp_path):
    catalog = scan_directories(tmp_path, ["malignant", "benign"], positive="malignant")
    assert get_diagnoses(catalog) == {"a": MELANOMA, "b": BENIGN}


def test_numbered_patient_directories_are_not_classes(tmp_path):
    assert scan_directories(tmp_path / "first", ["1", "2"], positive=1).annotations == {}
    table = {"labels.csv": "image,label\na,1\n"}
    catalog = scan_directories(tmp_path / "second", ["0", "1"], table, positive=1)
    assert get_diagnoses(catalog) == {"a": MELANOMA}
    assert catalog.unused == {}


def test_class_directories_may_be_separate_sources(tmp_path):
    write_files(tmp_path, {"melanoma/a.jpg": "", "benign/b.jpg": ""})
    catalog = scan_locations(tmp_path / "melanoma", tmp_path / "benign")
    assert get_diagnoses(catalog) == {"a": MELANOMA, "b": BENIGN}


@pytest.mark.parametrize(
    ("file", "source"),
    [
        ("melanoma/a.jpg", "melanoma"),
        ("melanoma/images/a.jpg", "."),
        ("melanoma/data/a.jpg", "melanoma/data"),
        ("melanoma_study/a.jpg", "."),
        ("other/a.jpg", "."),
    ],
)
def test_project_name_is_not_a_class(tmp_path, file, source):
    assert scan_locations(write_files(tmp_path, {file: ""}) / source).annotations == {}
