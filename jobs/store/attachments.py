"""Small JSON files that readers add to a store, such as the held-out split that training chose.

Attachments are outside the commit log, so adding one needs no lease. Erasure rewrites them, so each
must be a JSON object that holds image IDs in its top-level lists and nowhere else.
"""

import gzip
import json
import os
import uuid
import zlib
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from jobs.store.erased import ErasedImages, read_erased_copy
from jobs.store.errors import StoreError
from jobs.store.storage import TEMPORARY_PREFIX, StorageBackend, delete_files, open_storage, read_directory

ERASED_COUNT_KEY = "erased_count"
"""Added to a rewritten attachment: the number of IDs that erasures have removed from it."""


def add_attachment(store: str | os.PathLike[str], topic: str, data: bytes) -> None:
    """Add an attachment to a store.

    Parameters
    ----------
    store : str or path-like
    topic : str
        Name of the subdirectory of `attachments/`.
    data : bytes
        A JSON object.

    Raises
    ------
    StoreError
        If the store is read-only or no longer exists.
    """
    storage = open_storage(store)
    name = f"attachments/{topic}/{uuid.uuid4().hex}.gz"
    storage.create(name, gzip.compress(data))
    # The caller may have read its rows before an erasure that has finished since.
    if erased := read_erased_copy(storage):
        _remove_erased_ids(storage, name, json.loads(data), erased)


def delete_attachments(store: str | os.PathLike[str], topic: str, predicate: Callable[[bytes], bool]) -> None:
    """Delete the attachments whose contents satisfy `predicate`, if the store allows it."""
    storage = open_storage(store)
    with suppress(StoreError):
        delete_files(storage, [name for name, data in _read_topic(storage, topic).items() if predicate(data)])


def extend_attachments(store: str | os.PathLike[str], topic: str, data: bytes) -> None:
    """Replace a topic's attachments with one whose lists are the unions of theirs and those of `data`.

    Concurrent calls lose no ID, but can leave several attachments. See `add_attachment` for the parameters.
    """
    storage = open_storage(store)
    files = _read_topic(storage, topic)
    combined = json.loads(data)
    for attachment in map(json.loads, files.values()):
        for key, ids in _get_id_lists(attachment).items():
            combined[key] = sorted({*ids, *combined.get(key, ())})
    add_attachment(store, topic, json.dumps(combined).encode())
    with suppress(StoreError):
        delete_files(storage, files)


def read_attachments(store: str | os.PathLike[str], topic: str) -> list[bytes]:
    """Return the contents of a topic's attachments, in no meaningful order."""
    return list(_read_topic(open_storage(store), topic).values())


def read_attached_ids(storage: StorageBackend) -> set[str]:
    """Return the image IDs in the attachments of all topics."""
    return {
        image_id
        for topic in storage.list_directory("attachments")
        for data in _read_topic(storage, topic).values()
        for ids in _get_id_lists(json.loads(data)).values()
        for image_id in ids
    }


def purge_attachments(storage: StorageBackend, erased: ErasedImages) -> None:
    """Remove erased IDs from every attachment, and delete partly written attachments."""
    for topic in storage.list_directory("attachments"):
        for name in storage.list_directory(f"attachments/{topic}"):
            if name.startswith(TEMPORARY_PREFIX):
                storage.delete(f"attachments/{topic}/{name}")
        for name, data in _read_topic(storage, topic).items():
            _remove_erased_ids(storage, name, json.loads(data), erased)


def _read_topic(storage: StorageBackend, topic: str) -> dict[str, bytes]:
    contents = {}
    for name, data in read_directory(storage, f"attachments/{topic}", ".gz").items():
        try:
            # An empty file is valid input to gzip.decompress.
            contents[name] = gzip.decompress(data or b"empty")
        except (OSError, EOFError, zlib.error) as error:
            raise StoreError(
                f"{storage.url}/{name} is damaged. Restore it from a backup, or delete it."
            ) from error
    return contents


def _get_id_lists(attachment: dict[str, Any]) -> dict[str, list[str]]:
    return {key: value for key, value in attachment.items() if isinstance(value, list)}


def _remove_erased_ids(
    storage: StorageBackend, name: str, attachment: dict[str, Any], erased: ErasedImages
) -> None:
    kept_lists = {
        key: [image_id for image_id in ids if not erased.contains_id(image_id)]
        for key, ids in _get_id_lists(attachment).items()
    }
    removed_count = sum(len(attachment[key]) - len(ids) for key, ids in kept_lists.items())
    if removed_count:
        total_count = attachment.get(ERASED_COUNT_KEY, 0) + removed_count
        redacted = attachment | kept_lists | {ERASED_COUNT_KEY: total_count}
        storage.replace(name, gzip.compress(json.dumps(redacted).encode()))
