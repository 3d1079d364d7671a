"""Workers in network namespaces of their own, joined to the scheduler over TLS through a bridge."""

import subprocess
import sys
import time
from pathlib import Path

import pytest
from distributed import Client, Security

from tests.running import PACED_WORKER_ENV
from tests.support import read_store_contents, wait_until

pytestmark = pytest.mark.isolated
BRIDGE_ADDRESS = "10.77.0.1"
SCHEDULER_ADDRESS = f"tls://{BRIDGE_ADDRESS}:8786"
DASK = Path(sys.executable).with_name("dask")


def run_shell(command):
    subprocess.run(command, shell=True, check=True)


def start_node(start_server, index, env):
    """Start a worker in a new namespace, whose end of the link on the bridge is `node<index>`."""
    script = (
        "until ip link show eth0; do sleep 0.1; done; ip link set lo up; "
        f'ip address add 10.77.0.{10 + index}/24 dev eth0; ip link set eth0 up; exec "$@"'
    )
    worker_command = [DASK, "worker", SCHEDULER_ADDRESS, "--nthreads=1", "--no-dashboard"]
    process = start_server(
        f"node{index}", "unshare", "--net", "sh", "-c", script, "sh", *worker_command, env=env
    )
    own_namespace = Path("/proc/self/ns/net").readlink()
    wait_until(lambda: Path(f"/proc/{process.pid}/ns/net").readlink() != own_namespace)
    run_shell(f"ip link add node{index} type veth peer name eth0 netns {process.pid}")
    run_shell(f"ip link set node{index} master bridge0 up")


@pytest.fixture(scope="module")
def tls_env(start_server, tmp_path_factory):
    """The environment with which a process can join a running cluster of two nodes."""
    directory = tmp_path_factory.mktemp("tls")
    security = Security.temporary()
    (directory / "cert.pem").write_text(security.tls_ca_file)
    (directory / "key.pem").write_text(security.tls_client_key)
    env = {"DASK_DISTRIBUTED__COMM__REQUIRE_ENCRYPTION": "True"}
    env["DASK_DISTRIBUTED__COMM__TLS__CA_FILE"] = str(directory / "cert.pem")
    for role in ("SCHEDULER", "WORKER", "CLIENT"):
        env[f"DASK_DISTRIBUTED__COMM__TLS__{role}__CERT"] = str(directory / "cert.pem")
        env[f"DASK_DISTRIBUTED__COMM__TLS__{role}__KEY"] = str(directory / "key.pem")
    run_shell(f"ip link add bridge0 type bridge && ip address add {BRIDGE_ADDRESS}/24 dev bridge0")
    run_shell("ip link set bridge0 up")
    start_server("scheduler", DASK, "scheduler", f"--host={BRIDGE_ADDRESS}", "--no-dashboard", env=env)
    for index in (0, 1):
        start_node(start_server, index, env | PACED_WORKER_ENV)
    with Client(SCHEDULER_ADDRESS, security=security, timeout=120) as client:
        client.wait_for_workers(2, timeout=120)
    return env


def test_partition_and_delay_change_no_result(tls_env, start_job, reference_run, store):
    source, expected = reference_run
    # A token bucket delays every packet to this node, and needs no optional kernel module, unlike netem.
    run_shell("tc qdisc add dev node1 root tbf rate 2mbit burst 2kb latency 400ms")
    job = start_job(store, source, "--cluster", SCHEDULER_ADDRESS, env=tls_env)
    for image_count, link in ((1, "node0"), (30, "node1")):
        job.wait_for_stage("extract", image_count)
        run_shell(f"ip link set {link} nomaster")
        time.sleep(10)
        run_shell(f"ip link set {link} master bridge0")
    assert job.wait_for_exit()["failed"] == []
    assert read_store_contents(store) == expected
