"""The exported table: its columns, and chunked CSV and Parquet writers."""

import csv
import tempfile
from collections.abc import Iterator
from itertools import chain
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

from jobs.io.spreadsheet import escape_formulas
from jobs.table.feature_table import FeatureTable
from jobs.table.grouping import compute_group_names

_ROW_CHUNK_SIZE = 4096


def split_row_indices(table: FeatureTable) -> list[range]:
    """Split the row indices into chunks whose features fit in memory."""
    indices = range(len(table.rows))
    return [indices[start : start + _ROW_CHUNK_SIZE] for start in indices[::_ROW_CHUNK_SIZE]]


def build_annotation_frame(table: FeatureTable) -> pd.DataFrame:
    """Return every exported column except the features: ID, label, group, metadata, image properties."""
    identifiers = table.rows[["id", "label"]].assign(group=pd.Series(compute_group_names(table), dtype=str))
    properties = table.rows.drop(columns=["id", "label", "patients", "lesions", "arrival"])
    return pd.concat([identifiers, table.metadata, properties], axis=1)


def write_csv_table(table: FeatureTable, path: Path) -> None:
    """Write a non-empty table as CSV, with spreadsheet formulas escaped."""
    chunks = _iterate_chunks(table, escape_formulas(build_annotation_frame(table)))
    first_chunk = next(chunks)
    with pyarrow.csv.CSVWriter(path, first_chunk.schema) as writer:
        for chunk in chain([first_chunk], chunks):
            writer.write_table(chunk)


def write_parquet_table(table: FeatureTable, path: Path) -> None:
    """Write a non-empty table as Parquet."""
    chunks = _iterate_chunks(table, build_annotation_frame(table))
    first_chunk = next(chunks)
    with pyarrow.parquet.ParquetWriter(path, first_chunk.schema, use_dictionary=False) as writer:
        for chunk in chain([first_chunk], chunks):
            writer.write_table(chunk)


def is_subset_of_export(table: FeatureTable, path: Path) -> bool:
    """Return whether `path` is a CSV or Parquet export whose every cell is in the export of `table`.

    It may lack rows and annotation columns, but must end with the same feature columns.
    """
    try:
        if path.suffix.lower() == ".csv":
            return _is_csv_subset(table, path)
        return path.suffix.lower() == ".parquet" and _is_parquet_subset(table, path)
    except (pa.ArrowException, csv.Error, KeyError, ValueError):
        return False


def _is_csv_subset(table: FeatureTable, path: Path) -> bool:
    with path.open(encoding="utf-8", newline="") as file:
        old_rows = csv.reader(file)
        old_names = next(old_rows)
        if old_names[-len(table.columns) :] != table.columns:
            return False
        with tempfile.TemporaryDirectory(dir=path.parent, prefix=".unfinished-") as directory:
            new_path = Path(directory, path.name)
            write_csv_table(table, new_path)
            with new_path.open(encoding="utf-8", newline="") as new_file:
                new_rows = ([row[name] for name in old_names] for row in csv.DictReader(new_file))
                # `in` advances the generator, so this tests for a subsequence in constant memory.
                return all(row in new_rows for row in old_rows)


def _is_parquet_subset(table: FeatureTable, path: Path) -> bool:
    if pyarrow.parquet.read_schema(path).names[-len(table.columns) :] != table.columns:
        return False
    old_table = pyarrow.parquet.read_table(path)
    new_table = pa.concat_tables(_iterate_chunks(table, build_annotation_frame(table)))
    is_old_row = table.rows["id"].isin(old_table["id"].to_pylist()).tolist()
    return bool(old_table.equals(new_table.select(old_table.column_names).filter(is_old_row)))


def _iterate_chunks(table: FeatureTable, annotations: pd.DataFrame) -> Iterator[pa.Table]:
    annotation_table = pa.Table.from_pandas(annotations, preserve_index=False).replace_schema_metadata()
    for indices in split_row_indices(table):
        feature_columns = [
            pa.array(column, from_pandas=True)
            for column in np.ascontiguousarray(table.read_matrix(indices).T)
        ]
        annotation_columns = annotation_table.slice(indices.start, len(indices)).columns
        yield pa.table(
            annotation_columns + feature_columns, names=annotation_table.column_names + table.columns
        )
