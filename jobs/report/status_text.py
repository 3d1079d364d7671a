"""Text form of the status result."""

from datetime import datetime

from jobs.report.text import escape_control_characters, format_store_contents
from jobs.schema.results.status import RunSummary, StatusResult

_MAX_LISTED_RUNS = 5


def format_status_result(result: StatusResult) -> str:
    """Format the result of `status`."""
    lines = format_store_contents(result["store"], result)
    if result["excluded"]:
        lines.append(f"{result['excluded']:,} more are excluded by their label tables.")
    if result["erased"]:
        lines.append(f"{result['erased']:,} images were erased, and are not ingested again.")
    if result["erasure_pending"]:
        lines.append("An erasure was interrupted. Run the erase command again to complete it.")
    lines.append(f"Features, at size {result['settings']['size']}:")
    for name, counts in result["families"].items():
        lines.append(f"  {name:13}{counts['current']:>9,} current {counts['stale']:>9,} missing or stale")
    places = result["places"]
    for title, locations in (
        ("Sources", places["sources"]),
        ("Masks", places["masks"]),
        ("Tables", places["tables"]),
    ):
        if locations:
            lines.append(escape_control_characters(f"{title}: {', '.join(locations)}"))
    recent_runs = result["runs"][-_MAX_LISTED_RUNS:]
    run_count = max((run["number"] for run in recent_runs), default=0)
    lines.append(f"Runs ({len(recent_runs)} recent of {run_count}):")
    lines += map(_format_run, recent_runs)
    if result.get("damaged") == []:
        lines.append("Every array matches its checksums, and the commit log is complete.")
    return "\n".join(lines)


def _format_run(run: RunSummary) -> str:
    start_time = datetime.fromtimestamp(run["started"])
    line = f"  {run['number']:>3} {start_time:%Y-%m-%d %H:%M} {run['command']} {run['outcome']}"
    if run["outcome"] == "running":
        progress = f", {run['stage']} {run['done']:,} of {run['total']:,}" if run["stage"] else ""
        return f"{line} on {run['host']}{progress} {run['dashboard']}".rstrip()
    counts = f"{run['ingested']:,} ingested, {run['measured']:,} measured, {run['failed']:,} failed"
    if run["gone"]:
        counts += f", {run['gone']:,} gone from the sources"
    return f"{line} after {run['seconds']:.0f} s: {counts}, {run['images_per_second']:.1f} images/s"
