"""The scikit-learn transformer from images to features."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import Tags

from features.families import get_columns, provision_families
from jobs.api.extraction import OnError, extract_rows
from jobs.api.feature_task import FeatureRow
from jobs.api.images import Images, iterate_image_pairs
from jobs.io.types import Config
from jobs.settings.loading import load_settings, parse_overrides
from jobs.settings.model import Settings


class FeatureExtractor(TransformerMixin, BaseEstimator):
    """Transform images into the features that `extract` stores.

    It learns nothing from the data, so it needs no `fit`, and may run once before cross-validation.

    Parameters
    ----------
    families : str or sequence of str, optional
        Feature families. The default is graph, abruptness, fractal, color and conventional.
    settings : mapping, optional
        Settings by dotted or nested key, for example ``{"size": 512, "graph.nodes": 30}``.
    config : str or path-like, optional
        TOML file or preset with settings. `families` and `settings` take precedence.
    on_error : {"raise", "nan"}, default "raise"
        What to do with an image that is unreadable or shows no lesion: raise, or return a row of NaN.
    n_jobs : int or None, default -1
        Number of processes, as in joblib; -1 is one per core. A few images are processed in this process.

    Attributes
    ----------
    settings_ : Settings
        The validated settings, with any downloaded weights pinned.

    Examples
    --------
    >>> pipeline = make_pipeline(FeatureExtractor("color"), SimpleImputer(), StandardScaler(), SVC())
    >>> pipeline.fit(paths, labels).predict(new_paths)
    """

    def __init__(
        self,
        families: str | Sequence[str] | None = None,
        *,
        settings: Mapping[str, Any] | None = None,
        config: Config = None,
        on_error: OnError = "raise",
        n_jobs: int | None = -1,
    ) -> None:
        self.families = families
        self.settings = settings
        self.config = config
        self.on_error = on_error
        self.n_jobs = n_jobs

    def fit(self, X: Images, y: object = None) -> Self:
        """Validate the settings, and download what the families need. `X` and `y` are ignored."""
        self.settings_ = self._load_settings()
        return self

    def transform(self, X: Images) -> NDArray[np.float32]:
        """Compute the features of each image.

        Parameters
        ----------
        X : iterable or DataFrame
            Each item is a path, a Pillow image, an RGB array, a `StoredImage` or a pair `(image, mask)`. A
            DataFrame has the column `image` and optionally `mask`. An image without a mask is segmented.

        Returns
        -------
        ndarray of shape (image_count, feature_count), float32
            In the order of `get_feature_names_out`. An undefined value is NaN.

        Raises
        ------
        NoLesion, InvalidImageError, OSError
            If an image fails and `on_error` is "raise".
        """
        settings = self._get_settings()
        missing_row = np.full(len(_list_columns(settings)), np.nan, np.float32)
        results = extract_rows(iterate_image_pairs(X), settings, self.on_error, self.n_jobs)
        rows = [result.values if isinstance(result, FeatureRow) else missing_row for result in results]
        return np.array(rows, np.float32).reshape(-1, len(missing_row))

    def get_feature_names_out(self, input_features: object = None) -> NDArray[np.object_]:
        """Return the column names, each as ``family.feature``. `input_features` is ignored."""
        return np.array(_list_columns(self._get_settings()), object)

    def set_params(self, **params: Any) -> Self:
        """Set parameters. They apply to the next `transform`, even without another `fit`."""
        if hasattr(self, "settings_"):
            del self.settings_
        return super().set_params(**params)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.requires_fit = False
        tags.input_tags.two_d_array = False
        tags.input_tags.one_d_array = True
        tags.input_tags.string = True
        tags.transformer_tags.preserves_dtype = []
        return tags

    def _get_settings(self) -> Settings:
        return self.settings_ if hasattr(self, "settings_") else self._load_settings()

    def _load_settings(self) -> Settings:
        settings = load_settings(
            self.config, parse_overrides(self.settings or {}, {"families": self.families})
        )
        return provision_families(settings, settings.families)


def _list_columns(settings: Settings) -> list[str]:
    return [column for family in settings.families for column in get_columns(family, settings)]
