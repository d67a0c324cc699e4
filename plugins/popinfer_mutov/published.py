"""The network of the μ-TOV paper's appendix A, for comparison."""

import functools
from collections.abc import Callable
from typing import ClassVar

import numpy as np
from pydantic import Field

from popinfer import Array, Stars
from popinfer.networks import Network, Recipe, TrainingResult, fit_network
from popinfer.priors import Priors
from popinfer.runtime import Executor
from popinfer_mutov.base import NetworkSurrogate
from popinfer_mutov.datasets import compute_bounds, generate_dataset
from popinfer_mutov.kernels import is_in_bounds

_MIN_MASS, _MAX_MASS, _MAX_LAMBDA = 1.0, 2.0, 5000.0
_CANDIDATES_PER_DRAW = 40  # stars solved per equation of state, before subsampling to be uniform in Λ


class PublishedMuTov(NetworkSurrogate):
    """Parameters and one mass → Λ, through ReLU layers of 128, 64, 32 and 16 units.

    It is trained on stars of 1 to 2 M☉ with Λ up to 5,000, and a negative Λ is clipped to zero. `tov`
    computes radii, maximum masses and all other stars, so this plugin is no faster than `tov`.
    A network ships for `piecewise-polytrope`.
    """

    method: ClassVar[str] = "mu-tov-published"

    stars: int = Field(100_000, ge=500, le=5_000_000)
    """Training: the number of stars, of which 90% form the training set and 5% the validation set."""
    epochs: int = Field(1500, ge=1, le=100_000)
    """Training: the maximum number of passes over the training set."""

    def _make_predictor(self, network: Network) -> Callable[..., Stars]:
        return functools.partial(self._predict, network, np.array(network.metadata["domain"]["box"], float))

    def _predict(self, network: Network, bounds: Array, parameters: Array, masses: Array) -> Stars:
        stars = self.exact.predict(parameters, masses)
        in_domain = is_in_bounds(parameters, bounds) & self.eos.allows(parameters, stars)
        mask = in_domain[:, None] & _is_in_range(masses, stars.lambdas)
        stars.lambdas[mask] = np.maximum(network(_make_inputs(parameters, masses, mask))[:, 0], 0)
        return stars

    def _draw_test_masses(self, max_mass: Array, rng: np.random.Generator, count: int) -> Array:
        return rng.uniform(_MIN_MASS, _MAX_MASS, (len(max_mass), count))

    def _fit_network(self, priors: Priors, executor: Executor, rng: np.random.Generator) -> TrainingResult:
        draw_masses = functools.partial(self._draw_test_masses, count=_CANDIDATES_PER_DRAW)
        dataset = generate_dataset(self.eos, priors, self.stars // 2, draw_masses, executor, rng)
        mask = _is_in_range(dataset.masses, dataset.lambdas)
        inputs, lambdas = _make_inputs(dataset.parameters, dataset.masses, mask), dataset.lambdas[mask]
        bins = (lambdas * 50 / _MAX_LAMBDA).astype(int)
        weights = 1 / np.bincount(bins)[bins]
        rows = rng.choice(len(bins), int(0.95 * self.stars), replace=False, p=weights / weights.sum())
        rows = rng.permutation(rows)
        recipe = Recipe(
            (128, 64, 32, 16),
            self.epochs,
            "relu",
            batch_size=int(0.9 * self.stars) // 32,
            loss="mae",
            validation_fraction=5 / 95,
            early_stopping_epochs=200,
        )
        result = fit_network(inputs[rows], lambdas[rows, None], recipe, rng)
        result.network.metadata["domain"] = {"box": compute_bounds(self.eos, priors)}
        notes = ["This is a paper's recipe as printed, for comparison. It can be biased."]
        return TrainingResult(result.network, {"curves/loss": result.make_loss_dataset()}, notes=notes)


def _is_in_range(masses: Array, lambdas: Array) -> Array:
    return (masses >= _MIN_MASS) & (masses <= _MAX_MASS) & (lambdas <= _MAX_LAMBDA)


def _make_inputs(parameters: Array, masses: Array, mask: Array) -> Array:
    return np.column_stack([parameters[mask.nonzero()[0]], masses[mask]])
