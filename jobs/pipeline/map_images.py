"""Applies a function to every image of some sources, without a store."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Generic, TypeVar

from cluster.progress import track_progress
from cluster.watchdog import enforce_timeout
from jobs.archive.catalog import CatalogEntry
from jobs.archive.images.decoding import DecodedImage
from jobs.archive.images.loading import LoadFailure, is_from_api, load_images
from jobs.archive.scan import build_catalog
from jobs.errors import SourceError
from jobs.execution.batching import compute_batch_size, pack_batches
from jobs.execution.worker_setup import configure_worker_process, format_image_failure, warm_up_worker
from jobs.io.types import Cluster, Locations, to_string_list
from jobs.pipeline.ingest.replacement import ImageIdentity, format_id_conflict, is_same_image
from jobs.pipeline.ingest.scan import format_unavailable_location
from jobs.pipeline.results import list_unused_inputs
from jobs.schema.annotation import Annotation
from jobs.schema.results.pipeline import UnusedInput
from jobs.schema.signature import compute_signature
from jobs.settings.model import Settings

Result = TypeVar("Result")
EntryGroup = list[CatalogEntry]
"""The files that have one image ID."""

_MIN_IMAGES_FOR_WORKERS = 48
"""Fewer images are processed in this process, in less time than workers take to start."""


@dataclass(frozen=True)
class ImageFailure:
    """Why an image has no result."""

    reason: str


@dataclass(frozen=True)
class MappedImages(Generic[Result]):
    """A single-use iterable of `(image_id, result)`, in no fixed order. Iterating it does the work."""

    unused: list[UnusedInput]
    """What the sources hold that is not used."""
    annotations: Mapping[str, Annotation]
    """What the label tables say about each image, by ID."""
    results: Iterator[tuple[str, Result | ImageFailure]]

    def __iter__(self) -> Iterator[tuple[str, Result | ImageFailure]]:
        return self.results


def map_images(
    function: Callable[[DecodedImage], Result],
    sources: Locations,
    masks: Locations | None,
    settings: Settings,
    cluster: Cluster = None,
    workers: int | None = None,
    *,
    families: Sequence[str] = (),
    labels: Locations | None = None,
) -> MappedImages[Result]:
    """List the images of `sources`, and apply `function` to each one lazily.

    Parameters
    ----------
    function : callable
        It must be picklable. An exception that it raises fails that image only, unless the exception is
        `Unavailable` or a `UserError`.
    sources, masks : locations
    settings : Settings
    cluster, workers : optional
        As for `jobs.extract`. If neither is given, a few images are processed in this process.
    families : sequence of str
        The families whose kernels `function` needs. One worker compiles them for all.
    labels : locations, optional
        Label tables, in addition to those in the sources.

    Returns
    -------
    MappedImages
        Each image ID occurs once, with the function's result or an `ImageFailure`.

    Raises
    ------
    SourceError
        If a location cannot be read.
    """
    catalog = build_catalog(
        to_string_list(sources),
        to_string_list(masks),
        to_string_list(labels),
        archive_settings=settings.archive,
        label_settings=settings.labels,
    )
    if catalog.unreachable:
        raise SourceError(format_unavailable_location(*next(iter(catalog.unreachable.items()))))
    entries_by_id: defaultdict[str, EntryGroup] = defaultdict(list)
    for entry in catalog.entries:
        entries_by_id[entry.id].append(entry)
    groups = list(entries_by_id.values())
    if cluster or workers or len(groups) >= _MIN_IMAGES_FOR_WORKERS:
        results = _map_on_workers(function, groups, settings, cluster, workers, families)
    else:
        results = _map_groups(function, groups, settings, concurrent_batch_count=1)

    def iter_results() -> Iterator[tuple[str, Result | ImageFailure]]:
        for image_id, reason in catalog.left_out.items():
            yield image_id, ImageFailure(f"left out: {reason}")
        yield from results

    return MappedImages(list_unused_inputs(catalog), catalog.annotations, iter_results())


@dataclass(frozen=True)
class _MapTask(Generic[Result]):
    function: Callable[[DecodedImage], Result]
    settings: Settings
    families: Sequence[str]
    concurrent_batch_count: int
    hang_seconds: float

    def __call__(self, groups: Sequence[EntryGroup]) -> list[tuple[str, Result | ImageFailure]]:
        configure_worker_process()
        if self.families:
            warm_up_worker(self.families, self.settings)
        lazy_results = _map_groups(self.function, groups, self.settings, self.concurrent_batch_count)
        results = []
        for _ in groups:
            with enforce_timeout(self.hang_seconds):
                results.append(next(lazy_results))
        return results


def _map_on_workers(
    function: Callable[[DecodedImage], Result],
    groups: list[EntryGroup],
    settings: Settings,
    cluster: Cluster,
    workers: int | None,
    families: Sequence[str],
) -> Iterator[tuple[str, Result | ImageFailure]]:
    from cluster.batches import CrashedItem, map_batches
    from jobs.execution.pool import CRASH_REASON, start_workers

    with start_workers(settings, cluster, workers, images=len(groups)) as pool:
        pool.check_sources([group[0] for group in groups])
        if families:
            pool.warm_up(families)
        uses_api = any(is_from_api(group[0]) for group in groups)
        max_concurrent_batches = pool.api_batches if uses_api else None
        task = _MapTask(function, settings, families, max_concurrent_batches or 1, pool.hang_seconds)
        batch_size = compute_batch_size(
            len(groups), max_concurrent_batches or pool.monitor.capacity, settings
        )
        outcomes = map_batches(
            pool.monitor,
            "process_images",
            task,
            pack_batches([groups], batch_size),
            max_concurrent_batches=max_concurrent_batches,
        )
        with track_progress("process", len(groups), "images") as advance:
            for outcome in outcomes:
                if isinstance(outcome, CrashedItem):
                    advance(1)
                    yield outcome.item[0].id, ImageFailure(CRASH_REASON)
                else:
                    advance(len(outcome.result))
                    yield from outcome.result


def _map_groups(
    function: Callable[[DecodedImage], Result],
    groups: Sequence[EntryGroup],
    settings: Settings,
    concurrent_batch_count: int,
) -> Iterator[tuple[str, Result | ImageFailure]]:
    images = load_images(
        list(chain.from_iterable(groups)),
        settings.size,
        settings.archive,
        concurrent_batch_count=concurrent_batch_count,
    )
    for group in groups:
        image = _select_image(group, [next(images) for _ in group])
        try:
            result = image if isinstance(image, ImageFailure) else function(image)
        except Exception as error:
            result = ImageFailure(format_image_failure(error))
        yield group[0].id, result


def _select_image(group: EntryGroup, images: list[DecodedImage | LoadFailure]) -> DecodedImage | ImageFailure:
    """Return the first decoded image of `group`, unless another file holds a different image."""
    decoded_images = {
        entry.image.url: image
        for entry, image in zip(group, images, strict=True)
        if isinstance(image, DecodedImage)
    }
    if not decoded_images:
        return ImageFailure(next(image.reason for image in images if isinstance(image, LoadFailure)))
    (first_url, first_image), *others = decoded_images.items()
    for url, image in others:
        if not is_same_image(_compute_identity(image), _compute_identity(first_image)):
            return ImageFailure(format_id_conflict(url, first_url))
    return first_image


def _compute_identity(image: DecodedImage) -> ImageIdentity:
    return ImageIdentity(image.content_hash, compute_signature(image.rgb))
