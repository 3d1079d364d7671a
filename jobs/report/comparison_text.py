"""Text form of the compare result."""

from jobs.report.text import escape_control_characters
from jobs.report.training_text import format_p_value
from jobs.schema.results.comparison import ComparisonResult


def format_comparison(result: ComparisonResult) -> str:
    """Format the result of `compare`."""
    metric = result["metric"]
    lines = [f"{metric} on {result['images']:,} shared test images in {result['groups']:,} groups:"]
    for run in result["runs"]:
        scores: dict = dict(run["scores"])
        estimate = _format_estimate(scores[metric], scores[f"{metric}_ci"], "z.3f")
        lines.append(f"  {run['name']} ({run['model']}): {estimate}")
    lines.append("Paired differences:")
    for pair in result["comparisons"]:
        estimate = _format_estimate(pair["difference"], pair["difference_ci"], "+z.3f")
        line = f"  {pair['first']} minus {pair['second']}: {estimate}, p = {format_p_value(pair['p_value'])}"
        if len(result["comparisons"]) > 1:
            line += f", adjusted p = {format_p_value(pair['adjusted_p_value'])}"
        lines.append(line)
    lines += [f"Warning: {warning}" for warning in result["warnings"]]
    if result["out"]:
        lines.append(f"Curves and all metrics: {result['out']}/comparison.html")
    else:
        lines.append("Add --out DIR for overlaid curves and all metrics.")
    return "\n".join(map(escape_control_characters, lines))


def _format_estimate(value: float | None, interval: list[float], number_format: str) -> str:
    texts = ["n/a" if number is None else format(number, number_format) for number in (value, *interval)]
    return "{} (95% interval {} to {})".format(*texts)
