"""The `explain` command."""

import click

from jobs.cli import options
from jobs.cli.runner import build_command, run_command
from jobs.io.types import Config, Location, Locations, Overrides
from jobs.report.output_text import format_explanation_result
from jobs.schema.results.outputs import ExplanationResult


def explain(
    image: Location,
    *,
    out: Location,
    mask: Location | None = None,
    model: Location | None = None,
    store: Location | None = None,
    labels: Locations | None = None,
    config: Config = None,
    overrides: Overrides = (),
    overwrite: bool = False,
) -> ExplanationResult:
    """Draw a figure of what each feature family measures in one image, and what moved a model's score.

    Parameters
    ----------
    image : str or path-like
        Path or URL of the image.
    out : str or path-like
        Local file. Its extension selects PNG, PDF, SVG, JPEG or TIFF.
    mask : str or path-like, optional
        Path or URL of the mask. Without it, the image is segmented.
    model : str or path-like, optional
        Output directory of `train`. The figure then explains this model's score.
    store : str or path-like, optional
        Store with the model's training images, for the most similar cases. The default is the store that
        the model was trained on, if it is a local directory.
    labels : str, path-like or sequence of them, optional
        Tables with the model's covariates.
    config : str or path-like, optional
        TOML file or preset with settings.
    overrides : mapping or sequence of str, optional
        Settings by dotted key, or `key=value` strings. They take precedence over `config`.
    overwrite : bool
        Replace files that are not this command's unmodified output.

    Returns
    -------
    dict
        The image ID, the output path and the mask's quality measures. With `model`, also `score`.

    Raises
    ------
    UserError
        If the image is unreadable or shows no lesion, or `out` may not be overwritten.
    """
    from jobs.workflows.explanation import run_explanation

    return run_explanation(
        image=image,
        out=out,
        mask=mask,
        model=model,
        store=store,
        labels=labels,
        config=config,
        overrides=overrides,
        overwrite=overwrite,
    )


command = build_command(
    explain,
    format_explanation_result,
    [
        click.Argument(["image"]),
        options.make_out_option("FILE", "The PNG, PDF, SVG, JPEG or TIFF file to write."),
        click.Option(["--mask"], metavar="FILE", help="Mask of the image. Default: segment the image."),
        click.Option(["--model"], metavar="DIR", help="Explain the score of this saved model too."),
        click.Option(["--store"], metavar="STORE", help="Store to search for similar training cases."),
        click.Option(["--labels"], multiple=True, metavar="FILE", help="Table of covariates. Repeatable."),
        options.OVERWRITE,
        *options.SETTINGS_OPTIONS,
    ],
)

if __name__ == "__main__":
    run_command(command)
