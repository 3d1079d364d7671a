"""Cluster exceptions."""


class ClusterError(Exception):
    """The cluster cannot run the work. The message states the cause and the remedy."""


class WorkerLossError(ClusterError):
    """Workers died during every attempt of a computation."""
