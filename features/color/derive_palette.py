"""Derive a color palette from lesion images by median cut, and print it as JSON. No diagnosis is read."""

import csv
import json
from collections.abc import Iterable
from pathlib import Path

import click
import numpy as np

from features.color.median_cut import apply_median_cut, sort_by_luminance
from features.color.palette import MAX_PALETTE_SIZE, MIN_PALETTE_SIZE
from features.image.loading import load_working_image
from features.measures.color_spaces import LEVEL_STEP, split_planes
from features.measures.regions import Regions

_SAMPLES_PER_LESION = 500
_DEFAULT_COLOR_COUNT = 23
_DIRECTORY = click.Path(exists=True, file_okay=False, path_type=Path)


def derive_palette(
    path_pairs: Iterable[tuple[Path, Path]], color_count: int = _DEFAULT_COLOR_COUNT
) -> list[list[int]]:
    """Apply median cut to an equal number of pixels from each lesion.

    Parameters
    ----------
    path_pairs : iterable of (Path, Path)
        Image and mask files.
    color_count : int

    Returns
    -------
    list of [R, G, B]
        From dark to light. Shorter than `color_count` if the sample has fewer distinct colors.

    Raises
    ------
    ValueError
        If no mask contains a lesion pixel.
    """
    samples = []
    for image_path, mask_path in path_pairs:
        rgb, lesion_mask = load_working_image(image_path, mask_path, size=None)
        pixels = rgb[lesion_mask]
        if len(pixels):
            samples.append(pixels[np.linspace(0, len(pixels) - 1, _SAMPLES_PER_LESION).astype(int)])
    if not samples:
        raise ValueError("Cannot derive a palette: every mask is empty.")
    planes = split_planes(np.array(samples))
    mask = np.ones(planes.shape[1:], bool)
    (histograms,) = Regions.from_labels(mask).compute_histograms(planes)
    bins = apply_median_cut(planes, mask, histograms, LEVEL_STEP["rgb"], color_count)
    _, mean_colors = sort_by_luminance(bins, planes)
    return np.rint(mean_colors).astype(int).tolist()


@click.command(context_settings={"help_option_names": ["-h", "--help"]})
@click.argument("image_directory", metavar="IMAGES", type=_DIRECTORY)
@click.argument("mask_directory", metavar="MASKS", type=_DIRECTORY)
@click.option(
    "--ids",
    "ids_path",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="Use only the image IDs in the first column of this CSV file.",
)
@click.option(
    "--colors",
    "color_count",
    type=click.IntRange(MIN_PALETTE_SIZE, MAX_PALETTE_SIZE),
    default=_DEFAULT_COLOR_COUNT,
    show_default=True,
    help="Number of colors.",
)
def print_palette(
    image_directory: Path, mask_directory: Path, ids_path: Path | None, color_count: int
) -> None:
    """Print a palette as JSON, from the files IMAGES/<id>.* and MASKS/<id>_segmentation.*."""
    mask_paths = {path.stem.lower().removesuffix("_segmentation"): path for path in mask_directory.glob("*")}
    image_paths = [path for path in sorted(image_directory.glob("*")) if path.stem.lower() in mask_paths]
    if ids_path:
        image_ids = {row[0] for row in csv.reader(ids_path.read_text("utf-8-sig").splitlines()) if row}
        image_paths = [path for path in image_paths if path.stem in image_ids]
    if not image_paths:
        raise click.UsageError(f"No selected image in {image_directory} has a mask in {mask_directory}.")
    path_pairs = ((path, mask_paths[path.stem.lower()]) for path in image_paths)
    try:
        palette = derive_palette(path_pairs, color_count)
    except ValueError as error:
        raise click.ClickException(str(error)) from error
    click.echo(json.dumps(palette))


if __name__ == "__main__":
    print_palette()
