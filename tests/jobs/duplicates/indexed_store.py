"""A substitute for a store, whose images have signatures but neither pixels nor keypoints."""

import shutil
import tempfile
import weakref
from types import SimpleNamespace

from jobs.duplicates.descriptors import VERSION, import_descriptors
from jobs.store.duplicate_files import Manifest, make_block_name, write_block, write_manifest
from jobs.store.storage import ROOT_METADATA, open_storage


def make_indexed_store(url, rows, hashes, thumbnails):
    """Write the descriptors to a temporary directory, so that the files at `url` stay unchanged."""
    storage = open_storage(tempfile.mkdtemp(prefix="descriptors-"))
    weakref.finalize(storage, shutil.rmtree, storage.url)
    storage.create(ROOT_METADATA, b"{}")
    distinct_rows = rows.reset_index(drop=True).drop_duplicates("content_hash")
    content_hashes = distinct_rows["content_hash"].tolist()
    descriptors = import_descriptors(hashes, thumbnails, {})[distinct_rows.index]
    name = make_block_name()
    write_block(storage, name, descriptors.tobytes(), content_hashes)
    write_manifest(storage, Manifest(VERSION, {name: content_hashes} if content_hashes else {}))
    images = {
        image_id: SimpleNamespace(id=image_id, content_hash=content_hash)
        for image_id, content_hash in zip(rows["id"], rows["content_hash"], strict=True)
    }
    return SimpleNamespace(
        url=url, storage=storage, state=SimpleNamespace(images=images, get_included_rows=list)
    )
