"""`python -m jobs.ingest`"""

from typing import Any

from jobs.cli.runner import run
from jobs.io.types import Cluster, Config, Location, Locations, Overrides, to_string_list
from jobs.report.text import format_pipeline_result


def ingest(
    sources: Locations = (),
    *,
    store: Location,
    masks: Locations = (),
    labels: Locations = (),
    config: Config = None,
    overrides: Overrides = (),
    workers: int | None = None,
    cluster: Cluster = None,
    forget: Locations = (),
    prune: bool = False,
    accept_replaced: bool = False,
    strict: bool = False,
    dry_run: bool = False,
    performance_report: Location | None = None,
    overwrite: bool = False,
) -> dict[str, Any]:
    """Bring new or changed images, masks and labels into a store, from the named or remembered sources."""
    from jobs.pipeline.options import PipelineOptions
    from jobs.pipeline.runner import run_pipeline

    pipeline_options = PipelineOptions(
        command="ingest",
        store=store,
        sources=to_string_list(sources),
        masks=to_string_list(masks),
        labels=to_string_list(labels),
        forget=to_string_list(forget),
        config=config,
        overrides=overrides,
        workers=workers,
        cluster=cluster,
        prune=prune,
        accept_replaced=accept_replaced,
        strict=strict,
        dry_run=dry_run,
        performance_report=performance_report,
        overwrite=overwrite,
    )
    return run_pipeline(pipeline_options)


if __name__ == "__main__":
    run(ingest, format_pipeline_result)
