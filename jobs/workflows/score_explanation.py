"""The part of `jobs.explain` that uses a model: the score, what moved it, and similar training cases."""

import os

import numpy as np
import pandas as pd

from features.families import compute_family
from features.lesion import Lesion
from jobs.archive.scan import build_catalog
from jobs.errors import SourceError, UserError, convert_dependency_errors
from jobs.io.types import Config, Location, Locations, Overrides, to_string_list
from jobs.learning.compatibility import load_model_settings, read_compatible_table
from jobs.learning.inference.attribution import attribute_score
from jobs.learning.inference.batch_scorer import BatchScorer, complete_covariates
from jobs.learning.inference.recovery import get_detector
from jobs.learning.inference.similar_cases import find_similar_cases
from jobs.learning.model_file import load_model
from jobs.pipeline.ingest.scan import format_unavailable_location
from jobs.schema.diagnosis_classes import get_diagnosis_class
from jobs.schema.results.metrics import NOTICE
from jobs.schema.results.prediction import ScoreExplanation, SimilarCase
from jobs.workflows.model_inputs import build_source_metadata, provision_model
from jobs.workflows.training_store import find_training_store

_SIMILAR_CASE_COUNT = 6


class ScoreExplainer:
    """Loads a model and its `settings`. See `jobs.explain.explain` for the parameters."""

    def __init__(self, model: Location, store: Location | None, config: Config, overrides: Overrides) -> None:
        self._model = load_model(model)
        self.settings = provision_model(self._model, load_model_settings(self._model, config, overrides))
        self._is_store_given = store is not None
        self._store = store or find_training_store(model)
        self._config = config
        self._overrides = overrides

    def explain_score(
        self, lesion: Lesion, image: Location, labels: Locations | None
    ) -> tuple[ScoreExplanation, list[np.ndarray]]:
        """Score a lesion as `predict` does. Return the explanation and the images of its similar cases."""
        model = self._model
        with convert_dependency_errors():
            x = np.hstack([compute_family([lesion], name, self.settings) for name in self.settings.families])
        metadata, warnings = complete_covariates(model, self._read_metadata(image, labels))
        scorer = BatchScorer(model, get_detector(model))
        scores = scorer.score_chunk(metadata.index, x, metadata)
        (score,) = scores.to_dict("records")
        label = 1 if model.target.has_positive_class else model.target.class_names.index(score["prediction"])
        inputs = model.build_inputs(x, metadata)[0]
        attribution = attribute_score(model.classifier, inputs, model.input_columns, label)
        try:
            cases, case_images = self._read_similar_cases(x[0])
        except UserError as error:
            if self._is_store_given:
                raise
            cases = []
            case_images = []
            warnings.append(f"No similar cases are shown. {error}")
        explanation = ScoreExplanation(
            explained_class=model.target.class_names[label],
            probability=score["probability"],
            prediction=score["prediction"],
            threshold=model.classifier.threshold,
            out_of_distribution=score["out_of_distribution"],
            baseline_log_odds=attribution.baseline,
            contributions=attribution.contributions.to_dict(),
            similar_cases=cases,
            warnings=[*scorer.summarize_batch(scores, metadata).warnings, *warnings],
            notice=NOTICE,
        )
        return explanation, case_images

    def _read_metadata(self, image: Location, labels: Locations | None) -> pd.DataFrame:
        if not labels:
            return pd.DataFrame(index=range(1))
        catalog = build_catalog(
            [os.fspath(image)],
            labels=to_string_list(labels),
            archive_settings=self.settings.archive,
            label_settings=self.settings.labels,
        )
        if catalog.unreachable:
            raise SourceError(format_unavailable_location(*next(iter(catalog.unreachable.items()))))
        metadata = build_source_metadata(catalog.annotations, self._model)
        return metadata.reset_index(drop=True).reindex([0], fill_value="")

    def _read_similar_cases(self, features: np.ndarray) -> tuple[list[SimilarCase], list[np.ndarray]]:
        if self._store is None:
            return [], []
        table = read_compatible_table(self._model, self._store, None, self._config, self._overrides)
        rows = find_similar_cases(self._model, table, features, _SIMILAR_CASE_COUNT)
        if rows.empty:
            raise UserError(f"{table.store.url} holds none of the model's training images with its features.")
        target = self._model.target
        cases = [
            SimilarCase(
                id=row.id,
                label=target.class_names[row.label] if target.has_positive_class else row.label,
                diagnosis=get_diagnosis_class(table.store.state.images[row.id].annotation),
                distance=row.distance,
            )
            for row in rows.itertuples()
        ]
        return cases, [rgb for rgb, _ in table.read_pixels(rows["id"])]
