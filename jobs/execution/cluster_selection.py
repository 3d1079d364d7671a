"""Selects the cluster from `--cluster` and the settings."""

import os
import re

import dask.config

from cluster import client as cluster_client
from cluster.errors import ClusterError
from cluster.settings import ClusterSettings
from jobs.errors import ConfigError
from jobs.io.types import Cluster
from jobs.settings.loading import load_settings
from jobs.settings.model import Settings

_SCHEDULER_ADDRESS_PATTERN = re.compile(r"\w+://.+|[^/\\]+:\d+")


def select_cluster(settings: Settings, cluster: Cluster) -> ClusterSettings:
    """Resolve the `cluster` argument of a command.

    Parameters
    ----------
    settings : Settings
    cluster : bool, str, path or None
        False or None selects a local cluster, and True the configured one. Any other value is a scheduler
        address, a scheduler file, a preset or a TOML file.

    Returns
    -------
    ClusterSettings
        With neither `address` nor `class_name` for a local cluster.
    """
    configured = settings.cluster
    if not cluster:
        return configured.model_copy(update={"address": "", "class_name": ""})
    if cluster is True:
        if configured.address or configured.class_name:
            return configured
        return configured.model_copy(update={"address": dask.config.get("scheduler-address", None) or ""})
    name = os.fspath(cluster)
    if name.endswith(".json") or _SCHEDULER_ADDRESS_PATTERN.fullmatch(name):
        return configured.model_copy(update={"address": name})
    # Cluster settings from --config and --set override the preset or file.
    overrides = {"cluster": configured.model_dump(by_alias=True, exclude_unset=True)}
    selected = load_settings(name, overrides).cluster
    if not (selected.address or selected.class_name):
        raise ConfigError(f"Invalid --cluster {name}: expected a [cluster] table with a class or an address.")
    return selected


def render_job_script(settings: Settings, cluster: Cluster, workers: int | None = None) -> str:
    """Return the `job_script` value of a dry run, which is empty unless the cluster is a job queue."""
    cluster_settings = select_cluster(settings, cluster)
    try:
        return (
            cluster_client.render_job_script(cluster_settings, workers or cluster_settings.max_workers) or ""
        )
    except ClusterError as error:
        raise ConfigError(str(error)) from error
