"""The `recalibrate` command."""

from jobs.cli import options
from jobs.cli.runner import build_command, run_command
from jobs.io.types import Cluster, Config, Location, Overrides
from jobs.report.prediction_text import format_recalibration_result
from jobs.schema.results.prediction import RecalibrationResult


def recalibrate(
    *,
    model: Location,
    store: Location,
    out: Location,
    where: str | None = None,
    config: Config = None,
    overrides: Overrides = (),
    workers: int | None = None,
    cluster: Cluster = None,
    overwrite: bool = False,
) -> RecalibrationResult:
    """Refit a saved model's probabilities and threshold on a small labeled set, without retraining.

    Parameters
    ----------
    model : str or path-like
        Output directory of `train`. It is not modified.
    store : str or path-like
        Path or fsspec URL of a store with labeled local images.
    out : str or path-like
        Local directory for the new model.
    where : str, optional
        Filter expression that selects rows.
    config : str or path-like, optional
        TOML file or preset with settings.
    overrides : mapping or sequence of str, optional
        Settings by dotted key, or `key=value` strings. `train.sensitivity` sets another target sensitivity.
    workers : int, optional
        Maximum number of worker processes that search for duplicates. The default is one per core.
    cluster : bool, str or path-like, optional
        Cluster preset, file or scheduler address. True selects the configured cluster or a local one.
    overwrite : bool
        Replace files that are not this command's unmodified output.

    Returns
    -------
    dict
        The scores on the local images before recalibration, and cross-validated scores after it.

    Raises
    ------
    UserError
        If the store's features do not match the model, it has too few labeled images, or a file in `out`
        may not be overwritten.
    """
    from jobs.workflows.recalibration import run_recalibration

    return run_recalibration(
        model=model,
        store=store,
        out=out,
        where=where,
        config=config,
        overrides=overrides,
        workers=workers,
        cluster=cluster,
        overwrite=overwrite,
    )


command = build_command(
    recalibrate,
    format_recalibration_result,
    [
        options.MODEL,
        options.STORE,
        options.make_out_option("DIR", "Directory for the recalibrated model."),
        options.WHERE,
        options.OVERWRITE,
        *options.SETTINGS_OPTIONS,
        *options.CLUSTER_OPTIONS,
    ],
)

if __name__ == "__main__":
    run_command(command)
