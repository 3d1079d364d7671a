"""Comparison of several label columns, and interpretation of numeric codes."""

import pytest

from jobs.archive.labels.diagnoses import BENIGN, CARCINOMA, MALIGNANT, MELANOMA, NOT_MELANOMA, UNKNOWN
from jobs.errors import SourceError
from tests.jobs.archive.source_files import scan_locations, write_files

CONFLICT = "conflict"


def read_labels(tmp_path, header, rows, extra_files=(), **settings):
    """Return the diagnosis of each row, or CONFLICT if it has a conflict and no melanoma label."""
    lines = [f"image,{header}", *(f"img{index},{row}" for index, row in enumerate(rows))]
    images = {f"img{index}.jpg": "" for index in range(len(rows))}
    write_files(tmp_path, {**images, "t.csv": "\n".join(lines) + "\n", **dict(extra_files)})
    catalog = scan_locations(tmp_path, labels=[tmp_path / "t.csv"], columns=settings)
    annotations = [catalog.annotations[f"img{index}"] for index in range(len(rows))]
    return [
        CONFLICT if item.conflict and item.melanoma is None else (item.melanoma, item.malignant)
        for item in annotations
    ]


@pytest.mark.parametrize("header", ["class,label", "dx,target", "class_name,label", "type,class", "dx,label"])
def test_alphabetical_class_codes_do_not_invert_labels(tmp_path, header):
    assert read_labels(tmp_path, header, ["melanoma,0", "nevus,1"]) == [MELANOMA, BENIGN]


def test_inverted_codes_are_detected_in_configured_column(tmp_path):
    assert read_labels(tmp_path, "class,y", ["melanoma,0", "nevus,1"], label="y") == [MELANOMA, BENIGN]


def test_configured_values_conflict_with_class_names(tmp_path):
    assert read_labels(tmp_path, "class,label", ["melanoma,0", "nevus,1"], positive=1) == [CONFLICT] * 2


def test_class_names_explain_multiclass_codes(tmp_path):
    labels = read_labels(tmp_path, "label,class", ["0,bcc", "1,melanoma", "2,nevus", "2,"])
    assert labels == [CARCINOMA, MELANOMA, BENIGN, UNKNOWN]


@pytest.mark.parametrize(
    ("header", "agreeing_row", "disagreeing_row"),
    [
        ("class,label", "melanoma,1", "melanoma,0"),
        ("diagnosis,dx", "melanoma,mel", "nevus,mel"),
        ("label,target", "1,1", "1,0"),
        ("diagnosis,benign_malignant", "melanoma,malignant", "melanoma,benign"),
        ("diagnosis,melanoma", "melanoma,yes", "melanoma,no"),
        ("melanoma,malignant", "1,1", "1,0"),
        ("MEL,NV", "1,0", "1,1"),
        ("MEL,NV,label", "1,0,melanoma", "1,0,nevus"),
        ("benign_malignant,target", "malignant,1", "benign,1"),
        ("diagnosis_1,label", "Malignant,melanoma", "Benign,melanoma"),
    ],
)
def test_disagreeing_columns_are_a_conflict(tmp_path, header, agreeing_row, disagreeing_row):
    assert read_labels(tmp_path, header, [agreeing_row, disagreeing_row]) == [MELANOMA, CONFLICT]


def test_conflict_names_table_and_columns(tmp_path):
    write_files(tmp_path, {"a.jpg": "", "labels.csv": "image,Dx,Label\na,mel,0\n"})
    assert scan_locations(tmp_path).annotations["a"].conflict == (
        f"{tmp_path}/labels.csv: column 'Dx' says melanoma; column 'Label' says benign"
    )


def test_second_table_does_not_resolve_column_conflict(tmp_path):
    other_table = {"labels.csv": "image,label\nimg0,1\n"}
    assert read_labels(tmp_path, "dx,label", ["mel,0"], other_table) == [CONFLICT]


def test_configured_column_is_not_compared(tmp_path):
    assert read_labels(tmp_path, "diagnosis,dx", ["nevus,mel"], label="dx") == [MELANOMA]


def test_carcinomas_show_which_task_a_binary_column_encodes(tmp_path):
    header = "patient_id,diagnosis,target"
    rows = ["1,melanoma,1", "2,nevus,0", "3,unknown,1", "4,unknown,0"]
    malignancy_labels = read_labels(tmp_path, header, [*rows, "5,BCC,1"])
    assert malignancy_labels == [MELANOMA, BENIGN, MALIGNANT, BENIGN, CARCINOMA]
    melanoma_labels = read_labels(tmp_path, header, [*rows, "5,BCC,0"])
    assert melanoma_labels == [MELANOMA, BENIGN, MELANOMA, NOT_MELANOMA, CARCINOMA]


def test_compared_column_does_not_make_unknown_diagnosis_benign(tmp_path):
    assert read_labels(tmp_path, "diagnosis,label", ["indeterminate,0", "melanoma,1"]) == [UNKNOWN, MELANOMA]


def test_empty_column_does_not_hide_other_label_column(tmp_path):
    assert read_labels(tmp_path, "diagnosis,label", [",0", ",1"]) == [BENIGN, MELANOMA]


def test_unrelated_category_column_is_ignored(tmp_path):
    assert read_labels(tmp_path, "dx,category,class", ["mel,0,A", "mel,1,B"]) == [MELANOMA] * 2


def test_corrected_label_of_export_overrides_original_columns(tmp_path):
    write_files(tmp_path, {"a.jpg": "", "t.csv": "id,label,group,mask_source,dx\na,1,a,unet,nv\n"})
    assert scan_locations(tmp_path, labels=[tmp_path / "t.csv"]).annotations["a"].melanoma is True


@pytest.mark.parametrize("code", ["-1", "-1.0", "-99", "9", "999", "255", "not biopsied", "#VALUE!"])
def test_unknown_code_is_unlabelled_with_positive_setting(tmp_path, code):
    assert read_labels(tmp_path, "label", ["1", "0", code], positive=1) == [MELANOMA, BENIGN, UNKNOWN]


def test_negative_code_beside_zero_is_unlabelled_by_default(tmp_path):
    assert read_labels(tmp_path, "label", ["1", "0", "-1"]) == [MELANOMA, BENIGN, UNKNOWN]


def test_negative_code_is_benign_only_if_listed(tmp_path):
    assert read_labels(tmp_path, "label", ["1", "-1"], positive=1, negative=-1) == [MELANOMA, BENIGN]


def test_isolated_code_is_rejected(tmp_path):
    with pytest.raises(SourceError, match="'42'"):
        read_labels(tmp_path, "label", ["1", "0", "42"], positive=1)


def test_ph2_text_table_is_discovered(tmp_path):
    table = (
        "||   Name || Histological Diagnosis || Clinical Diagnosis || Asymmetry | Streaks ||\n"
        "|| IMD001 || Melanoma || 2 || 2 | P ||\n"
        "|| IMD002 ||          || 0 || 0 | A ||\n"
        "|| IMD003 ||          || 1 || 1 | A ||\n"
        "\nLegend:\nClinical Diagnosis:\n  0 - Common Nevus;\n"
    )
    images = {f"IMD00{number}.bmp": "" for number in (1, 2, 3)}
    catalog = scan_locations(write_files(tmp_path, {**images, "PH2_dataset.txt": table}))
    assert [annotation.melanoma for annotation in catalog.annotations.values()] == [True, False, False]
