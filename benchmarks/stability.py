"""Measure how far each column moves when an image's acquisition changes, against its spread between images.

    python -m benchmarks.stability IMAGE_DIRECTORY [--families color,embedding] [--images 150]
    python -m benchmarks.stability IMAGE_DIRECTORY --only combined --copies 4 --table stability.npz

It prints the median instability of each group of columns under each perturbation. `--table` writes the table
that training uses, from the `combined` copies. The shipped table must be made from CC-0 images only.
"""

import argparse
from dataclasses import asdict
from pathlib import Path
from zlib import crc32

import numpy as np
import pandas as pd
from joblib import Parallel, delayed

from features.computation import compute_features
from features.families import build_recipe, get_columns, provision_families
from features.image.loading import load_working_image
from features.perturbations import COMBINED, PERTURBATION_NAMES, perturb_image
from features.registry import DEFAULT_FAMILIES, is_embedding_family
from features.settings import FeatureSettings
from jobs.learning.estimators.scaling import fit_scaling
from jobs.learning.estimators.stability import StabilityTable, get_entry_names

_RANK = 48


def compute_copies(
    path: Path, perturbations: list[str], families: list[str], settings: FeatureSettings
) -> np.ndarray | None:
    """Return the features of an image and then of each perturbed copy, or None if any of them fails."""
    rgb, mask = load_working_image(path, None, settings.size)
    rng = np.random.default_rng(crc32(path.stem.encode()))
    images = [(rgb, mask), *(perturb_image(name, rgb, mask, rng) for name in perturbations)]
    batch = compute_features(images, families, settings)
    return None if batch.failures else batch.values


def measure_movements(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the scaled differences between copies and originals, and each column's unit.

    Parameters
    ----------
    values : ndarray of shape (image_count, 1 + copy_count, column_count)
        The features of each image, followed by those of its copies.

    Returns
    -------
    movements : ndarray of shape (image_count, copy_count, column_count)
    deviations : ndarray of shape (column_count,)
        0 for a constant column.
    """
    rows = values.reshape(-1, values.shape[-1])
    scaling = fit_scaling(rows, np.arange(len(rows)))
    scaled = scaling(values)
    deviations = np.divide(1, scaling.factor, out=np.zeros_like(scaling.factor), where=scaling.factor > 0)
    return scaled[:, 1:] - scaled[:, :1], deviations


def compute_instabilities(movements: np.ndarray) -> np.ndarray:
    """Return each column's variance between copies of an image, as a fraction of its total variance."""
    return np.mean(movements**2, axis=(0, 1)) / 2


def fit_table(names: list[str], values: np.ndarray, rank: int = _RANK) -> StabilityTable:
    """Summarize `values`, which has the shape that `measure_movements` takes."""
    movements, deviations = measure_movements(values)
    rows = movements.reshape(-1, len(names))
    _, singular_values, directions = np.linalg.svd(rows / np.sqrt(len(rows)), full_matrices=False)
    loadings = (singular_values[:, None] * directions)[:rank].astype(np.float16)
    return StabilityTable(np.array(names), deviations, compute_instabilities(movements), loadings)


def get_column_group(column: str) -> str:
    """Return the family or, in the `color` and `conventional` families, the kind of measurement."""
    family, _, feature = column.partition(".")
    kind = feature.split("_")[0].rstrip("0123456789")
    if kind in ("skin", "gradient", "split", "rgb", "hsv", "lab", "luv") or is_embedding_family(family):
        return f"{family}.{kind}"
    return family


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("directory", type=Path, help="contains images and nothing else")
    parser.add_argument("--families", default=",".join([*DEFAULT_FAMILIES, "embedding"]))
    parser.add_argument("--only", default=",".join([*PERTURBATION_NAMES, COMBINED]), help="perturbations")
    parser.add_argument("--copies", type=int, default=1, help="for each image and perturbation")
    parser.add_argument("--images", type=int, help="use this many images, chosen at random")
    parser.add_argument("--workers", type=int, default=-1)
    parser.add_argument("--table", type=Path, help="write the stability table to this .npz file")
    arguments = parser.parse_args()
    families = arguments.families.split(",")
    perturbations = arguments.only.split(",") * arguments.copies
    if arguments.table and COMBINED not in perturbations:
        parser.error(f"--table requires {COMBINED} in --only")
    settings = provision_families(FeatureSettings(), families)
    columns = [column for family in families for column in get_columns(family, settings)]

    paths = sorted(arguments.directory.iterdir(), key=lambda path: crc32(path.stem.encode()))
    results = Parallel(arguments.workers)(
        delayed(compute_copies)(path, perturbations, families, settings) for path in paths[: arguments.images]
    )
    values = np.stack([result for result in results if result is not None])
    movements, _ = measure_movements(values)
    copy_names = np.array(perturbations)
    instabilities = pd.DataFrame(
        {name: compute_instabilities(movements[:, copy_names == name]) for name in perturbations}, columns
    )
    print(f"{len(values)} images")
    print(instabilities.groupby(get_column_group).median().T.round(2).to_string())
    if arguments.table:
        names = get_entry_names(columns, {family: build_recipe(family, settings) for family in families})
        table = fit_table(names, values[:, np.append(True, copy_names == COMBINED)])
        np.savez_compressed(arguments.table, **asdict(table))


if __name__ == "__main__":
    main()
