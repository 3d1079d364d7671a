"""The explain workflow."""

import os
from dataclasses import asdict
from pathlib import Path
from typing import cast

from features.errors import NoLesion
from features.kernels import announce_compiling
from features.lesion import prepare_lesion
from jobs.archive.images.loading import load_image
from jobs.errors import ConfigError, SourceError
from jobs.io.overwrite import OutputGuard
from jobs.io.types import Config, Location, Locations, Overrides
from jobs.io.urls import sanitize_location
from jobs.report.explain.figure import draw_explanation
from jobs.schema.results.outputs import ExplanationResult
from jobs.settings.loading import load_settings

_FIGURE_SUFFIXES = (".png", ".pdf", ".svg", ".jpg", ".jpeg", ".tif", ".tiff")


def run_explanation(
    *,
    image: Location,
    out: Location,
    mask: Location | None,
    model: Location | None,
    store: Location | None,
    labels: Locations | None,
    config: Config,
    overrides: Overrides,
    overwrite: bool,
) -> ExplanationResult:
    """Draw the figure of one image and save it. See `jobs.explain.explain`."""
    guard = OutputGuard("explain", overwrite=overwrite, inputs=[image, mask, model, config])
    guard.check(out)
    suffix = Path(out).suffix.lower()
    if suffix not in _FIGURE_SUFFIXES:
        raise ConfigError(f"Unknown format for --out {out}: expected one of {', '.join(_FIGURE_SUFFIXES)}.")
    explainer = None
    if model is not None:
        # These imports take a second, and the figure of the features does not need them.
        from jobs.workflows.score_explanation import ScoreExplainer

        explainer = ScoreExplainer(model, store, config, overrides)
    elif store or labels:
        raise ConfigError("--store and --labels need --model.")
    settings = explainer.settings if explainer else load_settings(config, overrides)
    decoded = load_image(image, None if settings.segment_all else mask, settings.size, settings.archive)
    with announce_compiling():
        try:
            lesion = prepare_lesion(decoded.rgb, decoded.mask, settings)
            score, case_images = explainer.explain_score(lesion, image, labels) if explainer else (None, [])
        except NoLesion as error:
            remedy = " If it shows a lesion, pass its mask with --mask." if decoded.mask is None else ""
            raise SourceError(f"{sanitize_location(os.fspath(image))}: {error}.{remedy}") from None
        figure = draw_explanation(decoded.id, decoded.rgb, lesion, settings, score, case_images)
    with guard.write(out) as temporary_path:
        figure.savefig(temporary_path, format=suffix[1:])
    result = {"id": decoded.id, "out": os.path.expanduser(out), **asdict(lesion.quality)}
    return cast(ExplanationResult, result | ({"score": score} if score else {}))
