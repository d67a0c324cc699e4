"""Likelihood evaluation: validated, counted, and logged so that an interrupted run can resume."""

import math
import time
from array import array
from contextlib import suppress
from typing import Self

import numpy as np

from popinfer.priors import Priors
from popinfer.runtime.checkpoint import Checkpoint
from popinfer.sampling.target import BatchFunction, LikelihoodSum, to_columns
from popinfer.utils.arrays import Array, Columns
from popinfer.utils.errors import PluginError, UserError

MAX_SAVING_FRACTION = 0.05  # of the run time; a log of thousands of parameters is slow to write
MAX_LISTED_VALUES = 40  # in an error message


class EvaluationLog:
    """The ln L values that a sampler has requested, in order.

    Samplers are deterministic, so a resumed sampler requests the same points, and the log replays their
    values up to the interruption. No other sampler state is saved.
    """

    def __init__(self, checkpoint: Checkpoint) -> None:
        self._checkpoint = checkpoint
        state = checkpoint.load()
        # For each point, its checksum and then its values: ln L, its terms, or a NUTS transition.
        self._entries = array("d", state["log"].tobytes() if state else b"")
        self._position = 0
        self._next_save_time = 0.0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        # Saves after an exception too, so that Ctrl-C loses no work. A write error must not mask it.
        with suppress(UserError):
            self._save()

    def replay(self, points: Array, width: int = 1) -> Array | None:
        """The logged values (point, `width`), or None past the end of the log."""
        end = self._position + (1 + width) * len(points)
        if end <= len(self._entries):
            rows = np.array(self._entries[self._position : end]).reshape(-1, 1 + width)
            if np.array_equal(rows[:, 0], points.sum(axis=1)):
                self._position = end
                return rows[:, 1:]
        # Different floating-point rounding led to different points, so the rest of the log is invalid.
        del self._entries[self._position :]
        return None

    def record(self, points: Array, values: Array) -> None:
        self._entries.frombytes(np.column_stack([points.sum(axis=1), values]).tobytes())
        self._position = len(self._entries)
        if self._checkpoint.is_due() and (start := time.monotonic()) >= self._next_save_time:
            self._save()
            self._next_save_time = start + (time.monotonic() - start) / MAX_SAVING_FRACTION

    def _save(self) -> None:
        self._checkpoint.save({"log": np.array(self._entries)})


class Evaluator:
    """Evaluates ln L at points, and counts the calls against `max_evaluations`."""

    BLOCK_SIZE = 1024  # points per call; bounds the likelihood's memory, and the work lost on SIGKILL
    MAX_SEARCH_CALLS = 50_000

    def __init__(
        self,
        priors: Priors,
        function: BatchFunction,
        max_evaluations: int,
        log: EvaluationLog | None = None,
        costly: bool = False,
    ) -> None:
        self.priors = priors
        self.max_evaluations = max_evaluations
        self.costly = costly
        self.calls = 0
        self._has_nonzero_value = False
        self._function = function
        self.log = log

    @property
    def remaining(self) -> int:
        return max(self.max_evaluations - self.calls, 0)

    def check_nonzero_likelihood(self) -> None:
        """Raise `UserError` if the likelihood was zero throughout the initial search."""
        if not self._has_nonzero_value and (self.calls >= self.MAX_SEARCH_CALLS or not self.remaining):
            raise UserError(
                f"the likelihood is zero at all {self.calls:,} points tried, so the priors exclude the data. "
                f"Widen or move them. They are: {'; '.join(self.priors.describe())}."
            )

    def __call__(self, points: Array) -> Array:
        return self._evaluate_blocks(points, self._function, ())

    def evaluate_terms(self, points: Array, likelihood: LikelihoodSum) -> Array:
        """The terms of ln L, as (point, term)."""
        return self._evaluate_blocks(points, likelihood.compute_terms, (likelihood.term_count,))

    def _evaluate_blocks(self, points: Array, function: BatchFunction, shape: tuple[int, ...]) -> Array:
        values = np.empty((len(points), *shape))
        for start in range(0, len(points), self.BLOCK_SIZE):
            rows = slice(start, start + self.BLOCK_SIZE)
            values[rows] = self._evaluate(points[rows], function, shape)
        self.calls += len(points)
        self._has_nonzero_value |= bool((values > -np.inf).all(axis=(1,) * len(shape)).any())
        return values

    def _evaluate(self, points: Array, function: BatchFunction, shape: tuple[int, ...]) -> Array:
        if self.log and (logged := self.log.replay(points, math.prod(shape))) is not None:
            return logged.reshape(-1, *shape)
        columns = to_columns(self.priors, points)
        values = np.asarray(function(columns), dtype=float)
        validate_values(values.sum(axis=1) if shape else values, columns, len(points))
        if self.log:
            self.log.record(points, values)
        return values


def validate_values(values: Array, columns: Columns, size: int) -> None:
    if values.shape != (size,):
        raise PluginError(
            f"the likelihood returned shape {values.shape} for {size} points. Expected ({size},)."
        )
    if not (valid := values < np.inf).all():
        row = np.argmin(valid)
        values_by_name = [f"{name} = {column[row]:.8g}" for name, column in columns.items()]
        location = ", ".join(values_by_name[:MAX_LISTED_VALUES]) + ", …" * (len(columns) > MAX_LISTED_VALUES)
        raise PluginError(
            f"the likelihood is {'NaN' if np.isnan(values[row]) else 'infinite'} at {location}. "
            "A plugin must return zero density for invalid parameters: fix it, or narrow the priors."
        )
