"""Distributes the processes of one machine over its visible GPUs.

A process holds one slot of one GPU, as a file lock that the operating system releases when it exits. This
needs no help from the scheduler, so it also covers restarted workers and clusters that the user started.
"""

import sys
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

from filelock import BaseFileLock, FileLock

SLOT_MEMORY_BYTES = 2 * 2**30
"""The GPU memory that is budgeted for one process: its CUDA context, the weights and one batch."""
_DRIVER_DEVICE_FILES = ("/dev/nvidiactl", "/dev/kfd", "/dev/dxg")  # NVIDIA, AMD and WSL.


class Gpu(NamedTuple):
    """A visible GPU. Unlike its index, `uuid` does not depend on ``CUDA_VISIBLE_DEVICES``."""

    uuid: str
    memory_bytes: int


class GpuSlot(NamedTuple):
    """The right to use the GPU with `gpu_index`, for as long as `lock` is held."""

    gpu_index: int
    lock: BaseFileLock


def acquire_gpu_slot(gpus: Sequence[Gpu], lock_directory: Path) -> GpuSlot | None:
    """Lock a free slot of the least occupied GPU, or return None if every slot is taken."""
    slots = [
        (slot_index, gpu_index)
        for gpu_index, gpu in enumerate(gpus)
        for slot_index in range(max(1, gpu.memory_bytes // SLOT_MEMORY_BYTES))
    ]
    for slot_index, gpu_index in sorted(slots):
        path = lock_directory / f"dermascale-gpu-{gpus[gpu_index].uuid}-{slot_index}.lock"
        # All users of a GPU share its slots, so all must be able to open the file.
        lock = FileLock(path, mode=0o666, thread_local=False)
        with suppress(OSError):  # Includes the timeout of a lock that is held.
            lock.acquire(blocking=False)
            return GpuSlot(gpu_index, lock)
    return None


def list_gpus() -> list[Gpu]:
    """Return the GPUs that PyTorch can use, in the order of their indices."""
    # Importing PyTorch takes seconds and hundreds of megabytes, which a machine without a GPU is spared.
    has_driver = sys.platform == "win32" or any(Path(name).exists() for name in _DRIVER_DEVICE_FILES)
    if not (has_driver and find_spec("torch")):
        return []
    import torch

    if not torch.cuda.is_available():
        return []
    devices = map(torch.cuda.get_device_properties, range(torch.cuda.device_count()))
    return [Gpu(str(device.uuid), device.total_memory) for device in devices]


@cache
def get_process_gpu_slot() -> GpuSlot | None:
    """Return the slot of this process, which the first call acquires, or None if it must use the CPU."""
    return acquire_gpu_slot(list_gpus(), Path(tempfile.gettempdir()))
