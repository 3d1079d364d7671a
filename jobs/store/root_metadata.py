"""The store's own `zarr.json`, which makes it a Zarr group and gives its format."""

import json
from typing import Any

import msgspec
from msgspec import Struct

from jobs.store.storage import ROOT_METADATA, StorageBackend


class RootMetadata(Struct, frozen=True, omit_defaults=True):
    """The `dermascale` attribute of the root group. Part of the store's format."""

    format: int
    fences: tuple[int, ...] = ()
    """Numbers of the records that are never deleted. See `jobs.store.migration`."""


def encode_group(attributes: RootMetadata | None = None) -> bytes:
    """Return the `zarr.json` of a group: the root if `attributes` is given."""
    group: dict[str, Any] = {"zarr_format": 3, "node_type": "group"}
    if attributes:
        group["attributes"] = {"dermascale": msgspec.to_builtins(attributes)}
    return json.dumps(group).encode()


def decode_root_metadata(data: bytes | None) -> RootMetadata | None:
    """Return None if `data` is None or damaged."""
    try:
        return msgspec.convert(json.loads(data or b"")["attributes"]["dermascale"], RootMetadata)
    except (ValueError, KeyError, TypeError, msgspec.ValidationError):
        return None


def read_root_metadata(storage: StorageBackend) -> RootMetadata | None:
    return decode_root_metadata(*storage.read([ROOT_METADATA]))


def write_root_metadata(storage: StorageBackend, metadata: RootMetadata) -> None:
    storage.replace(ROOT_METADATA, encode_group(metadata))
