"""Writes a source of many tiny, distinct images, with masks and the metadata of a large archive."""

import csv
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import cv2
import numpy as np

from jobs.workflows.synthetic_data import draw_lesion

IMAGE_WIDTH = 64
_NOTE_COLUMN_COUNT = 19
_COPY_COUNT = 50
"""Images per lesion. Adding noise to a lesion takes a tenth of the time of drawing one."""


def write_tiny_source(directory: Path, image_indices: range) -> Path:
    """Write `images/`, `masks/` and a `metadata.csv` of 22 columns, and return `directory`."""
    for name in ("images", "masks"):
        (directory / name).mkdir(parents=True)
    starts = range(0, len(image_indices), _COPY_COUNT)
    chunks = [image_indices[start : start + _COPY_COUNT] for start in starts]
    with ProcessPoolExecutor() as executor:
        list(executor.map(partial(_write_noisy_copies, directory), chunks, chunksize=16))
    with (directory / "metadata.csv").open("w", newline="") as file:
        writer = csv.writer(file)
        note_names = [f"note_{column}" for column in range(_NOTE_COLUMN_COUNT)]
        writer.writerow(["isic_id", "patient_id", "melanoma", *note_names])
        for chunk in chunks:
            for index in chunk:
                notes = (f"value {index % (column + 2)}" for column in range(_NOTE_COLUMN_COUNT))
                writer.writerow([_format_id(index), f"IP_{index // 4:07d}", int(_is_melanoma(chunk)), *notes])
    return directory


def _write_noisy_copies(directory: Path, image_indices: range) -> None:
    rgb, mask = draw_lesion(image_indices.start, _is_melanoma(image_indices), IMAGE_WIDTH)
    noise = np.random.default_rng(image_indices.start).integers(0, 12, (len(image_indices), *rgb.shape), "u1")
    bgr = cv2.cvtColor(rgb, cv2.COLOR_RGB2BGR)
    _, mask_bytes = cv2.imencode(".png", mask.astype(np.uint8) * 255)
    for index, image_noise in zip(image_indices, noise, strict=True):
        _, image_bytes = cv2.imencode(".jpg", cv2.add(bgr, image_noise))
        (directory / f"images/{_format_id(index)}.jpg").write_bytes(image_bytes.data)
        (directory / f"masks/{_format_id(index)}_segmentation.png").write_bytes(mask_bytes.data)


def _is_melanoma(image_indices: range) -> bool:
    return image_indices.start % 3 == 0


def _format_id(index: int) -> str:
    return f"DRAWN_{index:07d}"
