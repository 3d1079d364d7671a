"""Text form of the demo result."""

from jobs.report.text import format_pipeline_result
from jobs.report.training_text import format_metrics
from jobs.schema.results.demo import DemoResult


def format_demo_result(result: DemoResult) -> str:
    """Format the result of `demo`, which lacks `train` if the extraction failed."""
    lines = [format_pipeline_result(result["extract"])]
    if "train" in result:
        lines.append(format_metrics(result["train"]))
        lines.append("These lesions are synthetic, so the scores say nothing about real skin.")
    return "\n".join(lines)
