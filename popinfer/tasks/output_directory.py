"""An output directory belongs to one analysis, and to one process at a time."""

import base64
import fcntl
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import netCDF4

from popinfer.runtime.output_files import STATE_DIRECTORY, OutputConflictError, OutputFiles
from popinfer.utils.errors import UserError
from popinfer.utils.files import PARTIAL_PREFIX

REPORT_NAME = "report.html"
SUMMARY_NAMES = ("comparison.nc", "calibration.nc")
# A report's plots depend on the results, but nearly every report has this one.
_CORNER_PLOT = "plots/corner.svg"
_REPORT_SIGNATURE = " · popinfer</title>".encode()

ListChanges = Callable[[Mapping[str, Any]], list[str]]
"""Given a stored result's attributes, returns the names of the inputs that have changed."""


def get_state_directory(directory: Path, fingerprint: str) -> Path:
    """The directory of an analysis's checkpoints."""
    return directory / STATE_DIRECTORY / fingerprint[:16]


@contextmanager
def lock_output_directory(
    directory: Path, fingerprint: str, force: bool = False, list_changes: ListChanges = lambda _: []
) -> Iterator[None]:
    """Lock `directory` for the block. Reject another analysis's results, and files that would be lost."""
    try:
        (directory / STATE_DIRECTORY).mkdir(parents=True, exist_ok=True)
        lock = (directory / STATE_DIRECTORY / "lock").open("a")
    except OSError as error:
        raise UserError(f"cannot write in {directory}: {error.strerror}. Choose another --out.") from error
    with lock:
        _acquire_lock(lock, directory)
        results = _read_result_attributes(directory)
        _check_fingerprints(results, fingerprint, list_changes)
        state_directory = get_state_directory(directory, fingerprint)
        files = OutputFiles(directory, force)
        is_resumed = bool(results) or state_directory.exists()
        if is_resumed and not files.manifest.exists():
            files.adopt([*results, *_find_report_files(directory)])
        if not (is_resumed or force) and (directory / REPORT_NAME).exists():
            raise OutputConflictError(directory / REPORT_NAME)
        plots = filter(files.was_written, directory.glob("plots/*"))
        files.check_replaceable(
            [*(directory / name for name in (*SUMMARY_NAMES, REPORT_NAME, _CORNER_PLOT)), *plots]
        )
        state_directory.mkdir(exist_ok=True)
        for pattern in ("", "events/", "plots/", f"{STATE_DIRECTORY}/**/"):
            for leftover in list(directory.glob(f"{pattern}{PARTIAL_PREFIX}*")):
                leftover.unlink(missing_ok=True)
        yield


def _acquire_lock(lock: IO[str], directory: Path) -> None:
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        raise UserError(f"another run is writing in {directory}. Wait for it, or change --out.") from None
    except OSError as error:  # some clusters mount their disks without locks
        warnings.warn(
            f"{directory} cannot be locked ({error.strerror}). Do not start a second run in it.", stacklevel=1
        )


def _check_fingerprints(
    results: dict[Path, dict[str, Any]], fingerprint: str, list_changes: ListChanges
) -> None:
    for path, attributes in results.items():
        if attributes["fingerprint"] != fingerprint:
            changed = ", ".join(list_changes(attributes)[:5])
            raise UserError(
                f"{path} comes from a different config, input or plugin version, and was not modified. "
                f"{f'Changed: {changed}. ' if changed else ''}Choose another --out, or remove that directory."
            )


def _find_report_files(directory: Path) -> list[Path]:
    """Without checksums, as in 0.2.0's output: popinfer's report, and the plots that it embeds unchanged."""
    report = directory / REPORT_NAME
    page = report.read_bytes() if report.is_file() else b""
    if _REPORT_SIGNATURE not in page:
        return []
    plots = filter(Path.is_file, directory.glob("plots/*.svg"))
    return [report, *(path for path in plots if b',%b"' % base64.b64encode(path.read_bytes()) in page)]


def _read_result_attributes(directory: Path) -> dict[Path, dict[str, Any]]:
    """The root attributes of each popinfer result."""
    attributes = {}
    for path in (*directory.glob("[!.]*.nc"), *directory.glob("events/[!.]*.nc")):
        try:
            with netCDF4.Dataset(path) as stored:
                attributes[path] = {"fingerprint": stored.getncattr("fingerprint"), **stored.__dict__}
        except OSError, AttributeError:
            continue  # a user's file, which a job of the same name will not replace
    return attributes
