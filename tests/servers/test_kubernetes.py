"""The real API server, controller manager, Dask operator and MinIO, with a stand-in for the kubelet."""

import json
import os
import re
import signal
import socket
import sys
from contextlib import suppress
from importlib.resources import files
from pathlib import Path
from urllib.request import urlopen

import pytest
import yaml
from distributed import Client, Security

from tests.running import PACED_WORKER_ENV
from tests.s3_server import Bucket
from tests.support import read_store_contents, wait_until

pytestmark = pytest.mark.isolated
MINIO_URL = "http://127.0.0.1:9000"
RESOURCE_KINDS = ("daskclusters", "daskworkergroups", "deployments", "pods", "secrets", "services")


def wait_for_port(port):
    def is_listening():
        with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
            return True

    wait_until(is_listening)


def write_credentials(directory):
    security = Security.temporary()
    (directory / "kubelet.crt").write_text(security.tls_ca_file)
    (directory / "kubelet.key").write_text(security.tls_client_key)
    (directory / "tokens.csv").write_text("test-token,admin,1,system:masters\n")
    cluster = {"server": "https://127.0.0.1:6443", "insecure-skip-tls-verify": True}
    config = {
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": "test",
        "clusters": [{"name": "test", "cluster": cluster}],
        "users": [{"name": "test", "user": {"token": "test-token"}}],
        "contexts": [
            {"name": "test", "context": {"cluster": "test", "user": "test", "namespace": "default"}}
        ],
    }
    (directory / "kubeconfig").write_text(json.dumps(config))


@pytest.fixture(scope="module")
def api(start_server, tmp_path_factory):
    """A kr8s client of a running cluster."""
    import httpx
    import kr8s
    from kr8s.objects import CustomResourceDefinition

    directory = tmp_path_factory.mktemp("kubernetes")
    write_credentials(directory)
    key_path = directory / "kubelet.key"
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setenv("KUBECONFIG", str(directory / "kubeconfig"))
        monkeypatch.setenv("AWS_ENDPOINT_URL", MINIO_URL)
        monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
        minio_env = {
            "MINIO_ROOT_USER": "testkey",
            "MINIO_ROOT_PASSWORD": "testsecret123",
            "MINIO_UPDATE": "off",
        }
        start_server(
            "minio", "minio", "server", directory / "minio", "--address=127.0.0.1:9000", env=minio_env
        )
        start_server("etcd", "etcd", f"--data-dir={directory}/etcd")
        start_server(
            "apiserver",
            "kube-apiserver",
            *("--etcd-servers=http://127.0.0.1:2379", "--bind-address=127.0.0.1"),
            *("--advertise-address=127.0.0.1", "--endpoint-reconciler-type=none"),
            *(f"--cert-dir={directory}", f"--token-auth-file={directory}/tokens.csv"),
            *(f"--service-account-key-file={key_path}", f"--service-account-signing-key-file={key_path}"),
            *("--service-account-issuer=test", "--service-cluster-ip-range=10.0.0.0/24"),
        )

        def is_api_ready():
            with suppress(httpx.HTTPError):
                headers = {"Authorization": "Bearer test-token"}
                return httpx.get("https://127.0.0.1:6443/readyz", headers=headers, verify=False).is_success

        wait_for_port(6443)
        wait_until(is_api_ready)
        client = kr8s.api()
        definitions = files("dask_kubernetes") / "operator/deployment/helm/dask-kubernetes-operator/crds"
        for path in definitions.iterdir():
            CustomResourceDefinition(yaml.safe_load(path.read_text())).create()
        start_server(
            "controllers",
            "kube-controller-manager",
            *(f"--kubeconfig={directory}/kubeconfig", "--leader-elect=false", "--secure-port=0"),
            "--controllers=deployment,replicaset,garbagecollector,serviceaccount",
        )
        start_server(
            "operator", "kopf", "run", "-m", "dask_kubernetes.operator.controller", "--all-namespaces"
        )
        start_server("kubelet", sys.executable, Path(__file__).with_name("kubelet.py"), directory)
        wait_for_port(10250)
        wait_for_port(9000)
        yield client


@pytest.fixture
def start_kubernetes_job(api, start_job):
    """A function that starts `extract` on the cluster. Afterwards no resource may be left."""
    pod_env = {
        name: value for name, value in os.environ.items() if name.startswith("AWS_")
    } | PACED_WORKER_ENV
    env_table = ", ".join(f"{name} = {json.dumps(value)}" for name, value in pod_env.items())

    def start(store, *arguments):
        overrides = ["--set", f"cluster.arguments.env={{{env_table}}}"]
        return start_job(store, "--cluster", "kubernetes", *overrides, *arguments)

    def list_resources():
        return {(kind, resource.name) for kind in RESOURCE_KINDS for resource in api.get(kind)}

    yield start
    wait_until(lambda: list_resources() <= {("services", "kubernetes")})


def list_worker_pods(api):
    pods = api.get("pods", label_selector={"dask.org/component": "worker"})
    return [pod for pod in pods if "deletionTimestamp" not in pod.raw["metadata"]]


def test_run_scales_up_survives_lost_pod_and_rejects_strangers(api, start_kubernetes_job, reference_run):
    source_directory, expected = reference_run
    bucket = Bucket(MINIO_URL)
    source = bucket.put_directory(source_directory, "lesions")
    store = f"{bucket.url}/store.zarr"
    job = start_kubernetes_job(store, source, "--workers", "2")
    job.wait_for_stage("extract")
    dashboard_link = re.search(r"Dashboard: (\S+)", job.read_log())[1]
    assert b"<html" in urlopen(dashboard_link).read()
    job.process.send_signal(signal.SIGSTOP)
    pods = list_worker_pods(api)
    assert len(pods) == 2
    pods[0].delete()
    job.process.send_signal(signal.SIGCONT)
    for address, security in (("tcp://127.0.0.1:8786", None), ("tls://127.0.0.1:8786", Security.temporary())):
        with pytest.raises(OSError, match=r"(?i)connection reset|certificate"):
            Client(address, security=security, timeout=1)
    assert job.wait_for_exit()["failed"] == []
    assert read_store_contents(store) == expected


@pytest.mark.parametrize(
    ("override", "expected_text"),
    [
        ("image=absent:1", "Back-off pulling image absent:1"),
        ('worker_command=["dask", "worker", "--no-such-option"]', "--no-such-option"),
    ],
)
def test_pod_that_cannot_start_is_reported(start_kubernetes_job, lesions, store, override, expected_text):
    job = start_kubernetes_job(store, lesions, "--set", f"cluster.arguments.{override}")
    assert expected_text in job.wait_for_exit(1)["error"]


def test_sigterm_deletes_all_resources(api, start_kubernetes_job, lesions, store):
    job = start_kubernetes_job(store, lesions)
    wait_until(lambda: list(api.get("pods")))
    job.process.terminate()
    job.wait_for_exit(128 + signal.SIGTERM)
