"""The `evaluate` command."""

from collections.abc import Sequence

from jobs.cli import options
from jobs.cli.runner import build_command, run_command
from jobs.io.types import Cluster, Config, Location, Overrides
from jobs.report.training_text import format_metrics
from jobs.schema.results.metrics import MetricsResult


def evaluate(
    *,
    model: Location,
    store: Location,
    out: Location,
    where: str | None = None,
    subgroups: str | Sequence[str] | None = None,
    config: Config = None,
    overrides: Overrides = (),
    workers: int | None = None,
    cluster: Cluster = None,
    overwrite: bool = False,
) -> MetricsResult:
    """Test a saved model, at its saved threshold, on labeled images that it has not seen.

    Parameters
    ----------
    model : str or path-like
        Output directory of `train`.
    store : str or path-like
        Path or fsspec URL of the store.
    out : str or path-like
        Local directory for the metrics and the report.
    where : str, optional
        Filter expression that selects rows.
    subgroups : str or sequence of str, optional
        Further columns by which the scores are broken down. The default is the `train.subgroups` setting.
    config : str or path-like, optional
        TOML file or preset with settings.
    overrides : mapping or sequence of str, optional
        Settings by dotted key, or `key=value` strings. They take precedence over `config`.
    workers : int, optional
        Maximum number of worker processes for finding copies of training images. The default is one per core.
    cluster : bool, str or path-like, optional
        Cluster preset, file or scheduler address. True selects the configured cluster or a local one.
    overwrite : bool
        Replace files that are not this command's unmodified output.

    Returns
    -------
    dict
        The content of `metrics.json`, and the output directory as `out`.

    Raises
    ------
    UserError
        If the store's features do not match the model, or a file in `out` may not be overwritten.
    """
    from jobs.workflows.evaluation import run_evaluation

    return run_evaluation(
        model=model,
        store=store,
        out=out,
        where=where,
        subgroups=subgroups,
        config=config,
        overrides=overrides,
        workers=workers,
        cluster=cluster,
        overwrite=overwrite,
    )


command = build_command(
    evaluate,
    format_metrics,
    [
        options.MODEL,
        options.STORE,
        options.make_out_option("DIR", "Directory for the metrics and the report."),
        options.WHERE,
        options.SUBGROUPS,
        options.OVERWRITE,
        *options.SETTINGS_OPTIONS,
        *options.CLUSTER_OPTIONS,
    ],
)

if __name__ == "__main__":
    run_command(command)
