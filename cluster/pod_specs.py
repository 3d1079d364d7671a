"""Changes that make the pods of dask-kubernetes start, and accept only this run's connections."""

from typing import Any

SCHEDULER_PORT = 8786
DASHBOARD_PORT = 8787
WORKER_COMMAND = ("dask", "worker", "--nthreads", "1")
_SECRET_KEY_BY_TLS_SETTING = {
    "CA_FILE": "tls.crt",
    "SCHEDULER__CERT": "tls.crt",
    "SCHEDULER__KEY": "tls.key",
    "WORKER__CERT": "tls.crt",
    "WORKER__KEY": "tls.key",
    "CLIENT__CERT": "tls.crt",
    "CLIENT__KEY": "tls.key",
}

Manifest = dict[str, Any]


def set_commands(manifest: Manifest, worker_command: list[str]) -> None:
    """Replace the commands in a generated DaskCluster `manifest`, and bind its dashboards to loopback.

    dask-kubernetes names `dask-scheduler` and `dask-worker`, which current releases of Dask do not have.
    """
    scheduler = _get_container(manifest, "scheduler")
    scheduler["args"] = ["dask", "scheduler", "--host", "0.0.0.0", "--port", str(SCHEDULER_PORT)]
    scheduler["args"] += ["--dashboard-address", f"127.0.0.1:{DASHBOARD_PORT}"]
    # The kubelet cannot reach the health page on loopback.
    scheduler["readinessProbe"] = {"tcpSocket": {"port": "tcp-comm"}, "periodSeconds": 2}
    del scheduler["livenessProbe"]
    scheduler["resources"] = {
        bound: {name: quantity for name, quantity in quantities.items() if name in ("cpu", "memory")}
        for bound, quantities in (scheduler["resources"] or {}).items()
    }
    if worker_command[0] == "dask-worker":
        worker_command = ["dask", "worker", *worker_command[1:]]
    worker = _get_container(manifest, "worker")
    worker["args"] = [*worker_command, "--name", "$(DASK_WORKER_NAME)"]
    worker["args"] += ["--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    del worker["ports"]


def disable_task_retries(manifest: Manifest) -> None:
    """Leave the retries after a worker's death to `map_batches`."""
    _add_variables(
        manifest, "scheduler", [{"name": "DASK_DISTRIBUTED__SCHEDULER__ALLOWED_FAILURES", "value": "0"}]
    )


def require_tls(manifest: Manifest, namespace: str, secret_name: str) -> None:
    """Make the scheduler and the workers require the certificate in the TLS Secret `secret_name`."""
    variables: list[dict[str, Any]] = [
        {
            "name": f"DASK_DISTRIBUTED__COMM__TLS__{setting}",
            "valueFrom": {"secretKeyRef": {"name": secret_name, "key": key}},
        }
        for setting, key in _SECRET_KEY_BY_TLS_SETTING.items()
    ]
    variables.append({"name": "DASK_DISTRIBUTED__COMM__REQUIRE_ENCRYPTION", "value": "True"})
    address = f"tls://{manifest['metadata']['name']}-scheduler.{namespace}:{SCHEDULER_PORT}"
    _add_variables(manifest, "scheduler", variables)
    _add_variables(manifest, "worker", [*variables, {"name": "DASK_SCHEDULER_ADDRESS", "value": address}])


def _get_container(manifest: Manifest, component: str) -> dict[str, Any]:
    container: dict[str, Any] = manifest["spec"][component]["spec"]["containers"][0]
    return container


def _add_variables(manifest: Manifest, component: str, variables: list[dict[str, Any]]) -> None:
    container = _get_container(manifest, component)
    container["env"] = [*(container.get("env") or []), *variables]
