"""Table discovery, matching of rows to images, and merging of several tables."""

import os
from dataclasses import replace
from unittest.mock import Mock

import pandas
import pytest

from jobs.archive.labels import reader
from jobs.errors import UserError
from jobs.settings.archive import ArchiveSettings
from tests.jobs.archive.source_files import (
    A,
    B,
    get_diagnoses,
    get_ids,
    get_melanoma_labels,
    get_stored_state,
    scan_locations,
    write_files,
    write_zip,
)

IMAGES = {f"{A}.jpg": "", f"{B}.jpg": ""}
GROUND_TRUTH = f"image_id,melanoma,seborrheic_keratosis\n{A},1,0\n{B},0,0\n"


def test_tables_join_by_id_and_lesion_ids_are_aliases(tmp_path):
    groups = f"image,lesion_id\n{A},HAM_0000001\n"
    archive = f"isic_id,diagnosis_1,lesion_id,patient_id,sex\n{A},Malignant,IL_0000009,IP_0000002,male\n"
    catalog = scan_locations(
        write_files(tmp_path, {**IMAGES, "a.csv": GROUND_TRUTH, "b.csv": groups, "metadata.csv": archive})
    )
    annotation = catalog.annotations[A]
    assert (annotation.melanoma, annotation.malignant, annotation.conflict) == (True, True, "")
    assert (annotation.lesions, annotation.patients) == (("HAM_0000001", "IL_0000009"), ("IP_0000002",))
    assert annotation.metadata.items() >= {"sex": "male", "melanoma": "1"}.items()


def test_table_conflict_is_reported_and_unlabelled(tmp_path):
    write_files(tmp_path, {**IMAGES, "2017.csv": GROUND_TRUTH, "2016.csv": f"{A},benign\n{B},benign\n"})
    catalog = scan_locations(tmp_path, labels=[tmp_path / "2016.csv"])
    assert get_diagnoses(catalog) == {A: (None, None), B: (False, False)}
    assert (
        catalog.annotations[A].conflict
        == f"{tmp_path}/2017.csv says melanoma; {tmp_path}/2016.csv says benign"
    )


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [("bcc", "nevus", (False, None)), ("malignant", "benign", (None, None)), ("mel", "ak", (None, None))],
)
def test_conflict_keeps_only_common_labels(tmp_path, first, second, expected):
    catalog = scan_locations(
        write_files(tmp_path, {**IMAGES, "labels.csv": f"id,label\n{A},{first}\n{A},{second}\n"})
    )
    assert get_diagnoses(catalog) == {A: expected}
    assert catalog.annotations[A].conflict


def test_class_directory_conflicts_with_table(tmp_path):
    catalog = scan_locations(
        write_files(tmp_path, {f"benign/{A}.jpg": "", f"benign/{B}.jpg": "", "truth.csv": GROUND_TRUTH})
    )
    assert get_melanoma_labels(catalog) == {A: None, B: False}


UNRELATED_TABLES = {
    "features.csv": f"id,label,group,diagnosis_1,graph.energy\n{A},0,g,Benign,0.5\n",
    "labels_export.csv": f"id,label,group,image_id,dx\n{A},0,g,{A},nv\n",
    "out.csv": f"id,probability,prediction\n{A},0.1,0\n",
    "model_b.csv": f"image,MEL,NV\n{A},0.25,0.75\n{B},1.0,0.0\n",
    "sample_submission.csv": f"image_name,target\n{A},0\n",
    "folds.csv": f"{A},0\n{B},1\n",
    "clusters.csv": f"id,label\n{A},0\n{B},1\n",
    "metadata_camera.csv": f"file,class\n{A}.jpg,A+\n",
    "budget.csv": 'item,price\n"lens,300\n',
    "notes.xlsx": "not a workbook",
    "~$labels.xlsx": "lock",
    "run3.csv": f"isic_id,label\n{A},0\n",
    "empty.csv": "",
    "labels_of_others.csv": "id,label\nsomething,1\n",
}


@pytest.mark.parametrize("name", UNRELATED_TABLES)
def test_unrelated_table_is_only_reported_as_unused(tmp_path, name):
    before = scan_locations(write_files(tmp_path, {**IMAGES, "truth.csv": GROUND_TRUTH}))
    after = scan_locations(write_files(tmp_path, {name: UNRELATED_TABLES[name]}))
    assert replace(after, unused={}, reads=before.reads) == before
    assert list(after.unused) == ([] if name.startswith("~$") else [str(tmp_path / name)])


@pytest.mark.parametrize("extension", ["csv", "parquet"])
def test_large_table_is_fetched_only_if_preview_has_labels(tmp_path, monkeypatch, extension):
    padding = [os.urandom(150).hex() for _ in range(4000)]
    frame = pandas.DataFrame({"id": [*padding, A], "label": 0, "group": ""})
    getattr(frame, f"to_{extension}")(tmp_path / f"export.{extension}", index=False)
    frame = pandas.DataFrame({"image_id": [*padding, A], "dx": "mel"})
    getattr(frame, f"to_{extension}")(tmp_path / f"ham.{extension}", index=False)
    fetch = Mock(wraps=reader.fetch_bytes, __name__="fetch_bytes")
    monkeypatch.setattr(reader, "fetch_bytes", fetch)
    assert get_melanoma_labels(scan_locations(write_files(tmp_path, IMAGES))) == {A: True}
    assert [call.args[0].url for call in fetch.call_args_list] == [f"{tmp_path}/ham.{extension}"]


def test_column_setting_accepts_several_names(tmp_path):
    tables = {"graz.csv": "Bild;Befund, histologisch\na;MM", "roma.csv": "foto;Befund, histologisch\nb;nevo"}
    columns = {"id": "Bild,foto", "label": "Befund, histologisch", "positive": "MM"}
    catalog = scan_locations(write_files(tmp_path, {"a.jpg": "", "b.jpg": "", **tables}), columns=columns)
    assert get_melanoma_labels(catalog) == {"a": True, "b": False}


def test_file_name_column_precedes_numeric_id_column(tmp_path):
    write_files(tmp_path, {"1.jpg": "", "2.jpg": "", "labels.csv": "image_id,file_name,label\n1,2.jpg,1"})
    assert get_melanoma_labels(scan_locations(tmp_path)) == {"2": True}


def test_invalid_label_in_discovered_public_table_is_rejected(tmp_path):
    write_files(tmp_path, {**IMAGES, "metadata.csv": f"image_id,dx\n{A},Benigne\n"})
    with pytest.raises(UserError, match=r"metadata\.csv.*'Benigne'"):
        scan_locations(tmp_path)


def test_discovered_table_with_configured_columns_is_used(tmp_path):
    write_files(tmp_path, {"a.jpg": "", "studie.csv": "Bild;Befund\na;MM\n"})
    assert get_melanoma_labels(
        scan_locations(tmp_path, columns={"id": "Bild", "label": "Befund", "positive": "MM"})
    ) == {"a": True}


def test_deleted_discovered_table_is_unreachable(tmp_path):
    stored = get_stored_state(scan_locations(write_files(tmp_path, {**IMAGES, "truth.csv": GROUND_TRUTH})))
    assert scan_locations(tmp_path, **stored).unreachable == {}
    (tmp_path / "truth.csv").unlink()
    assert list(scan_locations(tmp_path, **stored).unreachable) == [str(tmp_path / "truth.csv")]


def test_exclusion_persists_until_table_or_setting_revokes_it(tmp_path):
    def scan_with_rows(rows, **options):
        write_files(tmp_path, {**IMAGES, "metadata.csv": f"isic_id,image_type,image_manipulation\n{rows}"})
        return scan_locations(tmp_path, **options)

    first = scan_with_rows(f"{A},clinical: overview,\n{B},dermoscopic,synthetic")
    stored = get_stored_state(first)
    assert first.exclusions == {A: "not dermoscopic (clinical: overview)", B: "synthetic"}
    later = scan_with_rows(f"{A},,", **stored)
    assert (get_ids(later), later.exclusions, later.left_out) == ([], first.exclusions, first.exclusions)
    assert get_ids(scan_with_rows(f"{A},dermoscopic,\n{B},dermoscopic,", **stored)) == [A, B]
    assert get_ids(scan_with_rows("", archive_settings=ArchiveSettings(keep_synthetic=True), **stored)) == [B]
    assert get_ids(
        scan_with_rows("", archive_settings=ArchiveSettings(dermoscopic_only=False), **stored)
    ) == [A]


def test_table_is_read_from_zip(tmp_path):
    archive = write_zip(tmp_path / "truth.zip", {"g/truth.csv": GROUND_TRUTH, "g/LICENSE.txt": "CC-0"})
    for location in (archive, f"{archive}!/g/truth.csv"):
        assert get_melanoma_labels(
            scan_locations(write_files(tmp_path / "images", IMAGES), labels=[location])
        ) == {A: True, B: False}


@pytest.mark.parametrize("path_format", ["{}/IMG_1.jpg", "./photos/{}/img_1", "C:\\Users\\x\\{}\\IMG_1.JPG"])
def test_row_paths_match_reused_names(tmp_path, path_format):
    rows = "".join(
        f"{path_format.format(patient)},{label}\n" for patient, label in {"p1": 1, "p2": 0, "p4": 1}.items()
    )
    write_files(
        tmp_path, {"t.csv": f"path,label\n{rows}", **{f"photos/p{n}/IMG_1.jpg": "" for n in (1, 2, 3)}}
    )
    catalog = scan_locations(tmp_path / "photos", labels=[tmp_path / "t.csv"])
    assert get_melanoma_labels(catalog) == {"p1/IMG_1": True, "p2/IMG_1": False}
    assert catalog.unmatched_rows == 1


def test_row_of_absent_image_does_not_match_same_name_elsewhere(tmp_path):
    write_files(
        tmp_path, {"p1/IMG_1.jpg": "", "p1/IMG_2.jpg": "", "labels.csv": "file,label\np2/IMG_1,1\np1/IMG_2,0"}
    )
    assert get_melanoma_labels(scan_locations(tmp_path)) == {"IMG_2": False}


def test_ambiguous_row_labels_neither_image(tmp_path):
    catalog = scan_locations(
        write_files(tmp_path, {"p1/IMG_1.jpg": "", "p2/IMG_1.jpg": "", "labels.csv": "id,label\nIMG_1,1"})
    )
    assert get_melanoma_labels(catalog) == {"p1/IMG_1": None, "p2/IMG_1": None}
    assert "matches both p1/IMG_1 and p2/IMG_1" in catalog.annotations["p1/IMG_1"].conflict


def test_stored_image_keeps_label_when_row_becomes_ambiguous(tmp_path):
    stored = get_stored_state(
        scan_locations(write_files(tmp_path, {"monday/IMG_1.jpg": None, "labels.csv": "id,label\nIMG_1,1"}))
    )
    catalog = scan_locations(write_files(tmp_path, ["friday/IMG_1.jpg"]), **stored)
    assert get_melanoma_labels(catalog) == {"friday/IMG_1": None}


@pytest.mark.parametrize(
    "tables",
    [
        {"site_a.csv": "id,label\n1,1", "Site B labels.csv": "id,label\n1,0"},
        {"all.csv": "id,label,hospital\n1,1,Site A\n1,0,Site B"},
    ],
)
def test_table_name_or_hospital_disambiguates_reused_names(tmp_path, tables):
    write_files(tmp_path, {"site_a/1.jpg": None, "site_b/1.jpg": None, **tables})
    catalog = scan_locations(
        tmp_path / "site_a", tmp_path / "site_b", labels=[tmp_path / name for name in tables]
    )
    assert get_melanoma_labels(catalog) == {"site_a/1": True, "site_b/1": False}


def test_exported_ids_match_their_images(tmp_path):
    stored = get_stored_state(scan_locations(write_files(tmp_path, ["monday/IMG_1.jpg"])))
    write_files(tmp_path, {"friday/IMG_1.jpg": None, "labels.csv": "id,label\nIMG_1,1\nfriday/IMG_1,0"})
    assert get_melanoma_labels(scan_locations(tmp_path, **stored)) == {"IMG_1": True, "friday/IMG_1": False}


@pytest.mark.parametrize("given", [False, True])
def test_tables_match_nearest_images(tmp_path, given):
    write_files(tmp_path / "graz", {"img/1.jpg": None, "labels.csv": "id,patient,label\n1,7,1\n2,8,1\n"})
    write_files(
        tmp_path / "wien", {"img/1.png": None, "img/2.jpg": None, "labels.csv": "id,patient,label\n1,7,0\n"}
    )
    catalog = scan_locations(tmp_path, labels=list(tmp_path.glob("*/labels.csv")) * given)
    assert get_melanoma_labels(catalog) == {"graz/img/1": True, "wien/img/1": False}


def test_table_without_label_column_is_reported_with_candidate_column(tmp_path):
    write_files(tmp_path, {**IMAGES, "metadata.csv": f"img_id,diagnostic\n{A},MEL\n{B},NEV\n"})
    for labels_option in ([], [tmp_path / "metadata.csv"]):
        [reason] = scan_locations(tmp_path, labels=labels_option).unused.values()
        assert "has no known label column" in reason
        assert "'diagnostic'" in reason
    catalog = scan_locations(tmp_path, columns={"label": "diagnostic"})
    assert get_melanoma_labels(catalog) == {A: True, B: False}
    assert catalog.unused == {}


def test_metadata_table_beside_label_table_is_not_reported(tmp_path):
    write_files(tmp_path, {**IMAGES, "truth.csv": GROUND_TRUTH, "metadata.csv": f"image,age\n{A},50\n"})
    assert scan_locations(tmp_path).unused == {}


def test_empty_discovered_table_is_reported(tmp_path, caplog):
    catalog = scan_locations(write_files(tmp_path, {**IMAGES, "metadata.csv": ""}))
    assert catalog.unused == {str(tmp_path / "metadata.csv"): "table is empty"}
    assert caplog.records == []


def test_roboflow_copies_take_label_of_original(tmp_path):
    stems = [f"{A}_jpg.rf.{'a' * 32}", f"{A}_jpg.rf.{'b' * 32}", f"arm-1_PNG.rf.{'c' * 32}"]
    table = f"image,label\n{A},1\narm 1.png,0\n"
    write_files(tmp_path, {**{f"{stem}.jpg": "" for stem in stems}, "labels.csv": table})
    catalog = scan_locations(tmp_path)
    assert get_melanoma_labels(catalog) == dict(zip(stems, [True, True, False], strict=True))
    assert catalog.unmatched_rows == 0


@pytest.mark.parametrize(
    ("last_row", "is_blank", "is_unterminated"),
    [("b,,\n", True, False), ("b,", False, True), ("b", False, True), ("b,mela", False, True)],
)
def test_truncated_row_is_distinguished_from_blank_label(tmp_path, last_row, is_blank, is_unterminated):
    table = f"image,label,age\na,nevus,50\n{last_row}"
    catalog = scan_locations(write_files(tmp_path, {"a.jpg": "", "b.jpg": "", "labels.csv": table}))
    assert get_melanoma_labels(catalog) == {"a": False, "b": None}
    assert catalog.blank_label_ids == ({"b"} if is_blank else set())
    assert catalog.unterminated_row_ids == ({"b"} if is_unterminated else set())
