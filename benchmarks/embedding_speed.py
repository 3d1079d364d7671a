"""Compare the CPU time of the `embedding` family with that of plain float32 DINOv2-small on two views.

    python -m benchmarks.embedding_speed DIRECTORY [--images 20] [--variants default int8]

The baseline is all 12 layers in transformers, on two inputs of 224 x 224 that are already resampled. The
family's time includes resampling and pooling. The implementations alternate on each image, on one thread.
Requires the `embedding` extra. Set CUDA_VISIBLE_DEVICES="" on a machine with a GPU.
"""

import argparse
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from transformers import AutoModel

from benchmarks.isic_directory import find_file_pairs
from features import embedding
from features.image.loading import load_working_image
from features.kernels import use_one_thread
from features.lesion import Lesion, prepare_lesion
from features.settings import FeatureSettings

VARIANTS: dict[str, dict[str, Any]] = {
    "default": {},
    "int8": {"precision": "int8"},
    "two-views": {"views": "crop,frame"},
    "base": {"model": "facebook/dinov2-base"},
}


def load_lesions(directory: Path, image_count: int) -> list[Lesion]:
    """Return the first lesions of a directory with images/ and masks/, prepared with default settings."""
    settings = FeatureSettings()
    pairs = list(find_file_pairs(directory).values())[:image_count]
    return [prepare_lesion(*load_working_image(*pair, settings.size), settings) for pair in pairs]


def make_baseline() -> Callable[[list[Lesion]], object]:
    torch.set_num_threads(1)
    model = AutoModel.from_pretrained("facebook/dinov2-small", dtype=torch.float32)
    pixels = torch.randn(2, 3, 224, 224)
    return torch.inference_mode()(lambda lesions: model(pixels))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("directory", type=Path, help="contains images/ and masks/")
    parser.add_argument("--images", type=int, default=20)
    parser.add_argument("--variants", nargs="+", choices=VARIANTS, default=list(VARIANTS))
    arguments = parser.parse_args()
    use_one_thread()
    implementations = {"baseline": make_baseline()}
    for name in arguments.variants:
        settings = embedding.provision(embedding.Settings(**VARIANTS[name]))
        implementations[name] = partial(embedding.compute_batch, settings=settings)
    lesions = load_lesions(arguments.directory, arguments.images)
    cpu_seconds: dict[str, list[float]] = {name: [] for name in implementations}
    # The first lesion runs twice. Its first timing includes loading the networks and is discarded.
    for lesion in [lesions[0], *lesions]:
        for name, implementation in implementations.items():
            start_time = time.process_time()
            implementation([lesion])
            cpu_seconds[name].append(time.process_time() - start_time)
    mean_ms = {name: 1000 * np.mean(seconds[1:]) for name, seconds in cpu_seconds.items()}
    print("variant | CPU ms per image | times faster")
    for name, milliseconds in mean_ms.items():
        print(f"{name} | {milliseconds:.0f} | {mean_ms['baseline'] / milliseconds:.2f}")


if __name__ == "__main__":
    main()
