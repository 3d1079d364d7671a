import csv

import dask.array
import numpy as np
import pandas as pd
import pyarrow.parquet
import pytest
import xarray as xr

from jobs.dataset import open_dataset
from jobs.errors import OverwriteError, UserError
from jobs.export import export
from jobs.extract import extract
from jobs.io.checksums import CHECKSUM_FILENAME
from jobs.table.export import build_annotation_frame
from jobs.table.feature_table import read_table
from jobs.workflows.synthetic_data import write_lesions
from tests.support import SMALL, get_image_id

NOTES = ["=HYPERLINK(1)", "+cmd", "@sum", "-3.5", 'say "hi", twice', "naïve"]
IMAGE_IDS = [get_image_id(index) for index in range(7)]


@pytest.fixture(scope="module")
def filled_store(tmp_path_factory, scheduler):
    directory = write_lesions(tmp_path_factory.mktemp("export") / "lesions", 7, width=128)
    (directory / "labels.csv").unlink()
    header = ["image_id", "melanoma", "age", "note", "=head", "group", "a/b", "code", "biopsy"]
    rows = [
        [IMAGE_IDS[index], index % 2, 30 + 10 * index, note, "x", "g", "y", f"00{index}", index < 2]
        for index, note in enumerate(NOTES)
    ]
    with (directory / "table.csv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([header, *rows])
    store = directory.with_name("store.zarr")
    overrides = SMALL | {"batch_size": 3}
    extract(directory, labels=directory / "table.csv", store=store, overrides=overrides, cluster=scheduler)
    return store


@pytest.fixture(autouse=True)
def _use_small_chunks(monkeypatch):
    monkeypatch.setattr("jobs.table.export._ROW_CHUNK_SIZE", 4)


@pytest.mark.parametrize(("suffix", "read_frame"), [(".csv", pd.read_csv), (".parquet", pd.read_parquet)])
def test_export_holds_stored_values(filled_store, tmp_path, suffix, read_frame):
    export(store=filled_store, out=tmp_path / f"table{suffix}")
    frame = read_frame(tmp_path / f"table{suffix}")
    table = read_table(filled_store)
    assert list(frame)[:3] == ["id", "label", "group"]
    assert list(frame)[-len(table.columns) :] == table.columns
    assert frame["label"].fillna(-1).tolist() == [0, 1, 0, 1, 0, 1, -1]
    assert frame["meta_group"][0] == "g"
    np.testing.assert_array_equal(frame[table.columns].to_numpy(np.float32), table.read_matrix())


def test_formulas_are_escaped_only_in_csv(filled_store, tmp_path):
    for suffix in ("csv", "parquet"):
        export(store=filled_store, out=tmp_path / f"table.{suffix}")
    frame = pd.read_csv(tmp_path / "table.csv")
    assert frame["note"].tolist()[:6] == ["'=HYPERLINK(1)", "'+cmd", "'@sum", *NOTES[3:]]
    assert "'=head" in frame
    assert pd.read_parquet(tmp_path / "table.parquet")["note"].tolist()[:6] == NOTES


@pytest.mark.filterwarnings("error")
def test_xarray_opens_zarr_export_and_store(filled_store, tmp_path):
    for _ in range(2):
        export(store=filled_store, out=tmp_path / "table.zarr")
    store_dataset = open_dataset(filled_store)
    assert isinstance(store_dataset["features"].data, dask.array.Array)
    expected = read_table(filled_store).read_matrix()
    for dataset in (xr.open_zarr(tmp_path / "table.zarr"), store_dataset):
        np.testing.assert_array_equal(dataset["features"].compute(scheduler="sync"), expected)
        assert dataset["label"].sel(id=IMAGE_IDS[1]).compute(scheduler="sync") == 1
        assert "a%2Fb" in dataset


def test_export_never_replaces_store(filled_store):
    with pytest.raises(OverwriteError, match="is a store"):
        export(store=filled_store, out=filled_store, overwrite=True)


@pytest.mark.parametrize("suffix", [".csv", ".parquet"])
def test_user_table_requires_overwrite(filled_store, tmp_path, suffix):
    out = tmp_path / f"labels{suffix}"
    out.write_text('"id","label","group","note"\n"a",1,"g","mine"\n')
    with pytest.raises(OverwriteError, match="--overwrite"):
        export(store=filled_store, out=out)
    assert "mine" in out.read_text()
    assert export(store=filled_store, out=out, overwrite=True)["rows"] == 7


def edit_export(path):
    if path.suffix == ".csv":
        path.write_bytes(path.read_bytes().replace(b"@sum", b"mine"))
    elif path.suffix == ".parquet":
        table = pyarrow.parquet.read_table(path)
        pyarrow.parquet.write_table(table.set_column(2, "group", table["id"][::-1]), path)
    else:
        (path / "features" / "notes.txt").write_text("mine")


@pytest.mark.parametrize("suffix", [".csv", ".parquet", ".zarr"])
def test_export_without_checksum_is_replaced_unless_edited(filled_store, tmp_path, monkeypatch, suffix):
    out = tmp_path / f"table{suffix}"
    with monkeypatch.context() as patch:
        # An earlier version wrote fewer columns.
        patch.setattr(
            "jobs.table.export.build_annotation_frame",
            lambda table: build_annotation_frame(table).iloc[:, :-1],
        )
        export(store=filled_store, out=out, where="age < 70")
    (tmp_path / CHECKSUM_FILENAME).unlink()
    assert export(store=filled_store, out=out)["rows"] == 7
    (tmp_path / CHECKSUM_FILENAME).unlink()
    edit_export(out)
    with pytest.raises(OverwriteError, match="--overwrite"):
        export(store=filled_store, out=out)


@pytest.mark.parametrize(
    ("where", "expected_indices"),
    [
        ("age >= 70", [4, 5]),
        ("label == 1 and age < 60", [1]),
        ("note in ['naïve', '@sum']", [2, 5]),
        ("code == '002'", [2]),
        ("biopsy == True", [0, 1]),
        ("`a/b` != 'y'", [6]),
        ("not tiny and mask_source == 'given' and age == 30", [0]),
    ],
)
def test_where_selects_rows(filled_store, tmp_path, where, expected_indices):
    result = export(store=filled_store, out=tmp_path / "table.parquet", where=where)
    assert result["left_out"] == {"filtered": 7 - len(expected_indices)}
    frame = pd.read_parquet(tmp_path / "table.parquet")
    assert frame["id"].tolist() == [IMAGE_IDS[index] for index in expected_indices]
    table = read_table(filled_store)
    np.testing.assert_array_equal(
        frame[table.columns].to_numpy(np.float32), table.read_matrix(expected_indices)
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"families": ["graph"]}, "7 stale"),
        ({"where": "age > 200"}, "7 filtered"),
        ({"where": "sex == 'f'"}, "sex"),
        ({"where": "age"}, "is not a condition"),
        ({"where": "age >"}, "--where"),
    ],
)
def test_export_without_rows_raises(filled_store, tmp_path, options, message):
    with pytest.raises(UserError, match=message):
        export(store=filled_store, out=tmp_path / "table.csv", **options)
    assert not list(tmp_path.iterdir())
