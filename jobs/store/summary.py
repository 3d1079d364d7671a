"""The counts and lists that the ingest, extract and status commands report."""

import logging
from collections.abc import Iterable
from typing import cast

from msgspec import to_builtins

from jobs.schema.results.status import RunSummary, StatusResult
from jobs.schema.results.summary import ContentSummary, ImageReason
from jobs.settings.model import UNPERSISTED_SETTINGS, Settings
from jobs.store.columns import NO_MASK, NO_VALUES
from jobs.store.commit_log import Store
from jobs.store.fingerprints import FeatureIndex, Fingerprints
from jobs.store.label_conflicts import find_label_conflicts, list_included_labels
from jobs.store.lease import is_lease_held
from jobs.store.records import Run, RunOutcome
from jobs.store.state import State

logger = logging.getLogger("dermascale.store")

_MIN_RUN_SECONDS = 1e-3


def summarize_contents(
    state: State, settings: Settings, feature_index: FeatureIndex | None
) -> ContentSummary:
    """Count a store's images, and list those that need attention.

    Parameters
    ----------
    state : State
    settings : Settings
        The labels of its `task` are counted.
    feature_index : FeatureIndex or None
        If None, extraction failures are not listed.
    """
    included = state.find_included_images()
    images = state.columns.images[included]
    failures = [(file.id, file.reason) for file in state.skipped_files.values() if not file.is_duplicate]
    if feature_index is not None:
        failures += [(failure.id, failure.reason) for failure in feature_index.failed.values()]
    return ContentSummary(
        images=len(included),
        labelled=len(included) - list_included_labels(state, settings.task, settings.labels).count(None),
        melanomas=list_included_labels(state, "melanoma").count(True),
        masks=int((images["mask"] != NO_MASK).sum()),
        excluded=state.image_count - len(included),
        failed=list_reasons(failures),
        conflicts=list_reasons(find_label_conflicts(state).items()),
        replaced=sorted(state.columns.get_ids(included[images["is_replaced"]])),
    )


def build_status(store: Store, settings: Settings) -> StatusResult:
    """Build the result of the status command. Staleness is judged under `settings`."""
    if store.lost_records_message:
        logger.warning("%s", store.lost_records_message)
    state = store.state
    feature_index = FeatureIndex(state, Fingerprints(settings, settings.families))
    stale_indices = feature_index.find_stale_images()
    live_run_number = max(state.runs, default=0) if is_lease_held(state.lease) else None
    return {
        "store": store.url,
        "format": store.format,
        **summarize_contents(state, settings, feature_index),
        "erased": len(state.erased.ids),
        "erasure_pending": bool(state.erased and state.purge_before),
        "stale": len(stale_indices),
        "families": {
            family: {
                "current": int((value_indices != NO_VALUES).sum()),
                "stale": int((value_indices[stale_indices] == NO_VALUES).sum()),
            }
            for family, value_indices in feature_index.current.items()
        },
        "settings": settings.model_dump(mode="json", exclude=UNPERSISTED_SETTINGS),
        "places": {
            "sources": state.locations.sources,
            "masks": state.locations.masks,
            "tables": state.locations.labels + state.locations.found_tables,
        },
        "runs": [_summarize_run(run, is_live=run.number == live_run_number) for run in state.runs.values()],
    }


def list_reasons(pairs: Iterable[tuple[str, str]]) -> list[ImageReason]:
    """Convert (image ID, reason) pairs to result entries, sorted by ID."""
    return [ImageReason(id=image_id, reason=reason) for image_id, reason in sorted(pairs)]


def _summarize_run(run: Run, *, is_live: bool) -> RunSummary:
    summary = cast(RunSummary, to_builtins(run))
    if run.outcome == RunOutcome.RUNNING and not is_live:
        summary["outcome"] = RunOutcome.KILLED.value
    summary["seconds"] = run.updated - run.started
    summary["images_per_second"] = max(run.ingested, run.measured) / max(summary["seconds"], _MIN_RUN_SECONDS)
    return summary
