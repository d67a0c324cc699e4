"""The `beta-dnn-published` estimator: the paper's network, grid and training."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import ClassVar

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike
from pydantic import Field

from popinfer import Array, Posterior, UserError
from popinfer.networks import Recipe, TrainingResult, fit_network
from popinfer.population import PopulationProblem
from popinfer.priors import Prior
from popinfer.runtime import Executor
from popinfer_betadnn.latent import make_lattice
from popinfer_betadnn.network_estimator import NetworkEstimator
from popinfer_betadnn.published.base import PublishedEstimator
from popinfer_betadnn.spins import beta_density

GRID_MIN, GRID_MAX = 1.2, 8.0
GRID = np.linspace(GRID_MIN, GRID_MAX, 35)
RANGE_TEXT = f"α and β from {GRID_MIN} to {GRID_MAX:g}"
MAX_MEAN_ERROR = 0.02
TEST_BETA_COUNT = 2000


class BetaDnnPublished(PublishedEstimator, NetworkEstimator):
    """The paper's network, from a histogram of spins to α and β. It ignores priors and selection effects."""

    uses_priors: ClassVar[bool] = False

    bins: int = Field(10, ge=3, le=200)
    """The number of histogram bins. Networks for 5, 10 and 20 are bundled."""
    epochs: int = Field(5000, ge=1, le=1_000_000)
    """For training: the number of passes over the grid of α and β."""

    @property
    def design(self) -> str:
        return f"beta-dnn-published-{self.bins}"

    @property
    def io_sizes(self) -> tuple[int, int]:
        return self.bins, 2

    def predict(self, spins: ArrayLike) -> Array:
        """α and β, (catalogue, 2), from exact spins (catalogue, event)."""
        spins = np.atleast_2d(np.asarray(spins, dtype=float))
        if not (spins.size and ((spins >= 0) & (spins <= 1)).all()):
            raise UserError("give one or more spins for each catalogue, all between 0 and 1.")
        return self._predict_from_counts(self._count_bins(spins))

    def _count_bins(self, spins: Array) -> Array:
        bins = np.minimum((spins * self.bins).astype(int), self.bins - 1)
        cells = bins + self.bins * np.arange(len(spins))[:, None]
        return np.bincount(cells.ravel(), minlength=len(spins) * self.bins).reshape(-1, self.bins)

    def _predict_from_counts(self, counts: Array) -> Array:
        return self.network(counts / counts.mean(axis=1, keepdims=True))

    def fit(
        self, problem: PopulationProblem, catalogs: Iterable[Array], rng: np.random.Generator
    ) -> Posterior:
        predicted = self._predict_from_counts(np.asarray(sum(map(self._count_bins, catalogs))))
        outside = (predicted.min(axis=1) < GRID_MIN) | (predicted.max(axis=1) > GRID_MAX)
        notes = []
        if self.values == "central":
            notes.append("The network gives one point for central values, with no uncertainty.")
        if outside.any():
            subject = (
                f"{outside.sum():,} of {len(outside):,} predictions lie"
                if len(outside) > 1
                else "The prediction lies"
            )
            notes.append(
                f"{subject} outside the training grid, {RANGE_TEXT}, where the network extrapolates."
            )
        return Posterior(
            {"alpha_chi": predicted[:, 0], "beta_chi": predicted[:, 1]},
            len(predicted),
            notes=notes,
            diagnostics={"share_outside_training_grid": float(outside.mean())},
            sample_stats={"outside_training_grid": outside},
        )

    def describe_training(self, priors: Mapping[str, Prior]) -> list[str]:
        self.check_no_training_priors(priors)
        return [f"{self.design}: {self.epochs:,} epochs on {len(GRID)} × {len(GRID)} Betas, {RANGE_TEXT}"]

    def train(
        self, priors: Mapping[str, Prior], executor: Executor, rng: np.random.Generator
    ) -> TrainingResult:
        labels = rng.permutation(make_lattice(GRID, GRID))
        recipe = Recipe((200, 400, 200), self.epochs, "relu", standardise=False, validation_fraction=0.2)
        fitted = fit_network(self._compute_densities(labels), labels, recipe, rng, f"Training {self.design}")
        test_shapes = rng.uniform(GRID_MIN, GRID_MAX, (TEST_BETA_COUNT, 2))
        # Half precision halves the file, and moves a prediction by about 0.001.
        layers = tuple((kernel.astype(np.float16), bias) for kernel, bias in fitted.network.layers)
        network = replace(fitted.network, layers=layers)
        predicted = network(self._compute_densities(test_shapes))
        errors = np.abs(predicted - test_shapes)
        diagnostics = {"mean_absolute_error": float(errors.mean()), "largest_error": float(errors.max())}
        groups = {"curves/loss": fitted.make_loss_dataset()} | {
            f"accuracy/{name}": xr.Dataset(
                {"exact": ("beta", test_shapes[:, i]), "predicted": ("beta", predicted[:, i])}
            )
            for i, name in enumerate(("alpha_chi", "beta_chi"))
        }
        network = replace(network, metadata={"design": self.design, **diagnostics})
        trained = TrainingResult(network, groups, diagnostics)
        if not errors.mean() <= MAX_MEAN_ERROR:
            trained.problems.append(
                f"The mean error on test Betas is {errors.mean():.3f}, above {MAX_MEAN_ERROR}. Raise epochs."
            )
        return trained

    def _compute_densities(self, shapes: Array) -> Array:
        """Densities at the bin centers. A histogram averages over bins, which biases the 5-bin network."""
        return beta_density((np.arange(self.bins) + 0.5) / self.bins, shapes[:, :1], shapes[:, 1:])
