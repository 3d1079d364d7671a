"""The counts and the summary sentences of an audit."""

from collections.abc import Iterator

from jobs.inspection.relations import GROUP_KINDS
from jobs.inspection.sections import Sections
from jobs.inspection.stored_images import StoredImages
from jobs.learning.evaluation.confounding import CONFOUNDER_AUC_THRESHOLD
from jobs.schema.results.audit import AuditResult, ConflictCounts, Shortcut

_MAX_LISTED_SHORTCUTS = 5
_MAX_COLUMN_NAME_LENGTH = 60


def summarize_sections(sections: Sections, images: StoredImages, task: str, out: str) -> AuditResult:
    """Build the content of audit.json."""
    group_counts = sections.groups.groupby("kind")["group"].nunique()
    conflicts = sections.conflicts
    conflict_counts = conflicts.groupby("conflict")["group"].nunique()
    result = AuditResult(
        store=images.store.url,
        out=out,
        task=task,
        images=len(images.rows),
        labelled=int(images.rows["label_name"].notna().sum()),
        findings=[],
        duplicate_groups={kind: int(group_counts.get(kind, 0)) for kind in GROUP_KINDS},
        label_conflicts=ConflictCounts(
            label=int(conflict_counts.get("label", 0)),
            diagnosis=int(conflict_counts.get("diagnosis", 0)),
            tables=int((conflicts["conflict"] == "tables").sum()),
        ),
        overlap=sections.overlap_summaries,
        doubtful=sections.doubtful["flag"].value_counts(sort=False).to_dict(),
        label_errors=sections.label_summary,
        shortcuts=sections.shortcuts,
        skipped=sections.skipped,
    )
    return {**result, "findings": list(_iter_findings(result, sections, images))}


def is_strong_shortcut(shortcut: Shortcut) -> bool:
    """Return whether a column that is not an outcome predicts the label well, and significantly so."""
    is_predictive = shortcut["auc"] >= CONFOUNDER_AUC_THRESHOLD and shortcut["auc_ci"][0] > 0.5
    return is_predictive and shortcut["origin"] != "outcome"


def _iter_findings(result: AuditResult, sections: Sections, images: StoredImages) -> Iterator[str]:
    for overlap in result["overlap"]:
        if overlap["overlapping_test_images"]:
            yield (
                f"Test images of --{overlap['boundary'].replace('_', '-')} that share a photograph, a lesion "
                f"or a patient with training images: {overlap['overlapping_test_images']:,} of "
                f"{overlap['test_images']:,}."
            )
    conflicts = result["label_conflicts"]
    skipped_files = images.store.state.skipped_files.values()
    counts = {
        "Lesions whose images have different labels": conflicts["label"],
        "Lesions whose images have the same label but different diagnoses": conflicts["diagnosis"],
        "Images whose label tables disagree": conflicts["tables"],
        "Lesions with copies or near-duplicates of one photograph": result["duplicate_groups"]["copies"],
        "Lesions with several photographs that no ID connects": result["duplicate_groups"]["unrecorded"],
        "Files that could not be ingested, which the status command lists": sum(
            not file.is_duplicate for file in skipped_files
        ),
    }
    for description, count in counts.items():
        if count:
            yield f"{description}: {count:,}."
    for subject, flagged in sections.doubtful.groupby("subject"):
        flag_counts = ", ".join(f"{count:,} {flag}" for flag, count in flagged["flag"].value_counts().items())
        yield f"Doubtful {subject}s: {flagged['id'].nunique():,} ({flag_counts})."
    label_errors = result["label_errors"]
    if label_errors and label_errors["suspected"]:
        yield (
            f"Labels that a cross-validated model contradicts: {label_errors['suspected']:,} of "
            f"{label_errors['scored']:,}."
        )
    shortcuts = [
        f"{shortcut['column'][:_MAX_COLUMN_NAME_LENGTH]} (AUC {shortcut['auc']:.2f})"
        for shortcut in filter(is_strong_shortcut, result["shortcuts"])
    ]
    if len(shortcuts) > _MAX_LISTED_SHORTCUTS:
        shortcuts[_MAX_LISTED_SHORTCUTS:] = [f"and {len(shortcuts) - _MAX_LISTED_SHORTCUTS:,} more"]
    if shortcuts:
        yield f"Columns that alone predict the label: {', '.join(shortcuts)}."
