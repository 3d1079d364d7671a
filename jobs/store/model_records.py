"""Records of the models and evaluations made from a store, so that erasure can name them."""

import os
import time
from collections.abc import Iterable
from pathlib import Path

import msgspec
from msgspec import Struct

from jobs.store.attachments import ERASED_COUNT_KEY, add_attachment, delete_attachments, read_attachments

_TOPIC = "models"


class ModelRecord(Struct, frozen=True):
    """An output directory and the images that it holds traces of. Part of the store's format."""

    directory: str
    command: str
    created: float
    image_ids: list[str]
    erased_count: int = msgspec.field(default=0, name=ERASED_COUNT_KEY)
    """Number of IDs that erasures have removed from `image_ids`."""


def record_model(
    store: str | os.PathLike[str],
    model_directory: str | os.PathLike[str],
    image_ids: Iterable[str],
    *,
    command: str = "train",
) -> None:
    """Record that an output directory was made from some of a store's images.

    Parameters
    ----------
    store : str or path-like
    model_directory : str or path-like
        The `--out` directory.
    image_ids : iterable of str
        Every image that was trained on or scored.
    command : {"train", "evaluate"}
        A new record replaces earlier ones with the same directory and command.

    Raises
    ------
    StoreError
        If the store is read-only or no longer exists.
    """
    directory = str(Path(model_directory).expanduser().resolve())
    record = ModelRecord(directory, command, time.time(), sorted(set(image_ids)))
    add_attachment(store, _TOPIC, msgspec.json.encode(record))

    def is_superseded(data: bytes) -> bool:
        other = msgspec.json.decode(data, type=ModelRecord)
        return (other.directory, other.command) == (directory, command) and other.created < record.created

    delete_attachments(store, _TOPIC, is_superseded)


def read_model_records(store: str | os.PathLike[str]) -> list[ModelRecord]:
    """Return the newest record of each directory and command."""
    records = [msgspec.json.decode(data, type=ModelRecord) for data in read_attachments(store, _TOPIC)]
    records.sort(key=lambda record: record.created)
    return list({(record.directory, record.command): record for record in records}.values())
