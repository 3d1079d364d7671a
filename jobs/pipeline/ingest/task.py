"""The ingest task: a worker decodes files, writes one pixel array, and returns the changes to commit."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from cluster.watchdog import enforce_timeout
from features.image.content import is_blank_or_grayscale
from features.image.loading import warm_up_decoders
from features.image.resample import resize_mask
from features.kernels import is_numba_loaded
from jobs.archive.images import READER_VERSION
from jobs.archive.images.decoding import DecodedImage
from jobs.archive.images.loading import LoadFailure, load_images
from jobs.execution.batching import MIN_IMAGES_PER_WORKER
from jobs.execution.worker_setup import configure_worker_process
from jobs.pipeline.ingest.item import IngestItem, StoredImage, get_origin
from jobs.pipeline.ingest.replacement import (
    ImageIdentity,
    build_replacement_row,
    format_id_conflict,
    is_reread,
    is_row_invalidated,
    is_same_image,
    may_become_origin,
    update_annotation,
)
from jobs.pipeline.task_result import TaskResult
from jobs.schema.signature import Signature, compute_signature
from jobs.settings.model import Settings
from jobs.store.arrays import ImagePixels, StoredArray, read_thumbnails, write_pixels
from jobs.store.erased import ErasedImages
from jobs.store.errors import DamagedArrayError
from jobs.store.records import Commit, ImageRow, SkippedFile
from jobs.store.storage import StorageBackend

NewImageCallback = Callable[[ImageRow, ImagePixels], None]


@dataclass(frozen=True)
class IngestTask:
    """A picklable function from a batch of `IngestItem` to its `TaskResult`."""

    storage: StorageBackend
    settings: Settings
    erased: ErasedImages
    run_number: int
    hang_seconds: float
    """Timeout for loading one image."""
    concurrent_batch_count: int
    """Number of batches that share the API's request limit."""

    def __call__(
        self, items: Sequence[IngestItem], on_new_image: NewImageCallback | None = None
    ) -> TaskResult:
        """Ingest `items`. `on_new_image` gets the row and the working-size pixels of each new image ID."""
        configure_worker_process()
        # Compilation must not count towards an image's timeout. A few images do not repay importing numba.
        if is_numba_loaded() or len(items) >= MIN_IMAGES_PER_WORKER:
            warm_up_decoders()
        start_time = time.process_time()
        batch = _IngestBatch(self, on_new_image)
        images = load_images(
            [item.entry for item in items],
            self.settings.size,
            self.settings.archive,
            concurrent_batch_count=self.concurrent_batch_count,
        )
        for item in items:
            with enforce_timeout(self.hang_seconds):
                image = next(images)
            if isinstance(image, LoadFailure):
                batch.add_failure(item, image)
            else:
                batch.add_image(item, image)
        result = batch.write_array()
        result.cpu_seconds["ingest"] = time.process_time() - start_time
        return result


def build_skip_commit(
    item: IngestItem, reason: str | None, *, retry: bool = False, compared_with: str | None = None
) -> Commit:
    """Build the commit for a file that gives no row. A stored row with its ID only gets the new annotation.

    Parameters
    ----------
    item : IngestItem
    reason : str or None
        Why the file failed. None for a duplicate of the stored image, which is not a failure.
    retry : bool
        Whether the next run reads the file again even if it is unchanged.
    compared_with : str, optional
        Content hash of the stored image that the file duplicates or conflicts with.
    """
    entry = item.entry
    skipped_file = SkippedFile(
        id=entry.id,
        origin=get_origin(entry),
        reason=reason or "",
        retry=retry,
        compared_with=compared_with or "",
        reader_version=READER_VERSION,
    )
    commit = Commit(skipped_files={entry.image.url: skipped_file})
    if item.stored and item.stored.row.annotation != item.annotation:
        commit.images[entry.id] = update_annotation(
            item.stored.row, item.annotation, accept_replaced=item.accept_replaced
        )
    return commit


class _IngestBatch:
    """Accumulates the rows and pixels of one task."""

    def __init__(self, task: IngestTask, on_new_image: NewImageCallback | None) -> None:
        self._task = task
        self._on_new_image = on_new_image
        self._result = TaskResult()
        self._commit = self._result.commit
        self._unwritten_rows: list[ImageRow] = []
        self._pixels: list[ImagePixels] = []
        self._thumbnails: list[bytes] = []
        self._erased_urls: list[str] = []
        self._last_read_array: dict[str, StoredArray] = {}

    def add_failure(self, item: IngestItem, failure: LoadFailure) -> None:
        self._skip_file(item, failure.reason, retry=failure.retry)
        if failure.is_content_rejected and item.stored and is_row_invalidated(item.entry, item.stored):
            self._commit.images[item.entry.id] = None
            self._commit.extraction_failures[item.entry.id] = None

    def add_image(self, item: IngestItem, image: DecodedImage) -> None:
        stored = item.stored
        is_stored_content = stored is not None and stored.row.content_hash == image.content_hash
        if not is_stored_content and self._task.erased.contains_content(image.content_hash):
            self._add_erased_image(item)
            return
        signature = compute_signature(image.rgb)
        row = self._build_row(item, image, signature)
        self._commit.skipped_files[row.origin.url] = None
        if stored is None:
            self._queue_pixels(row, image.unenlarged_rgb, image.mask, signature)
            if self._on_new_image:
                self._on_new_image(row, (image.rgb, image.mask))
        else:
            self._replace_row(item, stored, image, row, signature)

    def write_array(self) -> TaskResult:
        """Write the queued pixels, and return the result of the batch."""
        if self._unwritten_rows:
            array_name, array_info = write_pixels(self._task.storage, self._pixels, self._thumbnails)
            self._commit.arrays[array_name] = array_info
            for index, row in enumerate(self._unwritten_rows):
                self._commit.images[row.id] = replace(row, array=array_name, index=index)
        if self._erased_urls:
            self._commit.erased = self._task.erased.make_update(urls=self._erased_urls)
            self._result.erased_count = len(self._erased_urls)
        return self._result

    def _add_erased_image(self, item: IngestItem) -> None:
        url = item.entry.image.url
        if item.stored and item.stored.row.origin.url == url:
            # Blocking this URL would also block the file that the row was read from, once it is restored.
            self._skip_file(item, f"{url}: the file now holds an erased image; restore or delete it")
        else:
            self._commit.skipped_files[url] = None
            self._erased_urls.append(url)

    def _replace_row(
        self,
        item: IngestItem,
        stored: StoredImage,
        image: DecodedImage,
        decoded_row: ImageRow,
        signature: Signature,
    ) -> None:
        stored_row = stored.row
        url = decoded_row.origin.url
        is_correction = is_reread(item.entry, stored)
        is_same = is_correction or is_same_image(
            ImageIdentity(image.content_hash, signature), self._read_identity(stored, image)
        )
        is_other_url = url != stored_row.origin.url
        if is_other_url and not may_become_origin(item.entry, decoded_row, stored, is_same=is_same):
            reason = None if is_same else format_id_conflict(url, stored_row.origin.url)
            self._skip_file(item, reason, compared_with=stored_row.content_hash)
            return

        row = build_replacement_row(
            stored_row, decoded_row, is_same=is_same, accept_replaced=item.accept_replaced
        )
        is_changed = row.content_hash != stored_row.content_hash or row.mask_hash != stored_row.mask_hash
        if is_changed or stored.is_damaged:
            try:
                mask = self._select_mask(row, stored, image)
            except DamagedArrayError:
                reason = (
                    f"{url}: its mask {stored_row.origin.mask_url or 'file'} is missing, and the stored copy "
                    "is damaged; restore the mask and run with --repair"
                )
                self._skip_file(item, reason, retry=True)
                return
            self._queue_pixels(row, image.unenlarged_rgb, mask, signature)
        else:
            self._commit.images[row.id] = replace(row, array=stored_row.array, index=stored_row.index)

        if is_other_url:
            self._commit.skipped_files[stored_row.origin.url] = SkippedFile(
                row.id,
                stored_row.origin,
                compared_with=stored_row.content_hash,
                reader_version=stored_row.reader_version,
            )
        if is_correction and is_changed:
            self._result.corrected_ids.append(row.id)
        # An older release computed features for blank images and did not flag grayscale ones.
        if stored_row.reader_version < READER_VERSION and is_blank_or_grayscale(image.rgb):
            self._result.stale_ids.add(row.id)

    def _build_row(self, item: IngestItem, image: DecodedImage, signature: Signature) -> ImageRow:
        """Build the row that the file would have in an empty store. `write_array` sets its location."""
        perceptual_hash, _ = signature
        return ImageRow(
            id=item.entry.id,
            origin=get_origin(item.entry),
            content_hash=image.content_hash,
            perceptual_hash=perceptual_hash,
            width=image.width,
            height=image.height,
            orientation=image.orientation,
            shape=(image.rgb.shape[0], image.rgb.shape[1]),
            array="",
            index=0,
            first_run_number=self._task.run_number,
            annotation=item.annotation,
            mask_hash=image.mask_hash or "",
            reader_version=READER_VERSION,
            mask_reader_version=READER_VERSION,
        )

    def _read_identity(self, stored: StoredImage, image: DecodedImage) -> ImageIdentity:
        """Return the stored image's identity. Its thumbnail is read only if the content hashes differ."""
        row = stored.row
        if row.content_hash == image.content_hash:
            return ImageIdentity(row.content_hash, None)
        try:
            thumbnail = read_thumbnails(self._task.storage, row.array, stored.array_info)[row.index]
        except DamagedArrayError:
            return ImageIdentity(row.content_hash, None)
        return ImageIdentity(row.content_hash, (row.perceptual_hash, thumbnail))

    def _select_mask(
        self, row: ImageRow, stored: StoredImage, image: DecodedImage
    ) -> NDArray[np.bool_] | None:
        """Return the mask that `row.mask_hash` refers to: the decoded one, or else the stored one."""
        if not row.mask_hash:
            return None
        if image.mask is not None:
            return image.mask
        array_name = stored.row.array
        if array_name not in self._last_read_array:
            array = StoredArray(self._task.storage, array_name, stored.array_info)
            self._last_read_array = {array_name: array}
        _, mask = self._last_read_array[array_name].read_pixels(stored.row)
        assert mask is not None
        return resize_mask(mask, row.shape)

    def _queue_pixels(
        self, row: ImageRow, rgb: NDArray[np.uint8], mask: NDArray[np.bool_] | None, signature: Signature
    ) -> None:
        _, thumbnail = signature
        self._unwritten_rows.append(row)
        self._pixels.append((rgb, mask))
        self._thumbnails.append(thumbnail)

    def _skip_file(
        self, item: IngestItem, reason: str | None, *, retry: bool = False, compared_with: str | None = None
    ) -> None:
        commit = build_skip_commit(item, reason, retry=retry, compared_with=compared_with)
        self._commit.skipped_files.update(commit.skipped_files)
        self._commit.images.update(commit.images)
