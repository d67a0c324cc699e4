"""The base classes of tasks. A task is a validated config with the methods that execute it."""

import functools
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from pydantic import Field, ValidationInfo, field_validator

from popinfer.plugin.base import Plugin, find_plugins
from popinfer.sampling.method import Method, Problem
from popinfer.sampling.prior_checks import Limits
from popinfer.stars.interfaces import EquationOfState, Surrogate
from popinfer.tasks.common_options import CommonOptions
from popinfer.tasks.inference import infer_for_storage
from popinfer.tasks.prior_widening import CheckedFit, Fit, fit_and_widen_priors
from popinfer.tasks.workspace import Workspace
from popinfer.utils.arrays import Array, Columns
from popinfer.utils.errors import UserError


class Task(CommonOptions):
    def load_weights(self) -> None:
        """Load each plugin's trained weights, so that an invalid file is rejected before anything runs."""
        for plugin in find_plugins(self):
            plugin.load_weights()

    @abstractmethod
    def check(self) -> list[str]:
        """Read and validate every input within seconds, and return a summary. Called before `run`."""

    @abstractmethod
    def run(self, workspace: Workspace) -> None:
        """Execute the task through `workspace.compute`."""

    def make_log_likelihood(self) -> Callable[[Columns], Array]:
        """ln L of the free parameters, arrays (n,) → (n,), with no cuts applied."""
        raise UserError(f"a {self.task} task has no likelihood. Use a population or combine config.")


class StarsTask(Task):
    """A task that needs neutron stars."""

    eos: EquationOfState = Field(default={}, validate_default=True)
    """The equation-of-state family."""
    surrogate: Surrogate = Field(default={}, validate_default=True)
    """Computes tidal deformabilities and radii: the TOV solver, or a network that approximates it."""

    @field_validator("surrogate", mode="before")
    @classmethod
    def _inject_eos(cls, table: Any, info: ValidationInfo) -> Any:
        table = {"plugin": table} if isinstance(table, str) else table
        return {**table, "eos": info.data.get("eos")} if isinstance(table, Mapping) else table


class MethodsTask(Task):
    """A task that runs several methods on one problem, and can be calibrated."""

    @property
    @abstractmethod
    def methods(self) -> Sequence[Method]: ...

    @abstractmethod
    def load_problem(self) -> Problem:
        """Read or simulate the configured data."""

    @abstractmethod
    def simulate(self, rng: np.random.Generator) -> Problem:
        """A problem like the configured one, whose `truth` is drawn from the prior."""

    @functools.cached_property
    def problem(self) -> Problem:
        return self.load_problem()

    @functools.cached_property
    def methods_by_label(self) -> dict[str, Method]:
        if not self.methods:
            raise UserError("the config lists no method. Add an [[estimator]] or [[combiner]] table.")
        return index_by_label(self.methods)

    def check(self) -> list[str]:
        return self.check_methods(self.problem)

    def check_methods(self, problem: Problem) -> list[str]:
        for method in self.methods_by_label.values():
            method.check(problem)
        return [*problem.describe(), f"Methods: {', '.join(self.methods_by_label)}"]

    def run(self, workspace: Workspace) -> None:
        self.run_methods(self.problem, workspace)

    @property
    def physical_limits(self) -> Limits:
        plugins = find_plugins(self)
        return {name: limits for plugin in plugins for name, limits in plugin.get_physical_limits().items()}

    def run_methods(self, problem: Problem, workspace: Workspace, fit: Fit = infer_for_storage) -> None:
        """Store each method's `fit`, widening any default prior that truncates the posterior."""
        checked_fit = CheckedFit(fit, self.problem.priors, tuple(self.priors), self.physical_limits)
        fit_and_widen_priors(self.methods_by_label, problem, checked_fit, workspace)


def index_by_label[PluginType: Plugin](plugins: Sequence[PluginType]) -> dict[str, PluginType]:
    """The plugins by the labels of their results, which must be distinct."""
    labels = [getattr(plugin, "label", "") or plugin.plugin for plugin in plugins]
    # Case-folded, because labels become file names and some file systems ignore case.
    folded = ["comparison", "calibration", *(label.casefold() for label in labels)]
    for label in labels:
        if folded.count(label.casefold()) > 1:
            raise UserError(f'the label {label!r} is already in use. Set a distinct label = "NAME".')
    return dict(zip(labels, plugins, strict=True))
