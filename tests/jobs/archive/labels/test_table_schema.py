"""The table formats of public data sets, and custom tables."""

import openpyxl
import pytest

from jobs.errors import UserError
from tests.jobs.archive.source_files import (
    A,
    B,
    get_diagnoses,
    get_ids,
    get_melanoma_labels,
    scan_locations,
    write_files,
)

MELANOMA = (True, True)
BENIGN = (False, False)
CARCINOMA = (False, True)
MALIGNANT = (None, True)
NOT_MELANOMA = (False, None)
UNKNOWN = (None, None)

TABLE_FORMATS = {
    "archive": (
        "isic_id,diagnosis_1,diagnosis_2",
        {
            "Malignant,Malignant melanocytic proliferations (Melanoma)": MELANOMA,
            "Malignant,Malignant adnexal epithelial proliferations - Follicular": CARCINOMA,
            "Malignant,Collision - At least one malignant proliferation": MALIGNANT,
            "Malignant,": MALIGNANT,
            "Benign,": BENIGN,
            "Benign,Collision - Only benign proliferations": BENIGN,
            "Indeterminate,Indeterminate melanocytic proliferations": UNKNOWN,
            ",": UNKNOWN,
        },
    ),
    "archive before 2025": (
        "isic_id,diagnosis,benign_malignant",
        {
            "melanoma,malignant": MELANOMA,
            "melanoma metastasis,": MELANOMA,
            "basal cell carcinoma,": CARCINOMA,
            "lentigo NOS,benign": BENIGN,
            "actinic keratosis,": NOT_MELANOMA,
            "AIMP,indeterminate/malignant": UNKNOWN,
            ",benign": BENIGN,
            ",malignant": MALIGNANT,
            ",": UNKNOWN,
        },
    ),
    "archive with both": (
        "isic_id,diagnosis,diagnosis_1,diagnosis_2",
        {
            "seborrheic keratosis,Malignant,Malignant epidermal proliferations": CARCINOMA,
            "nevus,Indeterminate,Indeterminate melanocytic proliferations": UNKNOWN,
            "melanoma,,": MELANOMA,
        },
    ),
    "2016 training": ("", {"malignant": MELANOMA, "benign": BENIGN}),
    "2016 test": ("", {"0.0": BENIGN, "1.0": MELANOMA}),
    "2017": (
        "image_id,melanoma,seborrheic_keratosis",
        {"1.0,0.0": MELANOMA, "0.0,0.0": BENIGN, "0,1": BENIGN, ",": UNKNOWN},
    ),
    "2018": (
        "image,MEL,NV,BCC,AKIEC,BKL,DF,VASC",
        {
            "1.0,0,0,0,0,0,0": MELANOMA,
            "0,0,1.0,0,0,0,0": CARCINOMA,
            "0,0,0,1,0,0,0": NOT_MELANOMA,
            "0,0,0,0,0,0,1": BENIGN,
        },
    ),
    "2019": (
        "image,MEL,NV,BCC,AK,BKL,DF,VASC,SCC,UNK",
        {"1,0,0,0,0,0,0,0,0": MELANOMA, "0,0,0,0,0,0,0,1,0": CARCINOMA, "0,0,0,0,0,0,0,0,1": UNKNOWN},
    ),
    "2020": (
        "image_name,patient_id,diagnosis,benign_malignant,target",
        {"IP_0000001,unknown,benign,0": BENIGN, "IP_0000001,melanoma,malignant,1": MELANOMA},
    ),
    "HAM10000": ("image_id,dx", {"mel": MELANOMA, "nv": BENIGN, "bcc": CARCINOMA, "akiec": NOT_MELANOMA}),
    "words": (
        "file,label",
        {
            "Melanoma in situ": MELANOMA,
            "Naevus": BENIGN,
            "non-melanoma": NOT_MELANOMA,
            "n/a": UNKNOWN,
            "": UNKNOWN,
        },
    ),
    "a name twice": ("id,melanoma,nevus,melanoma", {"1,0,0": MELANOMA}),
    "two flags": ("id,melanoma,malignant", {"yes,yes": MELANOMA, "no,yes": CARCINOMA, "no,": NOT_MELANOMA}),
    "benign or malignant": ("id,melanoma,benign", {"1,0": MELANOMA, "0,1": BENIGN, "0,0": UNKNOWN}),
}


def scan_table(tmp_path, header, rows, **columns):
    """Scan one image for each of `rows`, which hold the cells after the ID."""
    names = [f"ISIC_{number:07}" for number in range(len(rows))]
    lines = [header, *(f"{name},{row}" for name, row in zip(names, rows, strict=True))]
    write_files(tmp_path, {"table.csv": "\n".join(lines), **{f"images/{name}.jpg": "" for name in names}})
    return scan_locations(tmp_path / "images", labels=[tmp_path / "table.csv"], columns=columns)


@pytest.mark.parametrize("table_format", TABLE_FORMATS)
def test_table_format_gives_expected_diagnoses(tmp_path, table_format):
    header, rows = TABLE_FORMATS[table_format]
    assert list(get_diagnoses(scan_table(tmp_path, header, rows)).values()) == list(rows.values())


@pytest.mark.parametrize(
    ("table", "label"),
    [
        (f"{A};1,0\n{B};0,0", True),
        (f"Part 3\n{A},1E+00", True),
        (f"seen,malignant,{A}", True),
        (f"{B},\n{A},benign", False),
        (f"extra,Benign\n{A},benign", False),
        (f"Bild,Label\n{A},1", True),
        (f"Bild,Geschlecht\n{A},1", None),
    ],
)
def test_isic_ids_identify_id_column(tmp_path, table, label):
    write_files(tmp_path, {f"images/{A}.jpg": "", "t.csv": table})
    assert get_melanoma_labels(scan_locations(tmp_path / "images", labels=[tmp_path / "t.csv"])) == {A: label}


def test_ph2_workbook_is_recognized(tmp_path):
    workbook = openpyxl.Workbook()
    title_cells = {"A1": "PH2 data set", "R2": "Legends:", "S3": "Melanoma", "C12": "Clinical Diagnosis"}
    for coordinate, text in title_cells.items():
        workbook.active[coordinate] = text
    workbook.active.append(
        ["Image Name", "Histological Diagnosis", "Common Nevus", "Atypical Nevus", "Melanoma"]
    )
    for row in (
        ["IMD003", None, "X"],
        ["IMD002", None, None, "X"],
        ["IMD058", "Lentigo Maligna", None, None, "X"],
    ):
        workbook.active.append(row)
    workbook.active["R14"] = "Asymmetry"
    workbook.active["S14"] = "0 - Fully Symmetric"
    workbook.save(write_files(tmp_path, ["IMD002.bmp", "IMD003.bmp", "IMD058.bmp"]) / "PH2_dataset.xlsx")
    catalog = scan_locations(tmp_path)
    assert get_diagnoses(catalog) == {"IMD003": BENIGN, "IMD002": BENIGN, "IMD058": MELANOMA}
    assert catalog.annotations["IMD003"].metadata == {"Common Nevus": "X"}


def test_derm7pt_table_excludes_clinical_photographs(tmp_path):
    table = (
        "case_num,diagnosis,clinic,derm\n"
        "1,melanoma (0.76 to 1.5 mm),NEL/NEL025.JPG,NEL/Nel026.jpg\n"
        "2,reed or spitz nevus,Adl/Adl1.jpg,Adl/Adl1.jpg\n"
    )
    images = dict.fromkeys(["images/NEL/Nel025.jpg", "images/NEL/nel026.JPG", "images/ADL/Adl1.jpg"])
    catalog = scan_locations(write_files(tmp_path, {**images, "meta/meta.csv": table}))
    assert get_ids(catalog) == ["Adl1", "nel026"]
    assert get_melanoma_labels(catalog) == {"nel026": True, "Adl1": False}
    assert list(catalog.left_out) == ["Nel025"]
    assert len({annotation.lesions for annotation in catalog.annotations.values()}) == 2


@pytest.mark.parametrize(
    ("header", "value", "other_cells"),
    [
        ("image_id,dx", "melanomma", ""),
        ("image_id,dx", "melanoma?", ""),
        ("image_id,dx", "melanoma excluded", ""),
        ("image_id,dx", "melanoma or nevus", ""),
        ("image_id,dx", "invasive melanoma in a nevus", ""),
        ("image_id,label", "2", ""),
        ("image_id,label", "-1", ""),
        ("image,MEL,NV", "0.73", ",0"),
    ],
)
def test_unrecognized_label_error_names_value_and_file(tmp_path, header, value, other_cells):
    with pytest.raises(UserError, match=r"table\.csv") as error:
        scan_table(tmp_path, header, [value + other_cells])
    assert repr(value) in str(error.value)


def test_unknown_term_in_archive_table_is_reported_and_unlabelled(tmp_path):
    write_files(
        tmp_path, {f"{A}.jpg": "", "metadata.csv": f"isic_id,diagnosis_1,diagnosis_2\n{A},Malignant,Novel\n"}
    )
    catalog = scan_locations(tmp_path)
    assert get_diagnoses(catalog) == {A: (None, None)}
    assert list(catalog.unused) == [f"{tmp_path}/metadata.csv: Novel"]


def test_configured_columns_and_values_are_applied(tmp_path):
    rows = {
        "MM": MELANOMA,
        "lmm ": MELANOMA,
        "Nävus": BENIGN,
        "BCC": CARCINOMA,
        "offen": UNKNOWN,
        "NA": UNKNOWN,
    }
    columns = {"id": "Bild-Nr.", "label": "befund", "positive": "MM,LMM", "unknown": "offen"}
    assert list(get_diagnoses(scan_table(tmp_path, "Bild-Nr.,Befund", rows, **columns)).values()) == list(
        rows.values()
    )


def test_configured_class_code_is_positive(tmp_path):
    catalog = scan_table(tmp_path, "id,grade", ["0", "1", "2.0"], label="grade", positive=2)
    assert list(get_melanoma_labels(catalog).values()) == [False, False, True]


@pytest.mark.parametrize(
    ("value", "columns"),
    [("Melanom in situ", {}), ("Melnom", {}), ("malignant", {}), ("Narbe", {"negative": ["Nävus"]})],
)
def test_value_resembling_positive_label_is_rejected(tmp_path, value, columns):
    with pytest.raises(UserError, match=value):
        scan_table(tmp_path, "id,befund", [value], label="befund", positive=["Melanom"], **columns)


@pytest.mark.parametrize("setting", ["id", "label", "patient", "lesion", "source"])
def test_misspelt_column_setting_is_rejected(tmp_path, setting):
    with pytest.raises(UserError, match=rf"no column 'typo'.*labels\.{setting}.*image_id, dx"):
        scan_table(tmp_path, "image_id,dx", ["mel"], **{setting: "typo"})


def test_patient_aliases_are_scoped_by_hospital(tmp_path):
    rows = ["7,1,Graz", "007,1,graz", "7,1,Wien", "8,1,Wien", "unknown,,Wien"]
    catalog = scan_table(tmp_path, "id,nr,spot,klinik", rows, patient="nr", lesion="spot", source="klinik")
    groups = [(annotation.patients, annotation.lesions) for annotation in catalog.annotations.values()]
    assert groups[0] == groups[1]
    assert len({alias for patients, lesions in groups for alias in patients + lesions}) == 6
    assert groups[4] == ((), ())


@pytest.mark.real_data
@pytest.mark.parametrize(
    ("name", "counts"),
    [
        ("HAM10000_metadata.csv", (27, 174)),
        ("ISIC_2020_Training_GroundTruth_v2.csv", (27, 194)),
        ("isic-cli_metadata_2024.csv", (20, 79)),
        ("isic-cli_metadata_2026.csv", (43, 157)),
        ("isic-cli_metadata_benign.csv", (0, 210)),
    ],
)
def test_real_tables_give_expected_class_counts(real_data, name, counts):
    path = real_data / "tables" / name
    names = [cell for cell in path.read_text().replace("\n", ",").split(",") if cell.startswith("ISIC_")]
    labels = list(
        get_melanoma_labels(
            scan_locations(labels=[path], stored_files=[(f"/x/{name}.jpg", "", name) for name in names])
        ).values()
    )
    assert (labels.count(True), labels.count(False)) == counts
