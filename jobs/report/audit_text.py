"""Text form of the audit result."""

from jobs.report.text import escape_control_characters
from jobs.schema.results.audit import AuditResult


def format_audit_result(result: AuditResult) -> str:
    """Format the result of `audit`."""
    lines = [
        f"Audited {result['images']:,} images ({result['labelled']:,} labelled) of {result['store']}.",
        *(f"- {finding}" for finding in result["findings"] or ["Nothing was found."]),
        *(f"Not computed: {key.replace('_', ' ')}. {reason}" for key, reason in result["skipped"].items()),
        f"Page: {result['out']}/audit.html",
    ]
    return "\n".join(map(escape_control_characters, lines))
