"""Runs `jobs.extract` as a subprocess into which a test can inject faults."""

import json
import os
import signal
import subprocess
import sys
from contextlib import suppress

import psutil

from jobs.errors import UserError
from jobs.store.commit_log import Store
from tests.support import ROOT, SMALL_FLAGS, wait_until

PACED_WORKER_ENV = {"DASK_DISTRIBUTED__WORKER__PRELOAD": repr([str(ROOT / "tests" / "paced_worker.py")])}
# A short commit interval gives a short run many commits between which it can be interrupted.
_LAUNCH_SCRIPT = """
import runpy, jobs.store.lease, jobs.store.writer
jobs.store.writer.COMMIT_SECONDS = 0.02
jobs.store.lease.LEASE_SECONDS = {lease_seconds}
runpy.run_module("jobs.extract", run_name="__main__")
"""


class Job:
    """A `jobs.extract` process in a process group of its own."""

    def __init__(self, store, *arguments, log_path, env=None, lease_seconds=300):
        self.store = store
        self._log_path = log_path
        self._result_path = log_path.with_suffix(".json")
        script = _LAUNCH_SCRIPT.format(lease_seconds=lease_seconds)
        flags = ["--store", store, "--json", "--set", "batch_size=2", *SMALL_FLAGS]
        with log_path.open("w") as stderr, self._result_path.open("w") as stdout:
            self.process = subprocess.Popen(
                [sys.executable, "-c", script, *map(str, [*flags, *arguments])],
                stdout=stdout,
                stderr=stderr,
                cwd=log_path.parent,
                env=os.environ | {"PYTHONPATH": str(ROOT)} | PACED_WORKER_ENV | (env or {}),
                start_new_session=True,
            )

    def wait_for_stage(self, stage, image_count=1):
        """Wait until this job has committed `image_count` images of `stage`."""

        def has_reached_stage():
            assert self.process.poll() is None, self.read_log()
            with suppress(UserError):
                state = Store(self.store).state
                if state.lease and state.lease.pid == self.process.pid:
                    run = state.runs[max(state.runs)]
                    return run.stage == stage and run.done >= image_count
            return False

        wait_until(has_reached_stage)

    def list_workers(self):
        children = psutil.Process(self.process.pid).children()
        return [child for child in children if "spawn_main" in " ".join(child.cmdline())]

    def signal_group(self, signal_number):
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal_number)

    def kill(self):
        self.signal_group(signal.SIGKILL)
        self.process.wait()

    def wait_for_exit(self, status=0):
        """Assert that the process exits with `status`, and return its JSON result."""
        assert self.process.wait(400) == status, self.read_log()
        return json.loads(self._result_path.read_text() or "{}")

    def read_log(self):
        return self._log_path.read_text()
