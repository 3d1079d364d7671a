"""Score each segmenter by the Jaccard index against reference masks, at the images' full resolution."""

import argparse
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from isic_directory import find_file_pairs

from features.errors import NoLesion
from features.image.loading import load_working_image
from features.image.morphology import upscale_mask
from features.image.resample import resize_to_working_size
from features.kernels import use_one_thread
from features.segmentation import segment_image


@dataclass(frozen=True)
class ImageScore:
    jaccard: float
    is_failed: bool
    is_low_confidence: bool
    cpu_ms: float


def score_image(rgb: np.ndarray, reference_mask: np.ndarray, segmenter: str) -> ImageScore:
    start_time = time.process_time()
    try:
        segmentation = segment_image(rgb, segmenter)
    except NoLesion:
        return ImageScore(jaccard=0, is_failed=True, is_low_confidence=True, cpu_ms=np.nan)
    cpu_ms = 1000 * (time.process_time() - start_time)
    height, width = reference_mask.shape
    mask = upscale_mask(segmentation.mask, width, height) > 0
    jaccard = np.count_nonzero(mask & reference_mask) / np.count_nonzero(mask | reference_mask)
    return ImageScore(jaccard, is_failed=False, is_low_confidence=segmentation.low_confidence, cpu_ms=cpu_ms)


def summarize_scores(scores: list[ImageScore]) -> dict[str, float]:
    table = pd.DataFrame(scores)
    return {
        "images": len(table),
        "mean Jaccard": table.jaccard.mean(),
        "standard error": table.jaccard.sem(),
        "median": table.jaccard.median(),
        "fraction under 0.65": (table.jaccard < 0.65).mean(),
        "failures": table.is_failed.sum(),
        "fraction flagged low_confidence": table.is_low_confidence.mean(),
        "mean Jaccard of flagged images": table.jaccard[table.is_low_confidence].mean(),
        "mean Jaccard of other images": table.jaccard[~table.is_low_confidence].mean(),
        "median CPU ms": table.cpu_ms.median(),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path, help="contains images/ and masks/")
    parser.add_argument(
        "--table", type=Path, action="append", help="use only the IDs in this CSV's first column"
    )
    parser.add_argument("--size", type=int, default=750)
    arguments = parser.parse_args()
    use_one_thread()
    scores: dict[str, list[ImageScore]] = {"unet": [], "dbscan": []}
    for pair in find_file_pairs(arguments.directory, arguments.table).values():
        full_size_rgb, reference_mask = load_working_image(pair.image, pair.mask, None)
        rgb = resize_to_working_size(full_size_rgb, arguments.size)
        for segmenter in scores:
            scores[segmenter].append(score_image(rgb, reference_mask, segmenter))
    print(pd.DataFrame({segmenter: summarize_scores(scores[segmenter]) for segmenter in scores}).round(3))


if __name__ == "__main__":
    main()
