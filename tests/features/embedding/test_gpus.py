"""The assignment of processes to GPUs. Separate locks in one process conflict as those of several do."""

from features.embedding.gpus import SLOT_MEMORY_BYTES, Gpu, acquire_gpu_slot


def make_gpus(**slot_counts):
    return [Gpu(uuid, int(slot_count * SLOT_MEMORY_BYTES)) for uuid, slot_count in slot_counts.items()]


def acquire_slots(gpus, directory, count):
    return [acquire_gpu_slot(gpus, directory) for _ in range(count)]


def test_workers_are_spread_evenly(tmp_path):
    slots = acquire_slots(make_gpus(a=8, b=8, c=8), tmp_path, 7)
    assert [slot.gpu_index for slot in slots] == [0, 1, 2, 0, 1, 2, 0]


def test_memory_limits_workers_and_the_others_get_no_slot(tmp_path):
    slots = acquire_slots(make_gpus(small=0.9, large=3.5), tmp_path, 6)
    assert [slot and slot.gpu_index for slot in slots] == [0, 1, 1, 1, None, None]


def test_restarted_worker_takes_the_released_slot(tmp_path):
    gpus = make_gpus(a=8, b=8)
    slots = acquire_slots(gpus, tmp_path, 4)
    slots[1].lock.release()
    assert acquire_gpu_slot(gpus, tmp_path).gpu_index == 1


def test_jobs_with_different_visible_devices_share_slots(tmp_path):
    (slot,) = acquire_slots(make_gpus(b=1), tmp_path, 1)
    others = acquire_slots(make_gpus(a=1, b=1), tmp_path, 2)
    assert [slot.gpu_index, others[0].gpu_index, others[1]] == [0, 0, None]


def test_machine_without_gpu_has_no_slot(tmp_path):
    assert acquire_gpu_slot([], tmp_path) is None
