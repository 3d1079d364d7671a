"""The body of `jobs.predict`. Every image gets a row, with a probability or the reason for none."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from features.kernels import announce_compiling
from jobs.archive.labels.reader import NO_LABEL_REASON
from jobs.errors import ConfigError, UserError
from jobs.io.overwrite import OutputGuard
from jobs.io.spreadsheet import escape_formulas
from jobs.io.types import Cluster, Config, Location, Locations, Overrides, to_string_list
from jobs.learning.compatibility import load_model_settings, read_compatible_table
from jobs.learning.evaluation.dataset_shift import build_shift_warnings, summarize_preprocessing
from jobs.learning.inference.batch_scorer import BatchScorer, complete_covariates, list_score_columns
from jobs.learning.inference.recovery import get_detector
from jobs.learning.model import Model
from jobs.learning.model_file import find_model_file, load_model
from jobs.pipeline.map_images import ImageFailure, MappedImages, map_images
from jobs.schema.results.metrics import NOTICE
from jobs.schema.results.pipeline import UnusedInput
from jobs.schema.results.prediction import PredictionResult
from jobs.schema.results.summary import ImageReason
from jobs.table.filters import evaluate_filter
from jobs.workflows.model_inputs import build_source_metadata, provision_model
from jobs.workflows.prediction_task import ImageFeatures, compute_image_features

_IMAGE_CHUNK_SIZE = 256
_STORE_CHUNK_SIZE = 20_000


@dataclass(frozen=True)
class _ScoredImages:
    """The scores and metadata, indexed by image ID, and an account of everything that has no score."""

    rows: pd.DataFrame
    metadata: pd.DataFrame
    failure_reasons: dict[str, str]
    filtered_count: int
    unused: list[UnusedInput]
    warnings: list[str]


def run_prediction(
    sources: Locations = (),
    *,
    model: Location,
    out: Location,
    store: Location | None = None,
    masks: Locations | None = None,
    labels: Locations | None = None,
    where: str | None = None,
    config: Config = None,
    overrides: Overrides = (),
    workers: int | None = None,
    cluster: Cluster = None,
    strict: bool = False,
    overwrite: bool = False,
) -> PredictionResult:
    """Run `jobs.predict.predict`, which documents the parameters."""
    if bool(sources) == (store is not None):
        raise ConfigError("Give either the images to score or --store.")
    if store is not None and (masks or labels):
        option = "--masks" if masks else "--labels"
        raise ConfigError(f"{option} cannot be used with --store. Add them with jobs.extract {option} first.")
    inputs = [find_model_file(model), config, *to_string_list(labels)]
    guard = OutputGuard("predict", overwrite=overwrite, inputs=inputs)
    guard.check(out)
    saved_model = load_model(model)
    settings = load_model_settings(saved_model, config, overrides)
    scorer = BatchScorer(saved_model, get_detector(saved_model))
    if store is not None:
        scored = _score_store(saved_model, scorer, store, where, config, overrides)
    else:
        settings = provision_model(saved_model, settings)
        function = partial(compute_image_features, settings)
        results = map_images(
            function, sources, masks, settings, cluster, workers, families=settings.families, labels=labels
        )
        scored = _score_sources(saved_model, scorer, results, where)

    table = _build_output_table(saved_model, scored)
    with guard.write(out) as temporary_path:
        escape_formulas(table).to_csv(temporary_path, index=False)
    result = _build_result(saved_model, scorer, scored, table, out)
    if not result["scored"]:
        remedy = f"{out} gives the reasons" if result["failed"] else "check the source and --where"
        raise UserError(f"No image could be scored; {remedy}.", result=result)
    if strict and result["failed"]:
        raise UserError(
            f"{len(result['failed'])} images could not be scored, and --strict is set.", result=result
        )
    return result


def _score_store(
    model: Model,
    scorer: BatchScorer,
    store: Location,
    where: str | None,
    config: Config,
    overrides: Overrides,
) -> _ScoredImages:
    # Predicting from image files must not import Zarr.
    from jobs.store.summary import build_status

    table = read_compatible_table(model, store, where, config, overrides)
    rows = table.rows.set_index("id")
    metadata, warnings = complete_covariates(model, table.metadata.set_axis(rows.index))
    chunks = []
    for start in range(0, len(rows), _STORE_CHUNK_SIZE):
        indices = range(len(rows))[start : start + _STORE_CHUNK_SIZE]
        scores = scorer.score_chunk(rows.index[indices], table.read_matrix(indices), metadata.iloc[indices])
        chunks.append(scores.join(rows))
    descriptions = {
        "stale": f"its features are stale or missing; run jobs.extract --families {','.join(model.families)}",
        "excluded": "a label table marks it as not being a dermoscopic photograph",
        "failed": "it could not be read, or its features could not be computed",
    }
    reasons = {
        image_id: descriptions[reason] for image_id, reason in table.left_out.items() if reason != "filtered"
    }
    if reasons:
        failures = build_status(table.store, table.settings)["failed"]
        reasons |= {failure["id"]: failure["reason"] for failure in failures if failure["id"] in reasons}
    filtered_count = len(table.left_out) - len(reasons)
    return _ScoredImages(_concatenate(chunks), metadata, reasons, filtered_count, [], warnings)


def _score_sources(
    model: Model, scorer: BatchScorer, results: MappedImages[ImageFeatures], where: str | None
) -> _ScoredImages:
    metadata, warnings = complete_covariates(model, build_source_metadata(results.annotations, model))
    failure_reasons = {}
    chunks = []
    pending: dict[str, ImageFeatures] = {}

    def score_pending_images() -> None:
        if pending:
            ids = pd.Index(pending)
            x = np.array([features.values for features in pending.values()])
            properties = pd.DataFrame([features.describe_image() for features in pending.values()], ids)
            chunks.append(scorer.score_chunk(ids, x, metadata.reindex(ids, fill_value="")).join(properties))
            pending.clear()

    with announce_compiling():
        for image_id, result in results:
            if isinstance(result, ImageFailure):
                failure_reasons[image_id] = result.reason
                continue
            pending[image_id] = result
            if len(pending) == _IMAGE_CHUNK_SIZE:
                score_pending_images()
    score_pending_images()
    rows = _concatenate(chunks)
    metadata = metadata.reindex(rows.index, fill_value="")
    scored_count = len(rows)
    # A table without labels is still used for its covariates.
    unused = [entry for entry in results.unused if not entry["reason"].startswith(NO_LABEL_REASON)]
    if where and scored_count:
        rows = rows[evaluate_filter(where, rows.assign(id=rows.index, label=np.nan), metadata)]
    return _ScoredImages(
        rows, metadata.loc[rows.index], failure_reasons, scored_count - len(rows), unused, warnings
    )


def _concatenate(chunks: list[pd.DataFrame]) -> pd.DataFrame:
    return pd.concat(chunks) if chunks else pd.DataFrame()


def _build_output_table(model: Model, scored: _ScoredImages) -> pd.DataFrame:
    table = scored.rows.reindex(
        [*scored.rows.index, *scored.failure_reasons], columns=list_score_columns(model)
    )
    table["reason"] = pd.Series(scored.failure_reasons, dtype=object)
    if model.target.has_positive_class:
        table = table.astype({"prediction": "Int8"})
    return table.sort_index().reset_index(names="id").assign(notice=NOTICE)


def _build_result(
    model: Model, scorer: BatchScorer, scored: _ScoredImages, table: pd.DataFrame, out: Location
) -> PredictionResult:
    shift = None
    warnings = []
    if len(scored.rows):
        summary = scorer.summarize_batch(scored.rows, scored.metadata)
        shift = summary.shift
        preprocessing = summarize_preprocessing(scored.rows)
        warnings = [
            *summary.warnings,
            *scored.warnings,
            *build_shift_warnings(model.training_summary["images"], preprocessing),
        ]
    target = model.target
    predicted_values = range(target.class_count) if target.has_positive_class else target.class_names
    class_counts = [int((table["prediction"] == value).sum()) for value in predicted_values]
    return PredictionResult(
        notice=NOTICE,
        task=target.name,
        images=len(table),
        scored=len(scored.rows),
        positive=class_counts[1] if target.has_positive_class else None,
        threshold=model.classifier.threshold,
        classes=dict(zip(target.class_names, class_counts, strict=True)),
        out_of_distribution=int(table["out_of_distribution"].sum()) if shift else None,
        batch_out_of_distribution=shift.is_out_of_distribution if shift else None,
        batch_shift=shift.median_shift if shift else None,
        filtered=scored.filtered_count,
        failed=[
            ImageReason(id=image_id, reason=reason)
            for image_id, reason in sorted(scored.failure_reasons.items())
        ],
        unused=scored.unused,
        warnings=warnings,
        out=str(Path(out).expanduser().absolute()),
    )
