"""Access to the columns of a table by normalized name."""

from collections import Counter
from collections.abc import Iterable, Sequence
from operator import itemgetter

from jobs.archive.labels.parsing import TextRows
from jobs.schema.cells import get_column_key, normalize_label


class Columns:
    """The header and the data rows of a table.

    Parameters
    ----------
    header : list of str
        The column names. An unnamed column has an empty one.
    rows : list of list of str
        The data rows, none shorter than `header`.
    unknown_labels : iterable of str
        Label values to read as empty cells.
    """

    def __init__(self, header: list[str], rows: TextRows, unknown_labels: Iterable[str] = ()) -> None:
        self.header = header
        self.rows = rows
        self.indices = index_columns(header)
        self._unknown_labels = set(map(normalize_label, unknown_labels))
        self._labels_by_key: dict[str, set[str]] = {}

    def __contains__(self, key: str) -> bool:
        return key in self.indices

    def find_key(self, keys: Iterable[str]) -> str | None:
        """Return the first of `keys` that is a column, or None."""
        return next((key for key in keys if key in self.indices), None)

    def get_name(self, key: str) -> str:
        return self.header[self.indices[key]]

    def clean_label(self, cell: str) -> str:
        """Return `cell`, or an empty string if `labels.unknown` lists it."""
        return "" if normalize_label(cell) in self._unknown_labels else cell

    def get_labels(self, key: str) -> set[str]:
        """Return the distinct label values of a column."""
        if key not in self._labels_by_key:
            cells = set(map(itemgetter(self.indices[key]), self.rows))
            self._labels_by_key[key] = set(map(self.clean_label, cells))
        return self._labels_by_key[key]

    def count_combinations(self, keys: Sequence[str]) -> list[tuple[dict[str, str], int]]:
        """Return each distinct combination of label values in at least two columns, with its row count."""
        counts = Counter(map(itemgetter(*(self.indices[key] for key in keys)), self.rows))
        return [
            (dict(zip(keys, map(self.clean_label, cells), strict=True)), row_count)
            for cells, row_count in counts.items()
        ]


def index_columns(header: list[str]) -> dict[str, int]:
    """Return the index of the first column with each key."""
    indices: dict[str, int] = {}
    for index, name in enumerate(header):
        if key := get_column_key(name):
            indices.setdefault(key, index)
    return indices
