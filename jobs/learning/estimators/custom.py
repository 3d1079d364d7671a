"""A user's own scikit-learn classifier as a model of the search."""

from pkgutil import resolve_name
from typing import Any

from sklearn.base import clone
from sklearn.ensemble import ExtraTreesClassifier, HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.utils.validation import has_fit_parameter

from jobs.errors import ConfigError
from jobs.learning.estimators.classifiers import TrainingData, convert_booster, convert_forest
from jobs.learning.model_file import import_skops
from jobs.learning.scorers import EstimatorScorer, Scorer


def load_estimator(name: str, estimator: Any) -> Any:
    """Return an unfitted classifier for an entry of `train.estimators`.

    Parameters
    ----------
    name : str
        The entry's key.
    estimator : estimator, type or str
        An instance, a class, or the import path of either.

    Raises
    ------
    ConfigError
        If it cannot be imported, gives no scores, or could not be saved.
    """
    try:
        resolved = resolve_name(estimator) if isinstance(estimator, str) else estimator
        unfitted = clone(resolved() if isinstance(resolved, type) else resolved)
        if not (hasattr(unfitted, "decision_function") or hasattr(unfitted, "predict_proba")):
            raise TypeError("it has neither decision_function nor predict_proba")
        skops = import_skops()
        data = skops.dumps(unfitted)
        skops.loads(data, trusted=skops.get_untrusted_types(data=data))
    except Exception as error:
        raise ConfigError(
            f"train.estimators.{name}={estimator!r} is not usable: {error}. Expected a scikit-learn "
            "classifier, such as sklearn.ensemble.ExtraTreesClassifier, whose classes and functions can be "
            "imported by name."
        ) from error
    return unfitted


def fit_estimator(estimator: Any, data: TrainingData, **options: Any) -> Scorer:
    """Fit a copy of `estimator` with the parameters `options`. An unset `random_state` gets the seed."""
    fitted = clone(estimator).set_params(**options)
    parameters = fitted.get_params()
    unseeded_keys = [key for key in parameters if key.endswith("random_state") and parameters[key] is None]
    fitted.set_params(**dict.fromkeys(unseeded_keys, data.seed))
    is_weighted = has_fit_parameter(fitted, "sample_weight") and not parameters.get("class_weight")
    # Other candidates share `data.x`, and an estimator may modify its input.
    fitted.fit(data.x.copy(), data.y, **({"sample_weight": data.weights} if is_weighted else {}))
    # skops does not trust scikit-learn's compiled trees, which index memory without bounds checks.
    if type(fitted) in (RandomForestClassifier, ExtraTreesClassifier):
        return convert_forest(fitted)
    if type(fitted) is HistGradientBoostingClassifier and fitted.is_categorical_ is None:
        return convert_booster(fitted)
    return EstimatorScorer(fitted)
