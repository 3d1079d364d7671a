"""Stores written directly from random pixels and values, without a source or a cluster."""

import gzip
import hashlib
import zlib
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import count

import msgspec
import numcodecs
import numpy as np
import pytest

from features.families import get_columns
from jobs.pipeline.merge.plan import plan_merges
from jobs.schema.annotation import Annotation
from jobs.schema.signature import compute_signature
from jobs.settings.loading import load_settings
from jobs.store.arrays import write_features, write_pixels
from jobs.store.commit_log import Store
from jobs.store.fingerprints import Fingerprints
from jobs.store.records import Commit, FeatureBlock, ImageRow, Origin, Quality, Recipe
from jobs.store.storage import LocalStorage
from jobs.store.writer import Writer

STORED_SETTINGS = {"size": 96, "families": ["fractal"]}
SETTINGS = load_settings(None, STORED_SETTINGS)
COLUMNS = get_columns("fractal", SETTINGS)


@dataclass(frozen=True)
class SyntheticImage:
    id: str
    rgb: np.ndarray
    mask: np.ndarray
    values: np.ndarray
    annotation: Annotation

    @property
    def origin(self):
        return Origin(f"/source/{self.id}.jpg", "1 1", f"/masks/{self.id}_segmentation.png", "1 1")

    @property
    def content_hash(self):
        return hashlib.sha256(self.rgb.tobytes()).hexdigest()[:32]


def make_image(image_id, *, seed=None, patient=None, **metadata):
    """Return a random image, which depends only on `seed` or else on `image_id`."""
    random = np.random.default_rng(zlib.crc32((seed or image_id).encode()))
    rgb = random.integers(0, 256, (random.integers(20, 32), 32, 3), np.uint8)
    patient = patient or f"patient-of-{image_id}"
    return SyntheticImage(
        id=image_id,
        rgb=rgb,
        mask=random.random(rgb.shape[:2]) < 0.5,
        values=random.standard_normal(len(COLUMNS), np.float32),
        annotation=Annotation(melanoma=True, patients=(patient,), metadata={"name": patient, **metadata}),
    )


def open_writer(store, **options):
    return Writer(Store(store, missing_ok=True, **options), "test", {})


def build_batch(storage, images, *, with_features=True):
    """Write one pixel array and one feature array, and return the change that commits them."""
    fingerprints = Fingerprints(SETTINGS, ["fractal"])
    signatures = [compute_signature(image.rgb) for image in images]
    pixels = [(image.rgb, image.mask) for image in images]
    pixel_array, info = write_pixels(storage, pixels, [thumbnail for _, thumbnail in signatures])
    rows = [
        ImageRow(
            id=image.id,
            origin=image.origin,
            content_hash=image.content_hash,
            perceptual_hash=signatures[index][0],
            width=image.rgb.shape[1],
            height=image.rgb.shape[0],
            orientation=1,
            shape=image.rgb.shape[:2],
            array=pixel_array,
            index=index,
            first_run_number=1,
            annotation=image.annotation,
            mask_hash="mask",
        )
        for index, image in enumerate(images)
    ]
    change = Commit(
        settings=STORED_SETTINGS,
        arrays={pixel_array: info},
        images={row.id: row for row in rows},
        recipes={fingerprints.recipe_keys["fractal"]: Recipe(fingerprints.recipes["fractal"], COLUMNS, {})},
    )
    if with_features:
        name, info = write_features(storage, np.stack([image.values for image in images]))
        change.arrays[name] = info
        change.blocks[name] = FeatureBlock(
            array=name,
            recipes=fingerprints.recipe_keys,
            ids=[row.id for row in rows],
            inputs=[fingerprints.compute_input_key(row) for row in rows],
            quality=[Quality("given", float(image.mask.mean())) for image in images],
        )
    return change


def add_images(store, images, *, with_features=True):
    with open_writer(store) as writer:
        writer.record(build_batch(writer.store.storage, images, with_features=with_features))


def merge_arrays(writer, batch_size=64):
    """Run the merges that are due in this process."""
    while merges := plan_merges(writer.state, SETTINGS.model_copy(update={"batch_size": batch_size})):
        for merge in merges:
            rewrite = merge(writer.store.storage)
            writer.record_merge(rewrite.change, rewrite.moves)


def run_arrival(store, images=(), **options):
    """Add images and merge arrays in one run, as `extract` does."""
    with open_writer(store) as writer:
        if images:
            writer.record(build_batch(writer.store.storage, images))
        merge_arrays(writer, **options)


class SimulatedKill(BaseException):
    pass


@contextmanager
def kill_after_writes(write_limit):
    """Fail every write to a local store after the first `write_limit`, and suppress that failure."""
    write_counter = count()

    def limit_writes(operation):
        def run_operation(*arguments):
            if next(write_counter) >= write_limit:
                raise SimulatedKill
            return operation(*arguments)

        return run_operation

    with pytest.MonkeyPatch.context() as patch, suppress(SimulatedKill):
        for name in ("create", "replace", "delete"):
            patch.setattr(LocalStorage, name, limit_writes(getattr(LocalStorage, name)))
        yield


def run_before_call(monkeypatch, method_name, action, name_prefix=""):
    """Call `action` once, just before the next call of a `LocalStorage` method on a matching name."""
    method = getattr(LocalStorage, method_name)

    def run_method(storage, names, *arguments):
        if (names if isinstance(names, str) else "".join(names[:1])).startswith(name_prefix):
            monkeypatch.setattr(LocalStorage, method_name, method)
            action()
        return method(storage, names, *arguments)

    monkeypatch.setattr(LocalStorage, method_name, run_method)


def commit_change(store, **fields):
    with open_writer(store) as writer:
        writer.record(Commit(**fields))


def read_files(store):
    """Return the contents of every file of a local store, by relative path."""
    return {str(path.relative_to(store)): path.read_bytes() for path in store.rglob("*") if path.is_file()}


def decompress_file(data):
    """Return the contents of a store's file, with any records, index and pages in searchable form."""
    if data.startswith(b"\x1f\x8b"):
        return gzip.decompress(data)
    if data[1:].startswith(b"\xa6header"):
        fields = msgspec.msgpack.decode(data[:-4])
        return data + b"".join(map(numcodecs.Zstd().decode, fields["image_pages"] + fields["block_pages"]))
    return data
