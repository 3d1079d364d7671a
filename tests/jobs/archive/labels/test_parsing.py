"""Parsing of CSV dialects, workbooks and Parquet files."""

import datetime

import openpyxl
import pyarrow
import pyarrow.parquet
import pytest

from jobs.archive.labels.parsing import read_rows
from jobs.errors import UserError
from tests.jobs.archive.source_files import get_melanoma_labels, scan_locations, write_files

CLEAN = "image_id,melanoma,seborrheic_keratosis,clinic\n007,1.0,0.0,Clínic\ncafé,0.0,1.0,Graz\n"
CSV_DIALECTS = {
    "clean": CLEAN,
    "semicolons and decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "tabs": CLEAN.replace(",", "\t"),
    "separator line": "sep=;\n" + CLEAN.replace(",", ";"),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "UTF-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "Windows": CLEAN.replace("\n", "\r\n").encode("cp1252"),
    "old Mac": CLEAN.replace("\n", "\r"),
    "upper case": CLEAN.upper(),
    "spaces": CLEAN.replace(",", " , ").replace("\n", "\xa0\n"),
    "quotes": "".join('"' + line.replace(",", '", "') + '"\n' for line in CLEAN.splitlines()),
    "empty rows": "\n" + CLEAN.replace("\n", "\n,,,\n\n"),
    "title": "Skin study; wave 2, final\nName:,Dr X\n\n" + CLEAN,
    "footer": CLEAN + "Total,many\n",
    "empty first column": "".join(f",{line}\n" for line in CLEAN.splitlines()),
    "extensions": CLEAN.replace("007", "007.JPG").replace("café", "café.jpg"),
    "Windows paths": CLEAN.replace("007", r"D:\export\007.jpg").replace("café", r"D:\export\café.jpg"),
    "zeros lost": CLEAN.replace("007", "7"),
    "id as a float": CLEAN.replace("007", "7.0"),
    "decomposed accents": CLEAN.replace("é", "e\u0301"),
    "true and false": CLEAN.replace("1.0", "TRUE").replace("0.0", "FALSE"),
}


def scan_with_table(table):
    return scan_locations(
        write_files(table.parent / "images", {"007.jpg": "", "café.jpg": ""}), labels=[table]
    )


@pytest.mark.parametrize("dialect", CSV_DIALECTS)
def test_labels_are_independent_of_csv_dialect(tmp_path, dialect):
    catalog = scan_with_table(write_files(tmp_path, {"t.csv": CSV_DIALECTS[dialect]}) / "t.csv")
    assert get_melanoma_labels(catalog) == {"007": True, "café": False}
    assert "clínic" in [value.lower() for value in catalog.annotations["007"].metadata.values()]


def test_workbook_with_cover_sheet_and_typed_cells_is_read(tmp_path):
    workbook = openpyxl.Workbook()
    workbook.active.append(["Read me"])
    for title, row in {"train": [7, True, datetime.date(2024, 2, 1)], "test": ["café", 0.0, None]}.items():
        sheet = workbook.create_sheet(title)
        sheet.append(["Image", "Label", "Seen"])
        sheet.append(row)
    workbook.save(tmp_path / "t.xlsx")
    catalog = scan_with_table(tmp_path / "t.xlsx")
    assert get_melanoma_labels(catalog) == {"007": True, "café": False}
    assert catalog.annotations["007"].metadata["Seen"] == "2024-02-01"


def test_vertically_merged_cell_applies_to_each_row(tmp_path):
    workbook = openpyxl.Workbook()
    for row in (["Patient", "Image", "Diagnosis"], [12, "007", "melanoma"], [None, "café"]):
        workbook.active.append(row)
    workbook.active.merge_cells("A2:A3")
    workbook.save(tmp_path / "t.xlsx")
    assert read_rows(tmp_path / "t.xlsx")[1:] == [["12", "007", "melanoma"], ["12", "café", ""]]


def test_parquet_cells_are_read_as_text(tmp_path):
    table = pyarrow.table({"image_id": ["007", "café"], "label": [1.0, float("nan")], "age": [None, 40]})
    pyarrow.parquet.write_table(table, tmp_path / "t.parquet")
    assert read_rows(tmp_path / "t.parquet") == [
        ["image_id", "label", "age"],
        ["007", "1", ""],
        ["café", "", "40"],
    ]
    assert get_melanoma_labels(scan_with_table(tmp_path / "t.parquet")) == {"007": True, "café": None}


def test_leading_zeros_distinguish_images(tmp_path):
    write_files(
        tmp_path, {"07.jpg": "", "7.jpg": "", "008.jpg": "", "labels.csv": "id,label\n07,1\n7,0\n008,1\n8,0"}
    )
    catalog = scan_locations(tmp_path)
    assert get_melanoma_labels(catalog) == {"07": True, "7": False, "008": True}
    assert catalog.unmatched_rows == 1


def test_decimal_commas_in_metadata_become_points(tmp_path):
    write_files(tmp_path, {"t.csv": "id;mm;note\n007;1,5;left, upper\n"})
    assert scan_with_table(tmp_path / "t.csv").annotations["007"].metadata == {
        "mm": "1.5",
        "note": "left, upper",
    }


@pytest.mark.parametrize(
    ("name", "data", "message"),
    [
        ("t.csv", 'id,label,note\n007,1,"5 mm\ncafé,0,x\n', "quotation mark"),
        ("t.csv", "id,site,label\n007,arm, left,1\n", "more cells than the header"),
        ("t.csv", "", "is empty"),
        ("t.csv", "007,1\ncafé,2\n", "no header row"),
        ("t.csv", "a,b\nc,d\n", "no column of image names"),
        ("t.csv", "Bild,Befund\n007,MM\n", r"labels\.id"),
        ("t.csv", "id,label\nother,1\n", "no row matches"),
        ("t.csv", "id,label\n", "no row matches"),
        ("t.xlsx", "id,label\n007,1\n", "not a readable .xlsx"),
        ("t.parquet", "", "not a readable .parquet"),
    ],
)
def test_invalid_table_error_names_file_and_cause(tmp_path, name, data, message):
    with pytest.raises(UserError, match=f"{name}.*{message}"):
        scan_with_table(write_files(tmp_path, {name: data}) / name)


def test_missing_file_is_reported(tmp_path):
    with pytest.raises(UserError, match=r"split\.csv: it does not exist"):
        read_rows(tmp_path / "split.csv")
