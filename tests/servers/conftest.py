import os
import signal
import subprocess
from contextlib import suppress

import pytest


@pytest.fixture(scope="module")
def start_server(tmp_path_factory):
    """A function that starts a process in the network of `.ci/isolated`, until the module ends."""
    if not os.environ.get("DERMASCALE_TEST_ISOLATED"):
        pytest.skip("run this test through .ci/isolated")
    log_directory = tmp_path_factory.mktemp("servers")
    processes = []

    def start(name, *command, env=None):
        with (log_directory / f"{name}.log").open("a") as log:
            options = {"stdout": log, "stderr": log, "cwd": log_directory, "start_new_session": True}
            processes.append(subprocess.Popen([*map(str, command)], env=os.environ | (env or {}), **options))
        return processes[-1]

    yield start
    for process in processes:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
