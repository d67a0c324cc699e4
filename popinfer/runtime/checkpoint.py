"""The saved state of unfinished work. Outside a run's job, `save` does nothing and `load` returns None."""

import json
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np

from popinfer.utils import signals
from popinfer.utils.errors import UserError
from popinfer.utils.files import hash_file, write_atomically

INTERVAL = 10.0  # seconds between saves: the most work that SIGKILL can lose


class Attempt:
    """One execution of a job, from its start or from its checkpoints in `directory`."""

    def __init__(self, directory: Path | None) -> None:
        self.directory = directory
        self.checkpoint_count = 0
        self.previous_seconds = 0.0
        """The total duration of the job's earlier attempts."""
        self._start = time.perf_counter()
        if directory:
            with suppress(FileNotFoundError, ValueError):
                self.previous_seconds = float((directory / "seconds").read_text())

    @property
    def seconds(self) -> float:
        return time.perf_counter() - self._start

    def save_duration(self) -> None:
        if self.directory:
            with write_atomically(self.directory / "seconds") as partial:
                partial.write_text(str(self.previous_seconds + self.seconds))


_attempt: ContextVar[Attempt | None] = ContextVar("attempt", default=None)


@contextmanager
def use_checkpoint_directory(directory: Path | None) -> Iterator[Attempt]:
    attempt = Attempt(directory)
    try:
        with _attempt.set(attempt):
            yield attempt
    except BaseException:
        with suppress(UserError):  # a full disk must not mask the exception
            attempt.save_duration()
        raise


def hash_checkpoints(directory: Path) -> set[str]:
    """The hashes of the checkpoints under `directory`. A new hash means that a job has made progress."""
    hashes = set()
    for path in directory.rglob("[!.]*.npz"):
        with suppress(UserError):  # removed meanwhile
            hashes.add(hash_file(path))
    return hashes


class Checkpoint:
    """The state of one loop, with its random generator, so that a resumed run gives the same draws.

    A job's checkpoints are numbered in the order of their creation. Save once more when the loop
    ends, so that a later stage does not have to repeat it.
    """

    def __init__(self, name: str, rng: np.random.Generator) -> None:
        self._rng = rng
        self._last_save_time = time.monotonic()
        self._path = None
        self._attempt = _attempt.get() or Attempt(None)
        if self._attempt.directory:
            self._attempt.checkpoint_count += 1
            self._path = self._attempt.directory / f"{self._attempt.checkpoint_count}-{name}.npz"

    def load(self) -> dict[str, Any] | None:
        """The last saved state, if any. Also restores the state of the random generator."""
        if self._path is None or not self._path.exists():
            return None
        try:
            with self._path.open("rb") as file, np.load(file, allow_pickle=False) as stored:
                state = {key: stored[key][()] for key in stored}
        except BadZipFile, EOFError, ValueError:
            return None  # truncated, as by an interrupted copy: the work is repeated
        self._rng.bit_generator.state = json.loads(str(state.pop("_rng")))
        return state

    def is_due(self) -> bool:
        """Whether it is time to save. Also re-raises an interruption that compiled code swallowed."""
        signals.raise_if_interrupted()
        return self._path is not None and time.monotonic() - self._last_save_time >= INTERVAL

    def save(self, state: Mapping[str, Any]) -> None:
        """Save arrays and numbers by name."""
        if self._path is not None:
            with write_atomically(self._path) as partial:
                np.savez(partial, allow_pickle=False, _rng=json.dumps(self._rng.bit_generator.state), **state)
            self._attempt.save_duration()
            self._last_save_time = time.monotonic()
