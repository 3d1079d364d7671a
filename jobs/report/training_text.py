"""Terminal summaries of the results of train and evaluate. It has no heavy imports."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from jobs.schema.results.metrics import EvaluationProtocol, Generalization, Hyperparameters, MetricsResult

TEST_SET_DESCRIPTIONS = {
    EvaluationProtocol.HOLDOUT: "held-out images",
    EvaluationProtocol.SPLIT_FILE: "test images of your split",
    EvaluationProtocol.TEST_STORE: "images of the test store",
    EvaluationProtocol.NESTED: "images, by nested cross-validation",
    EvaluationProtocol.LEAVE_ONE_SOURCE_OUT: "images, each source left out in turn",
    EvaluationProtocol.SAVED_MODEL: "images that the model has not seen",
}
SCORE_TITLES = {
    "auc": "AUC",
    "partial_auc": "Partial AUC above 80% sensitivity",
    "average_precision": "Average precision",
    "sensitivity": "Sensitivity",
    "specificity": "Specificity",
    "accuracy": "Accuracy",
    "balanced_accuracy": "Balanced accuracy",
    "precision": "Precision (PPV)",
    "npv": "NPV",
    "f1": "F1",
    "brier": "Brier score",
}
BASELINE_TITLES = {"area": "Lesion area alone", "covariates": "Covariates alone"}
PARTITION_TITLES = {"training": "Training set", "test": "Test set", "all": "Each tested once"}
_EXCLUSION_DESCRIPTIONS = {
    "unlabelled": "without a label",
    "filtered": "removed by the filter",
    "stale": "without current features",
    "failed": "unreadable, or without a measurable lesion",
    "excluded": "excluded by their metadata",
    "not_in_split": "not in the split file",
    "overlap": "related to the other side of the split",
    "rare_class": "of a class that is too rare to train on",
    "unknown_class": "of a class that training does not have",
}


def format_parameters(parameters: Hyperparameters) -> str:
    """Format hyperparameters as `name=value, name=value`."""
    return ", ".join(f"{name}={value}" for name, value in parameters.items())


def format_score(value: float | None) -> str:
    """Format a score with three decimals."""
    return "n/a" if value is None or math.isnan(value) else f"{value:z.3f}"


def format_p_value(p_value: float | None) -> str:
    """Format a p-value with two significant digits."""
    return "n/a" if p_value is None or math.isnan(p_value) else f"{p_value:#.2g}"


def list_main_scores(is_binary: bool) -> tuple[str, ...]:
    """Return the names of the headline scores."""
    return ("auc", "sensitivity", "specificity") if is_binary else ("balanced_accuracy", "auc", "accuracy")


def describe_exclusion(reason: str) -> str:
    """Describe a key of `data.left_out`, as a phrase that follows a count of images."""
    return _EXCLUSION_DESCRIPTIONS.get(reason, reason.replace("_", " "))


def format_metrics(metrics: MetricsResult) -> str:
    """Summarize the result of `jobs.train` or `jobs.evaluate`."""
    model = metrics["model"]
    test = metrics["test"]
    data = metrics["data"]
    confounding = metrics["confounding"]
    is_binary = "classes" not in test
    score_names = list_main_scores(is_binary)
    dropped = ", ".join(f"{count} {reason.replace('_', ' ')}" for reason, count in data["left_out"].items())
    classes = f"{test['positives']} positive" if is_binary else f"{len(test['classes'])} classes"
    lines = []
    if metrics["protocol"] != EvaluationProtocol.SAVED_MODEL:
        lines.append("Cross-validated AUC by model:")
        lines += [f"  {entry['name']:14}{entry['auc']:.3f}" for entry in metrics["leaderboard"]]
    lines += [
        f"Model: {model['name']} ({format_parameters(model['parameters'])})",
        f"Tested on {test['images']} {TEST_SET_DESCRIPTIONS[metrics['protocol']]} ({classes}):",
        *_format_estimates(test, score_names),
        *(
            f"  {BASELINE_TITLES[name].lower()}: AUC {format_score(baseline['auc'])} "
            f"(p = {format_p_value(baseline['p_value'])} against the model)"
            for name, baseline in metrics["baselines"].items()
        ),
        f"  image size alone: AUC {format_score(confounding['image_size']['auc'])}; "
        f"source alone: AUC {format_score(confounding['source']['auc'])}",
        *_format_generalization(metrics["generalization"], score_names),
        f"Groups: {data['groups']}, the largest of {data['largest_group']}. Left out: {dropped or 'none'}.",
        *(f"Note: {note}" for note in metrics["notes"]),
        *(f"Warning: {warning}" for warning in metrics["warnings"]),
        f"Report: {metrics['out']}/report.html",
        metrics["notice"],
    ]
    return "\n".join(lines)


def _format_estimates(scores: Mapping[str, Any], names: Sequence[str]) -> Iterator[str]:
    width = max(map(len, names)) + 2
    for name in names:
        interval = " to ".join(map(format_score, scores[f"{name}_ci"]))
        yield f"  {_get_inline_title(name):{width}}{format_score(scores[name])} (95% interval {interval})"


def _format_generalization(generalization: Generalization, names: Sequence[str]) -> Iterator[str]:
    def list_scores(scores: Mapping[str, Any]) -> str:
        return ", ".join(f"{_get_inline_title(name)} {format_score(scores[name])}" for name in names)

    if estimate := generalization.get("cross_validated"):
        yield f"Cross-validated on {estimate['images']} images: {list_scores(estimate)}"
    if sources := generalization.get("leave_one_source_out"):
        yield f"Leave-one-source-out, mean of {len(sources['sources'])} sources: {list_scores(sources)}"
    if perturbed := generalization.get("perturbed"):
        yield f"With simulated acquisition changes, {perturbed['images']} images: {list_scores(perturbed)}"
        yield f"  the same images unchanged: {list_scores(perturbed['original'])}"


def _get_inline_title(score_name: str) -> str:
    return "AUC" if score_name == "auc" else SCORE_TITLES[score_name].lower()
