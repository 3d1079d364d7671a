"""Scores a batch of images in chunks, and then judges the batch as a whole."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from features.quality import QUALITY_FLAGS
from jobs.errors import UserError
from jobs.learning.covariates import build_covariate_warnings, read_cells
from jobs.learning.inference.batch_shift import MAX_SAMPLE_ROWS, BatchShift, measure_batch_shift
from jobs.learning.inference.novelty import FALSE_ALARM_RATE, NoveltyDetector
from jobs.learning.inference.recalibration import count_recalibration_images
from jobs.learning.model import Model, build_prediction_columns

NOVELTY_DECIMALS = 3


@dataclass(frozen=True)
class BatchSummary:
    """The shift of a batch, or None if the model cannot measure it, and the warnings for the user."""

    shift: BatchShift | None
    warnings: list[str]


class BatchScorer:
    """Applies a model to the chunks of one batch, and keeps a bounded sample of their features."""

    def __init__(self, model: Model, detector: NoveltyDetector | None) -> None:
        self._model = model
        self._detector = detector
        self._sample: dict[int, np.ndarray] = {}

    def score_chunk(self, ids: pd.Index, x: NDArray[np.float32], metadata: pd.DataFrame) -> pd.DataFrame:
        """Score some images.

        Parameters
        ----------
        ids : Index
            Unique within the batch.
        x : float32 ndarray of shape (len(ids), len(model.columns))
        metadata : DataFrame
            One row for each ID, with the model's covariates.

        Returns
        -------
        DataFrame
            Indexed by `ids`: the columns of `build_prediction_columns`, `out_of_distribution` and `novelty`.
        """
        model = self._model
        probabilities = model.classifier.predict_probabilities(model.build_inputs(x, metadata))
        scores = pd.DataFrame(build_prediction_columns(model.target, model.classifier, probabilities), ids)
        novelty = np.full(len(x), np.nan)
        if self._detector:
            novelty = self._detector.compute_novelty(x).round(NOVELTY_DECIMALS)
            # The lowest hashes are a random sample that does not depend on the order of the chunks.
            rows = self._sample | dict(zip(_hash_ids(ids), x, strict=True))
            self._sample = {key: rows[key].copy() for key in sorted(rows)[:MAX_SAMPLE_ROWS]}
        is_flagged = pd.Series(novelty > 1, ids, "boolean").mask(np.isnan(novelty))
        return scores.assign(out_of_distribution=is_flagged, novelty=novelty)

    def summarize_batch(self, scores: pd.DataFrame, metadata: pd.DataFrame) -> BatchSummary:
        """Judge the rows `scores` that `score_chunk` returned, whose covariates are in `metadata`."""
        warnings = build_covariate_warnings(self._model.covariates, metadata)
        if self._detector is None:
            return BatchSummary(None, warnings)
        sample = np.array([self._sample[key] for key in _hash_ids(scores.index) if key in self._sample])
        is_flagged = scores["out_of_distribution"].to_numpy(bool)
        training_count = len(np.unique(self._model.training_keys.key_rows))
        shift = measure_batch_shift(self._detector, sample, is_flagged, training_count)
        if shift.is_out_of_distribution:
            warnings.insert(0, self._format_shift_warning(shift, is_flagged))
        return BatchSummary(shift, warnings)

    def _format_shift_warning(self, shift: BatchShift, is_flagged: np.ndarray) -> str:
        remedy = "Label some of these images and run `dermascale recalibrate`."
        if image_count := count_recalibration_images(self._model):
            remedy = (
                f"The model was recalibrated on {image_count} images, which helps if they are like these."
            )
        return (
            f"This batch is outside the training distribution: {is_flagged.mean():.0%} of its images are "
            f"flagged, where {FALSE_ALARM_RATE:.1%} is ordinary, and its features are shifted by "
            f"{shift.median_shift:.2f} standard deviations. With another camera, resolution or population, "
            f"the probabilities and decisions may be wrong for unflagged images too. {remedy}"
        )


def list_score_columns(model: Model) -> list[str]:
    """Return the columns of a table of predictions, in order."""
    class_names = () if model.target.has_positive_class else model.target.class_names
    return [
        *(
            "probability",
            "prediction",
            "reason",
            "mask_source",
            *QUALITY_FLAGS,
            "out_of_distribution",
            "novelty",
        ),
        *(f"probability_{name}" for name in class_names),
    ]


def complete_covariates(model: Model, metadata: pd.DataFrame) -> tuple[pd.DataFrame, list[str]]:
    """Add an empty column for each covariate that `metadata` lacks, and return a warning about those.

    A table's empty cells are not kept, so a column is absent whenever all of a batch's values are missing.
    """
    absent_names = []
    for covariate in model.covariates:
        try:
            read_cells(covariate.name, metadata)
        except UserError:
            absent_names.append(covariate.name)
    if not absent_names:
        return metadata, []
    warning = (
        f"The model uses {', '.join(absent_names)}, and no table gives a value for these images. "
        "Give a table with --labels."
    )
    return metadata.assign(**dict.fromkeys(absent_names, "")), [warning]


def _hash_ids(ids: pd.Index) -> list[int]:
    return pd.util.hash_array(ids.to_numpy(object).astype(str).astype(object)).tolist()
