"""Reading `--split`: a table with an ID column and a column that says train or test."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from unicodedata import normalize

from jobs.archive.filenames import strip_extension
from jobs.archive.labels.parsing import read_rows
from jobs.errors import SourceError
from jobs.io.spreadsheet import escape_formula
from jobs.io.types import Location
from jobs.io.urls import sanitize_location

_MAX_HEADER_ROW = 50
_ID_HEADERS = ("id", "isicid", "imageid", "imagename", "image", "filename", "file", "name")
_SPLIT_HEADERS = ("split", "set", "subset", "partition")
_IS_TEST_BY_SPLIT_NAME = {
    **dict.fromkeys(("train", "training", "val", "valid", "validation", "dev"), False),
    **dict.fromkeys(("test", "testing", "holdout", "heldout"), True),
}


@dataclass(frozen=True)
class SplitFile:
    """Whether each listed image is a test image, and how many rows name no image of the store."""

    is_test_by_id: dict[str, bool]
    unmatched_row_count: int


def read_split_file(location: Location, image_ids: Iterable[str]) -> SplitFile:
    """Match the rows of a split table to image IDs.

    Parameters
    ----------
    location : str or path-like
        Path or URL of a table in any format that label tables may have.
    image_ids : iterable of str
        IDs of the store's images. Without an exact match, a row's directory, extension, letter case and
        leading zeros are ignored.

    Returns
    -------
    SplitFile

    Raises
    ------
    SourceError
        If the header is missing, a row is ambiguous or contradicts another, or no row matches.
    """
    filename = sanitize_location(os.fspath(location))
    ids_by_spelling = {}
    ids_by_normalized_id = defaultdict(set)
    for image_id in image_ids:
        ids_by_spelling[image_id] = image_id
        ids_by_spelling.setdefault(str(escape_formula(image_id)), image_id)
        ids_by_normalized_id[_normalize_id(image_id)].add(image_id)

    is_test_by_id: dict[str, bool] = {}
    unmatched_row_count = 0
    for id_cell, split_cell in _read_cells(location, filename):
        if id_cell in ids_by_spelling:
            matches = [ids_by_spelling[id_cell]]
        else:
            matches = sorted(ids_by_normalized_id.get(_normalize_id(id_cell), ()))
        if len(matches) > 1:
            raise SourceError(
                f"{filename}: {id_cell} could be {' or '.join(matches[:2])}. Give the exact id."
            )
        is_test = _IS_TEST_BY_SPLIT_NAME.get(_normalize_keyword(split_cell))
        if not matches and is_test is not None:
            unmatched_row_count += 1
        if not matches or not split_cell:
            continue
        if is_test is None:
            raise SourceError(
                f"{filename}: the split of {id_cell} is {split_cell!r}. Write train, validation or test."
            )
        if is_test_by_id.setdefault(matches[0], is_test) != is_test:
            raise SourceError(f"{filename} puts {id_cell} in both training and test. Keep one of its rows.")
    if not is_test_by_id:
        raise SourceError(
            f"{filename} assigns none of the store's images. Use the ids that jobs.export writes."
        )
    return SplitFile(is_test_by_id, unmatched_row_count)


def _read_cells(location: Location, filename: str) -> Iterator[tuple[str, str]]:
    """Yield the ID cell and the split cell of each row below the header."""
    rows = read_rows(location)
    for header_index, header_row in enumerate(rows[:_MAX_HEADER_ROW]):
        header = [_normalize_keyword(cell) for cell in header_row]
        id_columns = [header.index(name) for name in _ID_HEADERS if name in header]
        split_columns = [header.index(name) for name in _SPLIT_HEADERS if name in header]
        if id_columns and split_columns:
            for row in rows[header_index + 1 :]:
                cells = dict(enumerate(row))
                yield cells.get(id_columns[0], ""), cells.get(split_columns[0], "")
            return
    raise SourceError(
        f"{filename} needs a header with the columns id and split, and train or test in each row."
    )


def _normalize_keyword(text: str) -> str:
    return re.sub(r"[\W_]", "", normalize("NFKC", text).casefold())


def _normalize_id(image_id: str) -> str:
    """Remove the directory, the extension, letter case, and the leading zeros that a spreadsheet drops."""
    stem = strip_extension(re.split(r"[/\\]", image_id)[-1])
    stem = normalize("NFKC", stem).casefold()
    return str(int(stem)) if stem.isdecimal() else stem
