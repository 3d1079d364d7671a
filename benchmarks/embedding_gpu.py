"""Measure the `embedding` family on the visible GPUs: images per second, memory, and agreement with the CPU.

    python -m benchmarks.embedding_gpu DIRECTORY [--workers 16] [--model NAME]

Each worker process embeds prepared lesions, which includes resampling and pooling on its CPU core. The
bare network runs the same layers on inputs that are already on the GPU. Requires the `embedding` extra.
"""

import argparse
import json
import multiprocessing
import os
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from threading import Barrier
from typing import Any

import numpy as np
import torch

from benchmarks.embedding_speed import load_lesions
from features import embedding
from features.computation import get_chunk_size
from features.embedding.gpus import get_process_gpu_slot, list_gpus
from features.embedding.transformers_model import read_transformers_model
from features.embedding.weights import locate_model
from features.kernels import use_one_thread
from features.lesion import Lesion

_DURATION_SECONDS = 3


def measure_rate(function: Callable[[], object], image_count: int) -> float:
    """Return the images per second of repeated calls that each process `image_count` images."""
    call_count = 0
    start_time = time.perf_counter()
    while (elapsed_seconds := time.perf_counter() - start_time) < _DURATION_SECONDS:
        function()
        call_count += 1
    return call_count * image_count / elapsed_seconds


def measure_bare_network(settings: embedding.Settings, image_count: int) -> float:
    directory = locate_model(settings.model, settings.pin.weights)
    module = read_transformers_model(directory, settings.depth, torch.float32).cuda().eval()
    pixels = torch.randn(
        image_count * len(settings.views), 3, settings.resolution, settings.resolution
    ).cuda()

    @torch.inference_mode()
    def run_network() -> None:
        module(pixels)
        torch.cuda.synchronize()

    run_network()
    return measure_rate(run_network, image_count)


def run_worker(lesions: list[Lesion], settings: embedding.Settings, barrier: Barrier) -> dict[str, Any]:
    use_one_thread()
    embed = partial(embedding.compute_batch, lesions, settings)
    values = embed()
    barrier.wait()
    rate = measure_rate(embed, len(lesions))
    slot = get_process_gpu_slot()
    return {
        "values": values,
        "rate": rate,
        "gpu_index": slot and slot.gpu_index,
        "reserved_mib": torch.cuda.max_memory_reserved(slot.gpu_index) / 2**20 if slot else 0,
    }


def compute_cpu_values(lesions: list[Lesion], settings: embedding.Settings) -> np.ndarray:
    os.environ["CUDA_VISIBLE_DEVICES"] = ""
    return embedding.compute_batch(lesions, settings)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("directory", type=Path, help="contains images/ and masks/")
    parser.add_argument("--workers", type=int, default=os.cpu_count())
    parser.add_argument("--model", default=embedding.Settings().model, help="a transformers model")
    arguments = parser.parse_args()
    if not list_gpus():
        parser.error("PyTorch finds no GPU")
    use_one_thread()
    settings = embedding.provision(embedding.Settings(model=arguments.model))
    lesions = load_lesions(arguments.directory, get_chunk_size(["embedding"]))
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, context) as executor:
        cpu_values = executor.submit(compute_cpu_values, lesions, settings).result()
    with context.Manager() as manager, ProcessPoolExecutor(arguments.workers, context) as executor:
        barrier = manager.Barrier(arguments.workers, timeout=300)
        futures = [executor.submit(run_worker, lesions, settings, barrier) for _ in range(arguments.workers)]
        workers = [future.result() for future in futures]
    alone = run_worker(lesions, settings, Barrier(1))
    unbatched_values = np.vstack([embedding.compute_batch([lesion], settings) for lesion in lesions])
    results = {
        "gpu": torch.cuda.get_device_name(),
        "gpu_indices": [worker["gpu_index"] for worker in workers],
        "bare_network_images_per_second": measure_bare_network(settings, len(lesions)),
        "one_worker_images_per_second": alone["rate"],
        "all_workers_images_per_second": sum(worker["rate"] for worker in workers),
        "max_reserved_mib_per_worker": max(worker["reserved_mib"] for worker in workers),
        "max_difference_from_cpu": np.nanmax(np.abs(alone["values"] - cpu_values)),
        "max_difference_between_batch_sizes": np.nanmax(np.abs(alone["values"] - unbatched_values)),
        "max_difference_between_workers": np.nanmax(np.ptp([worker["values"] for worker in workers], axis=0)),
    }
    print(json.dumps(results, indent=2, default=float))


if __name__ == "__main__":
    main()
