"""The options of one ingest or extract run."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from jobs.io.types import Cluster, Config, Location, Overrides


@dataclass(frozen=True)
class PipelineOptions:
    """The arguments of `jobs.ingest.ingest` or `jobs.extract.extract`, under the same names."""

    command: Literal["ingest", "extract"]
    store: Location
    sources: Sequence[str] = ()
    masks: Sequence[str] = ()
    labels: Sequence[str] = ()
    forget: Sequence[str] = ()
    families: str | Sequence[str] | None = None
    config: Config = None
    overrides: Overrides = ()
    workers: int | None = None
    cluster: Cluster = None
    prune: bool = False
    accept_replaced: bool = False
    repair: bool = False
    strict: bool = False
    dry_run: bool = False
    performance_report: Location | None = None
    overwrite: bool = False
    is_scheduled: bool = False
    """If True, a named location that the store already has may be unavailable."""
    requires_existing_store: bool = False
    """If True, a missing store is an error even though `sources` could fill a new one."""
