"""Listing of a directory that contains images/<id>.jpg and masks/<id>_segmentation.*."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import pandas as pd


class FilePair(NamedTuple):
    image: Path
    mask: Path


def find_file_pairs(directory: Path, table_paths: Sequence[Path] | None = None) -> dict[str, FilePair]:
    """Return the files by image ID, for every image that has a mask and is in one of the tables, if given."""
    mask_paths = {path.stem.removesuffix("_segmentation"): path for path in (directory / "masks").iterdir()}
    image_ids = set(mask_paths)
    if table_paths:
        image_ids &= set(read_ground_truth(table_paths).index)
    image_paths = sorted((directory / "images").iterdir())
    return {
        path.stem: FilePair(path, mask_paths[path.stem]) for path in image_paths if path.stem in image_ids
    }


def read_ground_truth(table_paths: Sequence[Path]) -> pd.DataFrame:
    """Concatenate CSV files whose first column is the image ID."""
    return pd.concat(pd.read_csv(path, index_col=0) for path in table_paths)
