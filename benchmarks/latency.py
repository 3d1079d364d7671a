"""Time every command and the Python API on samples of two collections, on disk and on a local S3 server.

    python -m benchmarks.latency DIRECTORY OTHER_DIRECTORY [--images 150] [--s3 http://127.0.0.1:9000]

Each directory contains images/, melanoma labels in CSV files, and optionally masks/. The model of each
collection is applied to the other. For --s3, set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY to the server's.
"""

import argparse
import math
import os
import tempfile
import uuid
from dataclasses import dataclass
from pathlib import Path

from s3fs import S3FileSystem

from benchmarks.commands import Measurement, compile_bytecode, run_command, run_python
from benchmarks.relay import Relay

_WARM_UP_SCRIPT = "import features; features.warm_up()"
_COLUMNS = ("input", "operation", "elapsed s", "CPU s", "requests", "transferred MB")


@dataclass(frozen=True)
class Collection:
    """A sample of a directory, and where its outputs go."""

    name: str
    source: Path | str
    new_image: Path
    """An image that is not in `source`."""
    store: Path | str
    output_directory: Path
    relay: Relay | None = None

    @property
    def model(self) -> Path:
        return self.output_directory / "model"

    def time_command(self, operation: str, *arguments: object) -> None:
        """Print the cost of the command that is the first word of `operation`."""
        if self.relay:
            self.relay.requests.clear()
            self.relay.transfer_sizes.clear()
        measurement = run_command(operation.split()[0], *arguments)
        traffic = (
            (len(self.relay.requests), round(sum(self.relay.transfer_sizes) / 1e6, 1)) if self.relay else ()
        )
        print_measurement(self.name, operation, measurement, *traffic)


def print_row(*cells: object) -> None:
    print(*cells, sep=" | ", flush=True)


def print_measurement(name: str, operation: str, measurement: Measurement, *cells: object) -> None:
    seconds = (f"{measurement.wall_seconds:.2f}", f"{measurement.cpu_seconds:.2f}")
    print_row(name, operation, *seconds, *cells)


def sample_collection(directory: Path, max_image_count: int, output_directory: Path) -> Collection:
    """Link evenly spaced images of `directory`, their masks and its tables into a new source directory."""
    new_image, *images = sorted((directory / "images").iterdir())
    images = images[:: math.ceil(len(images) / max_image_count)]
    masks = [mask for image in images for mask in directory.glob(f"masks/{image.stem}_*")]
    source = output_directory / "source"
    for path in (*images, *masks, *directory.glob("*.csv")):
        link = source / path.relative_to(directory)
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(path.resolve())
    name = f"{len(images)} of {directory.name}"
    return Collection(name, source, new_image, output_directory / "store.zarr", output_directory)


def time_startup(work_directory: Path) -> None:
    print_measurement("none", "--help", run_python("-m", "dermascale", "--help"))
    environment = {"NUMBA_CACHE_DIR": str(work_directory / "kernels")}
    for operation in ("compiling the kernels", "loading the kernels"):
        print_measurement("none", operation, run_python("-c", _WARM_UP_SCRIPT, environment=environment))
    print_measurement("none", "demo", run_command("demo", "--out", work_directory / "demo"))


def time_store_commands(collection: Collection) -> None:
    time_command = collection.time_command
    store = ("--store", collection.store)
    output = collection.output_directory
    time_command("extract into a new store", collection.source, *store)
    time_command("extract with nothing new", *store)
    time_command("extract with one new image", collection.new_image, *store)
    time_command("status", *store)
    time_command("status --verify", *store, "--verify")
    time_command("export", *store, "--out", output / "table.parquet")
    time_command("audit", *store, "--out", output / "audit")


def time_model_commands(collection: Collection, model: Path) -> None:
    time_command = collection.time_command
    inputs = ("--store", collection.store, "--model", model)
    output = collection.output_directory
    time_command("evaluate", *inputs, "--out", output / "evaluation")
    time_command("recalibrate", *inputs, "--out", output / "recalibrated")
    time_command("predict on the store", *inputs, "--out", output / "scores.csv")
    time_command("erase of one image", collection.new_image.stem, "--store", collection.store)


def time_file_commands(collection: Collection, model: Path) -> None:
    time_command = collection.time_command
    output = collection.output_directory
    for name, source in (("one file", collection.new_image), ("all files", collection.source)):
        time_command(f"ingest of {name}", source, "--store", output / f"{name}.zarr")
        time_command(f"predict on {name}", source, "--model", model, "--out", output / f"{name}.csv")
        time_command(f"segment of {name}", source, "--out", output / name)
    time_command("explain", collection.new_image, "--out", output / "figure.png")
    time_command("compare", output / "evaluation", output / "evaluation", "--out", output / "comparison")
    calls = run_python("-m", "benchmarks.api_latency", f"{collection.source}/images", collection.store, model)
    for operation, cost in calls.result.items():
        print_row(collection.name, operation, f"{cost['wall_s']:.3f}", f"{cost['cpu_s']:.3f}")


def time_s3_commands(collection: Collection, model: Path, endpoint: str) -> None:
    """Repeat the commands of a store with both the source and the store in a temporary bucket."""
    bucket = f"s3://benchmark-{uuid.uuid4().hex}"
    with Relay(endpoint) as relay, tempfile.TemporaryDirectory() as output_directory:
        os.environ.update(AWS_ENDPOINT_URL=relay.url, AWS_EC2_METADATA_DISABLED="true")
        filesystem = S3FileSystem(use_listings_cache=False)
        filesystem.mkdir(bucket)
        try:
            files = [path for path in Path(collection.source).rglob("*") if path.is_file()]
            urls = [f"{bucket}/source/{path.relative_to(collection.source)}" for path in files]
            filesystem.put([str(path) for path in files], urls)
            remote_collection = Collection(
                f"{collection.name} on S3",
                f"{bucket}/source",
                collection.new_image,
                f"{bucket}/store.zarr",
                Path(output_directory),
                relay,
            )
            time_store_commands(remote_collection)
            time_model_commands(remote_collection, model)
        finally:
            filesystem.rm(bucket, recursive=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("directories", type=Path, nargs=2)
    parser.add_argument("--images", type=int, default=150, help="the largest sample of a directory")
    parser.add_argument("--s3", metavar="URL", help="an S3 server on 127.0.0.1, for the first collection")
    arguments = parser.parse_args()
    compile_bytecode()
    run_python("-c", _WARM_UP_SCRIPT)
    print_row(*_COLUMNS)
    with tempfile.TemporaryDirectory(prefix="dermascale-benchmark-") as work_directory:
        first, second = (
            sample_collection(directory, arguments.images, Path(work_directory, str(index)))
            for index, directory in enumerate(arguments.directories)
        )
        for collection in (first, second):
            time_store_commands(collection)
            collection.time_command("train", "--store", collection.store, "--out", collection.model)
        for collection, model in ((first, second.model), (second, first.model)):
            time_model_commands(collection, model)
            time_file_commands(collection, model)
        if arguments.s3:
            time_s3_commands(first, second.model, arguments.s3)
        time_startup(Path(work_directory))


if __name__ == "__main__":
    main()
