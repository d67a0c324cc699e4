"""The Python interface."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, cast

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike
from rich.console import Console

from popinfer import report
from popinfer.results.storage import get_attribute
from popinfer.tasks import commands
from popinfer.tasks.base import MethodsTask
from popinfer.tasks.config import ConfigSource, read_config
from popinfer.utils.arrays import Array
from popinfer.utils.errors import UserError
from popinfer.utils.vectors import unpack_vectors


class Results(dict[str, xr.DataTree]):
    """Results by label. Printed, or shown in a notebook, they appear as a table of medians and intervals."""

    def __init__(self, outcome: commands.Outcome) -> None:
        super().__init__(outcome.results)
        self.comparison = outcome.comparison
        self.calibration = outcome.calibration

    def __repr__(self) -> str:
        console = Console(width=110, color_system=None, force_jupyter=False)
        with console.capture() as capture:
            report.print_summary(console, self, self.comparison, self.calibration)
        return capture.get()

    def _repr_html_(self) -> str:
        return report.render_summary_html(self, self.comparison, self.calibration)


def run(
    config: ConfigSource,
    out: str | Path | None = None,
    *,
    overrides: Mapping[str, Any] | None = None,
    workers: int = 1,
    scheduler: str | None = None,
    quiet: bool = False,
    force: bool = False,
) -> Results:
    """Run a config's task, or resume it. Without `out`, nothing is kept on disk and no report is written.

    An unconverged result is returned with `attrs["converged"] == 0`, and a warning gives the reason.
    """
    options = commands.RunOptions(out, workers, scheduler, quiet, force)
    outcome = _raise_on_failure(commands.run(read_config(config, overrides), options))
    for label in outcome.unconverged_labels:
        problems = " ".join(get_attribute(outcome.results[label], "problems", []))
        warnings.warn(f"{label} has not converged. {problems}", RuntimeWarning, stacklevel=2)
    return Results(outcome)


def calibrate(
    config: ConfigSource,
    trials: int = 200,
    out: str | Path | None = None,
    *,
    overrides: Mapping[str, Any] | None = None,
    workers: int = 1,
    scheduler: str | None = None,
    quiet: bool = False,
    force: bool = False,
) -> xr.DataTree:
    """Run a config's methods on simulated data with known true values, and return calibration.nc's tree."""
    options = commands.RunOptions(out, workers, scheduler, quiet, force)
    outcome = commands.calibrate(read_config(config, overrides), options, trials)
    return cast(xr.DataTree, _raise_on_failure(outcome).calibration)


def compare(paths: Sequence[str | Path], out: str | Path | None = None, *, force: bool = False) -> Results:
    """Compare stored results. The table is in `.comparison`."""
    outcome = commands.compare([Path(path) for path in paths], commands.RunOptions(out, force=force))
    return Results(_raise_on_failure(outcome))


def reweight(
    result: str | Path, overrides: Mapping[str, Any], out: str | Path | None = None, *, force: bool = False
) -> Results:
    """Reweight a stored result to the priors in `overrides`, such as `{"priors.H0": "Gaussian(70, 5)"}`."""
    outcome = commands.reweight(Path(result), overrides, commands.RunOptions(out, force=force))
    return Results(_raise_on_failure(outcome))


def check(config: ConfigSource, *, overrides: Mapping[str, Any] | None = None) -> list[str]:
    """Validate a config and its inputs, and return lines that describe how they were interpreted."""
    return read_config(config, overrides).task.check()


def likelihood(
    config: ConfigSource, *, overrides: Mapping[str, Any] | None = None
) -> Callable[[Mapping[str, ArrayLike]], Array]:
    """The config's ln L for an external sampler: scalars (n,) and vectors (n, k) → (n,), with no cuts."""
    task = read_config(config, overrides).task
    log_likelihood = task.make_log_likelihood()
    vectors = task.problem.priors.vectors if isinstance(task, MethodsTask) else {}

    def evaluate(parameters: Mapping[str, ArrayLike]) -> Array:
        elements: dict[str, Array] = {}
        for name in parameters:
            values = np.asarray(parameters[name], dtype=float)
            shape = vectors[name].shape if name in vectors else ()
            if values.shape[values.ndim - len(shape) :] != shape:
                raise UserError(
                    f"{name} has the shape {values.shape}. Its last axes must have sizes {shape}."
                )
            elements |= unpack_vectors({name: values}, batch_ndim=values.ndim - len(shape))
        arrays = np.broadcast_arrays(*elements.values())
        columns = {name: np.ravel(values) for name, values in zip(elements, arrays, strict=True)}
        return log_likelihood(columns).reshape(arrays[0].shape if arrays else ())

    return evaluate


def _raise_on_failure(outcome: commands.Outcome) -> commands.Outcome:
    if outcome.error:
        raise outcome.error
    return outcome
