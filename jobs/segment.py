"""The `segment` command."""

from jobs.cli import options
from jobs.cli.runner import build_command, run_command
from jobs.io.types import Cluster, Config, Location, Locations, Overrides
from jobs.report.output_text import format_segmentation_result
from jobs.schema.results.outputs import SegmentationResult


def segment(
    sources: Locations,
    *,
    out: Location,
    config: Config = None,
    overrides: Overrides = (),
    workers: int | None = None,
    cluster: Cluster = None,
    strict: bool = False,
    overwrite: bool = False,
) -> SegmentationResult:
    """Write a lesion mask for each image, at the image's own resolution.

    Parameters
    ----------
    sources : str, path-like or sequence of them
        Directories, files, globs, zip files, URLs or `isic:` queries.
    out : str or path-like
        Local directory that gets one `<id>_segmentation.png` per image.
    config : str or path-like, optional
        TOML file or preset with settings.
    overrides : mapping or sequence of str, optional
        Settings by dotted key, or `key=value` strings. They take precedence over `config`.
    workers : int, optional
        Maximum number of worker processes. The default is one per core.
    cluster : bool, str or path-like, optional
        Cluster preset, file or scheduler address. True selects the configured cluster or a local one.
    strict : bool
        Raise `UserError` if any image fails.
    overwrite : bool
        Replace files that are not this command's unmodified output.

    Returns
    -------
    dict
        Counts, and the IDs of failed and low-confidence images.

    Raises
    ------
    UserError
        If no mask is written.
    """
    from jobs.workflows.segmentation import run_segmentation

    return run_segmentation(
        sources=sources,
        out=out,
        config=config,
        overrides=overrides,
        workers=workers,
        cluster=cluster,
        strict=strict,
        overwrite=overwrite,
    )


command = build_command(
    segment,
    format_segmentation_result,
    [
        options.SOURCES,
        options.make_out_option("DIR", "Directory for the <id>_segmentation.png files."),
        options.STRICT,
        options.OVERWRITE,
        *options.SETTINGS_OPTIONS,
        *options.CLUSTER_OPTIONS,
    ],
    requires_sources=True,
)

if __name__ == "__main__":
    run_command(command)
