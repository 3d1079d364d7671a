"""Text form of the ingest and extract results, and list formatting for all commands."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import cast

from jobs.schema.results.pipeline import DryRunResult, PipelineResult, UnusedInput
from jobs.schema.results.summary import ContentSummary, ImageReason

_MAX_LISTED_ITEMS = 10
_MAX_LISTED_UNUSED_LOCATIONS = 3


def format_pipeline_result(result: PipelineResult | DryRunResult) -> str:
    """Format the result of `ingest` or `extract`, or of a dry run."""
    if "dry_run" in result:
        lines = _format_pending_work(cast(DryRunResult, result))
    else:
        lines = _format_completed_work(result)
    lines += format_store_contents(result["store"], result)
    if result["left_out"]:
        lines.append(f"Left out: {format_counts(result['left_out'])}.")
    if result["unmatched_rows"]:
        lines.append(f"{result['unmatched_rows']:,} table rows matched no image.")
    lines += format_unused_inputs(result["unused"])
    lines += format_item_list("Gone from the sources, and kept until --prune", result["gone"])
    lines += format_item_list("Removed", result["removed"])
    if job_script := result.get("job_script"):
        lines.append(f"Each worker's job script:\n{job_script}")
    return "\n".join(lines)


def format_store_contents(store_url: str, summary: ContentSummary) -> list[str]:
    """Return lines with a store's counts, failures, label conflicts and replaced images."""
    return [
        f"{store_url} holds {summary['images']:,} images: {summary['labelled']:,} labelled, "
        f"{summary['melanomas']:,} melanomas, {summary['masks']:,} with a given mask.",
        *format_reason_list("Failed", summary["failed"]),
        *format_reason_list("Left unlabelled because of conflicting labels", summary["conflicts"]),
        *format_item_list(
            "Replaced by another image, so the previous label and mask are withheld (see --accept-replaced)",
            summary["replaced"],
        ),
    ]


def format_unused_inputs(entries: Iterable[UnusedInput]) -> list[str]:
    """Return the number of unused inputs and the first few locations, for each reason."""
    locations_by_reason = defaultdict(list)
    for entry in entries:
        locations_by_reason[entry["reason"]].append(entry["location"])
    lines = []
    for reason, locations in locations_by_reason.items():
        lines += format_item_list(f"Not used: {reason}", locations, _MAX_LISTED_UNUSED_LOCATIONS)
    return lines


def format_counts(counts: Mapping[str, int]) -> str:
    """Format counts by name, as in `3 stale, 1 failed`."""
    return ", ".join(f"{count:,} {name}" for name, count in counts.items())


def format_reason_list(title: str, entries: Iterable[ImageReason]) -> list[str]:
    """Return `format_item_list` lines of the form `id: reason`."""
    return format_item_list(title, [f"{entry['id']}: {entry['reason']}" for entry in entries])


def format_item_list(title: str, items: Sequence[str], max_count: int = _MAX_LISTED_ITEMS) -> list[str]:
    """Return a heading and up to `max_count` indented items, or no lines if there are no items."""
    if not items:
        return []
    lines = [f"{title} ({len(items):,}):", *(f"  {item}" for item in items[:max_count])]
    if len(items) > max_count:
        lines.append(f"  and {len(items) - max_count:,} more (--json lists them all)")
    return [escape_control_characters(line) for line in lines]


def escape_control_characters(text: str) -> str:
    """Escape characters in a user's text that could control a terminal or split a log line."""
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)


def _format_pending_work(result: DryRunResult) -> list[str]:
    lines = [f"Dry run. Would read {result['to_read']:,} files."]
    if result["to_compute"]:
        lines.append(f"Would compute at most: {format_counts(result['to_compute'])}.")
    return lines


def _format_completed_work(result: PipelineResult) -> list[str]:
    computed_counts = {name: count for name, count in result["computed"].items() if count}
    computed_text = f"; computed {format_counts(computed_counts) or 'nothing'}" if result["computed"] else ""
    return [
        f"Ingested {result['ingested']:,} images{computed_text} ({result['seconds']:.1f} s).",
        *format_item_list("Corrected, because an earlier version misread them", result["corrected"]),
    ]
