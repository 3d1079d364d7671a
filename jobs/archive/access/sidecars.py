"""Converts the per-image `.json` and `.cls` files of a WebDataset shard to one table."""

import csv
import io
import json
import re
from collections.abc import Iterable
from typing import Any

from jobs.archive import filenames

SIDECAR_TABLE_NAME = "webdataset-metadata.csv"
_MAX_SIDECAR_BYTES = 1 << 16
_ID_COLUMN = "image"
# A column with one of these names would be taken for the file name.
_ID_KEY_PATTERN = re.compile(r"isic[\W_]*id|image[\W_]*(?:id|name)?", re.I)


class SidecarTable:
    """Collects the sidecar files of one shard."""

    def __init__(self) -> None:
        self._cells_by_name: dict[str, dict[str, Any]] = {}

    def accepts_file(self, name: str, size: int) -> bool:
        return size <= _MAX_SIDECAR_BYTES and filenames.split_extension(name)[1] in ("json", "cls")

    def add_file(self, name: str, data: bytes) -> None:
        """Add a sidecar file. Invalid JSON and labelme polygons stay files of their own."""
        if filenames.split_extension(name)[1] == "cls":
            self._cells_by_name[name] = {"cls": data.decode(errors="replace").strip()}
            return
        try:
            content = json.loads(data)
        except (ValueError, RecursionError):
            return
        if isinstance(content, dict) and "shapes" not in content:
            self._cells_by_name[name] = _flatten_object(content)

    def build_csv(self, member_names: Iterable[str]) -> tuple[bytes, set[str]]:
        """Return the table, and the names of the sidecar files that belong to an image and are in it."""
        image_names = {
            stem: name
            for name in member_names
            for stem, extension in [filenames.split_extension(name)]
            if extension in filenames.IMAGE_EXTENSIONS
        }
        rows: dict[str, dict[str, Any]] = {}
        used_names = set()
        for name, cells in self._cells_by_name.items():
            if image_name := image_names.get(filenames.split_extension(name)[0]):
                rows.setdefault(image_name, {_ID_COLUMN: image_name}).update(cells)
                used_names.add(name)
        text = io.StringIO()
        header = list(dict.fromkeys(key for row in rows.values() for key in row))
        writer = csv.DictWriter(text, header, quoting=csv.QUOTE_ALL)
        writer.writeheader()
        writer.writerows(rows.values())
        return text.getvalue().encode(errors="replace"), used_names


def _flatten_object(content: dict[str, Any]) -> dict[str, Any]:
    """Return the scalar values at any depth by their own keys. The outermost of equal keys is kept."""
    cells: dict[str, Any] = {}
    objects = [content]
    for nested in objects:
        for key, value in nested.items():
            if isinstance(value, dict):
                objects.append(value)
            elif not isinstance(value, list):
                cells.setdefault(f"original_{key}" if _ID_KEY_PATTERN.fullmatch(key) else key, value)
    return cells
