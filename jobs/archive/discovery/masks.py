"""Pairs masks with images."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby

from msgspec import Struct
from msgspec.structs import replace

from jobs.archive import filenames
from jobs.archive.access.read_log import ReadLog
from jobs.archive.catalog import FileRef
from jobs.archive.discovery.inventory import LABELME_EXPORT_SUFFIX, Inventory, MaskFile
from jobs.archive.discovery.mask_detection import select_polygon_masks
from jobs.archive.discovery.matching import ImageIndex, ImageReference, select_ambiguous_ids

_UNMATCHED_REASON = "mask matched no image; name it as its image, or <id>_segmentation"
_AMBIGUOUS_REASON = "mask matched several images"
_SUPERSEDED_REASON = "another mask of the same image takes precedence"
_OTHER_JSON_REASON = "JSON file that is not the labelme annotation of an image"


class MaskPairing(Struct, frozen=True, gc=False):
    """The mask fields of a `CatalogEntry`."""

    mask: FileRef | None = None
    problem: str | None = None
    alternative_masks: tuple[FileRef, ...] = ()


@dataclass
class PairingResult:
    pairings: dict[str, MaskPairing]
    """The masks by image ID."""
    unused: dict[str, str]
    """Why each remaining mask or JSON file is not used, by URL."""


def pair_masks(
    source_inventory: Inventory,
    mask_inventories: Sequence[Inventory],
    index: ImageIndex,
    read_log: ReadLog,
) -> PairingResult:
    """Select the mask of each image.

    Parameters
    ----------
    source_inventory : Inventory
        The files in the sources. Their masks apply only to the images around them.
    mask_inventories : sequence of Inventory
        The files at each `--masks` location. A later location overrides earlier ones and the sources.
    index : ImageIndex
        The listed and the stored images.
    read_log : ReadLog
        Reads JSON files.
    """
    pairings: dict[str, MaskPairing] = {}
    masks_with_reasons: list[tuple[list[MaskFile], str]] = []
    for inventory in (source_inventory, *mask_inventories):
        masks = inventory.masks + select_polygon_masks(inventory.json_files, index.has_stem, read_log)
        masks_by_reason = _pair_location(
            masks, index, pairings, restrict_to_directory=inventory is source_inventory
        )
        masks_with_reasons.append((inventory.json_files, _OTHER_JSON_REASON))
        masks_with_reasons += zip(masks_by_reason.values(), masks_by_reason, strict=True)
    used_urls = {pairing.mask.url for pairing in pairings.values() if pairing.mask}
    used_urls.update(file.url for pairing in pairings.values() for file in pairing.alternative_masks)
    unused = {
        mask.file.url: reason
        for masks, reason in masks_with_reasons
        for mask in masks
        if mask.file.url not in used_urls
    }
    return PairingResult(pairings, unused)


def _pair_location(
    masks: list[MaskFile], index: ImageIndex, pairings: dict[str, MaskPairing], *, restrict_to_directory: bool
) -> dict[str, list[MaskFile]]:
    """Update `pairings` with one location. Return its masks by the reason that applies if they are unused."""
    references = list(_iter_references(masks, index))
    matches = index.match_references(references, restrict_to_directory=restrict_to_directory)
    masks_by_reason: defaultdict[str, list[MaskFile]] = defaultdict(list)
    first_masks: dict[str, MaskFile] = {}
    competing_masks: dict[str, list[MaskFile]] = {}
    for mask, reference, image_ids in zip(masks, references, matches, strict=True):
        if len(image_ids) == 1:
            if (first_mask := first_masks.setdefault(image_ids[0], mask)) is not mask:
                competing_masks.setdefault(image_ids[0], [first_mask]).append(mask)
            masks_by_reason[_SUPERSEDED_REASON].append(mask)
        elif image_ids:
            problem = (
                f"the mask {mask.file.url} matches both {image_ids[0]} and {image_ids[1]}; "
                "put the masks in subdirectories with the same names as those of the images"
            )
            for image_id in select_ambiguous_ids(image_ids, reference.stem):
                pairings[image_id] = MaskPairing(problem=problem)
            masks_by_reason[_AMBIGUOUS_REASON].append(mask)
        else:
            masks_by_reason[_UNMATCHED_REASON].append(mask)
    del references, matches
    pairings.update((image_id, MaskPairing(mask.file)) for image_id, mask in first_masks.items())
    pairings.update((image_id, _select_masks(masks)) for image_id, masks in competing_masks.items())
    return masks_by_reason


def _iter_references(masks: list[MaskFile], index: ImageIndex) -> Iterator[ImageReference]:
    for directory, directory_masks in groupby(masks, lambda mask: mask.directory):
        path = directory.relative_path
        title = directory.root.rpartition("/")[2]
        directory_names = filenames.normalize_directory_names(path)
        is_export = bool(path) and path[-1].endswith(LABELME_EXPORT_SUFFIX)
        for mask in directory_masks:
            # The mask's own stem comes first, because an image may itself be named `arm_lesion`.
            stem = mask.stem
            if mask.target_stems and not index.has_stem(stem):
                stem = mask.target_stems[0]
                if len(mask.target_stems) > 1:
                    stem = next(filter(index.has_stem, mask.target_stems), stem)
            if is_export and path[-1] == stem + LABELME_EXPORT_SUFFIX:
                # This directory names the image, which is outside it.
                yield ImageReference(stem, filenames.normalize_directory_names(path[:-1]), directory, title)
            else:
                yield ImageReference(stem, directory_names, directory, title)


def _select_masks(masks: list[MaskFile]) -> MaskPairing:
    ranks = [(mask.priority, bool(mask.target_stems)) for mask in masks]
    first, *alternatives = [mask.file for mask, rank in zip(masks, ranks, strict=True) if rank == max(ranks)]
    # The worker selects among them, so a change in any of them must change the version.
    file_version = "+".join(file.file_version for file in (first, *alternatives))
    return MaskPairing(replace(first, file_version=file_version), alternative_masks=tuple(alternatives))
