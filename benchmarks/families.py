"""Compare each family's CPU time with the library baseline, and `conventional` with Nyxus and cp_measure.

    python -m benchmarks.families DIRECTORY [--every 5]

The implementations alternate on each image, so that a change in system load affects all of them equally.
"""

import argparse
import json
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

import features
from benchmarks import library_baseline
from benchmarks.isic_directory import FilePair, find_file_pairs
from features.computation import compute_features
from features.families import compute_family
from features.kernels import use_one_thread
from features.lesion import Lesion
from features.measures.column_names import COLOR_SPACES
from features.measures.cooccurrence import GRAY_LEVEL_COUNT
from features.registry import DEFAULT_FAMILIES
from features.settings import FeatureSettings

Implementation = Callable[[np.ndarray, np.ndarray], object]
"""A function of a working-size RGB image and its mask."""

_SETTINGS = FeatureSettings()


def compare_with_baseline(pairs: Sequence[FilePair]) -> dict[str, Any]:
    """Time each family alone, including the shared arrays that it uses, and all five with cleanup."""
    implementations: dict[str, Implementation] = {"all": _compute_default_families}
    for name in DEFAULT_FAMILIES:
        implementations[name] = partial(_compute_one_family, name)
        implementations[f"baseline {name}"] = library_baseline.FAMILIES[name]
    mean_ms = _measure_mean_ms(pairs, implementations)
    mean_ms["baseline all"] = sum(mean_ms[f"baseline {name}"] for name in DEFAULT_FAMILIES)
    return {
        name: {
            "ms": mean_ms[name],
            "baseline_ms": mean_ms[f"baseline {name}"],
            "times_faster": mean_ms[f"baseline {name}"] / mean_ms[name],
        }
        for name in (*DEFAULT_FAMILIES, "all")
    }


def compare_with_peers(pairs: Sequence[FilePair]) -> dict[str, Any]:
    """Time all of `conventional` against other libraries' intensity and co-occurrence features.

    The libraries get the same 12 channels and 32 gray levels, cropped to the lesion and converted by
    Dermascale. A library that is not installed is listed and skipped.
    """
    factories = {"nyxus": _make_nyxus_implementation, "cp_measure": _make_cp_measure_implementation}
    peers = {name: factory() for name, factory in factories.items() if find_spec(name)}
    mean_ms = _measure_mean_ms(pairs, {"conventional": partial(_compute_one_family, "conventional"), **peers})
    return {
        **{f"{name}_ms": milliseconds for name, milliseconds in mean_ms.items()},
        "times_faster": min(mean_ms[name] for name in peers) / mean_ms["conventional"] if peers else None,
        "not_installed": [name for name in factories if name not in peers],
    }


def _measure_mean_ms(
    pairs: Sequence[FilePair], implementations: dict[str, Implementation]
) -> dict[str, float]:
    use_one_thread()
    features.warm_up()
    cpu_seconds = defaultdict(list)
    # The first pair runs twice. Its first timing includes lazy imports and is discarded.
    for pair in [pairs[0], *pairs]:
        rgb, mask = library_baseline.load_pair(pair.image, pair.mask, _SETTINGS.size)
        for name, implementation in implementations.items():
            start_time = time.process_time()
            implementation(rgb, mask)
            cpu_seconds[name].append(time.process_time() - start_time)
    return {name: 1000 * float(np.mean(seconds[1:])) for name, seconds in cpu_seconds.items()}


def _compute_one_family(name: str, rgb: np.ndarray, mask: np.ndarray) -> object:
    return compute_family([Lesion(rgb, mask)], name, _SETTINGS)


def _compute_default_families(rgb: np.ndarray, mask: np.ndarray) -> object:
    batch = compute_features([(rgb, mask)], DEFAULT_FAMILIES, _SETTINGS)
    if batch.failures:
        raise batch.failures[0].error
    return batch


def _convert_for_peers(rgb: np.ndarray, mask: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the 12 channels and the label image of the lesion's bounding box."""
    lesion = Lesion(rgb, mask)
    planes = np.concatenate([lesion.get_planes(space) for space in COLOR_SPACES])
    return planes, lesion.cropped_mask.astype(np.int32)


def _make_nyxus_implementation() -> Implementation:
    from nyxus import Nyxus

    nyxus = Nyxus(
        ["*ALL_INTENSITY*", "*ALL_GLCM*"], n_feature_calc_threads=1, coarse_gray_depth=GRAY_LEVEL_COUNT
    )

    def run_nyxus(rgb: np.ndarray, mask: np.ndarray) -> object:
        planes, labels = _convert_for_peers(rgb, mask)
        return nyxus.featurize(planes, np.repeat(labels[None], len(planes), 0))

    return run_nyxus


def _make_cp_measure_implementation() -> Implementation:
    from cp_measure.core.measureobjectintensity import get_intensity
    from cp_measure.core.measuretexture import get_texture

    def run_cp_measure(rgb: np.ndarray, mask: np.ndarray) -> object:
        planes, labels = _convert_for_peers(rgb, mask)
        return [
            (
                get_intensity(labels, plane, edge_measurements=False),
                get_texture(labels, plane, 1, GRAY_LEVEL_COUNT),
            )
            for plane in planes / 255
        ]

    return run_cp_measure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("directory", type=Path, help="contains images/ and masks/")
    parser.add_argument("--every", type=int, default=1, help="use every n-th image")
    arguments = parser.parse_args()
    pairs = list(find_file_pairs(arguments.directory).values())[:: arguments.every]
    print(
        json.dumps({"baseline": compare_with_baseline(pairs), "peers": compare_with_peers(pairs)}, indent=2)
    )


if __name__ == "__main__":
    main()
