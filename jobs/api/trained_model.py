"""A saved model that scores images from Python."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from functools import cached_property
from itertools import islice
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from jobs.api.extraction import OnError, extract_rows
from jobs.api.feature_task import FeatureRow
from jobs.api.images import Images, iterate_image_pairs
from jobs.io.types import Config, Location, Overrides
from jobs.learning import model_file
from jobs.learning.compatibility import load_model_settings
from jobs.learning.covariates import read_cells
from jobs.learning.inference.batch_scorer import BatchScorer, list_score_columns
from jobs.learning.inference.novelty import NoveltyDetector
from jobs.learning.inference.recovery import get_detector
from jobs.learning.model import Model
from jobs.settings.model import Settings
from jobs.workflows.model_inputs import provision_model

Metadata: TypeAlias = pd.DataFrame | Mapping[str, Sequence[Any]] | Sequence[Mapping[str, Any]]

_IMAGE_CHUNK_SIZE = 256


class PredictionWarning(UserWarning):
    """Scored images are outside the training distribution, or their covariates are missing or unseen."""


class TrainedModel:
    """A model that `load_model` has opened. It gives the same scores as the `predict` command.

    Attributes
    ----------
    classes_ : ndarray of shape (class_count,)
        The values that `predict` returns: 0 and 1, or the class names of a diagnosis model.
    class_names : tuple of str
        The name of each column of `predict_proba`.
    threshold : float or None
        The lowest probability of class 1 that is predicted positive. None for a diagnosis model.
    covariates : list of str
        The metadata columns that the model needs.
    """

    def __init__(self, model: Model, settings: Settings, n_jobs: int | None) -> None:
        self._model = model
        self._settings = settings
        self._n_jobs = n_jobs
        self.class_names = model.target.class_names
        self.classes_ = (
            np.arange(2) if model.target.has_positive_class else np.array(self.class_names, object)
        )
        self.threshold = model.classifier.threshold
        self.covariates = [covariate.name for covariate in model.covariates]

    def __repr__(self) -> str:
        return f"TrainedModel(class_names={self.class_names}, families={self._model.families})"

    def predict_proba(
        self,
        images: Images,
        masks: Images | None = None,
        *,
        metadata: Metadata | None = None,
        on_error: OnError = "raise",
    ) -> NDArray[np.float64]:
        """Return calibrated probabilities of shape (image_count, class_count). See `score_images`."""
        scores = self._score_images(images, masks, metadata, on_error, warns_about_flags=True)
        if self._model.target.has_positive_class:
            probabilities = scores["probability"].to_numpy(float)
            return np.column_stack([1 - probabilities, probabilities])
        return scores[[f"probability_{name}" for name in self.class_names]].to_numpy(float)

    def predict(
        self, images: Images, masks: Images | None = None, *, metadata: Metadata | None = None
    ) -> np.ndarray:
        """Return one of `classes_` for each image, by the model's decision rule. See `score_images`."""
        scores = self._score_images(images, masks, metadata, "raise", warns_about_flags=True)
        return scores["prediction"].to_numpy(self.classes_.dtype)

    def score_images(
        self,
        images: Images,
        masks: Images | None = None,
        *,
        metadata: Metadata | None = None,
        on_error: OnError = "raise",
    ) -> pd.DataFrame:
        """Score images, and check each one against the training distribution.

        Parameters
        ----------
        images : iterable, DataFrame or one image
            Each item is a path, a Pillow image, an RGB array, a `StoredImage` or a pair `(image, mask)`. A
            DataFrame has the column `image`, and optionally `mask` and the covariates.
        masks : iterable, optional
            One mask or None for each image. An image without a mask is segmented.
        metadata : DataFrame, mapping of columns or sequence of rows, optional
            The `covariates`, with one row for each image in the order of `images`.
        on_error : {"raise", "nan"}, default "raise"
            What to do with an image that is unreadable or shows no lesion: raise, or give it no score.

        Returns
        -------
        DataFrame
            One row for each image, with the score, reason and flag columns of the `predict` command. It has
            the index of `images` if that is a DataFrame or a Series.

        Raises
        ------
        UserError
            If `metadata` lacks a covariate's column.
        NoLesion, InvalidImageError, OSError
            If an image fails and `on_error` is "raise".

        Warns
        -----
        PredictionWarning
            If the batch is outside the training distribution, or covariates are missing or unseen.
        """
        return self._score_images(images, masks, metadata, on_error, warns_about_flags=False)

    @cached_property
    def _detector(self) -> NoveltyDetector | None:
        return get_detector(self._model)

    def _score_images(
        self,
        images: Images,
        masks: Images | None,
        metadata: Metadata | None,
        on_error: OnError,
        *,
        warns_about_flags: bool,
    ) -> pd.DataFrame:
        cells = self._read_covariates(images if metadata is None else pd.DataFrame(metadata))
        scorer = BatchScorer(self._model, self._detector)
        results = enumerate(
            extract_rows(iterate_image_pairs(images, masks), self._settings, on_error, self._n_jobs)
        )
        reasons: dict[int, str] = {}
        chunks = []
        image_count = 0
        while chunk := dict(islice(results, _IMAGE_CHUNK_SIZE)):
            image_count += len(chunk)
            reasons |= {index: str(error) for index, error in chunk.items() if isinstance(error, Exception)}
            if rows := {index: row for index, row in chunk.items() if isinstance(row, FeatureRow)}:
                indices = pd.Index(rows)
                x = np.array([row.values for row in rows.values()])
                qualities = pd.DataFrame([asdict(row.quality) for row in rows.values()], indices)
                chunks.append(scorer.score_chunk(indices, x, cells.reindex(indices)).join(qualities))
        if self.covariates and len(cells) != image_count:
            raise ValueError(f"metadata has {len(cells)} rows; expected one for each of {image_count} images")
        scores = pd.concat(chunks) if chunks else pd.DataFrame()
        if chunks:
            summary = scorer.summarize_batch(scores, cells.reindex(scores.index))
            messages = summary.warnings
            if warns_about_flags and summary.shift and not summary.shift.is_out_of_distribution:
                messages += _describe_flagged_images(scores["out_of_distribution"])
            for message in messages:
                warnings.warn(message, PredictionWarning, stacklevel=3)
        table = scores.reindex(range(image_count), columns=list_score_columns(self._model))
        table["reason"] = pd.Series(reasons, dtype=object)
        return table.set_axis(images.index) if isinstance(images, pd.DataFrame | pd.Series) else table

    def _read_covariates(self, metadata: object) -> pd.DataFrame:
        if self.covariates and not isinstance(metadata, pd.DataFrame):
            raise ValueError(f"the model uses the covariates {self.covariates}; pass them as metadata")
        frame = metadata.reset_index(drop=True) if isinstance(metadata, pd.DataFrame) else None
        return pd.DataFrame({name: read_cells(name, frame) for name in self.covariates})


def _describe_flagged_images(is_flagged: pd.Series) -> list[str]:
    if not is_flagged.any():
        return []
    return [
        f"{is_flagged.sum()} of {len(is_flagged)} images are outside the training distribution, the first at "
        f"index {is_flagged.idxmax()}. score_images flags each one."
    ]


def load_model(
    path: Location,
    *,
    trusted: Sequence[str] = (),
    config: Config = None,
    overrides: Overrides = (),
    n_jobs: int | None = -1,
) -> TrainedModel:
    """Open a saved model, without running code from its file.

    Parameters
    ----------
    path : str or path-like
        Output directory of `train` or `recalibrate`, or its model.skops.
    trusted : sequence of str
        Further types that the file may hold, such as the class of your own estimator.
    config : str or path-like, optional
        TOML file or preset with settings that change no feature, such as `plugins` or a location of weights.
    overrides : mapping or sequence of str, optional
        Such settings by dotted key, or `key=value` strings. They take precedence over `config`.
    n_jobs : int or None, default -1
        Number of processes, as in joblib; -1 is one per core. A few images are processed in this process.

    Returns
    -------
    TrainedModel

    Raises
    ------
    ModelError
        If the file cannot be loaded, or this installation computes its features differently.

    Examples
    --------
    >>> load_model("model").predict_proba(["a.jpg", "b.jpg"]).shape
    (2, 2)
    """
    model = model_file.load_model(path, trusted)
    return TrainedModel(model, provision_model(model, load_model_settings(model, config, overrides)), n_jobs)
