"""The table of models. A new model needs a row here, a name in `MODEL_NAMES` and a file in configs/grids."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from jobs.learning.estimators import classifiers
from jobs.learning.estimators.stack import fit_stack
from jobs.learning.scorers import Scorer


@dataclass(frozen=True)
class ModelSpec:
    """One classifier type.

    Attributes
    ----------
    name : str
        Its name in `train.models` and `train.grids`.
    fit : callable
        Takes `TrainingData` and the grid parameters as keywords, and returns a scorer.
    is_subsampled : bool
        Whether it is fitted on at most `train.kernel_rows` rows, because its cost is quadratic.
    """

    name: str
    fit: Callable[..., Scorer]
    is_subsampled: bool = False


STACK = ModelSpec("stack", fit_stack)
MODEL_SPECS = {
    spec.name: spec
    for spec in (
        STACK,
        ModelSpec("logistic", classifiers.fit_logistic),
        ModelSpec("svm_linear", classifiers.fit_linear_svm, is_subsampled=True),
        ModelSpec("svm_rbf", partial(classifiers.fit_kernel_svm, "rbf"), is_subsampled=True),
        ModelSpec("svm_poly", partial(classifiers.fit_kernel_svm, "poly"), is_subsampled=True),
        ModelSpec("svm_sigmoid", partial(classifiers.fit_kernel_svm, "sigmoid"), is_subsampled=True),
        ModelSpec("knn", classifiers.fit_knn, is_subsampled=True),
        ModelSpec("rbf_network", classifiers.fit_rbf_network),
        ModelSpec("random_forest", classifiers.fit_random_forest),
        ModelSpec("boosting", classifiers.fit_boosting),
        ModelSpec("mlp", classifiers.fit_mlp),
        ModelSpec("mlp_deep", classifiers.fit_mlp),
    )
}
