"""The `train` section of the settings: model search and evaluation."""

from typing import Annotated, Any, Literal

from pydantic import Field, ValidationInfo, field_validator

from features.section import CommaSeparated, Section

MODEL_NAMES = (
    "stack",
    "logistic",
    "svm_linear",
    "svm_rbf",
    "svm_poly",
    "svm_sigmoid",
    "knn",
    "rbf_network",
    "random_forest",
    "boosting",
    "mlp",
    "mlp_deep",
)
_MODEL_SHORTHANDS = {
    "all": MODEL_NAMES,
    "svm": tuple(name for name in MODEL_NAMES if name.startswith("svm_")),
    "rf": ("random_forest",),
}


def _validate_model_name(name: str, info: ValidationInfo) -> str:
    known_names = [*MODEL_NAMES, *info.data.get("estimators", ())]
    if name not in known_names:
        raise ValueError(f"there is no model {name!r}; choose from {', '.join(known_names)}")
    return name


class TrainSettings(Section):
    estimators: dict[str, Any] = Field(default_factory=dict)
    """Your own scikit-learn classifiers, as import paths by name. They are searched beside `models`."""
    models: CommaSeparated[str] = Field(MODEL_NAMES, min_length=1)
    """The classifiers to search. `svm` means all four SVM kernels, and `rf` means `random_forest`."""
    grids: dict[str, dict[str, Any]] = Field(default_factory=dict)
    """Hyperparameter values to try, by model and parameter. Each list replaces the default grid's list."""
    prune: bool = True
    """Stop cross-validating the candidates of default grids once they are unlikely to win."""
    subsets: dict[str, CommaSeparated[str]] = Field(default_factory=dict)
    """Named lists of column patterns, such as `color.*`. Each model is searched on each subset."""
    covariates: CommaSeparated[str] = ()
    """Metadata columns to use as inputs beside the image features, such as `age,sex,localization`."""
    protocol: Literal["holdout", "nested", "sources"] = "holdout"
    """The evaluation protocol: a held-out test set, nested cross-validation, or leave-one-source-out."""
    test_share: float = Field(0.2, gt=0, lt=1)
    """The fraction of each class that the `holdout` protocol reserves for the test set."""
    folds: int = Field(5, ge=2, le=100)
    """The number of cross-validation folds in the search, and of outer folds in the `nested` protocol."""
    repeats: int = Field(1, ge=1, le=100)
    """The number of times that the search repeats its cross-validation, with new folds."""
    seed: int = Field(0, ge=0, lt=2**31)
    """The random seed of splits, models and confidence intervals. Another seed gives another test set."""
    sensitivity: float = Field(0.85, gt=0, le=1)
    """The sensitivity that the decision threshold must reach on out-of-fold training predictions."""
    operating_points: CommaSeparated[Annotated[float, Field(gt=0, le=1)]] = (0.8, 0.9, 0.95, 0.99)
    """Further target sensitivities for which the report gives a threshold and its test scores."""
    subgroups: CommaSeparated[str] = ()
    """Further columns by which the report breaks down the test scores."""
    perturbed_images: int = Field(80, ge=0)
    """With one source, the number of test images to score again under simulated acquisition changes."""
    bootstraps: int = Field(1000, ge=100, le=100_000)
    """The number of bootstrap resamples of groups for each 95% confidence interval."""
    ranking: Literal["auc", "wald"] = "auc"
    """How the report ranks features: by univariate AUC, or by Wald chi-square in one logistic regression."""
    kernel_rows: int = Field(4000, ge=20)
    """The maximum number of rows that an SVM or kNN is fitted on. Larger training sets are subsampled."""
    search_rows: int = Field(20_000, ge=100)
    """The approximate maximum number of rows in the search. The selected model is fitted on all rows."""

    @property
    def model_names(self) -> list[str]:
        """The names of all searched models, including the user's estimators."""
        return list(dict.fromkeys([*self.models, *self.estimators]))

    @field_validator("estimators")
    @classmethod
    def _validate_estimator_names(cls, estimators: dict[str, Any]) -> dict[str, Any]:
        for name in estimators.keys() & {*MODEL_NAMES, *_MODEL_SHORTHANDS}:
            raise ValueError(f"{name!r} is the name of a built-in model")
        return estimators

    @field_validator("models")
    @classmethod
    def _expand_model_names(cls, names: tuple[str, ...], info: ValidationInfo) -> tuple[str, ...]:
        expanded_names: list[str] = []
        for name in names:
            is_custom = name in info.data.get("estimators", ())
            normalized_name = name if is_custom else name.strip().lower().replace("-", "_")
            expanded_names += _MODEL_SHORTHANDS.get(normalized_name, (normalized_name,))
        return tuple(dict.fromkeys(_validate_model_name(name, info) for name in expanded_names))

    @field_validator("grids")
    @classmethod
    def _validate_grid_names(
        cls, grids: dict[str, dict[str, Any]], info: ValidationInfo
    ) -> dict[str, dict[str, Any]]:
        return {_validate_model_name(name, info): grid for name, grid in grids.items()}
