"""Schema of metrics.json, which is also the result of `jobs.train` and `jobs.evaluate`.

docs/metrics.md defines every key. An undefined score is NaN while the metrics are built, and None in the
file and in the returned result.
"""

from enum import StrEnum
from typing import Any, NotRequired, TypedDict

NOTICE = "Dermascale is a research tool. Its output is not a diagnosis."

ConfidenceInterval = list[float]
"""Lower and upper bound of a 95% interval."""
Hyperparameters = dict[str, Any]
"""Value of each grid parameter, by name."""


class EvaluationProtocol(StrEnum):
    """How the test images were selected."""

    HOLDOUT = "holdout"
    SPLIT_FILE = "own_split"
    TEST_STORE = "test_store"
    NESTED = "nested"
    LEAVE_ONE_SOURCE_OUT = "sources"
    SAVED_MODEL = "evaluation"


class ConfusionMatrix(TypedDict):
    true_positives: int
    false_negatives: int
    false_positives: int
    true_negatives: int


class AucEstimate(TypedDict):
    auc: float
    auc_ci: ConfidenceInterval


class PairedDifference(TypedDict):
    difference: float
    difference_ci: ConfidenceInterval
    p_value: float


class Scores(AucEstimate):
    """Scores of label 1 or, for a target without a positive class, macro averages."""

    partial_auc: float
    partial_auc_ci: ConfidenceInterval
    average_precision: float
    average_precision_ci: ConfidenceInterval
    sensitivity: float
    sensitivity_ci: ConfidenceInterval
    specificity: float
    specificity_ci: ConfidenceInterval
    accuracy: float
    accuracy_ci: ConfidenceInterval
    balanced_accuracy: float
    balanced_accuracy_ci: ConfidenceInterval
    precision: float
    precision_ci: ConfidenceInterval
    npv: float
    npv_ci: ConfidenceInterval
    f1: float
    f1_ci: ConfidenceInterval
    brier: float
    brier_ci: ConfidenceInterval
    confusion: NotRequired[ConfusionMatrix]


class CohortCounts(TypedDict):
    images: int
    positives: int
    lesions: int
    patients: int
    groups: int
    largest_group: int
    largest_group_name: str
    without_patient_or_lesion_id: int


class PartitionSummary(CohortCounts):
    class_sizes: dict[str, int]
    characteristics: dict[str, dict[str, int]]


class ClassScores(Scores):
    """One class against all others. `images` counts that class."""

    images: int


class HeldOutScores(CohortCounts, Scores):
    confusion_matrix: dict[str, dict[str, int]]
    classes: NotRequired[dict[str, ClassScores]]
    per_lesion: NotRequired[Scores]


class DataSummary(CohortCounts):
    left_out: dict[str, int]
    overlap: int


class CandidateSummary(TypedDict):
    name: str
    parameters: Hyperparameters
    subset: str


class ModelSummary(CandidateSummary):
    threshold: float | None
    target_sensitivity: float | None
    families: list[str]
    columns: int
    classes: NotRequired[list[str]]
    covariates: NotRequired[list[str]]
    grid_edges: NotRequired[list[str]]


class FailedCandidate(CandidateSummary):
    error: str


class MeanFoldScores(TypedDict):
    """A candidate's cross-validation scores."""

    auc: float
    average_precision: float
    accuracy: float
    sensitivity: float
    specificity: float
    f1: float
    auc_sd: float
    balanced_accuracy: NotRequired[float]


class LeaderboardEntry(CandidateSummary, MeanFoldScores):
    pass


class CrossValidationSummary(TypedDict):
    auc: float
    auc_sd: float
    sensitivity: float
    specificity: float
    folds: int
    repeats: int
    images: int
    positives: int
    images_searched: int
    balanced_accuracy: NotRequired[float]


class BriefScores(AucEstimate):
    images: int
    positives: NotRequired[int]
    sensitivity: float
    sensitivity_ci: ConfidenceInterval
    specificity: float
    specificity_ci: ConfidenceInterval
    accuracy: float
    accuracy_ci: ConfidenceInterval
    balanced_accuracy: float
    balanced_accuracy_ci: ConfidenceInterval


class LeftOutSourceScores(BriefScores):
    """Means over the sources, and the scores of each."""

    sources: dict[str, BriefScores]


class PerturbedScores(BriefScores):
    original: BriefScores
    auc_change: PairedDifference
    changed_fraction: float
    failed: int


class Generalization(TypedDict):
    leave_one_source_out: NotRequired[LeftOutSourceScores]
    perturbed: NotRequired[PerturbedScores]
    cross_validated: NotRequired[BriefScores]


Subgroups = dict[str, dict[str, BriefScores]]
"""Scores by column name, and then by level."""


class CalibrationScores(TypedDict):
    mean_probability: float
    observed_fraction: float
    intercept: float
    intercept_ci: ConfidenceInterval
    slope: float
    slope_ci: ConfidenceInterval
    expected_error: float


class OperatingPoint(TypedDict):
    target_sensitivity: float
    threshold: float
    selected_on_test: bool
    sensitivity: float
    sensitivity_ci: ConfidenceInterval
    specificity: float
    specificity_ci: ConfidenceInterval
    precision: float
    precision_ci: ConfidenceInterval
    npv: float
    npv_ci: ConfidenceInterval


class Baseline(AucEstimate, PairedDifference):
    """A simple predictor's AUC, and the model's AUC minus that."""


class ConfounderScores(AucEstimate):
    all_rows: AucEstimate


class SourceScore(TypedDict):
    source: str
    images: int
    positives: int
    auc: float


class WithinSourceScores(TypedDict):
    auc: float
    count: int
    sources: list[SourceScore]


class PreprocessingSummary(TypedDict):
    scale_quartiles: list[float]
    mask_sources: dict[str, float]


class PreprocessingComparison(TypedDict):
    training: PreprocessingSummary
    test: PreprocessingSummary


class ConfoundingScores(TypedDict):
    area: ConfounderScores
    image_size: ConfounderScores
    source: ConfounderScores
    within_source: WithinSourceScores


class ConfoundingSummary(ConfoundingScores):
    resampling: PreprocessingComparison


class FamilyImportance(TypedDict):
    auc_lost_when_shuffled: float
    auc_alone: NotRequired[float]


class RankedFeature(TypedDict):
    feature: str
    label: NotRequired[int]
    higher_in_positives: bool
    training_auc: float
    wald_chi_square: NotRequired[float]
    test_auc: NotRequired[float]


class Provenance(TypedDict):
    command: str
    versions: dict[str, str]
    settings: dict[str, Any]
    recipes: dict[str, dict[str, Any]]


class Metrics(TypedDict):
    notice: str
    task: str
    protocol: EvaluationProtocol
    model: ModelSummary
    cv: CrossValidationSummary
    test: HeldOutScores
    generalization: Generalization
    calibration: CalibrationScores
    operating_points: list[OperatingPoint]
    baselines: dict[str, Baseline]
    subgroups: Subgroups
    data: DataSummary
    partitions: dict[str, PartitionSummary]
    confounding: ConfoundingSummary
    families: dict[str, FamilyImportance]
    top_features: list[RankedFeature]
    leaderboard: list[LeaderboardEntry]
    notes: list[str]
    warnings: list[str]
    failed_candidates: NotRequired[list[FailedCandidate]]
    outer_winners: NotRequired[list[CandidateSummary]]
    repeat: Provenance


class MetricsResult(Metrics):
    """The content of metrics.json, with the absolute path of the output directory."""

    out: str
