"""Settings that select a Dask cluster and its timeouts."""

from typing import Any

from pydantic import BaseModel, ConfigDict, Field

# Longer timeouts overflow the operating system's timer.
_MAX_TIMEOUT_SECONDS = 10**8


class ClusterSettings(BaseModel):
    """The Dask cluster to use."""

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        use_attribute_docstrings=True,
    )

    address: str = ""
    """The address of a running scheduler, or the path of its scheduler file."""
    class_name: str = Field("", alias="class")
    """The Dask cluster class to start, such as `dask_jobqueue.SLURMCluster`."""
    arguments: dict[str, Any] = {}
    """Keyword arguments for the cluster class."""
    max_workers: int = Field(16, ge=1)
    """The maximum number of workers in a cluster of that class. `--workers` overrides it."""
    dashboard: str = Field("127.0.0.1:8787", pattern=r"^(.*:)?\d{1,5}$")
    """The `host:port` of the dashboard of a cluster that the run starts. A bare port listens on loopback."""
    wait_seconds: float = Field(120, gt=0, le=_MAX_TIMEOUT_SECONDS)
    """The run stops after this many seconds without any worker."""
    hang_seconds: float = Field(300, gt=0, le=_MAX_TIMEOUT_SECONDS)
    """A worker is restarted when one image takes longer than this many seconds."""
