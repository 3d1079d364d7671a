"""Text form of the erase result."""

from jobs.report.text import escape_control_characters, format_item_list, format_reason_list
from jobs.schema.results.erasure import ErasureResult


def format_erasure_result(result: ErasureResult) -> str:
    """Format the result of `erase`."""
    verb = "Dry run. Would erase" if result["dry_run"] else "Erased"
    lines = [
        f"{verb} {len(result['erased']):,} images from {result['store']}.",
        *format_item_list("Images", result["erased"]),
        *format_item_list(
            "Included because their pixels are identical to a selected image", result["copies"]
        ),
        *format_item_list("Already erased", result["already_erased"]),
        *format_reason_list("Related images that are not erased", result["related"]),
    ]
    # Never truncated, because the user must act on each one.
    for model in result["models"]:
        remedy = f"Delete it and run {model['command']} again."
        if not model["exists"]:
            remedy = "It is no longer at that path; delete any copy."
        directory = escape_control_characters(model["directory"])
        lines.append(f"{directory} holds traces of {model['images']:,} of these images. {remedy}")
    lines.append(
        "Sources, exports, backups and models are not changed. To check a model that the store has no "
        "record of (a copy, or one trained by version 0.1.0), pass --model."
    )
    return "\n".join(lines)
