"""Measure the audit's recall on planted faults.

python -m benchmarks.audit images STORE... [--count 40] [--other DIRECTORY]
python -m benchmarks.audit labels STORE... [--set task=diagnosis]
"""

import argparse
from collections.abc import Callable, Iterator
from pathlib import Path

import cv2
import numpy as np
import pandas as pd
from msgspec.structs import replace

from features.image.loading import load_working_image
from features.kernels import use_one_thread
from jobs.inspection.flags import list_doubtful_images
from jobs.inspection.label_errors import predict_out_of_fold, rank_labels
from jobs.inspection.labeled_sample import select_labeled_rows
from jobs.inspection.measurement import MEASUREMENT_DTYPES, measure_image
from jobs.store.arrays import ImagePixels
from jobs.store.records import ImageRow
from jobs.table.feature_table import FeatureTable, read_table
from jobs.table.grouping import compute_group_names

_JPEG_QUALITY = 90
_WRONG_LABEL_FRACTION = 0.03
_REVIEWED_FRACTION = 0.1


def blur_image(rgb: np.ndarray, fraction: float) -> np.ndarray:
    return cv2.GaussianBlur(rgb, (0, 0), fraction * max(rgb.shape))


_IMAGE_FAULTS: dict[tuple[str, str], Callable[[np.ndarray], np.ndarray]] = {
    ("blur, sigma 0.4% of the long side", "blurred"): lambda rgb: blur_image(rgb, 0.004),
    ("blur, sigma 0.8% of the long side", "blurred"): lambda rgb: blur_image(rgb, 0.008),
    ("levels times 0.35", "dark"): lambda rgb: cv2.convertScaleAbs(rgb, alpha=0.35),
    ("levels times 2", "overexposed"): lambda rgb: cv2.convertScaleAbs(rgb, alpha=2),
    ("gray", "grayscale"): lambda rgb: cv2.merge([cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY)] * 3),
}


def is_flagged(row: ImageRow, pixels: ImagePixels, flag: str) -> bool:
    values = pd.DataFrame([measure_image(row, pixels, "unet")], columns=list(MEASUREMENT_DTYPES))
    rows = values.astype(MEASUREMENT_DTYPES).assign(
        id=row.id,
        original_size=max(row.width, row.height),
        given_mask=pixels[1] is not None,
        mask_hash="",
        copy_cluster=0,
    )
    return flag in set(list_doubtful_images(rows)["flag"])


def plant_image_faults(table: FeatureTable, count: int) -> Iterator[tuple[str, bool]]:
    """Yield the name of each planted fault, and whether the expected flag was raised."""
    ids = table.rows["id"].sample(min(count, len(table.rows)), random_state=0).tolist()
    images = table.read_pixels(ids)
    for index, (rgb, mask) in enumerate(images):
        row = table.store.state.images[ids[index]]
        scale = min(1, max(row.width, row.height) / max(rgb.shape))
        original = cv2.resize(rgb, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
        for (name, flag), plant_fault in _IMAGE_FAULTS.items():
            jpeg = cv2.imencode(".jpg", plant_fault(original), (cv2.IMWRITE_JPEG_QUALITY, _JPEG_QUALITY))[1]
            yield name, is_flagged(row, (np.asarray(cv2.imdecode(jpeg, cv2.IMREAD_COLOR)), None), flag)
        other_mask = images[index - 1][1]
        if mask is not None and other_mask is not None:
            other_mask = cv2.resize(other_mask.view(np.uint8), mask.shape[::-1]) > 0
            yield "inverted mask", is_flagged(row, (rgb, ~mask), "mask_mismatch")
            yield "mask of another image", is_flagged(row, (rgb, other_mask), "mask_mismatch")


def check_other_images(directory: Path, template: ImageRow) -> Iterator[tuple[str, bool]]:
    for path in sorted(directory.iterdir()):
        rgb = load_working_image(path, None, None)[0]
        row = replace(template, width=rgb.shape[1], height=rgb.shape[0])
        yield "not dermoscopy", is_flagged(row, (rgb, None), "not_dermoscopy")


def plant_label_errors(table: FeatureTable) -> dict[str, float]:
    """Give some images another class at random, and measure how many of those are suspected."""
    rng = np.random.default_rng(0)
    labels = table.rows["label"].dropna().astype(str).reindex(table.rows.index)
    class_names = sorted(labels.dropna().unique())
    wrong_rows = labels.dropna().sample(frac=_WRONG_LABEL_FRACTION, random_state=0).index
    for row in wrong_rows:
        labels[row] = rng.choice([name for name in class_names if name != labels[row]])
    groups = pd.Series(pd.factorize(compute_group_names(table))[0])
    labeled = select_labeled_rows(labels, groups, table.settings.train)
    ranking = rank_labels(labeled.index.to_series(), labeled, predict_out_of_fold(table, labeled))
    is_wrong = ranking["id"].isin(wrong_rows)
    return {
        "planted": len(wrong_rows),
        "suspected": ranking["suspected"].sum(),
        "recall": ranking["suspected"][is_wrong].mean(),
        "precision": is_wrong[ranking["suspected"]].mean(),
        "recall in the first tenth": is_wrong.head(round(_REVIEWED_FRACTION * len(ranking))).sum()
        / len(wrong_rows),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("suite", choices=["images", "labels"])
    parser.add_argument("stores", nargs="+")
    parser.add_argument("--count", type=int, default=40, help="images to sample from each store")
    parser.add_argument("--other", type=Path, help="a directory of images that are not dermoscopy")
    parser.add_argument("--set", dest="overrides", action="append", default=[], metavar="KEY=VALUE")
    arguments = parser.parse_args()
    use_one_thread()
    tables = [read_table(store, overrides=arguments.overrides) for store in arguments.stores]
    if arguments.suite == "labels":
        print(pd.DataFrame(map(plant_label_errors, tables), arguments.stores).round(2).to_string())
        return
    outcomes = [outcome for table in tables for outcome in plant_image_faults(table, arguments.count)]
    if arguments.other:
        outcomes += check_other_images(arguments.other, next(iter(tables[0].store.state.images.values())))
    by_fault = pd.DataFrame(outcomes, columns=["fault", "found"]).groupby("fault", sort=False)["found"]
    print(by_fault.agg(planted="size", found="sum", recall="mean").round(2).to_string())


if __name__ == "__main__":
    main()
