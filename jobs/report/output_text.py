"""Text form of the export, segment and explain results."""

from jobs.report.prediction_text import format_score_explanation
from jobs.report.text import format_counts, format_item_list, format_reason_list, format_unused_inputs
from jobs.schema.results.outputs import ExplanationResult, ExportResult, SegmentationResult


def format_export_result(result: ExportResult) -> str:
    """Format the result of `export`."""
    text = f"Wrote {result['rows']:,} rows of {result['features']:,} features to {result['out']}."
    return f"{text} Left out: {format_counts(result['left_out'])}." if result["left_out"] else text


def format_segmentation_result(result: SegmentationResult) -> str:
    """Format the result of `segment`."""
    lines = [
        f"Wrote masks for {result['segmented']:,} of {result['images']:,} images to {result['out']}.",
        *format_item_list("Low confidence; check these masks", result["low_confidence"]),
        *format_reason_list("Failed", result["failed"]),
        *format_unused_inputs(result["unused"]),
    ]
    return "\n".join(lines)


def format_explanation_result(result: ExplanationResult) -> str:
    """Format the result of `explain`."""
    score_lines = format_score_explanation(result["score"]) if "score" in result else []
    return "\n".join([f"Wrote {result['out']}.", *score_lines])
