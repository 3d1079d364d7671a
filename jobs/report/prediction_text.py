"""Terminal summaries of the results of predict and recalibrate. It has no heavy imports."""

from collections.abc import Mapping
from typing import cast

from jobs.report.text import (
    escape_control_characters,
    format_counts,
    format_reason_list,
    format_unused_inputs,
)
from jobs.schema.results.prediction import PredictionResult, RecalibrationResult, ScoreExplanation

_MAX_LISTED_CONTRIBUTIONS = 5


def format_prediction_result(result: PredictionResult) -> str:
    """Summarize the result of `jobs.predict`."""
    lines = [f"Scored {result['scored']} of {result['images']} images into {result['out']}."]
    if result["threshold"] is None:
        lines.append(escape_control_characters(f"Predicted: {format_counts(result['classes'])}."))
    else:
        lines.append(
            f"{result['positive']} reach the threshold for {result['task']}, {result['threshold']:.3f}."
        )
    if flagged_count := result["out_of_distribution"]:
        lines.append(f"Outside the training distribution: {flagged_count} (the column out_of_distribution).")
    if result["filtered"]:
        lines.append(f"--where left out {result['filtered']}.")
    lines += format_reason_list("Not scored", result["failed"])
    lines += format_unused_inputs(result["unused"])
    lines += [f"Warning: {warning}" for warning in result["warnings"]]
    lines.append(result["notice"])
    return "\n".join(lines)


def format_score(explanation: ScoreExplanation) -> str:
    """State one image's probability, decision and out-of-distribution flag."""
    text = f"Probability of {explanation['explained_class']}: {explanation['probability']:.3f}"
    if explanation["threshold"] is not None:
        relation = "at or above" if explanation["prediction"] else "below"
        text += f", {relation} the threshold of {explanation['threshold']:.3f}"
    if explanation["out_of_distribution"]:
        text += ". The image is outside the training distribution"
    return escape_control_characters(f"{text}.")


def format_score_explanation(explanation: ScoreExplanation) -> list[str]:
    """Return the lines that `jobs.explain` prints about a model's score."""
    contributions = list(explanation["contributions"].items())[:_MAX_LISTED_CONTRIBUTIONS]
    cases = [f"  {case['id']}: {case['diagnosis'] or case['label']}" for case in explanation["similar_cases"]]
    lines = [
        format_score(explanation),
        "Largest contributions to the log-odds:",
        *(f"  {value:+.2f}  {name}" for name, value in contributions),
        *(["Most similar training cases:", *cases] if cases else []),
        *(f"Warning: {warning}" for warning in explanation["warnings"]),
        explanation["notice"],
    ]
    return list(map(escape_control_characters, lines))


def format_recalibration_result(result: RecalibrationResult) -> str:
    """Summarize the result of `jobs.recalibrate`."""
    before, after = (cast(Mapping[str, float], scores) for scores in (result["before"], result["after"]))
    lines = [
        escape_control_characters(
            f"Recalibrated on {result['images']} images ({format_counts(result['classes'])})."
        ),
        f"{'':20}before  after (cross-validated)",
        *(f"  {name.replace('_', ' '):18}{before[name]:.3f}   {after[name]:.3f}" for name in before),
        *(f"Warning: {warning}" for warning in result["warnings"]),
        f"Model: {result['out']}",
        result["notice"],
    ]
    return "\n".join(lines)
