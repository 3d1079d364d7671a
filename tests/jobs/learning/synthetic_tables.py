"""In-memory feature tables with a known signal, which replace a store's content in tests."""

from dataclasses import dataclass, field
from types import SimpleNamespace

import numpy as np
import pandas as pd

from features.families import build_recipe, get_columns
from features.quality import QUALITY_FLAGS
from jobs.schema.signature import HASH_BYTES, THUMBNAIL_BYTES
from jobs.settings.loading import load_settings
from jobs.store.commit_log import Store
from tests.jobs.duplicates.indexed_store import make_indexed_store

FAMILIES = ("abruptness", "fractal")
SIGNAL_COLUMN_COUNT = 10


@dataclass
class SyntheticStore:
    url: str
    rows: pd.DataFrame
    x: np.ndarray
    hashes: np.ndarray
    thumbnails: np.ndarray
    stored_settings: dict = field(default_factory=lambda: {"families": FAMILIES})
    left_out: dict = field(default_factory=dict)
    metadata: dict = field(default_factory=dict)

    def select_rows(self, indices, url=None):
        rows = self.rows.iloc[indices].reset_index(drop=True)
        return SyntheticStore(
            url or self.url, rows, self.x[indices], self.hashes[indices], self.thumbnails[indices]
        )

    def copy_signature(self, row, source_store, source_row):
        self.hashes[row] = source_store.hashes[source_row]
        self.thumbnails[row] = source_store.thumbnails[source_row]

    def read_table(self, config=None, overrides=()):
        settings = load_settings(config, overrides, self.stored_settings)
        return SimpleNamespace(
            rows=self.rows,
            metadata=pd.DataFrame(self.metadata, self.rows.index),
            columns=[column for family in settings.families for column in get_columns(family, settings)],
            settings=settings,
            recipes={family: build_recipe(family, settings) for family in settings.families},
            left_out=self.left_out,
            store=make_indexed_store(self.url, self.rows, self.hashes, self.thumbnails),
            read_matrix=lambda rows: self.x[np.asarray(rows)],
            read_pixels=lambda ids: [(np.full((24, 32, 3), 128, np.uint8), None) for _ in ids],
        )


def make_synthetic_store(path, row_count=200, signal=0.6, seed=0, positive_fraction=0.3):
    """Make unrelated images, whose positives are `signal` standard deviations higher in the last columns.

    An empty store is created at `path`, to receive the attachments that training writes.
    """
    Store(path, missing_ok=True).create()
    rng = np.random.default_rng(seed)
    y = rng.permutation(np.arange(row_count) < positive_fraction * row_count).astype(int)
    column_count = sum(len(get_columns(family, load_settings())) for family in FAMILIES)
    x = rng.standard_normal((row_count, column_count), np.float32)
    x[:, -SIGNAL_COLUMN_COUNT:] += signal * y[:, None]
    image_ids = [f"image-{seed}-{index:05d}" for index in range(row_count)]
    rows = pd.DataFrame({"id": image_ids, "label": pd.array(y, "Int8"), "content_hash": image_ids})
    rows = rows.assign(patients=[()] * row_count, lesions=[()] * row_count, centre="", arrival=1)
    rows = rows.assign(width=1024, height=768, scale=0.73, mask_source="given", area=rng.random(row_count))
    rows = rows.assign(confidence=np.nan, **dict.fromkeys(QUALITY_FLAGS, False))
    hashes = rng.integers(0, 256, (row_count, HASH_BYTES), np.uint8)
    thumbnails = rng.integers(0, 256, (row_count, THUMBNAIL_BYTES), np.uint8)
    return SyntheticStore(str(path), rows, x, hashes, thumbnails)
