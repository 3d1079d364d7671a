"""The demo workflow: generate lesions, extract features and train."""

import logging
from pathlib import Path

from jobs.errors import ConfigError, OverwriteError, UserError
from jobs.io.atomic import resolve_output_path
from jobs.io.overwrite import OutputGuard
from jobs.io.types import Cluster, Config, Location, Overrides
from jobs.pipeline.options import PipelineOptions
from jobs.pipeline.runner import execute_run, prepare_run
from jobs.schema.results.demo import DemoResult
from jobs.store.commit_log import Store
from jobs.workflows import synthetic_data
from jobs.workflows.training import TrainingOptions, run_training

logger = logging.getLogger("dermascale.demo")


def run_demo(
    *,
    out: Location,
    count: int,
    config: Config,
    overrides: Overrides,
    workers: int | None,
    cluster: Cluster,
    overwrite: bool,
) -> DemoResult:
    """Run the demo in the directory `out`. See `jobs.demo.demo`."""
    if count < 1:
        raise ConfigError(f"Invalid --count {count}: expected an integer above 0.")
    resolve_output_path(out)  # Rejects a URL.
    output_directory = Path(out).expanduser()
    lesion_directory = output_directory / "lesions"
    store = output_directory / "store.zarr"
    _check_only_synthetic_data(lesion_directory, store)
    logger.info("Generating %d synthetic lesions in %s.", count, lesion_directory)
    write_demo_lesions(lesion_directory, count, overwrite)
    pipeline_options = PipelineOptions(
        command="extract",
        store=store,
        sources=[str(lesion_directory)],
        config=config,
        overrides=overrides,
        workers=workers,
        cluster=cluster,
    )
    try:
        extract_result = execute_run(prepare_run(pipeline_options))
    except UserError as error:
        error.result = {"extract": error.result} if error.result else {}
        raise
    training_options = TrainingOptions(
        store=store,
        out=output_directory / "model",
        config=config,
        overrides=overrides,
        workers=workers,
        cluster=cluster,
        overwrite=overwrite,
    )
    return DemoResult(extract=extract_result, train=run_training(training_options))


def write_demo_lesions(directory: Path, count: int, overwrite: bool) -> None:
    """Write the synthetic data set under the overwrite rule."""
    guard = OutputGuard("demo", overwrite=overwrite, is_reproducible=_is_synthetic_label_table)
    for relative_path, content in synthetic_data.generate_lesion_files(count):
        path = directory / relative_path
        # An unchanged file keeps its modification time, so that it is not ingested again.
        if not (path.is_file() and path.read_bytes() == content):
            with guard.write(path) as temporary_path:
                temporary_path.write_bytes(content)


def _is_synthetic_label_table(path: Path) -> bool:
    content = path.read_bytes()
    return content == synthetic_data.format_label_table(range(content.count(b"\n") - 1))


def _check_only_synthetic_data(lesion_directory: Path, store: Path) -> None:
    """Refuse to mix synthetic lesions into a user's images or store, even with `--overwrite`."""
    names_by_path = {
        lesion_directory: [
            path.name
            for path in lesion_directory.rglob("[!.]*")
            if path.is_file() and path.name != synthetic_data.LABELS_FILENAME
        ],
        store: list(Store(store, missing_ok=True).state.images),
    }
    for path, names in names_by_path.items():
        if names and not any(name.startswith(synthetic_data.ID_PREFIX) for name in names):
            raise OverwriteError(f"{path} holds data that the demo did not generate. Choose another --out.")
