"""A Dask preload that makes one image kill or hang the worker that processes it.

The environment variable POISON has the form `<ingest|extract>:<kill|hang>:<image ID>`.
"""

import os
import signal
import time


def dask_setup(worker):
    from jobs.pipeline.extract import task as extract_task
    from jobs.pipeline.ingest import task as ingest_task

    stage, fault, poisoned_id = os.environ["POISON"].split(":")
    load_images = ingest_task.load_images
    add_image = extract_task.FeatureAccumulator.add_image
    compute_features = extract_task.compute_features
    added_ids = []

    def inject_fault(image_id):
        if image_id != poisoned_id:
            return
        if fault == "kill":
            os.kill(os.getpid(), signal.SIGKILL)
        time.sleep(3600)

    def load_poisoned_images(*arguments, **options):
        for image in load_images(*arguments, **options):
            inject_fault(image.id)
            yield image

    def record_added_image(accumulator, row, pixels):
        added_ids.append(row.id)
        add_image(accumulator, row, pixels)

    def compute_poisoned_features(*arguments):
        inject_fault(added_ids[-1])
        return compute_features(*arguments)

    if stage == "ingest":
        ingest_task.load_images = load_poisoned_images
    else:
        extract_task.FeatureAccumulator.add_image = record_added_image
        extract_task.compute_features = compute_poisoned_features
