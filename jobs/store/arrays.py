"""Write-once Zarr arrays of one shard each.

An array is built or opened in memory and transferred whole. That takes two files and two requests, and allows
a length check: Zarr by itself reads a missing shard as zeros. For a few images, only their chunks are read.
"""

import base64
import json
import uuid
import zlib
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any

import cv2
import numcodecs
import numpy as np
from numcodecs.abc import Codec
from numpy.typing import NDArray

from jobs.store.commit_log import Store, is_array_retired
from jobs.store.errors import DamagedArrayError, RetiredArrayError
from jobs.store.moves import read_following_moves
from jobs.store.records import ArrayInfo, ImageRow
from jobs.store.shards import decode_chunk, encode_shard, locate_chunk, locate_index
from jobs.store.storage import ByteRange, StorageBackend

ImagePixels = tuple[NDArray[np.uint8], NDArray[np.bool_] | None]
"""An RGB image of shape (height, width, 3), and its given mask or None."""

_METADATA_KEY = "zarr.json"
_SHARD_KEYS = {"pixels": "c.0.0.0.0", "features": "c.0.0"}
_THUMBNAILS_ATTRIBUTE = "sign_thumbnails"
_SHAPES_ATTRIBUTE = "shapes"
_MASKS_ATTRIBUTE = "enlarged_masks"
_MAX_RANGED_IMAGE_COUNT = 16
_MIN_RANGED_SHARD_BYTES = 2**21
"""A smaller shard takes less time than the two further round trips for its index and its chunks."""
_MASK_PLANE = 3
_PLANE_COUNT = 4
_MAX_ZSTD_PIXEL_COUNT = 512 * 512
_ZSTD = {"name": "zstd", "configuration": {"level": 1, "checksum": False}}
_BLOSC_OPTIONS = {"clevel": 1, "shuffle": "bitshuffle", "typesize": 1, "blocksize": 1 << 17}


def write_pixels(
    storage: StorageBackend, images: list[ImagePixels], thumbnails: Sequence[bytes]
) -> tuple[str, ArrayInfo]:
    """Write images to a new array of shape (image, plane, y, x), zero-padded to the largest image.

    Parameters
    ----------
    storage : StorageBackend
    images : list of (rgb, mask)
        Each mask has the working size. `rgb` may be smaller, and is then enlarged when it is read. The list
        is emptied during the call, so that each image is freed as soon as it is compressed.
    thumbnails : sequence of bytes
        The packed sign thumbnail of each image.

    Returns
    -------
    name : str
    info : ArrayInfo
        To be committed under `name`.
    """
    shapes = [rgb.shape[:2] for rgb, _ in images]
    height, width = np.max(shapes, axis=0).tolist()
    enlarged_masks = {
        str(index): _encode_mask(mask)
        for index, (rgb, mask) in enumerate(images)
        if mask is not None and mask.shape != rgb.shape[:2]
    }
    # LZ4 takes half the time of zstd and a sixth more space, so it is used where the time is noticeable.
    algorithm = "zstd" if height * width <= _MAX_ZSTD_PIXEL_COUNT else "lz4"
    return _write_array(
        storage,
        "pixels",
        _iter_padded_planes(images, height, width),
        {"name": "blosc", "configuration": {"cname": algorithm, **_BLOSC_OPTIONS}},
        dtype="uint8",
        shape=(len(images), _PLANE_COUNT, height, width),
        chunks=(1, _PLANE_COUNT, height, width),
        dimension_names=("image", "plane", "y", "x"),
        attributes={
            _THUMBNAILS_ATTRIBUTE: [base64.b64encode(thumbnail).decode() for thumbnail in thumbnails],
            _SHAPES_ATTRIBUTE: shapes,
            _MASKS_ATTRIBUTE: enlarged_masks,
        },
    )


def is_large_image(row: ImageRow) -> bool:
    """Return whether an image is stored with so many pixels that its array gets the faster compressor."""
    return min(row.shape[0] * row.shape[1], row.width * row.height) > _MAX_ZSTD_PIXEL_COUNT


def write_features(storage: StorageBackend, values: NDArray[np.float32]) -> tuple[str, ArrayInfo]:
    """Write values of shape (image, feature) to a new array, and return its name and `ArrayInfo`."""
    return _write_array(
        storage,
        "features",
        [np.ascontiguousarray(values, "<f4")],
        _ZSTD,
        dtype="float32",
        shape=values.shape,
        chunks=values.shape,
        dimension_names=("image", "feature"),
    )


@dataclass(frozen=True)
class _ArrayFiles:
    """The validated files that hold an array: its own, or those of the array that it was merged into."""

    metadata: dict[str, Any]
    shard: bytes
    """Empty unless the whole shard was read."""
    shard_name: str
    shard_bytes: int
    rows: range
    """The indices of the array's rows in these files."""
    shard_parts: dict[ByteRange, bytes] = field(default_factory=dict)

    def get_shard_range(self, byte_range: ByteRange) -> bytes | memoryview:
        return memoryview(self.shard)[slice(*byte_range)] if self.shard else self.shard_parts[byte_range]

    def get_thumbnails(self) -> list[bytes]:
        encoded_thumbnails = self.metadata["attributes"][_THUMBNAILS_ATTRIBUTE]
        return [base64.b64decode(encoded_thumbnails[index]) for index in self.rows]


class StoredArray:
    """One array, downloaded and checked against the log. Index it like a NumPy array.

    If the array has been merged and deleted since the caller read `name`, its rows are read from the merged
    array, under their old indices.

    Parameters
    ----------
    storage : StorageBackend
    name : str
    info : ArrayInfo
        The committed shard length and metadata checksum.
    image_indices : collection of int, optional
        The only rows of a pixel array that will be read. If they are few, the others are not downloaded.

    Raises
    ------
    DamagedArrayError
        If a file is missing or does not match `info`. Indexing raises it for a corrupt chunk.
    RetiredArrayError
        If the array has been deleted because the store no longer uses it.
    """

    def __init__(
        self, storage: StorageBackend, name: str, info: ArrayInfo, image_indices: Collection[int] = ()
    ) -> None:
        files = None
        if 0 < len(image_indices) <= _MAX_RANGED_IMAGE_COUNT and info.shard_bytes >= _MIN_RANGED_SHARD_BYTES:
            files = _read_image_chunks(storage, name, info, image_indices)
        self._files = files or _read_array_files(storage, name, info, with_shard=True)
        self._shard_url = f"{storage.url}/{self._files.shard_name}"
        self._metadata = self._files.metadata
        sharding = self._metadata["codecs"][0]["configuration"]
        self._chunk_shape = sharding["chunk_shape"]
        self._chunk_count = self._metadata["shape"][0] // self._chunk_shape[0]
        self._compressor = _build_compressor(sharding["codecs"][1])

    def __getitem__(self, index: Any) -> NDArray[Any]:
        chunks = [self._read_chunk(chunk_index) for chunk_index in range(self._chunk_count)]
        rows = self._files.rows
        return np.concatenate(chunks)[rows.start : rows.stop][index]

    def get_thumbnails(self) -> list[bytes]:
        """Return the packed sign thumbnail of each image in a pixel array."""
        return self._files.get_thumbnails()

    def read_pixels(self, row: ImageRow) -> ImagePixels:
        """Return the image of `row` and its given mask or None, both at the working size."""
        rgb, mask = self.read_unenlarged_pixels(row)
        if rgb.shape[:2] == row.shape:
            return rgb, mask
        from features.image.resample import resize_image

        return resize_image(rgb, row.shape), mask

    def read_unenlarged_pixels(self, row: ImageRow) -> ImagePixels:
        """Return the image of `row` and its given mask or None, as they were passed to `write_pixels`."""
        attributes = self._metadata["attributes"]
        # Arrays of format 1 hold every image at the working size.
        shapes = attributes.get(_SHAPES_ATTRIBUTE)
        index = self._files.rows[row.index]
        height, width = shapes[index] if shapes else row.shape
        planes = self._read_chunk(index)[0, :, :height, :width]
        rgb: Any = cv2.merge(list(planes[:_MASK_PLANE]))
        if not row.mask_hash:
            return rgb, None
        if (height, width) == row.shape:
            return rgb, planes[_MASK_PLANE] != 0
        return rgb, _decode_mask(attributes[_MASKS_ATTRIBUTE][str(index)], row.shape)

    def _read_chunk(self, chunk_index: int) -> NDArray[Any]:
        files = self._files
        try:
            index_data = files.get_shard_range(locate_index(files.shard_bytes, self._chunk_count))
            data = decode_chunk(
                files.get_shard_range(locate_chunk(index_data, chunk_index)), self._compressor
            )
        except RuntimeError as error:
            raise _make_damage_error(self._shard_url, "does not match its checksum") from error
        dtype = np.dtype(self._metadata["data_type"]).newbyteorder("<")
        return np.frombuffer(data, dtype).reshape(self._chunk_shape)


def open_array(store: Store, name: str) -> StoredArray:
    """Download an array that the state of `store` uses."""
    return StoredArray(store.storage, name, store.state.arrays[name])


def iter_pixels(
    storage: StorageBackend, images: Iterable[tuple[ImageRow, ArrayInfo]]
) -> Iterator[ImagePixels]:
    """Yield `StoredArray.read_pixels` of each image. Consecutive images of one array share a download."""
    for (name, info), group in groupby(images, lambda image: (image[0].array, image[1])):
        rows = [row for row, _ in group]
        yield from map(StoredArray(storage, name, info, [row.index for row in rows]).read_pixels, rows)


def read_thumbnails(storage: StorageBackend, name: str, info: ArrayInfo) -> list[bytes]:
    """Return the packed sign thumbnail of each image in a pixel array, without downloading its shard."""
    return _read_array_files(storage, name, info, with_shard=False).get_thumbnails()


def _encode_mask(mask: NDArray[np.bool_]) -> str:
    return base64.b64encode(zlib.compress(np.packbits(mask).data, 3)).decode()


def _decode_mask(encoded: str, shape: tuple[int, int]) -> NDArray[np.bool_]:
    packed = np.frombuffer(zlib.decompress(base64.b64decode(encoded)), np.uint8)
    return np.unpackbits(packed, count=shape[0] * shape[1]).view(bool).reshape(shape)


def _iter_padded_planes(images: list[ImagePixels], height: int, width: int) -> Iterator[NDArray[np.uint8]]:
    while images:
        rgb, mask = images.pop(0)
        padded = np.zeros((_PLANE_COUNT, height, width), np.uint8)
        unpadded = padded[:, : rgb.shape[0], : rgb.shape[1]]
        unpadded[:_MASK_PLANE] = cv2.split(rgb)
        if mask is not None and mask.shape == rgb.shape[:2]:
            unpadded[_MASK_PLANE] = mask
        yield padded


def _build_compressor(codec_metadata: dict[str, Any]) -> Codec:
    options = codec_metadata["configuration"]
    if codec_metadata["name"] == "zstd":
        return numcodecs.Zstd(**options)
    # Blosc would otherwise start a thread pool when it is called from the main thread.
    numcodecs.blosc.use_threads = False
    return numcodecs.Blosc(
        options["cname"], options["clevel"], numcodecs.Blosc.BITSHUFFLE, options["blocksize"]
    )


def _write_array(
    storage: StorageBackend,
    prefix: str,
    chunk_values: Iterable[NDArray[Any]],
    codec_metadata: dict[str, Any],
    **array_options: Any,
) -> tuple[str, ArrayInfo]:
    import zarr

    buffers: dict[str, Any] = {}
    zarr.create_array(
        zarr.storage.MemoryStore(buffers),
        shards=array_options["shape"],
        compressors=(codec_metadata, {"name": "crc32c"}),
        chunk_key_encoding={"name": "default", "separator": "."},
        **array_options,
    )
    name = f"{prefix}-{uuid.uuid4().hex}"
    shard_key = _SHARD_KEYS[prefix]
    metadata = buffers[_METADATA_KEY].to_bytes()
    shard = encode_shard(chunk_values, _build_compressor(codec_metadata))
    storage.create(f"arrays/{name}/{shard_key}", shard)
    storage.create(f"arrays/{name}/{_METADATA_KEY}", metadata)
    return name, ArrayInfo(len(shard), zlib.crc32(metadata))


def _read_array_files(
    storage: StorageBackend, name: str, info: ArrayInfo, *, with_shard: bool
) -> _ArrayFiles:
    shard_key = _SHARD_KEYS[name.partition("-")[0]]
    keys = [_METADATA_KEY, shard_key] if with_shard else [_METADATA_KEY]
    move, contents = read_following_moves(
        storage, name, lambda name: [f"arrays/{name}/{key}" for key in keys]
    )
    if move and move.info:
        name = move.target
        info = move.info
    urls = [f"{storage.url}/arrays/{name}/{key}" for key in keys]
    if None in contents:
        if is_array_retired(storage, name):
            raise RetiredArrayError(
                f"{storage.url} has changed since it was opened, and no longer holds {name}. "
                "Open the store again, or run the command again."
            )
        raise _make_damage_error(urls[-1] if contents[-1] is None else urls[0], "is missing")
    metadata_bytes = contents[0] or b""
    shard = (contents[-1] or b"") if with_shard else b""
    if with_shard and len(shard) != info.shard_bytes:
        raise _make_damage_error(urls[-1], f"has {len(shard)} bytes, but {info.shard_bytes} were written")
    if zlib.crc32(metadata_bytes) != info.metadata_crc:
        raise _make_damage_error(urls[0], "does not match its checksum")
    metadata = json.loads(metadata_bytes)
    rows = range(move.start, move.stop) if move else range(metadata["shape"][0])
    return _ArrayFiles(metadata, shard, f"arrays/{name}/{shard_key}", info.shard_bytes, rows)


def _read_image_chunks(
    storage: StorageBackend, name: str, info: ArrayInfo, image_indices: Collection[int]
) -> _ArrayFiles | None:
    """Return None if the shard is damaged or has just been deleted. Reading it whole then tells which."""
    files = _read_array_files(storage, name, info, with_shard=False)

    def read_parts(ranges: list[ByteRange]) -> None:
        for (start, stop), data in zip(ranges, storage.read_ranges(files.shard_name, ranges), strict=True):
            if data is None or len(data) != stop - start:
                raise EOFError(files.shard_name)
            files.shard_parts[start, stop] = data

    with suppress(EOFError, RuntimeError):
        index_range = locate_index(files.shard_bytes, files.metadata["shape"][0])
        read_parts([index_range])
        read_parts(
            [locate_chunk(files.shard_parts[index_range], files.rows[index]) for index in image_indices]
        )
        return files
    return None


def _make_damage_error(url: str, problem: str) -> DamagedArrayError:
    return DamagedArrayError(
        f"The store is damaged: {url} {problem}. Rebuild it with `jobs.extract --repair`."
    )
