"""Helpers for tests that run whole commands."""

import os
import subprocess
import sys
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
# A small working size and two fast families, as overrides and as command-line arguments.
SMALL = {"size": 96, "families": ["fractal", "color"]}
SMALL_FLAGS = ["--set", "size=96", "--families", "fractal,color"]


def get_image_id(index):
    return f"DRAWN_{index:07d}"


def get_image_path(directory, index):
    return directory / "images" / f"{get_image_id(index)}.jpg"


def get_mask_path(directory, index):
    return directory / "masks" / f"{get_image_id(index)}_segmentation.png"


def redraw_lesion(directory, index, seed, *, image=True, mask=True):
    """Write the image, the mask or both of a different synthetic lesion under an image ID."""
    from PIL import Image

    from jobs.workflows.synthetic_data import draw_lesion

    rgb, lesion_mask = draw_lesion(seed, melanoma=True, width=128)
    if image:
        Image.fromarray(rgb).save(get_image_path(directory, index), quality=92)
    if mask:
        Image.fromarray(lesion_mask).save(get_mask_path(directory, index))


def run_command(command, *arguments, env=None, cwd=ROOT):
    """Run `python -m jobs.<command>` in a subprocess."""
    return subprocess.run(
        [sys.executable, "-m", f"jobs.{command}", *map(str, arguments)],
        capture_output=True,
        text=True,
        cwd=cwd,
        env=os.environ | {"PYTHONPATH": str(ROOT)} | (env or {}),
        timeout=300,
    )


def read_store_contents(store):
    """Return everything that a user can read from a store, in a form that compares with `==`."""
    from jobs.table.feature_table import read_table

    table = read_table(store)
    pixels = [
        (rgb.tobytes(), None if mask is None else mask.tobytes())
        for rgb, mask in table.read_pixels(table.rows["id"])
    ]
    return {
        "rows": table.rows.drop(columns="arrival").to_csv(),
        "metadata": table.metadata.to_csv(),
        "columns": table.columns,
        "features": table.read_matrix().tobytes(),
        "pixels": pixels,
        "left_out": table.left_out,
    }


def wait_until(condition, timeout_seconds=120):
    """Poll `condition` and return its first true result."""
    deadline = time.monotonic() + timeout_seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"the condition was false for {timeout_seconds} s"
        time.sleep(0.01)
    return result
