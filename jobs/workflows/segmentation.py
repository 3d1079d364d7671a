"""The segment workflow: automatic masks as PNG files."""

import io
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from urllib.parse import quote

from imagecodecs import PNG, png_encode
from PIL import ExifTags, Image
from PIL.PngImagePlugin import putchunk

from features.image.morphology import upscale_mask
from features.segmentation import segment_image
from jobs.archive.images.loading import DecodedImage
from jobs.errors import OverwriteError, UserError
from jobs.io.atomic import resolve_output_path
from jobs.io.legacy_outputs import MASK_SOFTWARE
from jobs.io.output_directory import make_output_directory
from jobs.io.overwrite import OutputGuard
from jobs.io.types import Cluster, Config, Location, Locations, Overrides, to_string_list
from jobs.pipeline.map_images import ImageFailure, map_images
from jobs.schema.results.outputs import SegmentationResult
from jobs.settings.loading import load_settings

_MAX_FILENAME_BYTES = 255
_PNG_HEADER_BYTES = 33
"""The signature and the IHDR chunk."""


@dataclass(frozen=True)
class EncodedMask:
    png: bytes
    is_low_confidence: bool


def run_segmentation(
    *,
    sources: Locations,
    out: Location,
    config: Config,
    overrides: Overrides,
    workers: int | None,
    cluster: Cluster,
    strict: bool,
    overwrite: bool,
) -> SegmentationResult:
    """Segment every image and write its mask. See `jobs.segment.segment`."""
    settings = load_settings(config, overrides)
    output_directory = make_output_directory(out)
    guard = OutputGuard("segment", overwrite=overwrite, inputs=to_string_list(sources))
    written_count = 0
    failure_reasons = {}
    low_confidence_ids = []
    function = partial(compute_mask_png, segmenter=settings.segmenter)
    masks = map_images(function, sources, None, settings, cluster, workers)
    for image_id, mask in masks:
        if isinstance(mask, ImageFailure):
            failure_reasons[image_id] = mask.reason
        elif reason := write_mask(guard, output_directory, image_id, mask.png):
            failure_reasons[image_id] = reason
        else:
            written_count += 1
            if mask.is_low_confidence:
                low_confidence_ids.append(image_id)
    result = SegmentationResult(
        out=str(output_directory),
        segmenter=settings.segmenter,
        images=written_count + len(failure_reasons),
        segmented=written_count,
        low_confidence=sorted(low_confidence_ids),
        failed=[{"id": image_id, "reason": reason} for image_id, reason in sorted(failure_reasons.items())],
        unused=masks.unused,
    )
    if not written_count:
        first_failure = "".join(f" {item['id']}: {item['reason']}" for item in result["failed"][:1])
        raise UserError(f"No mask was written.{first_failure or ' Check the sources.'}", result=result)
    if strict and failure_reasons:
        raise UserError(f"{len(failure_reasons):,} images failed, and --strict is set.", result=result)
    return result


def compute_mask_png(image: DecodedImage, segmenter: str) -> EncodedMask:
    """Segment an image on a worker. Only the PNG is returned, so workers need no access to `--out`."""
    segmentation = segment_image(image.rgb, segmenter)
    chunks = io.BytesIO()
    putchunk(chunks, b"tEXt", f"Software\0{MASK_SOFTWARE}".encode())
    if image.orientation != 1:
        # A viewer that rotates the image then rotates the mask with it.
        exif = Image.Exif()
        exif[ExifTags.Base.Orientation] = image.orientation
        putchunk(chunks, b"eXIf", exif.tobytes().removeprefix(b"Exif\0\0"))
    # Pillow would try several filters on each row, which takes three times as long.
    mask = upscale_mask(segmentation.mask, image.width, image.height)
    png = bytes(png_encode(mask, level=1, filter=PNG.FILTER.NONE, strategy=PNG.STRATEGY.RLE))
    png = png[:_PNG_HEADER_BYTES] + chunks.getvalue() + png[_PNG_HEADER_BYTES:]
    return EncodedMask(png, segmentation.low_confidence)


def write_mask(guard: OutputGuard, output_directory: Path, image_id: str, png: bytes) -> str | None:
    """Write one mask. Return None, or the reason if this mask alone cannot be written."""
    path = output_directory / get_mask_filename(image_id)
    if any(len(part.encode(errors="replace")) > _MAX_FILENAME_BYTES for part in path.parts):
        return f"the mask's filename would exceed {_MAX_FILENAME_BYTES} bytes; rename the image"
    if not resolve_output_path(path).is_relative_to(output_directory):
        return f"{path} is a symbolic link to a location outside --out; remove it"
    try:
        with guard.write(path) as temporary_path:
            temporary_path.write_bytes(png)
    except OverwriteError as error:
        return str(error)
    return None


def get_mask_filename(image_id: str) -> str:
    """Return the mask's relative path. An ID that is not a safe relative path is percent-encoded."""
    directory_names = image_id.split("/")[:-1]
    is_safe = all(name.strip(". ") for name in directory_names) and set("\\:\0").isdisjoint(image_id)
    stem = image_id if is_safe else quote(image_id, safe="", errors="surrogateescape")
    return f"{stem}_segmentation.png"
