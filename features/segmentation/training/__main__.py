"""Train the U-Net segmenter on the images that a table lists, and write its weights as ONNX."""

import argparse
import csv
import logging
from pathlib import Path

import cv2
import numpy as np
import torch
from PIL import Image

from features.segmentation.training.loop import Example, train_network

_SOURCE_SIZE = (256, 192)
"""Width and height to which examples are resized before augmentation."""


def read_examples(image_directory: Path, mask_directory: Path, table_path: Path) -> list[Example]:
    """Read the image and mask of each ID in the first column of a CSV file that has a header."""

    def read_resized(directory: Path, stem: str, mode: str) -> np.ndarray:
        paths = [path for suffix in (".png", ".jpg") if (path := directory / f"{stem}{suffix}").exists()]
        if not paths:
            raise SystemExit(
                f"{directory} contains no {stem}.png or {stem}.jpg, which {table_path} requires."
            )
        with Image.open(paths[0]) as image:
            return cv2.resize(np.asarray(image.convert(mode)), _SOURCE_SIZE, interpolation=cv2.INTER_AREA)

    _, *rows = csv.reader(table_path.read_text(encoding="utf-8").splitlines())
    return [
        Example(
            rgb=read_resized(image_directory, image_id, "RGB"),
            mask=read_resized(mask_directory, f"{image_id}_segmentation", "L"),
        )
        for image_id, *_ in rows
    ]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m features.segmentation.training", description=__doc__)
    parser.add_argument("--images", type=Path, required=True, help="directory of <id>.jpg files")
    parser.add_argument(
        "--masks", type=Path, required=True, help="directory of <id>_segmentation.png or .jpg"
    )
    parser.add_argument("--table", type=Path, required=True, help="CSV file with the IDs in its first column")
    parser.add_argument("--out", type=Path, required=True, help="ONNX file, rewritten after each epoch")
    parser.add_argument("--epochs", type=int, default=80)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    logging.basicConfig(format="%(message)s")
    logging.getLogger("dermascale").setLevel(logging.INFO)
    torch.set_flush_denormal(True)
    examples = read_examples(arguments.images, arguments.masks, arguments.table)
    train_network(examples, arguments.out, arguments.epochs, arguments.seed)


if __name__ == "__main__":
    main()
