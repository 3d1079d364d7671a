"""A Kubernetes cluster, started by the Dask operator, with mutual TLS and a timeout on every wait."""

import asyncio
import copy
import os
import time
from contextlib import AsyncExitStack, suppress
from typing import Any

import httpx
import kr8s
from dask_kubernetes.operator import KubeCluster, make_cluster_spec
from dask_kubernetes.operator._objects import DaskCluster
from distributed import Security
from distributed.core import rpc
from kr8s.asyncio.objects import Pod, Secret
from tornado.ioloop import PeriodicCallback

from cluster import pod_specs
from cluster.errors import ClusterError
from cluster.health import LOG_TAIL_LINES, format_startup_failure

_POLL_SECONDS = 1
_WORKER_CHECK_MILLISECONDS = 3000
_PERMANENT_WAITING_REASONS = {"ImagePullBackOff", "InvalidImageName", "CreateContainerConfigError"}
_API_ERRORS = (kr8s.ServerError, kr8s.NotFoundError, kr8s.APITimeoutError, httpx.HTTPError)


class KubernetesCluster(KubeCluster):
    """Takes the arguments of `KubeCluster`, and the following.

    Parameters
    ----------
    dashboard_address : str
        Local `host:port` to which the dashboard is forwarded.
    startup_seconds : float
        Timeout for the start of the scheduler pod.
    security : bool, default True
        Whether the scheduler and the workers require a certificate that is generated for this cluster.
    """

    startup_failure: str | None = None
    shutdown_on_close: bool | None

    def __init__(
        self, *, dashboard_address: str, startup_seconds: float, security: bool = True, **arguments: Any
    ) -> None:
        self._dashboard_address = dashboard_address
        self._startup_seconds = startup_seconds
        self._exit_stack = AsyncExitStack()
        self._has_had_workers = False
        self._is_creating = False
        self.security: Any = Security.temporary() if security else Security()
        defaults = {"worker_command": list(pod_specs.WORKER_COMMAND), "quiet": True}
        self._creation_lock = asyncio.Lock()
        try:
            super().__init__(**defaults | arguments)
        except BaseException:
            # Ctrl-C interrupts only this thread. The start-up continues on the event loop until it is closed.
            if self._is_creating:
                with suppress(*_API_ERRORS):
                    self.close()
            raise

    @property
    def dashboard_link(self) -> str:
        return f"http://127.0.0.1:{self.forwarded_dashboard_port}/status"

    def adapt(self, minimum: int, maximum: int) -> None:
        """Start `maximum` workers. The operator's autoscaler needs a scheduler that any pod can use."""
        self.scale(maximum)

    async def _create_cluster(self) -> None:
        async with self._creation_lock:
            self._is_creating = True
            await self._create_resources()
        await self._connect_scheduler(await self._wait_for_scheduler_pod())
        timer = PeriodicCallback(self._check_worker_pods, _WORKER_CHECK_MILLISECONDS)
        self.periodic_callbacks["check-worker-pods"] = timer

    async def _close(self, timeout: float = 120) -> None:
        try:
            async with self._creation_lock:
                await super()._close(timeout)
                self.shutdown_on_close = False
        finally:
            await self._exit_stack.aclose()

    def _build_manifest(self) -> pod_specs.Manifest:
        manifest = copy.deepcopy(self._custom_cluster_spec)
        if manifest is None:
            manifest = make_cluster_spec(
                self.name,
                self.image,
                self.n_workers,
                self.resources,
                self.env,
                scheduler_service_type=self.scheduler_service_type,
            )
            pod_specs.set_commands(manifest, self.worker_command)
        pod_specs.disable_task_retries(manifest)
        return manifest

    async def _create_resources(self) -> None:
        manifest = self._build_manifest()
        shutdown_on_close = self.shutdown_on_close is not False
        self.shutdown_on_close = False  # Until there is a resource to delete.
        secret = None
        if self.security.require_encryption:
            certificate = {"tls.crt": self.security.tls_ca_file, "tls.key": self.security.tls_client_key}
            metadata = {"name": f"{self.name}-tls", "namespace": self.namespace}
            secret = await Secret(
                {"metadata": metadata, "type": "kubernetes.io/tls", "stringData": certificate}
            )
            await secret.create()
            pod_specs.require_tls(manifest, self.namespace, secret.name)
        resource = await DaskCluster(manifest, namespace=self.namespace)
        try:
            await resource.create()
        except _API_ERRORS as error:
            if secret:
                await secret.delete()
            raise ClusterError(
                f"Cannot create a DaskCluster in the namespace {self.namespace!r}: {error}. "
                "Check that the Dask operator is installed, and that you may create this resource."
            ) from error
        self.shutdown_on_close = shutdown_on_close
        if secret:
            await resource.adopt(secret)  # Kubernetes then deletes it with the cluster.

    async def _wait_for_scheduler_pod(self) -> Pod:
        start_time = time.monotonic()
        while True:
            pods = await self._list_pods("scheduler")
            for pod in pods:
                if failure := await _describe_pod_failure(pod):
                    raise ClusterError(failure)
                if await pod.ready():
                    return pod
            elapsed_seconds = time.monotonic() - start_time
            if not pods and elapsed_seconds > self._resource_timeout:
                raise ClusterError(
                    f"No scheduler pod was created within cluster.arguments.resource_timeout="
                    f"{self._resource_timeout} s. Check that the Dask operator is running, and the quota."
                )
            if elapsed_seconds > self._startup_seconds:
                raise ClusterError(
                    f"The scheduler pod was not ready within cluster.wait_seconds={self._startup_seconds:g}. "
                    f"Check the events of the namespace {self.namespace!r}."
                )
            await asyncio.sleep(_POLL_SECONDS)

    async def _connect_scheduler(self, pod: Pod) -> None:
        if "KUBERNETES_SERVICE_HOST" in os.environ and not self.port_forward_cluster_ip:
            host_and_port = f"{self.name}-scheduler.{self.namespace}:{pod_specs.SCHEDULER_PORT}"
        else:
            host_and_port = (
                f"127.0.0.1:{await self._forward_port(pod, pod_specs.SCHEDULER_PORT, '127.0.0.1', 0)}"
            )
        scheme = "tls" if self.security.require_encryption else "tcp"
        connection_arguments = self.security.get_connection_args("client")
        self.scheduler_comm = rpc(f"{scheme}://{host_and_port}", connection_args=connection_arguments)
        host, _, port = self._dashboard_address.rpartition(":")
        try:
            local_port = await self._forward_port(pod, pod_specs.DASHBOARD_PORT, host, int(port))
        except OSError:
            local_port = await self._forward_port(pod, pod_specs.DASHBOARD_PORT, host, 0)
        self.forwarded_dashboard_port = local_port

    async def _forward_port(self, pod: Pod, remote_port: int, host: str, local_port: int) -> int:
        forward = pod.portforward(remote_port, local_port or "auto", address=host)
        return await self._exit_stack.enter_async_context(forward)

    async def _check_worker_pods(self) -> None:
        self._has_had_workers |= bool(self.observed)
        if self._has_had_workers:
            return
        with suppress(*_API_ERRORS):
            failures = [await _describe_pod_failure(pod) for pod in await self._list_pods("worker")]
            if failures and all(failures):
                self.startup_failure = failures[0]

    async def _list_pods(self, component: str) -> list[Any]:
        labels = {"dask.org/cluster-name": self.name, "dask.org/component": component}
        return [pod async for pod in Pod.list(namespace=self.namespace, label_selector=labels)]


async def _describe_pod_failure(pod: Pod) -> str | None:
    """Return why `pod` cannot start, or None if it still may."""
    for status in pod.raw.get("status", {}).get("containerStatuses", []):
        waiting = status["state"].get("waiting", {})
        if waiting.get("reason") in _PERMANENT_WAITING_REASONS:
            return (
                f"The pod {pod.name} cannot start ({waiting['reason']}): {waiting.get('message', '')}. "
                "Check cluster.arguments.image and cluster.arguments.env."
            )
        termination = status["state"].get("terminated") or status.get("lastState", {}).get("terminated")
        if termination and "running" not in status["state"]:
            lines = []
            with suppress(*_API_ERRORS):
                lines = [line async for line in pod.logs(container=status["name"], tail_lines=LOG_TAIL_LINES)]
            subject = f"The pod {pod.name} exited with status {termination['exitCode']}"
            return format_startup_failure(subject, "\n".join([termination.get("message", ""), *lines]))
    return None
