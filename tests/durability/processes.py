"""Sending signals to the real command line, and checking the files that it leaves."""

import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import xarray as xr

from popinfer.cli.app import SHUTDOWN_TIMEOUT
from popinfer.results.storage import read_result
from popinfer.utils.files import PARTIAL_PREFIX

FREQUENT_CHECKPOINTS = Path(__file__).with_name("frequent_checkpoints.py")
TIMEOUT = 300  # seconds, allowing for a heavily loaded machine
# A terminal sends SIGINT to the process group; a scheduler or the kernel signals one process.
SIGNAL_SENDERS = {signal.SIGINT: os.killpg, signal.SIGTERM: os.kill, signal.SIGKILL: os.kill}


class Command:
    """popinfer in a new process group, which is killed if the block raises."""

    def __init__(self, *arguments, **options):
        command = [sys.executable, "-m", "popinfer", *map(str, arguments)]
        self.process = subprocess.Popen(
            command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, process_group=0, **options
        )
        self.output = ""

    def __enter__(self):
        return self

    def __exit__(self, error, *_):
        if error:
            with suppress(ProcessLookupError):
                os.killpg(self.process.pid, signal.SIGKILL)

    def wait_until(self, condition):
        """Wait for `condition`. Returns False if the command exits first."""
        deadline = time.monotonic() + TIMEOUT
        while self.process.poll() is None:
            if condition():
                return True
            assert time.monotonic() < deadline, "the command hangs"
            time.sleep(0.005)
        return False

    def wait_for_exit(self, timeout=TIMEOUT):
        """The exit status. Workers share the pipe, so it closes only if no worker is orphaned."""
        self.output = self.process.communicate(timeout=timeout)[0]
        return self.process.returncode

    def stop(self, signal_number):
        SIGNAL_SENDERS[signal_number](self.process.pid, signal_number)
        # Below SHUTDOWN_TIMEOUT, so that a hanging clean-up fails the test.
        return self.wait_for_exit(SHUTDOWN_TIMEOUT - 1)


def read_finished_files(directory):
    """The bytes of each result and set of weights, all of which must open. Summaries are always rewritten."""
    paths = [
        path for pattern in ("[!.]*.nc", "events/[!.]*.nc", "[!.]*.npz") for path in directory.glob(pattern)
    ]
    for path in paths:
        if path.suffix == ".nc":
            read_result(path)
    if (report := directory / "report.html").exists():
        assert report.read_text().rstrip().endswith("</html>"), "the report is truncated"
    results = [path for path in paths if path.stem not in ("comparison", "calibration")]
    return {path.relative_to(directory): path.read_bytes() for path in results}


def assert_undamaged(directory, before):
    after = read_finished_files(directory)
    changed = [
        path for path, content in before.items() if path.suffix == ".nc" and after.get(path) != content
    ]
    assert not changed, f"earlier results were changed: {changed}"
    return after


def assert_same_output(directory, reference):
    """Assert that the files and their values equal those of the uninterrupted run in `reference`."""

    def list_files(root):
        paths = (path.relative_to(root) for path in root.rglob("*"))
        return sorted(
            path for path in paths if path.parts[0] != ".popinfer" or path.name.startswith(PARTIAL_PREFIX)
        )

    assert list_files(directory) == list_files(reference)
    for path in list_files(directory):
        if path.suffix == ".nc":
            actual, expected = (
                read_result(root / path).map_over_datasets(
                    lambda data: data.drop_vars("seconds", errors="ignore")
                )
                for root in (directory, reference)
            )
            xr.testing.assert_equal(actual, expected)
