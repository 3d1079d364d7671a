"""Patient and lesion IDs from table rows to groups."""

import pytest

from jobs.schema.aliases import resolve_aliases
from tests.jobs.archive.source_files import scan_locations, write_files


def list_patient_groups(tmp_path, tables):
    """Return the images a, b and c as one string for each patient."""
    catalog = scan_locations(write_files(tmp_path, {"a.jpg": "", "b.jpg": "", "c.jpg": "", **tables}))
    annotations = catalog.annotations
    keys = resolve_aliases(alias for annotation in annotations.values() for alias in annotation.patients)
    groups = {}
    for image_id, annotation in sorted(annotations.items()):
        key = keys[annotation.patients[0]] if annotation.patients else image_id
        groups[key] = groups.get(key, "") + image_id
    return list(groups.values())


@pytest.mark.parametrize(
    "name",
    [
        "subject_id",
        "Patient No",
        "Patient #",
        "PatientNumber",
        "Pat-Nr.",
        "participant",
        "MRN",
        "anon_patient_id",
    ],
)
def test_usual_patient_column_is_recognized(tmp_path, name):
    assert list_patient_groups(tmp_path, {"labels.csv": f"image,{name}\na,7\nb,007\nc,8\n"}) == ["ab", "c"]


@pytest.mark.parametrize("name", ["patient_age", "patient_sex", "pT", "subject_consent"])
def test_patient_attribute_is_not_an_id(tmp_path, name):
    assert list_patient_groups(tmp_path, {"labels.csv": f"image,{name}\na,7\nb,7\nc,7\n"}) == ["a", "b", "c"]


def test_patient_in_two_tables_is_one_group(tmp_path):
    tables = {"labels_1.csv": "image,patient\na,P01\n", "labels_2.csv": "image,subject_id\nb,p-1\nc,P02\n"}
    assert list_patient_groups(tmp_path, tables) == ["ab", "c"]


@pytest.mark.parametrize(
    ("hospital", "expected"),
    [("", "ab"), ("Derm/North.", "ab"), ("derm/nroth", "ab"), ("n/a", "ab"), ("Vienna", "a")],
)
def test_patient_is_split_only_by_different_hospital(tmp_path, hospital, expected):
    table = f"image,patient,hospital\na,P01,Derm/North\nb,P01,{hospital}\n"
    assert list_patient_groups(tmp_path, {"labels.csv": table})[0] == expected


@pytest.mark.parametrize("placeholder", ["-1", "-1.0", "-999", "-", "anonymous", "unknown"])
def test_placeholder_does_not_join_images(tmp_path, placeholder):
    table = f"image,patient\na,{placeholder}\nb,{placeholder}\n"
    assert list_patient_groups(tmp_path, {"labels.csv": table}) == ["a", "b"]


def test_patient_zero_is_a_patient(tmp_path):
    assert list_patient_groups(tmp_path, {"labels.csv": "image,patient\na,0\nb,0\nc,1\n"}) == ["ab", "c"]


def test_alias_format_matches_hashes_in_saved_models(tmp_path):
    write_files(tmp_path, {"a.jpg": "", "labels.csv": "image,patient,lesion,hospital\na,007,L-1,St_Anna\n"})
    annotation = scan_locations(tmp_path).annotations["a"]
    assert annotation.patients == ("st anna/7",)
    assert annotation.lesions == ("st anna/7/l 1",)
