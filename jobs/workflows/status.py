"""The status workflow."""

from jobs.errors import UserError
from jobs.io.types import Config, Location, Overrides
from jobs.schema.results.status import StatusResult
from jobs.settings.loading import load_settings
from jobs.store.commit_log import Store
from jobs.store.summary import build_status


def run_status(*, store: Location, verify: bool, config: Config, overrides: Overrides) -> StatusResult:
    """Summarize a store and optionally verify it. See `jobs.status.status`."""
    opened_store = Store(store)
    result = build_status(opened_store, load_settings(config, overrides, opened_store.state.settings))
    if verify:
        # Importing Zarr would slow down every other status call.
        from jobs.store.verify import find_damage

        messages_by_name = find_damage(opened_store)
        result["damaged"] = list(messages_by_name)
        if messages_by_name:
            raise UserError("\n".join(messages_by_name.values()), result=result)
    return result
