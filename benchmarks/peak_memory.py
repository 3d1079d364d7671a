"""The peak memory of a worker on one full batch of 30-megapixel images."""

from pathlib import Path

from PIL import Image

from benchmarks.commands import link_copies, run_command
from benchmarks.isic_directory import FilePair

_LARGE_IMAGE_SIZE = (6400, 4800)
_LARGE_IMAGE_COUNT = 64


def measure_peak_memory(pair: FilePair, work_directory: Path) -> dict[str, float]:
    large_pair = FilePair(work_directory / "large.jpg", work_directory / "large.png")
    # Without noise, an upscaled image would compress better than a photograph.
    noise = Image.effect_noise(_LARGE_IMAGE_SIZE, 60).convert("RGB")
    upscaled_image = Image.open(pair.image).convert("RGB").resize(_LARGE_IMAGE_SIZE)
    Image.blend(upscaled_image, noise, 0.1).save(large_pair.image, quality=95)
    Image.open(pair.mask).resize(_LARGE_IMAGE_SIZE, Image.Resampling.NEAREST).save(large_pair.mask)
    source = link_copies([large_pair], work_directory / "large", _LARGE_IMAGE_COUNT)
    extraction = run_command("extract", source, "--store", work_directory / "large.zarr", "--workers", 1)
    return {"worker_peak_mb_at_30_megapixels": extraction.peak_mb}
