"""Collects the images that tables or the API mark as synthetic or not dermoscopic."""

from collections.abc import Container, Mapping

from jobs.archive.labels.table_schema import Table
from jobs.schema.cells import get_column_key
from jobs.settings.archive import ArchiveSettings

_SYNTHETIC = "synthetic"
"""Both the cell value and the exclusion reason, which stores persist."""
_NON_DERMOSCOPIC_PREFIXES = ("clinic", "tbp", "rcm", "confocal", "macro", "overview", "closeup")


class Exclusions:
    """The exclusion reasons of one scan, by image ID."""

    def __init__(self, archive_settings: ArchiveSettings) -> None:
        self._settings = archive_settings
        self._reasons: dict[str, str] = {}
        self._ids_with_image_type: set[str] = set()
        self._ids_with_manipulation: set[str] = set()

    def add_table(self, table: Table, image_ids: list[str], rows: list[list[str]]) -> None:
        """Apply the `image_type` and `image_manipulation` columns of `rows` to the corresponding images."""
        indices = table.columns.indices
        if (index := indices.get("imagetype")) is not None:
            self.add_image_types(
                {image_id: row[index] for image_id, row in zip(image_ids, rows, strict=True) if row[index]}
            )
        if (index := indices.get("imagemanipulation")) is not None:
            for image_id, row in zip(image_ids, rows, strict=True):
                self._ids_with_manipulation.add(image_id)
                if row[index].lower() == _SYNTHETIC and not self._settings.keep_synthetic:
                    self._reasons[image_id] = _SYNTHETIC

    def add_image_types(self, image_types: Mapping[str, str]) -> None:
        """Apply image types by ID. Only known types exclude, since a table may use the column otherwise."""
        self._ids_with_image_type.update(image_types)
        if not self._settings.dermoscopic_only:
            return
        reasons_by_type = {
            image_type: f"not dermoscopic ({image_type})"
            for image_type in set(image_types.values())
            if get_column_key(image_type).startswith(_NON_DERMOSCOPIC_PREFIXES)
        }
        for image_id, image_type in image_types.items():
            if image_type in reasons_by_type:
                self._reasons[image_id] = reasons_by_type[image_type]

    def get_reasons(self, previous_reasons: Mapping[str, str], present_ids: Container[str]) -> dict[str, str]:
        """Return all exclusions. An earlier one persists until a table or a setting revokes it."""
        retained_reasons = {
            image_id: reason
            for image_id, reason in previous_reasons.items()
            if image_id in present_ids and not self._is_revoked(image_id, reason)
        }
        return retained_reasons | self._reasons

    def _is_revoked(self, image_id: str, reason: str) -> bool:
        if reason == _SYNTHETIC:
            return self._settings.keep_synthetic or image_id in self._ids_with_manipulation
        return not self._settings.dermoscopic_only or image_id in self._ids_with_image_type
